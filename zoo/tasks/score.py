"""How well a model did on one split, as far as every task measures it alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True, repr=False)
class Score(ABC):
    metric: ClassVar[str]  # the property by which models are ranked
    titles: ClassVar[dict[str, str]]  # of the figures to show, that one first. A figure may be None
    baseline_title: ClassVar[str]  # what `baseline` is, for messages
    has_confusion: ClassVar[bool] = False

    split: str
    class_names: tuple[str, ...]
    labels: np.ndarray
    predictions: np.ndarray  # in the form of the labels
    confidences: np.ndarray  # for each image, how sure the model is of its answer
    likelihoods: np.ndarray  # and of the label
    groups: np.ndarray | None = field(default=None, kw_only=True)  # images that share a number are not independent

    @classmethod
    @abstractmethod
    def of(
        cls,
        split: str,
        names: tuple[str, ...],
        labels: np.ndarray,
        batches: Iterable[np.ndarray],
        thresholds: Sequence[float],
    ) -> Score:
        """From batches of probabilities, in the order of the labels."""

    @abstractmethod
    def tally(self, labels: np.ndarray) -> np.ndarray:
        """How often each class occurs in labels or predictions."""

    @property
    @abstractmethod
    def hits(self) -> np.ndarray:
        """For each class, how many of its images were found."""

    @property
    @abstractmethod
    def loss(self) -> float: ...

    @property
    @abstractmethod
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `value`."""

    @property
    @abstractmethod
    def shares(self) -> np.ndarray:
        """Independent parts of the split, each with a number. Their mean is `value`, and their spread its noise."""

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The best `value` of a model that gives the same output for every image."""

    @property
    @abstractmethod
    def skill(self) -> float:
        """From 0 for guessing to 1 for no mistake."""

    @abstractmethod
    def blamed(self, positions: np.ndarray) -> np.ndarray:
        """For each of these wrong answers, the class that was most wrongly favoured."""

    @abstractmethod
    def suspects(self) -> np.ndarray:
        """The positions of images whose labels may be wrong, the most suspect first."""

    def doubted(self) -> np.ndarray:
        """The positions of all wrong answers, from the one that most favours its answer over the label."""
        wrong = np.flatnonzero(~self.correct)
        return wrong[np.argsort(self.likelihoods[wrong] / self.confidences[wrong].clip(0.01), kind="stable")]

    def __repr__(self) -> str:
        return f"Score({self.metric}={self.value:.4f}, split={self.split!r}, examples={self.examples})"

    def _repr_html_(self) -> str:
        from zoo.tasks import display  # it imports Matplotlib

        return display.as_html(self)

    @property
    def value(self) -> float:
        return getattr(self, self.metric)

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name in self.titles if (value := getattr(self, name)) is not None}

    @property
    def examples(self) -> int:
        return len(self.labels)

    @property
    def group_numbers(self) -> np.ndarray:
        """Counted from 0."""
        return np.arange(self.examples) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    @property
    def correct(self) -> np.ndarray:
        return (self.predictions == self.labels).reshape(self.examples, -1).all(1)

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def counts(self) -> np.ndarray:
        return self.tally(self.labels)

    @property
    def recall(self) -> np.ndarray:
        """Per class; NaN where the class does not occur."""
        return self.hits / np.where(self.counts, self.counts, np.nan)

    @property
    def precision(self) -> np.ndarray:
        """Per class; NaN where the class is never predicted."""
        named = self.tally(self.predictions)
        return self.hits / np.where(named, named, np.nan)

    @property
    def f1(self) -> float:
        """The mean over the classes that occur."""
        each = 2 * self.hits / (self.counts + self.tally(self.predictions)).clip(1)
        return float(each.sum() / max(1, np.count_nonzero(self.counts)))

    @property
    def class_figures(self) -> dict[str, np.ndarray]:
        """A value for each class, under each name. The first ranks the classes."""
        return {"recall": self.recall, "precision": self.precision}

    @property
    def confusion(self) -> np.ndarray | None:
        """Rows are labels, columns predictions. None where an image has no one label."""
        return None

    def forecasts(self) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities, and whether what each was given for came true."""
        return self.confidences, self.correct

    def calibration(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mean confidence, accuracy and count, for each bin of confidence that is not empty."""
        forecasts = self.forecasts()
        which = np.clip((forecasts[0] * bins).astype(int), 0, bins - 1)
        counts = np.bincount(which)
        confidence, accuracy = (np.bincount(which, values)[counts > 0] for values in forecasts)
        return confidence / counts[counts > 0], accuracy / counts[counts > 0], counts[counts > 0]

    @property
    def calibration_error(self) -> float:
        confidence, accuracy, counts = self.calibration()
        return float(np.average(np.abs(confidence - accuracy), weights=counts))

    def as_dict(self) -> dict[str, Any]:
        fact_names = ("split", "examples", "interval", "baseline", "loss", "calibration_error")
        facts = {name: getattr(self, name) for name in fact_names}
        columns = {name: np.where(np.isnan(each), None, each) for name, each in self.class_figures.items()}  # type: ignore[call-overload]
        classes = [
            {"label": self.class_names[row], "examples": count} | {name: each[row] for name, each in columns.items()}
            for row, count in enumerate(self.counts.tolist())
            if count
        ]
        return self.figures | facts | {"classes": classes}
