"""When a checkpoint is written: after epochs, periodically within one, and on Ctrl-C or SIGTERM."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from zoo import console
from zoo.errors import Stopped
from zoo.training.engine.callbacks.steps import StatefulCallback
from zoo.training.engine.checkpoints import TrainingState

SECONDS_BETWEEN_CHECKPOINTS = 120
_MAX_TIME_FRACTION = 0.015  # of the run, that writing checkpoints may take


class CheckpointCallback(StatefulCallback):
    def __init__(self, state: TrainingState, save: Callable[[], None]) -> None:
        super().__init__(state)
        self._save = save
        self._pending_signal = 0
        self._last_save_time, self._last_save_seconds = time.monotonic(), 0.0

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Turn SIGINT and SIGTERM into a checkpoint after the current block of steps."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        previous_handlers = {number: signal.signal(number, self._record_signal) for number in signal_numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
        if self._pending_signal:
            self._write_checkpoint()

    def _record_signal(self, number: int, _frame: Any) -> None:
        if self._pending_signal:  # a second signal does not wait for the block
            raise Stopped(number)
        self._pending_signal = number

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        is_due = self._pending_signal or time.monotonic() - self._last_save_time > SECONDS_BETWEEN_CHECKPOINTS
        if is_due and self.state.step % self.state.steps_per_epoch:
            self._write_checkpoint()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.state.step < self.state.total_steps:
            self._write_checkpoint()

    def _write_checkpoint(self) -> None:
        if self._pending_signal:
            self._save()
            raise Stopped(self._pending_signal)
        start_time = time.monotonic()
        if self._last_save_seconds > (start_time - self._last_save_time) * _MAX_TIME_FRACTION:
            return
        try:
            self._save()
        except OSError as error:
            console.say(f"Training continues without a new checkpoint: {error}")
        self._last_save_time = time.monotonic()
        self._last_save_seconds = self._last_save_time - start_time
