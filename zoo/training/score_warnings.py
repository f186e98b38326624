"""Warnings for a run whose score lacks classes, or is no better than that of a model that ignores the image."""

from __future__ import annotations

import numpy as np

from zoo import console
from zoo.data.dataset import Split
from zoo.errors import listing
from zoo.tasks.score import Score
from zoo.training.run import Run

# A chance-adjusted score, or a gain over the baseline, below which the model is taken to have learned nothing.
_MIN_GAIN = 0.15
_FEW_STEPS = 200  # optimizer steps, below which a model trained from scratch is taken to be undertrained


def warn_about_unscored_classes(score: Score, train: Split) -> None:
    """Warn if classes of `train` have no image in the scored split."""
    class_count = len(score.class_names)
    unscored_indices = np.flatnonzero((score.counts == 0) & (train.counts(class_count) > 0))
    if not len(unscored_indices):
        return
    names = listing(score.class_names[index] for index in unscored_indices)
    remedy = "Add images of them" + (" that the base was not trained on." if train.seen.any() else ".")
    console.say(
        f"Warning: the score leaves out {len(unscored_indices):,} of {class_count:,} classes, which have no image in "
        f"split '{score.split}': {names}. {remedy}"
    )


def warn_if_at_baseline(run: Run, *, is_finetuned: bool) -> None:
    """Warn, with the likely cause, if the score of `run` is at or below its baseline."""
    score = run.score
    if score.value > score.baseline or score.baseline == 1:  # nothing beats the baseline on a split of one class
        return
    console.say(
        f"Warning: {score.titles[score.metric]} on split '{score.split}' is {score.value:.1%}, which is no better than "
        f"{score.baseline_title} of {score.baseline:.1%}.\nLikely cause: {_describe_cause(run, is_finetuned)}"
    )


def _describe_cause(run: Run, is_finetuned: bool) -> str:
    """Return the likeliest cause of a score at or below the baseline, with its remedy."""
    score, metrics = run.score, run.card.metrics
    if run.card.thresholds and score.skill > _MIN_GAIN:
        return (
            "the thresholds trade accuracy for recall of some classes, so judge this model by its recall per class. "
            "For the best plain accuracy, pass --class-weight none and no --threshold."
        )
    if is_finetuned:
        training_value = metrics[f"cross_validated_{score.metric}"]
    else:
        training_value = run.history.get(score.metric, [None])[-1]
    training_baseline = max(run.card.dataset["train_class_counts"]) / run.card.dataset["splits"]["train"]
    if training_value and training_value > training_baseline + _MIN_GAIN:
        return (
            f"the model scores {training_value:.1%} on the training images, but does not generalize to this split. "
            "Check that both have the same kind of images and correct labels, or add training images."
        )
    if not is_finetuned and metrics["steps"] < _FEW_STEPS:
        return f"training took only {metrics['steps']} steps. Raise --epochs, or use `zoo finetune`."
    other_remedy = "Try another --base." if is_finetuned else "Check the learning rate with `zoo lr-find`."
    return (
        "the model found nothing in the training images that predicts their labels. Check that the labels belong to "
        f"these images (--label-key, --image-key). Raise --size if small details decide the class. {other_remedy}"
    )
