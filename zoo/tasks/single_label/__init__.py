"""One class for each image. A label is the position of its class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.errors import ZooError, require_choice
from zoo.lazy import keras
from zoo.tasks.base import Labels, Task, Tensor
from zoo.tasks.class_imbalance import compute_class_weights
from zoo.tasks.single_label import calibration, head, labels, mirroring
from zoo.tasks.single_label.score import SingleLabelScore, apply_thresholds
from zoo.tasks.thresholds import Goal


class SingleLabel(Task):
    name, activation, label_smoothing, score_type = "single_label", "softmax", 0.1, SingleLabelScore
    encode = staticmethod(labels.encode)
    solve_head = staticmethod(head.solve_head)
    can_be_left_out = staticmethod(head.can_be_left_out)
    loss_slopes = staticmethod(head.loss_slopes)
    calibration = staticmethod(calibration.calibration)
    boosts = staticmethod(compute_class_weights)
    mirroring_is_safe = staticmethod(mirroring.mirroring_is_safe)

    def takes(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return True  # and `encode` says what is wrong with them

    def relabelled(self, labels: Labels, positions: Sequence[int], classes: int) -> Labels:
        if labels.ndim > 1:
            raise ZooError(
                "The data has several labels an image, but the model names one class. "
                "Fine-tune it on that data or, if it gives a logit for each label, pass --task multi_label."
            )
        return np.array([*positions, -1], np.int32)[np.maximum(labels, -1)]

    def members(self, labels: Labels, classes: int) -> list[np.ndarray]:
        order = np.argsort(labels, kind="stable")
        return np.split(order, np.searchsorted(labels[order], np.arange(1, classes)))

    def lowest(self, labels: Labels, values: np.ndarray) -> np.ndarray:
        return values[labels]

    def text(self, label: Any, names: Sequence[str]) -> str:
        return names[label]

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return keras.ops.cast(keras.ops.equal(labels[:, None], keras.ops.arange(classes)), "float32")

    def likelihoods(self, labels: Tensor, logits: Tensor) -> Tensor:
        return keras.ops.sum(keras.ops.softmax(logits) * self.targets(labels, logits.shape[-1]), axis=1)

    def target_rows(self, labels: Labels) -> np.ndarray:
        return (labels[:, None] == np.unique(labels)).astype(np.float32)

    def training_metrics(self) -> list[Any]:
        return [keras.metrics.SparseCategoricalAccuracy("accuracy")]

    def require_goal(self, goal: Goal, names: Sequence[str]) -> None:
        if len(names) != 2:
            raise ZooError(
                f"A threshold needs two classes, or several labels an image; there are {len(names):,} classes."
            )
        require_choice("class", goal.label or names[1], names)

    def thresholds(
        self, goal: Goal | None, probabilities: np.ndarray, labels: Labels, names: Sequence[str]
    ) -> tuple[float, ...]:
        """It is for the second of two classes, unless the goal names the first. The other gets the rest."""
        if goal is None:
            return ()
        positive = names.index(goal.label or names[1])
        chosen = goal.threshold(probabilities[:, positive], labels == positive)
        return (1 - chosen, chosen) if positive else (chosen, 1 - chosen)

    def answer(self, probabilities: np.ndarray, thresholds: Sequence[float]) -> tuple[np.ndarray, None]:
        return np.argsort(-apply_thresholds(probabilities, thresholds), kind="stable"), None
