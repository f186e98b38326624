"""The test that enables flips and quarter turns once the model shows that they keep the classes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from zoo import console
from zoo.batching import evenly_spaced
from zoo.data.dataset import Split
from zoo.inference.scoring import View, score, shifted
from zoo.lazy import keras
from zoo.tasks.score import Score
from zoo.training.config.recipe import SYMMETRIES, Augment
from zoo.training.engine.callbacks.steps import StatefulCallback
from zoo.training.engine.callbacks.validation import ValidationCallback
from zoo.training.engine.checkpoints import TrainingState

_IMAGES_PER_CLASS = 40
_TESTS: dict[str, tuple[View, str, str]] = {
    "flip": (shifted(0, 0, True), "Mirroring", "flips"),
    "vertical_flip": (lambda images: images[:, ::-1].copy(), "Mirroring top to bottom", "vertical flips"),
    "quarter_turns": (lambda images: np.rot90(images, axes=(1, 2)).copy(), "Turning", "quarter turns"),
}


class InvarianceTestCallback(StatefulCallback):
    """After each fifth of the run, tests whether a flip or a turn changes the predictions, until the result is known.

    Each symmetry is tested only after the previous one has passed, which saves time: images that must not be mirrored
    horizontally can rarely be flipped vertically.
    """

    def __init__(self, state: TrainingState, validation: ValidationCallback, train: Split, augment: Augment) -> None:
        super().__init__(state)
        self._validation, self._train = validation, train
        height, width, _ = validation.runtime.card.resize.shape
        self._names = [name for name in augment.on_trial if name != "quarter_turns" or height == width]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state = self.state
        previous_fifth, current_fifth = (
            5 * step // state.total_steps for step in (state.step - state.steps_per_epoch, state.step)
        )
        if not previous_fifth < current_fifth < 5:
            return
        extra = cache(self._score_training_sample)
        for name in self._names:
            if state.invariance_results.get(name) is None:
                state.invariance_results[name] = self._test_symmetry(name, extra)
            if not state.invariance_results[name]:
                break

    def _test_symmetry(self, name: str, extra: Callable[[], tuple[Split, Score] | None]) -> bool | None:
        (view, transform_name, augmentation_name), validation, train = _TESTS[name], self._validation, self._train

        def iter_score_pairs() -> Iterator[tuple[Score, Score]]:
            yield validation.latest_score, score(validation.runtime, validation.split, (view,))
            if more := extra():
                yield more[1], score(validation.runtime, more[0], (view,))

        classes = np.flatnonzero(train.counts(len(validation.latest_score.class_names)))
        is_invariant = train.task.mirroring_is_safe(iter_score_pairs(), classes, strict=name != "flip")
        if is_invariant:
            enabled = np.array(keras.ops.convert_to_numpy(self.model.enabled_symmetries))
            enabled[SYMMETRIES.index(name)] = 1
            self.model.enabled_symmetries.assign(enabled)
            console.note(f"{transform_name} keeps the classes: {augmentation_name} are on.")
        elif is_invariant is None:
            console.note(
                f"Too little evidence that {transform_name.lower()} keeps every class: no {augmentation_name} for now."
            )
        else:
            console.note(f"{transform_name} misleads: no {augmentation_name}.")
        return is_invariant

    def _score_training_sample(self) -> tuple[Split, Score] | None:
        """A changed training image is new to the model too, so these make up for classes with few in validation."""
        train, missing_counts = self._train, (_IMAGES_PER_CLASS - self._validation.latest_score.counts).clip(0)
        is_selected = np.zeros(len(train), bool)
        for indices, count in zip(train.task.members(train.labels, len(missing_counts)), missing_counts, strict=True):
            is_selected[indices[evenly_spaced(len(indices), count)]] = True
        extra = train.subset(is_selected)
        return (extra, score(self._validation.runtime, extra)) if extra else None
