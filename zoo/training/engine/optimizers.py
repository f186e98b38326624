"""SGD, AdamW and Muon, with a learning rate for each layer and weight decay for kernels only."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from zoo import backends
from zoo.backends.base import AdamUpdate
from zoo.internals import variable_index
from zoo.lazy import keras
from zoo.models.blocks import Tensor
from zoo.training.config.resolving import Config
from zoo.training.engine import muon

ops = keras.ops
_INITIAL_LOSS_SCALE = 1024.0
_LOSS_SCALE_GROWTH_INTERVAL = 2000  # consecutive finite steps after which the scale doubles
_ADAM_BETAS_BESIDE_MUON = (0.8, 0.95)  # Adam must follow weights that Muon changes quickly
_ADAM_BETA_2 = 0.99


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, a hold at the peak learning rate, and a decay in the shape of `config.schedule`."""

    def __init__(self, config: Config, step_count: int) -> None:
        self._peak, self._shape = config.learning_rate, config.schedule
        self._warmup_steps = config.warmup * step_count
        self._decay_start = min(self._warmup_steps + config.hold * step_count, step_count - 1)
        self._decay_steps = step_count - self._decay_start

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        multiplier = self._compute_decay(ops.clip((step - self._decay_start) / self._decay_steps, 0, 1))
        if self._warmup_steps:
            multiplier = ops.minimum((step + 1) / (self._warmup_steps + 1), multiplier)
        return self._peak * multiplier

    def _compute_decay(self, progress: Tensor) -> Tensor:
        if self._shape == "linear":
            return 1 - progress
        if self._shape == "cosine":
            return (1 + ops.cos(math.pi * progress)) / 2
        if self._shape == "step":
            return ops.where(progress < 0.5, 1.0, ops.where(progress < 0.75, 0.1, 0.01))
        return ops.ones_like(progress)


@dataclass(frozen=True)
class UpdateRule:
    algorithm: str  # "sgd", "adamw" or "muon"
    lr_multiplier: float
    weight_decay: float


@dataclass(frozen=True)
class _WeightUpdate:
    """A weight with its gradient in this step, its optimizer state and its rule."""

    weight: keras.Variable
    gradient: Tensor
    first_moment: keras.Variable
    second_moment: keras.Variable | None
    rule: UpdateRule


def assign_update_rules(network: keras.Model, config: Config, lr_multipliers: dict[int, float]) -> list[UpdateRule]:
    """Return the rule of each of `network.trainable_weights`.

    Args:
        network: The model to train.
        config: The settings of the run.
        lr_multipliers: Further multipliers of the learning rate, by the `id` of a weight.
    """
    layers = [layer for layer in network.layers if layer.weights]
    layerwise_multipliers = {
        id(weight): config.first_layer_rate ** (1 - depth / max(1, len(layers) - 1))
        for depth, layer in enumerate(layers)
        for weight in layer.weights
    }
    muon_kernel_ids = set()
    if config.optimizer == "muon":
        muon_kernel_ids = {id(kernel) for kernel in muon.find_kernels(network, config.muon_dense)}
    rules = []
    for weight in network.trainable_weights:
        algorithm = config.optimizer
        lr_multiplier = layerwise_multipliers.get(id(weight), 1.0) * lr_multipliers.get(id(weight), 1.0)
        if algorithm == "muon" and id(weight) not in muon_kernel_ids:
            algorithm = "adamw"
            lr_multiplier *= config.adam_rate / config.learning_rate
        has_decay = weight.name.endswith("kernel") and algorithm != "muon"
        rules.append(UpdateRule(algorithm, lr_multiplier, config.weight_decay if has_decay else 0.0))
    return rules


class Optimizer(keras.optimizers.Optimizer):
    """Gives each weight its own `UpdateRule`, and updates the weights of an algorithm together.

    Keras's optimizers have one learning rate for all layers, and its Muon passes convolution kernels to AdamW.
    """

    def __init__(
        self, network: keras.Model, config: Config, learning_rate: Any, lr_multipliers: dict[int, float] | None = None
    ) -> None:
        super().__init__(learning_rate=learning_rate, name=config.optimizer)
        self._momentum = config.momentum
        self._betas = _ADAM_BETAS_BESIDE_MUON if config.optimizer == "muon" else (config.momentum, _ADAM_BETA_2)
        self.rules = assign_update_rules(network, config, lr_multipliers or {})
        self.build(network.trainable_weights)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._first_moments = [self.add_variable_from_reference(weight, "first_moment") for weight in variables]
        self._second_moments: list[Any] = [
            self.add_variable_from_reference(weight, "second_moment") if rule.algorithm == "adamw" else None
            for weight, rule in zip(variables, self.rules, strict=True)
        ]

    def _backend_update_step(self, grads: list[Tensor], trainable_variables: list[Any], learning_rate: Tensor) -> None:
        """Keras's hook for updating all weights at once. `tests/test_internals.py` checks that it is still called."""
        gradients = [ops.convert_to_tensor(gradient, sparse=False) for gradient in grads]
        gradients, is_finite = self._unscale_gradients(backends.current().sum_over_replicas(gradients))
        learning_rate = ops.convert_to_tensor(learning_rate)
        if is_finite is not None:
            learning_rate = learning_rate * is_finite

        momentum_groups: dict[str, list[_WeightUpdate]] = defaultdict(list)
        adam_groups: dict[UpdateRule, list[_WeightUpdate]] = defaultdict(list)
        for weight, gradient in zip(trainable_variables, gradients, strict=True):
            index = variable_index(self, weight)
            rule = self.rules[index]
            group = adam_groups[rule] if rule.algorithm == "adamw" else momentum_groups[rule.algorithm]
            group.append(_WeightUpdate(weight, gradient, self._first_moments[index], self._second_moments[index], rule))
        for group in momentum_groups.values():
            self._apply_momentum_updates(group, learning_rate, is_finite)
        for group in adam_groups.values():
            self._apply_adam_updates(group, learning_rate, is_finite)

    def _unscale_gradients(self, gradients: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """Return the gradients of the unscaled loss and, with loss scaling, 1 if they were finite and 0 otherwise."""
        return gradients, None

    def _apply_momentum_updates(
        self, updates: list[_WeightUpdate], learning_rate: Tensor, is_finite: Tensor | None
    ) -> None:
        """Update weights that all use SGD or all use Muon. Both start from Nesterov momentum."""
        tensor_list = backends.current().tensor_list
        gradients = tensor_list(update.gradient for update in updates)
        weights = tensor_list(ops.convert_to_tensor(update.weight) for update in updates)
        velocities = tensor_list(ops.convert_to_tensor(update.first_moment) for update in updates)

        momentum = self._momentum if is_finite is None else 1 - (1 - self._momentum) * is_finite
        velocities = velocities * momentum + gradients
        directions = gradients + velocities * self._momentum
        lr_multipliers = [update.rule.lr_multiplier for update in updates]
        if updates[0].rule.algorithm == "muon":
            weights = muon.compute_updated_kernels(weights, directions, learning_rate, lr_multipliers)
        else:
            directions = directions + weights * [update.rule.weight_decay for update in updates]
            weights = weights - directions * lr_multipliers * learning_rate
        velocities.assign_to([update.first_moment for update in updates])
        weights.assign_to([update.weight for update in updates])

    def _apply_adam_updates(
        self, updates: list[_WeightUpdate], learning_rate: Tensor, is_finite: Tensor | None
    ) -> None:
        """Update weights that share one rule."""
        rule = updates[0].rule
        adam_update = AdamUpdate(
            weights=[update.weight for update in updates],
            first_moments=[update.first_moment for update in updates],
            second_moments=[update.second_moment for update in updates],
            gradients=[update.gradient for update in updates],
            learning_rate=learning_rate * rule.lr_multiplier,
            weight_decay=rule.weight_decay,
            betas=self._betas,
            completed_steps=ops.cast(self.iterations.value, "float32"),
            is_finite=is_finite,
        )
        backends.current().apply_adam(adam_update)


class LossScalingOptimizer(Optimizer):
    """Dynamic loss scaling, for float16 (Micikevicius et al. 2018). A step that overflows on any replica is skipped.

    Keras's own checks only the first replica, and branches on the result, which makes a GPU wait for the host.
    """

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        self._finite_step_count = self.add_variable((), "zeros", name="finite_step_count")
        self.scale = self.add_variable((), keras.initializers.Constant(_INITIAL_LOSS_SCALE), name="scale")
        super().build(variables)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss * self.scale.value

    def _unscale_gradients(self, gradients: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        scale = ops.convert_to_tensor(self.scale)
        unscaled = backends.current().tensor_list(gradients) / scale
        is_finite = ops.isfinite(ops.sum(ops.stack(unscaled.compute_norms().tensors)))
        finite_step_count = ops.where(is_finite, self._finite_step_count.value + 1, 0.0)
        should_grow = finite_step_count >= _LOSS_SCALE_GROWTH_INTERVAL
        self._finite_step_count.assign(ops.where(should_grow, 0.0, finite_step_count))
        self.scale.assign(scale * ops.where(is_finite, ops.where(should_grow, 2.0, 1.0), 0.5))
        zero = ops.zeros(())
        return [ops.where(is_finite, gradient, zero) for gradient in unscaled.tensors], ops.cast(is_finite, "float32")


def build_optimizer(
    network: keras.Model,
    config: Config,
    step_count: int,
    precision: str,
    schedule: Any = None,
    lr_multipliers: dict[int, float] | None = None,
) -> Optimizer:
    """Return the optimizer of a run of `step_count` steps. A `schedule` replaces the one that `config` specifies."""
    # A user's callback, such as ReduceLROnPlateau, can change a constant learning rate but not a schedule.
    is_constant = config.schedule == "constant" and not config.warmup
    learning_rate = schedule or (float(config.learning_rate) if is_constant else Schedule(config, step_count))
    optimizer_class = LossScalingOptimizer if precision == "float16" else Optimizer
    return optimizer_class(network, config, learning_rate, lr_multipliers)
