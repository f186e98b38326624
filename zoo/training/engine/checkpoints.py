"""The checkpoint beside a run's output, which lets the run outlive its process."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from zoo import console
from zoo.errors import ZooError, first_line, is_damage
from zoo.files import atomic
from zoo.lazy import keras
from zoo.store.card import plain_value


@dataclass
class TrainingState:
    """The progress of a run, apart from its variables."""

    steps_per_epoch: int
    total_steps: int
    step: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)
    epoch_logs: dict[str, float] = field(default_factory=dict)  # mean logs of the epoch so far
    best_objective: list[float] | None = None  # the validation score, and minus the loss to break ties
    best_weights: list[Any] = field(default_factory=list)  # on the device, unless they were restored
    epochs_since_best: int = 0
    stopped_early: bool = False
    invariance_results: dict[str, bool | None] = field(default_factory=dict)  # for each "auto" symmetry


@dataclass
class Checkpoint:
    model_path: Path
    resume: bool = False
    is_ours: bool = False  # only a run that resumed or wrote it may delete it

    @property
    def path(self) -> Path:
        return self.model_path.with_name(f"{self.model_path.name}.checkpoint")

    def save(self, settings: dict[str, Any], state: TrainingState, variables: list[Any]) -> None:
        metadata = {"settings": settings, "state": vars(state) | {"best_weights": len(state.best_weights)}}
        values = map(keras.ops.convert_to_numpy, [*variables, *state.best_weights])
        with atomic(self.path) as temporary_path, temporary_path.open("wb") as stream:
            np.savez(stream, *values, facts=json.dumps(metadata, default=plain_value))
        self.is_ours = True

    def recorded(self) -> dict[str, Any]:
        """The settings of the run that is to be resumed, if there is one."""
        return self._read()[0]["settings"] if self.resume and self.path.exists() else {}

    def _read(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        try:
            with self.path.open("rb") as stream, np.load(stream) as stored:
                return json.loads(str(stored["facts"])), [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
        except Exception as error:
            if not is_damage(error):
                raise
            raise ZooError(f"'{self.path}' is damaged ({first_line(error)}). Pass --restart.") from error

    def restore(
        self, settings: dict[str, Any], variables: Sequence[Any] = (), host_arrays: Sequence[Any] = ()
    ) -> TrainingState | None:
        """Fill the Keras `variables` and the NumPy `host_arrays` in place, if there is a run to resume."""
        if not self.resume:
            return None
        if not self.path.exists():
            console.note("There is no checkpoint to resume, so the run starts from the beginning.")
            return None
        metadata, arrays = self._read()
        current, saved = json.loads(json.dumps(settings, default=plain_value)), metadata["settings"]
        changed = [
            f"{name} was {saved.get(name)}, now {value}" for name, value in current.items() if saved.get(name) != value
        ]
        if changed:
            raise ZooError(f"Cannot resume with changed settings: {'; '.join(changed)}. Undo that, or pass --restart.")
        self.is_ours = True
        boundary = len(arrays) - metadata["state"]["best_weights"]
        for variable, value in zip(variables, arrays, strict=False):
            variable.assign(value)
        for array, value in zip(host_arrays, arrays[len(variables) : boundary], strict=True):
            array[...] = value
        state = TrainingState(**metadata["state"] | {"best_weights": arrays[boundary:]})
        console.note(f"Resuming at step {state.step:,} of {state.total_steps:,}")
        return state
