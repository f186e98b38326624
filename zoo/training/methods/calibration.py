"""Calibrating a trained model's probabilities on validation images, and choosing its decision thresholds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from zoo.data.dataset import Split
from zoo.inference.scoring import probabilities, score_of
from zoo.lazy import keras
from zoo.store.card import Card
from zoo.tasks.class_imbalance import Calibration, ClassImbalance
from zoo.tasks.examples import sample_for
from zoo.training.config.recipe import Recipe
from zoo.training.engine.loop import Plan
from zoo.training.job import Job
from zoo.training.run import Run


def calibrate_and_evaluate(plan: Plan, card: Card, job: Job, recipe: Recipe) -> Run:
    """Calibrate the trained model in place, and return it with its score on the test split."""
    card = calibrate_model(plan, card, job, recipe)
    return Run(plan.model.network, score_of(card, job.data.test, probabilities(plan.runtime, job.data.test)), card)


def calibrate_model(plan: Plan, card: Card, job: Job, recipe: Recipe) -> Card:
    """Rescale the trained model's head in place, and return `card` with the thresholds of its decision rule."""
    task, class_count, head = card.task, len(card.class_names), plan.model.scalable_head
    if head and plan.config.boosts:  # the loss saw these logits, so they are the ones that estimate probabilities
        _transform_logits(head, Calibration(scale=1.0, shift=-np.log(plan.config.boosts)))

    class_counts = job.data.train.counts(class_count)
    class_weights = task.boosts(class_counts, recipe.class_weight)
    imbalance = None if class_weights is None else ClassImbalance(class_weights, class_counts)
    thresholds = imbalance.thresholds if imbalance else ()

    validation = job.data.validation or job.data.train.subset(np.arange(0))
    sample = validation.subset(sample_for(len(validation), class_count))
    if head and sample:
        calibration = task.calibration(
            _predict_probabilities(plan, sample),
            sample.labels,
            plan.config.label_smoothing,
            imbalance if head.use_bias else None,  # only a bias can shift the rare classes' logits
        )
        _transform_logits(head, calibration)
        thresholds = calibration.thresholds or thresholds
    if recipe.goal or task.has_thresholds:
        thresholds = task.thresholds(recipe.goal, _predict_probabilities(plan, sample), sample.labels, card.class_names)
    return replace(card, thresholds=thresholds)


def _predict_probabilities(plan: Plan, split: Split) -> np.ndarray:
    """Return a row of probabilities for each image of `split`, which may be empty."""
    if not split:
        return np.zeros((0, len(plan.model.card.class_names)))
    return np.concatenate(list(probabilities(plan.runtime, split)))


def _transform_logits(head: keras.layers.Dense, calibration: Calibration) -> None:
    """Change the weights of `head` so that it gives `logits * scale + shift`."""
    shift = calibration.shift
    if head.units == 1 and isinstance(shift, np.ndarray):  # the unit is the second class's logit minus the first's
        shift = shift[1] - shift[0]
    kernel, *biases = head.get_weights()
    head.set_weights([kernel * calibration.scale, *(bias * calibration.scale + shift for bias in biases)])
