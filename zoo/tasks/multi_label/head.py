"""A ridge regression for each class, and Platt's scaling (1999) to make probabilities of its scores."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from zoo.tasks.base import Head, LeftOutPredictions
from zoo.tasks.class_imbalance import Calibration, ClassImbalance
from zoo.tasks.examples import Examples
from zoo.tasks.numpy_ops import sigmoid
from zoo.tasks.ridge import STRENGTHS, Ridge

_MOST_LEFT_OUT = 10_000  # a rare class needs many
_MOST_RELATED = 1000  # classes, past which their components take too long
_AtStrength = Callable[[float], np.ndarray]


def solve_head(examples: Examples, predict_all: bool = False) -> Head:
    labels = examples.labels
    ridge = Ridge(examples, lambda rows, their_labels: their_labels.T.astype(np.float32) @ rows)
    sample = examples.whole_groups(np.ones(len(labels), bool), _MOST_LEFT_OUT)
    if len(labels) > 1 and (
        len(sample) == 0 or len(np.unique(examples.groups)) == 1
    ):  # then only single images can be left out
        return solve_head(replace(examples, groups=np.arange(len(labels))), predict_all)
    truth = labels[sample]
    scores_at = ridge.leaving_out(sample, truth)
    blend = _blend(truth, scores_at)
    scores = blend(scores_at)
    centre, spread = np.mean(scores, 0), np.std(scores, 0) + 1e-6
    prior = np.log((labels.sum(0) + 0.5) / (len(labels) - labels.sum(0) + 0.5))
    scale, shift = _platt((scores - centre) / spread, truth, prior)
    slope, offset = scale / spread, shift - scale * centre / spread
    weights = blend(lambda strength: np.vstack(ridge.weights(strength)))
    kernel, bias = weights[:-1], weights[-1]

    def predict_left_out(batch: np.ndarray) -> np.ndarray:
        return sigmoid(blend(ridge.leaving_out(batch, labels[batch])) * slope + offset)

    all_left_out = None
    if predict_all and (batches := examples.split_into_group_batches(np.ones(len(labels), bool))):
        all_left_out = LeftOutPredictions(np.concatenate(batches), map(predict_left_out, batches))
    return Head(
        (kernel * slope).astype(np.float32),
        (bias * slope + offset).astype(np.float32),
        sigmoid(scores * slope + offset),
        sample,
        all_left_out=all_left_out,
    )


def _blend(truth: np.ndarray, scores_at: _AtStrength) -> Callable[[_AtStrength], np.ndarray]:
    """Chooses strengths by leave-one-out, and gives the function that puts scores or weights together by that choice.

    It is the mean of two choices: one for each class, and one for each principal component of the labels, through
    which a rare class learns from those that it comes with (after Breiman and Friedman 1997).
    """

    def errors(change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.array([(change(scores_at(strength) - truth) ** 2).mean(0) for strength in STRENGTHS]) + 1e-12

    def chosen(values_at: _AtStrength, best: np.ndarray) -> np.ndarray:
        return np.sum([np.where(best == at, values_at(STRENGTHS[at]), 0) for at in np.unique(best).tolist()], 0)

    own = errors(lambda residuals: residuals)
    own /= own.min(0)
    by_class = (own + own.mean(1, keepdims=True)).argmin(0)  # the other classes steady a rare one's choice
    if truth.shape[1] > _MOST_RELATED:
        return lambda values_at: chosen(values_at, by_class)
    spread = np.where(truth.any(0) & ~truth.all(0), truth.std(0), 1)
    components = np.linalg.eigh(np.cov((truth / spread).T))[1]
    there, back = components / spread[:, None], components.T * spread
    by_component = errors(lambda residuals: residuals @ there).argmin(0)
    return lambda values_at: (
        (chosen(values_at, by_class) + chosen(lambda each: values_at(each) @ there, by_component) @ back) / 2
    )


def calibration(
    probabilities: np.ndarray, labels: np.ndarray, smoothing: float, imbalance: ClassImbalance | None
) -> Calibration:
    bounded = probabilities.astype(np.float64).clip(1e-30, 1 - 1e-7)
    return Calibration(*_platt(np.log(bounded / (1 - bounded)), labels, np.zeros(labels.shape[1])))


def _platt(x: np.ndarray, labels: np.ndarray, usual_shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, a logistic regression by Newton's method. A prior keeps it near a scale of 1 and that shift."""
    scale, shift = np.ones(len(usual_shift)), usual_shift.copy()
    for _ in range(40):
        fitted = sigmoid(x * scale + shift)
        error, weight = fitted - labels, fitted * (1 - fitted)
        slopes = np.stack([(error * x).sum(0) + scale - 1, error.sum(0) + shift - usual_shift], 1)
        cross = (weight * x).sum(0)
        curvature = np.stack([(weight * x * x).sum(0) + 1, cross, cross, weight.sum(0) + 1], 1).reshape(-1, 2, 2)
        step = np.linalg.solve(curvature, slopes[..., None])[..., 0]
        step /= np.abs(step * [3, 1]).max(1, keepdims=True).clip(1)
        scale, shift = (scale - step[:, 0]).clip(0.05), shift - step[:, 1]  # a scale below 0 would reverse the ranking
    return scale, shift
