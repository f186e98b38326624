"""All that depends on the kind of label. No code outside a task looks inside one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from zoo.errors import ZooError
from zoo.tasks.class_imbalance import Calibration, ClassImbalance
from zoo.tasks.examples import Examples
from zoo.tasks.score import Score
from zoo.tasks.thresholds import Goal

Labels = np.ndarray  # an entry for each image; a negative one means unlabelled
Tensor = Any


@dataclass(frozen=True)
class LeftOutPredictions:
    """The probabilities of every training image that can be left out with its group, computed as they are read."""

    indices: np.ndarray
    batches: Iterator[np.ndarray]  # in the order of `indices`


@dataclass(frozen=True)
class Head:
    """A dense layer that was solved for, and its probabilities for training images, each without its own group."""

    kernel: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray
    left_out_rows: np.ndarray  # which images those are
    thresholds: tuple[float, ...] = ()  # those that favor rare classes, if classes are weighted
    all_left_out: LeftOutPredictions | None = None  # with `predict_all`; `left_out` is only a sample


class Task(ABC):
    name: ClassVar[str]
    activation: ClassVar[str]  # from logits to probabilities
    label_smoothing: ClassVar[float]  # by default, where calibration can undo it
    score_type: ClassVar[type[Score]]
    has_thresholds: ClassVar[bool] = False  # even where none is asked for

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.name)

    @abstractmethod
    def takes(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether these arrays of labels, one for each split, are meant for this task."""

    @abstractmethod
    def encode(
        self, arrays: Mapping[str, np.ndarray], names: list[str] | None
    ) -> tuple[tuple[str, ...], dict[str, Labels]]:
        """The class names, and each of the user's arrays as labels."""

    @abstractmethod
    def relabelled(self, labels: Labels, positions: Sequence[int], classes: int) -> Labels:
        """With each class moved to its position among a model's `classes`."""

    @abstractmethod
    def members(self, labels: Labels, classes: int) -> list[np.ndarray]:
        """For each class, the positions of its images. Splits are stratified by these."""

    @abstractmethod
    def lowest(self, labels: Labels, values: np.ndarray) -> np.ndarray:
        """For each image, the lowest of its classes' values."""

    @abstractmethod
    def text(self, label: Any, names: Sequence[str]) -> str: ...

    @abstractmethod
    def targets(self, labels: Tensor, classes: int) -> Tensor:
        """The probabilities that a model should give."""

    @abstractmethod
    def likelihoods(self, labels: Tensor, logits: Tensor) -> Tensor:
        """For each image, how sure the model is of its label."""

    def training_metrics(self) -> list[Any]:
        return []

    @abstractmethod
    def solve_head(self, examples: Examples, predict_all: bool = False) -> Head: ...

    def target_rows(self, labels: Labels) -> np.ndarray:
        """What a ridge regression aims at, for the classes that occur."""
        return labels.astype(np.float32)

    def loss_slopes(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The derivative of the loss by each of its scores, up to a common factor."""
        return scores - targets

    def can_be_left_out(self, examples: Examples) -> np.ndarray:
        """Marks the images that could still be got right without their group."""
        return np.full(len(examples.labels), len(np.unique(examples.groups)) > 1)

    def boosts(self, counts: np.ndarray, class_weight: str | None) -> np.ndarray | None:
        """For each class, how much more its images count than they are common. None if all count alike."""
        if class_weight == "balanced":
            raise ZooError(f"Classes of a {self.name} model each have their own threshold. Use --threshold balanced.")
        return None

    @abstractmethod
    def calibration(
        self, probabilities: np.ndarray, labels: Labels, smoothing: float, imbalance: ClassImbalance | None
    ) -> Calibration:
        """Return the transform of the logits that calibrates these held-out probabilities."""

    @abstractmethod
    def mirroring_is_safe(self, pairs: Iterable[tuple[Any, Any]], classes: np.ndarray, strict: bool) -> bool | None:
        """From scores of the same images, upright and mirrored or turned, validation's first.

        None if they do not show it. With `strict`, the model must also have learned every one of `classes`.
        """

    @abstractmethod
    def require_goal(self, goal: Goal, names: Sequence[str]) -> None:
        """Refuse a threshold that makes no sense for these classes."""

    @abstractmethod
    def thresholds(
        self, goal: Goal | None, probabilities: np.ndarray, labels: Labels, names: Sequence[str]
    ) -> tuple[float, ...]:
        """From calibrated probabilities of held-out images: one for each class, or none."""

    @abstractmethod
    def answer(self, probabilities: np.ndarray, thresholds: Sequence[float]) -> tuple[np.ndarray, np.ndarray | None]:
        """For one image: the classes, best first, and those that are present if there can be several."""
