"""The score of a model that names one class for each image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from zoo.tasks.score import Score

_MIN_THRESHOLD = 1e-100  # in place of 0, and below any float32 probability


def apply_thresholds(probabilities: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """Return the values that rank the classes: each probability divided by its class's threshold, if there is one.

    The thresholds of two classes sum to 1, so a class then ranks first when its probability exceeds its threshold.
    """
    return probabilities / np.clip(thresholds, _MIN_THRESHOLD, 1) if thresholds else probabilities


@dataclass(frozen=True, repr=False)
class SingleLabelScore(Score):
    metric = "accuracy"
    titles: ClassVar = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced",
        "f1": "F1",
        "top5_accuracy": "top-5",
        "auc": "AUC",
    }
    baseline_title = "the majority-class rate"
    has_confusion = True

    ranks: np.ndarray  # how many classes the model prefers to the label

    @classmethod
    def of(
        cls,
        split: str,
        names: tuple[str, ...],
        labels: np.ndarray,
        batches: Iterable[np.ndarray],
        thresholds: Sequence[float],
    ) -> SingleLabelScore:
        """Only a few numbers are kept for each image, however many classes there are."""
        columns, start = [], 0
        for batch in batches:
            rows, batch_labels = np.arange(len(batch)), labels[start : start + len(batch)]
            decision_values = apply_thresholds(batch, thresholds)
            predictions = decision_values.argmax(1)
            ranks = (decision_values >= decision_values[rows, batch_labels, None]).sum(1) - 1
            columns.append((predictions, batch[rows, predictions], batch[rows, batch_labels], ranks))
            start += len(batch)
        return cls(split, names, labels, *map(np.concatenate, zip(*columns, strict=True)))

    def tally(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(self.class_names))

    @property
    def hits(self) -> np.ndarray:
        return self.tally(self.labels[self.correct])

    @property
    def loss(self) -> float:
        return float(-np.log(self.likelihoods.clip(1e-12)).mean())

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.accuracy, self._independent_examples)

    @property
    def _independent_examples(self) -> float:
        """Frames of one object are right or wrong together, so they count for less (Kish 1965)."""
        groups, spread = self.group_numbers, self.accuracy * (1 - self.accuracy)
        if not spread:  # nothing shows how alike they are
            return self.examples**2 / float((np.bincount(groups) ** 2).sum())
        variance = float((np.bincount(groups, self.correct - self.accuracy) ** 2).sum()) / self.examples**2
        return spread / max(variance, spread / self.examples) if groups.max() else 1.0

    @property
    def shares(self) -> np.ndarray:
        return self.correct

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.recall))

    @property
    def top5_accuracy(self) -> float | None:
        """With ten classes or more."""
        return float((self.ranks < 5).mean()) if len(self.class_names) >= 10 else None

    @property
    def auc(self) -> float | None:
        """With two classes: how often an image of the second gets more of its probability than one of the first."""
        if len(self.class_names) != 2 or not self.counts.all():
            return None
        first, second = np.sort(1 - self.likelihoods[self.labels == 0]), self.likelihoods[self.labels == 1]
        return float((first.searchsorted(second, "left") + first.searchsorted(second, "right")).mean() / 2 / len(first))

    @property
    def baseline(self) -> float:
        return int(self.counts.max()) / self.examples

    @property
    def skill(self) -> float:
        chance = 1 / len(self.class_names)
        return (self.balanced_accuracy - chance) / (1 - chance)

    @property
    def confusion(self) -> np.ndarray:
        classes = len(self.class_names)
        cells = self.labels.astype(np.int64) * classes + self.predictions
        return np.bincount(cells, minlength=classes**2).reshape(classes, classes)

    def blamed(self, positions: np.ndarray) -> np.ndarray:
        return self.predictions[positions]

    def suspects(self) -> np.ndarray:
        """Where the model is surer of another class than it usually is when right about it (Northcutt et al. 2021)."""
        right, hits = self.correct, self.hits
        totals = np.bincount(self.labels[right], self.confidences[right], len(hits))
        usual = np.divide(totals, hits, out=np.ones(len(hits)), where=hits > 0)
        found = np.flatnonzero(~right & (self.confidences >= usual[self.predictions]))
        return found[np.argsort(self.likelihoods[found], kind="stable")]


def wilson_interval(accuracy: float, examples: float) -> tuple[float, float]:
    """The 95% interval of a share (Wilson 1927), which stays honest near 100% and for few examples."""
    spread = 1.96**2 / examples
    half = (spread * accuracy * (1 - accuracy) + spread**2 / 4) ** 0.5
    centre = accuracy + spread / 2
    return max(0.0, (centre - half) / (1 + spread)), min(1.0, (centre + half) / (1 + spread))
