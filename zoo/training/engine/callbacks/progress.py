"""The progress bar, the log line of each epoch, and the throughput."""

from __future__ import annotations

import time
from typing import Any

from zoo import console
from zoo.training.engine.callbacks.steps import StatefulCallback
from zoo.training.engine.callbacks.validation import ValidationCallback
from zoo.training.engine.checkpoints import TrainingState

SECONDS_BETWEEN_LINES = 20  # within an epoch, where there is no bar


class ProgressCallback(StatefulCallback):
    def __init__(self, state: TrainingState, batch_size: int, validation: ValidationCallback | None) -> None:
        super().__init__(state)
        self._batch_size, self._validation = batch_size, validation
        self._timed_steps, self._timed_seconds = 0, 0.0
        self._previous_step = state.step
        self._previous_time: float | None = None
        self.bar = console.progress()
        self._bar_task = self.bar.add_task("Starting", total=state.total_steps, completed=state.step)

    @property
    def images_per_second(self) -> float:
        """Over the training steps, without validation and without the first block, which may compile."""
        return self._timed_steps * self._batch_size / self._timed_seconds if self._timed_seconds else 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._title = f"Epoch {epoch + 1}/{self.state.total_steps // self.state.steps_per_epoch}"
        self._last_line_time = time.monotonic()
        if self._previous_time is not None:
            self._previous_time = self._last_line_time

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now, step = time.monotonic(), self.state.step
        if self._previous_time is not None:
            self._timed_steps += step - self._previous_step
            self._timed_seconds += now - self._previous_time
        self._previous_time, self._previous_step = now, step
        if not self.bar.disable:
            description = f"{self._title}  loss {logs['loss']:.3f}  {self.images_per_second:,.0f} images/s"
            self.bar.update(self._bar_task, completed=step, description=description)
        elif now - self._last_line_time >= SECONDS_BETWEEN_LINES and step % self.state.steps_per_epoch:
            self._log_line(f"step {batch + 1:,}/{self.state.steps_per_epoch:,}", f"loss {logs['loss']:.3f}")
            self._last_line_time = now

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        fields = [f"loss {logs['loss']:.3f}"]
        if "accuracy" in logs:
            fields.append(f"train {logs['accuracy']:.1%}")
        if self._validation:
            fields.append(f"{self._validation.split.name} {self._validation.latest_score.value:.1%}")
        self._log_line(*fields)

    def _log_line(self, *fields: str) -> None:
        if throughput := self.images_per_second:
            remaining_seconds = (self.state.total_steps - self.state.step) * self._batch_size / throughput
            fields += (f"{throughput:,.0f} images/s", f"{remaining_seconds:.0f} s left")
        console.note("  ".join((self._title, *fields)))
