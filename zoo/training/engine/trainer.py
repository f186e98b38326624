"""The model whose `train_step` the loop runs: augmentation, then the training clone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo.backends.base import Hardware
from zoo.errors import CheckFailed
from zoo.lazy import keras
from zoo.models import graph, inputs, outputs
from zoo.models.blocks import Tensor
from zoo.models.portable import portable
from zoo.store.carded_model import CardedModel
from zoo.training.config.recipe import SYMMETRIES
from zoo.training.config.resolving import Config
from zoo.training.engine import augment
from zoo.training.engine.batches import TrainingBatchSource
from zoo.training.engine.optimizers import build_optimizer
from zoo.training.engine.training_clone import TrainingClone

LIKELIHOODS = "likelihoods"  # the log that holds the probability of each image's label


class Trainer(keras.Model):
    """It is also the `model` of users' callbacks."""

    def __init__(
        self,
        original: CardedModel,
        clone: TrainingClone,
        config: Config,
        hardware: Hardware,
        batches: TrainingBatchSource,
    ) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.network = clone.network
        self._original, self._clone, self._hardware = original, clone, hardware
        self._task, self._augment = original.card.task, config.augment
        self._batch_size, self._logs_likelihoods = batches.batch_size, batches.sampler.is_mining
        self._forward: Callable[[Tensor], Tensor]
        if clone.network is original.network:
            self._forward = partial(inputs.call, clone.network, training=True)
        else:
            self._forward = hardware.backend.make_training_forward(clone.network)
        self._task_metrics = self._task.training_metrics()  # those given to `compile` would be built only by `fit`

        # A rare class must win by a margin, which it then keeps (Menon et al. 2021).
        self._logit_adjustments = None
        if config.boosts:
            self._logit_adjustments = self._add_constant("logit_adjustments", np.log(config.boosts))
        # 1 for each of SYMMETRIES that is enabled. The invariance test sets those that are "auto".
        is_enabled = [getattr(config.augment, name) not in (False, "auto") for name in SYMMETRIES]
        self.enabled_symmetries = self._add_constant("enabled_symmetries", np.array(is_enabled))
        self.built, self.stop_training = True, False

    def _add_constant(self, name: str, values: np.ndarray) -> keras.Variable:
        """A variable is on the device already, so no step has to transfer it."""
        variable = self.add_weight(shape=values.shape, initializer="zeros", trainable=False, name=name)
        variable.assign(values.astype(np.float32))
        return variable

    def get_log_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each float32 log of `train_step`, over all replicas."""
        shapes: dict[str, tuple[int, ...]] = {metric.name: () for metric in self.metrics}
        if self._logs_likelihoods:
            shapes[LIKELIHOODS] = (self._batch_size,)
        return shapes

    def call(self, batch: dict[str, Tensor], training: bool = True) -> Tensor:
        images = augment.augment_images(self._augment, batch, self.enabled_symmetries)
        return outputs.to_logits(self._forward(images), self._clone.output_kind)

    def compute_loss(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        targets = self._task.targets(y, y_pred.shape[-1])
        if "mixup_weight" in x:
            targets = augment.apply_mixup(targets, x["mixup_weight"])
        if self._logit_adjustments is not None:
            y_pred = keras.ops.subtract(y_pred, self._logit_adjustments)
        return super().compute_loss(x, targets, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None) -> dict[str, Tensor]:
        example_logs = self.update_task_metrics(y, keras.ops.stop_gradient(y_pred))
        return self.get_metrics_result() | example_logs

    def update_task_metrics(self, labels: Tensor, logits: Tensor) -> dict[str, Tensor]:
        """Add a batch to the metrics other than the loss, and return the logs that have a value for each image."""
        for metric in self._task_metrics:
            metric.update_state(labels, logits)
        return {LIKELIHOODS: self._task.likelihoods(labels, logits)} if self._logs_likelihoods else {}

    def write_back(self) -> None:
        """Copy the trained weights to the original model, on the device. With several workers, all must call it."""
        self._hardware.backend.sync_batch_norm(self.network, self._hardware)
        self._clone.write_back(self._hardware.backend)

    def require_finite_weights(self) -> None:
        """It reads all weights to the host, so it is called only before they are saved."""
        if not all(np.isfinite(weight).all() for weight in self.network.get_weights()):
            raise make_divergence_error("The weights became NaN")

    def save(self, filepath: Any, overwrite: bool = True, **options: Any) -> None:
        """Save the original model, which is what a user's ModelCheckpoint expects."""
        self._clone.write_back(self._hardware.backend)
        portable(self._original.network, self._original.shape).save(filepath, overwrite, **options)

    def save_weights(self, filepath: Any, overwrite: bool = True, **options: Any) -> None:
        self._clone.write_back(self._hardware.backend)
        self._original.network.save_weights(filepath, overwrite, **options)


def make_divergence_error(symptom: str) -> CheckFailed:
    return CheckFailed(f"{symptom}, so no model is saved. Lower the learning rate.")


def build_trainer(
    model: CardedModel,
    clone: TrainingClone,
    config: Config,
    hardware: Hardware,
    batches: TrainingBatchSource,
    schedule: Any,
    layer_lr_multipliers: Sequence[tuple[int, float]],
) -> Trainer:
    """Return the compiled trainer of `clone`.

    Args:
        model: The original model.
        clone: Its training clone.
        config: The settings of the run.
        hardware: The devices of the run.
        batches: The training batches.
        schedule: A learning rate schedule that replaces the one in `config`, or None.
        layer_lr_multipliers: Pairs of an index into the model's flattened layers and a learning rate multiplier.
    """
    layers = graph.all_layers(model.network)
    copied_weights = {id(original): copied for original, copied in clone.weights}
    lr_multipliers = {
        id(copied_weights.get(id(weight), weight)): multiplier
        for layer_index, multiplier in layer_lr_multipliers
        for weight in layers[layer_index].weights
    }
    has_several_sigmoids = model.output_kind == "sigmoid" and outputs.output_count(model.network, model.shape) > 1
    has_independent_outputs = has_several_sigmoids or model.card.task.activation == "sigmoid"
    loss_class = keras.losses.BinaryCrossentropy if has_independent_outputs else keras.losses.CategoricalCrossentropy
    with hardware.scope():
        trainer = Trainer(model, clone, config, hardware, batches)
        trainer.compile(
            build_optimizer(clone.network, config, batches.total_steps, hardware.precision, schedule, lr_multipliers),
            loss_class(from_logits=True, label_smoothing=config.label_smoothing, reduction="sum", dtype="float32"),
            loss_weights=1 / batches.batch_size,  # on PyTorch, Keras's own mean waits for the GPU in every step
            jit_compile=False,  # the backend compiles the step
            auto_scale_loss=False,
        )
    return trainer
