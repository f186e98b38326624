"""A calibrated head from ridge regression on one-hot labels, which is as accurate here as logistic regression."""

import itertools

import numpy as np

from zoo.tasks.base import Head, LeftOutPredictions
from zoo.tasks.class_imbalance import Calibration, ClassImbalance, compute_class_weights
from zoo.tasks.examples import Examples
from zoo.tasks.numpy_ops import softmax
from zoo.tasks.ridge import STRENGTHS, Ridge
from zoo.tasks.single_label.calibration import best_factor, loss, tempered

_USUAL_STRENGTH = 0.1
_FEWEST_TO_CHOOSE, _MOST_LEFT_OUT = 20, 2000  # left-out images, to choose a strength by
_POWERS = (0, 0.25, 0.5, 0.75, 1)  # of a class's boost, by which its scores may be stretched


def can_be_left_out(examples: Examples) -> np.ndarray:
    """Not if the image's group is all that its class has."""
    pairs = np.unique(np.stack([examples.labels, examples.groups], 1), axis=0)
    return np.bincount(pairs[:, 0])[examples.labels] > 1


def loss_slopes(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return softmax(scores * best_factor(scores, targets.argmax(1))) - targets if scores.shape[1] > 1 else 0 * scores


def solve_head(examples: Examples, predict_all: bool = False) -> Head:
    labels, classes = examples.labels, examples.classes

    def class_sums(rows: np.ndarray, their_labels: np.ndarray) -> np.ndarray:
        sums, present = np.zeros((classes, rows.shape[1]), np.float32), np.unique(their_labels)
        sums[present] = (present[:, None] == their_labels).astype(np.float32) @ rows
        return sums

    ridge, counts, judged = (
        Ridge(examples, class_sums),
        np.bincount(labels, minlength=classes),
        can_be_left_out(examples),
    )
    is_in_judged_group = np.isin(examples.groups, examples.groups[judged])
    rows = examples.whole_groups(is_in_judged_group, _MOST_LEFT_OUT)
    all_scores_at = ridge.leaving_out(rows, np.arange(classes) == labels[rows, None]) if len(rows) else None
    sample = rows[judged[rows]]
    truth = labels[sample]

    def left_out(strength: float) -> tuple[float, float, float, np.ndarray]:
        assert all_scores_at
        scores = _correct_for_class_size(all_scores_at(strength)[judged[rows]], truth, counts)
        sharpness = best_factor(scores, truth)
        return loss(scores * sharpness, truth), strength, sharpness, scores

    strength, sharpness, scores = _USUAL_STRENGTH, 3 + 3 * np.log(classes), np.zeros((len(sample), classes))
    # Where most of a few classes cannot be left out, a head that never names them would win.
    representative = len(np.unique(labels[judged])) > min(10, (counts > 0).sum() / 2)
    if chooses := representative and len(sample) >= _FEWEST_TO_CHOOSE:
        _, strength, sharpness, scores = min(map(left_out, STRENGTHS), key=lambda trial: trial[0])
    elif len(sample):
        _, _, fitted, scores = left_out(strength)
        sharpness = tempered(fitted, len(sample), expected=sharpness)
    calibration = Calibration(sharpness)
    # One temperature cannot calibrate a rare class's ridge scores, whether or not the thresholds are to favor it.
    class_weights = compute_class_weights(counts) if examples.boosts is None else examples.boosts
    if class_weights is not None:
        imbalance = ClassImbalance(class_weights, counts)
        calibration = Calibration(sharpness, thresholds=imbalance.thresholds)
        if chooses:
            calibration = _calibrate_with_class_weights(scores, truth, imbalance)
    scale, shift = calibration.scale, calibration.shift
    kernel, bias = ridge.weights(strength)

    def predict_left_out(batch: np.ndarray) -> np.ndarray:
        batch_scores = ridge.leaving_out(batch, np.arange(classes) == labels[batch, None])(strength)[judged[batch]]
        return softmax(_correct_for_class_size(batch_scores, labels[batch[judged[batch]]], counts) * scale + shift)

    all_left_out = None
    if predict_all and (batches := examples.split_into_group_batches(is_in_judged_group)):
        indices = np.concatenate(batches)
        all_left_out = LeftOutPredictions(indices[judged[indices]], map(predict_left_out, batches))
    return Head(
        (kernel * scale).astype(np.float32),
        (bias * scale + shift).astype(np.float32),
        softmax(scores * scale + shift),
        sample,
        () if examples.boosts is None else calibration.thresholds,
        all_left_out,
    )


def _correct_for_class_size(scores: np.ndarray, labels: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """Return `scores`, corrected in place: leaving an image out shrinks its class, which a new image would not."""
    rows = np.arange(len(labels))
    fit = np.clip(scores[rows, labels].mean(), 0, 1)
    scores[rows, labels] *= (class_counts[labels] - fit) / (class_counts[labels] - 1)
    return scores


def _calibrate_with_class_weights(scores: np.ndarray, labels: np.ndarray, imbalance: ClassImbalance) -> Calibration:
    """Return the calibration of left-out ridge scores, with thresholds that minimize the class-weighted loss."""
    scale, weighted_shift = _boosted(scores, labels, imbalance.weights)
    shift = weighted_shift - np.log(imbalance.weights)
    correction = imbalance.calibrate(scores * scale + shift, labels)
    return Calibration(scale * correction.scale, shift * correction.scale + correction.shift, correction.thresholds)


def _boosted(scores: np.ndarray, truth: np.ndarray, boosts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's scale and shift, for a world in which rare classes are that much more common.

    A ridge shrinks a rare class's scores most, so they are stretched as far as the left-out images bear.
    """

    def trial(power: float, lift: float) -> tuple[float, np.ndarray, np.ndarray]:
        stretch, shift = boosts**power, lift * np.log(boosts)
        factor = best_factor(scores * stretch, truth, boosts, shift)
        return loss(scores * stretch * factor + shift, truth, boosts), stretch * factor, shift

    return min(itertools.starmap(trial, itertools.product(_POWERS, (0, 0.5, 1))), key=lambda each: each[0])[1:]
