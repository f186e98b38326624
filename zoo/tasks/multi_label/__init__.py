"""Any number of classes for each image. A label is a row with 0 or 1 for every class."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.errors import ZooError
from zoo.lazy import keras
from zoo.names import numbered_classes
from zoo.tasks.base import Labels, Task, Tensor
from zoo.tasks.multi_label import head
from zoo.tasks.multi_label.score import MultiLabelScore, named
from zoo.tasks.thresholds import Goal

_LOWEST_THRESHOLD = 0.1  # by default. For a class that cannot be learned, F1 is best if it is named at random
_FEWEST_TO_JUDGE = 10  # images of a class, to tell what a mirror does to it


class MultiLabel(Task):
    name, activation, label_smoothing, score_type = "multi_label", "sigmoid", 0.0, MultiLabelScore
    has_thresholds = True
    solve_head = staticmethod(head.solve_head)
    calibration = staticmethod(head.calibration)

    def takes(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return any(_is_rows_of_bits(array) and (array.sum(1) > 1).any() for array in arrays.values())

    def encode(
        self, arrays: Mapping[str, np.ndarray], names: list[str] | None
    ) -> tuple[tuple[str, ...], dict[str, Labels]]:
        width = next(array.shape[1] for array in arrays.values() if _is_rows_of_bits(array))
        for role, array in arrays.items():
            if not _is_rows_of_bits(array) or array.shape[1] != width:
                raise ZooError(f"y_{role} must have a 0 or a 1 for each of {width} classes, as the other labels do.")
        if names is not None and not len(set(names)) == len(names) == width:
            raise ZooError(f"class_names must hold {width} different names, one for each column of the labels.")
        return tuple(names or numbered_classes(width)), dict(arrays)

    def relabelled(self, labels: Labels, positions: Sequence[int], classes: int) -> Labels:
        rows = np.zeros((len(labels), classes), np.int32)
        rows[:, positions] = labels if labels.ndim == 2 else labels[:, None] == np.arange(len(positions))
        rows[(labels < 0).reshape(len(labels), -1).any(1)] = -1
        return rows

    def members(self, labels: Labels, classes: int) -> list[np.ndarray]:
        return list(map(np.flatnonzero, labels.T))

    def lowest(self, labels: Labels, values: np.ndarray) -> np.ndarray:
        """An image of no class gets the middle value."""
        lowest = np.where(labels, values, values.max()).min(1)
        return np.where(labels.any(1), lowest, np.sort(values)[len(values) // 2])

    def text(self, label: Any, names: Sequence[str]) -> str:
        return ", ".join(names[position] for position in np.flatnonzero(label).tolist()) or "nothing"

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return keras.ops.cast(labels, "float32")

    def likelihoods(self, labels: Tensor, logits: Tensor) -> Tensor:
        """That of the class that it is most wrong about."""
        return keras.ops.sigmoid(keras.ops.min(keras.ops.where(labels > 0, logits, -logits), axis=1))

    def mirroring_is_safe(self, pairs: Iterable[tuple[Any, Any]], classes: np.ndarray, strict: bool) -> bool | None:
        """Each class must stand out from the rest, and stay at least half as far from them in the mirror."""
        scores = list(pairs)
        present = np.concatenate([upright.labels for upright, _ in scores]).astype(bool)
        judged = np.minimum(present.sum(0), (~present).sum(0)) >= _FEWEST_TO_JUDGE
        if not judged.any():
            return None
        present = present[:, judged]
        upright, mirrored = (np.concatenate([pair[at].probabilities[:, judged] for pair in scores]) for at in (0, 1))
        lead, kept = (each.mean(0, where=present) - each.mean(0, where=~present) for each in (upright, mirrored))
        learned = lead > 2 * upright.std(0) * np.sqrt(1 / present.sum(0) + 1 / (~present).sum(0))
        if (learned & (kept < lead / 2)).any():
            return False
        return True if learned.all() and (judged[classes].all() or not strict) else None

    def require_goal(self, goal: Goal, names: Sequence[str]) -> None:
        if goal.label is not None:
            raise ZooError("With several labels an image, the threshold is for every class. Leave out the class.")

    def thresholds(
        self, goal: Goal | None, probabilities: np.ndarray, labels: Labels, names: Sequence[str]
    ) -> tuple[float, ...]:
        chosen = map((goal or Goal("f1")).threshold, probabilities.T, labels.T, strict=True)
        return tuple(chosen if goal else (max(each, _LOWEST_THRESHOLD) for each in chosen))

    def answer(self, probabilities: np.ndarray, thresholds: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(-probabilities, kind="stable")
        return order, order[named(probabilities, thresholds)[order]]


def _is_rows_of_bits(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf" and bool(np.isin(array, (0, 1)).all())
