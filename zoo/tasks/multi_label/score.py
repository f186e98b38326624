"""The score of a model that names any number of classes for each image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from zoo.tasks.score import Score

_PARTS = 20  # of the split, left out in turn to measure the noise
_STUDENT = 2.093  # for 95%, from that many


def named(probabilities: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    return probabilities >= np.array(thresholds or 0.5)


def average_precision(probabilities: np.ndarray, present: np.ndarray) -> float:
    """The mean, over a class's images, of the precision at each one's probability. NaN if it has none."""
    everyone, own = np.sort(-probabilities), np.sort(-probabilities[present > 0])
    return float(np.mean(own.searchsorted(own, "right") / everyone.searchsorted(own, "right"))) if len(own) else np.nan


@dataclass(frozen=True, repr=False)
class MultiLabelScore(Score):
    """`accuracy` is the share of images whose every class is right. Means are over the classes that occur."""

    metric = "mean_average_precision"
    titles: ClassVar = {
        metric: "mean average precision",
        "f1": "F1",
        "micro_f1": "micro F1",
        "accuracy": "all labels right",
    }
    baseline_title = "the mean class frequency"

    probabilities: np.ndarray

    @classmethod
    def of(
        cls,
        split: str,
        names: tuple[str, ...],
        labels: np.ndarray,
        batches: Iterable[np.ndarray],
        thresholds: Sequence[float],
    ) -> MultiLabelScore:
        found = np.concatenate(list(batches))
        predictions = named(found, thresholds).astype(labels.dtype)
        # For a wrong answer, the probability of the likeliest class that it names in error.
        likelihoods = np.where(labels, found, 1 - found).min(1)
        confidences = np.where((predictions == labels).all(1), likelihoods, (found * (predictions > labels)).max(1))
        return cls(split, names, labels, predictions, confidences, likelihoods, found)

    def tally(self, labels: np.ndarray) -> np.ndarray:
        return labels.sum(0)

    @property
    def hits(self) -> np.ndarray:
        return self.tally(self.labels * self.predictions)

    @cached_property
    def average_precision(self) -> np.ndarray:
        """Per class; NaN where the class does not occur."""
        return self._average_precision(np.arange(self.examples))

    def _average_precision(self, rows: np.ndarray) -> np.ndarray:
        return np.array(list(map(average_precision, self.probabilities[rows].T, self.labels[rows].T, strict=True)))

    @property
    def mean_average_precision(self) -> float:
        return float(np.nanmean(self.average_precision)) if self.labels.any() else 0.0

    @property
    def micro_f1(self) -> float:
        """Over all labels together, so that common classes count for more."""
        return float(2 * self.hits.sum() / max(1, self.labels.sum() + self.predictions.sum()))

    @property
    def loss(self) -> float:
        return float(-np.log(np.where(self.labels, self.probabilities, 1 - self.probabilities).clip(1e-12)).mean())

    @cached_property
    def shares(self) -> np.ndarray:
        """The jackknife's pseudo-values (Tukey 1958)."""
        groups, occurs = self.group_numbers, self.counts > 0
        parts = min(_PARTS, groups.max() + 1)
        if not occurs.any():
            return np.zeros(parts)
        without = np.array([self._average_precision(groups % parts != part) for part in range(parts)])
        means = np.where(np.isnan(without), self.average_precision, without)[:, occurs].mean(1)
        return self.value + (parts - 1) * (means.mean() - means)

    @property
    def interval(self) -> tuple[float, float]:
        # A perfect ranking shows no spread, yet the next image may be a miss: hence the rule of three.
        half = max(_STUDENT * self.shares.std() / max(1, len(self.shares) - 1) ** 0.5, 3 / self.examples)
        return max(0.0, self.value - half), min(1.0, self.value + half)

    @property
    def baseline(self) -> float:
        return float(self.counts.sum() / max(1, np.count_nonzero(self.counts)) / self.examples)

    @property
    def skill(self) -> float:
        return (self.value - self.baseline) / max(1 - self.baseline, 1e-9)

    @property
    def class_figures(self) -> dict[str, np.ndarray]:
        return {"average_precision": self.average_precision, **super().class_figures}

    def forecasts(self) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities.ravel(), self.labels.ravel()

    def blamed(self, positions: np.ndarray) -> np.ndarray:
        """Where none was wrongly named, the likeliest."""
        wrongly_named = self.predictions[positions] > self.labels[positions]
        return (self.probabilities[positions] + wrongly_named).argmax(1)

    def suspects(self) -> np.ndarray:
        """Where a class is not in the label, yet likely, and likelier than it usually is in its own images."""
        usual = (self.probabilities * self.labels).sum(0) / self.counts.clip(1)
        doubt = ((self.probabilities >= usual.clip(0.9)) * (1 - self.labels) * self.probabilities).max(1)
        return np.argsort(-doubt, kind="stable")[: np.count_nonzero(doubt)]
