"""Callbacks that score the model after each epoch, and stop the run when the score no longer improves."""

from __future__ import annotations

from typing import Any

from zoo import backends
from zoo.data.dataset import Split
from zoo.inference.runtime import Runtime
from zoo.inference.scoring import score
from zoo.lazy import keras
from zoo.tasks.score import Score
from zoo.training.config.resolving import Config
from zoo.training.engine.callbacks.steps import StatefulCallback
from zoo.training.engine.checkpoints import TrainingState


class WriteBackCallback(keras.callbacks.Callback):
    """Updates the original model, which validation and users' callbacks read."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.write_back()


class ValidationCallback(keras.callbacks.Callback):
    latest_score: Score

    def __init__(self, runtime: Runtime, split: Split) -> None:
        super().__init__()
        self.runtime, self.split = runtime, split

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.latest_score = score(self.runtime, self.split)
        logs["val_loss"] = self.latest_score.loss
        logs[f"val_{self.latest_score.metric}"] = self.latest_score.value


class EarlyStoppingCallback(StatefulCallback):
    def __init__(
        self, state: TrainingState, validation: ValidationCallback, original: keras.Model, config: Config
    ) -> None:
        super().__init__(state)
        self._validation, self._original, self._config = validation, original, config

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state, latest_score = self.state, self._validation.latest_score
        objective = [latest_score.value, -latest_score.loss]
        state.epochs_since_best += 1
        if state.best_objective is None or objective > state.best_objective:
            state.best_objective = objective
            state.epochs_since_best = 0
            state.best_weights = backends.current().copy_values(self._original.weights)
        # Until the last stage of progressive resizing, the model is validated at a size that it has not trained on.
        stage_count = len(self._config.grow)
        is_resizing = state.step * stage_count <= state.total_steps * (stage_count - 1)
        if not is_resizing and state.epochs_since_best >= self._config.patience:
            state.stopped_early = self.model.stop_training = True
