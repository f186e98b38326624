"""Callbacks that track the steps and their logs."""

from __future__ import annotations

import math
from typing import Any

from zoo.lazy import keras
from zoo.training.engine.checkpoints import TrainingState
from zoo.training.engine.trainer import make_divergence_error


class StatefulCallback(keras.callbacks.Callback):
    """Whatever a callback needs after an interruption is in `state`, which the checkpoint holds."""

    def __init__(self, state: TrainingState) -> None:
        super().__init__()
        self.state = state


class StepCounterCallback(StatefulCallback):
    """Advances `state.step`, and keeps the epoch's mean logs. Keras's means cover only the steps since a resume."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._resumed_means = dict(self.state.epoch_logs)
        self._resumed_step_count = self.state.step % self.state.steps_per_epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step_count = batch + 1
        self.state.step = self._epoch * self.state.steps_per_epoch + step_count
        resumed_fraction = self._resumed_step_count / step_count
        self.state.epoch_logs = {
            name: mean * (1 - resumed_fraction) + self._resumed_means.get(name, 0) * resumed_fraction
            for name, mean in logs.items()
        }


class NanCheckCallback(StatefulCallback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise make_divergence_error(f"The loss became NaN by step {self.state.step}")


class HistoryCallback(StatefulCallback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for name, value in logs.items():
            self.state.history.setdefault(name, []).append(round(float(value), 6))
