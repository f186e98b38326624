"""Stand-ins for layers that TensorFlow spells as many passes over memory, each slow on a CPU.

XLA makes one pass of each, and one of its gradient. Only the training copy holds them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from zoo.backends.tensorflow.fast_layers import flat_product
from zoo.lazy import keras, tf
from zoo.models.blocks import Tensor

_FEWEST_VALUES = 2**17  # fewer do not repay compiling
_SMOOTH = (keras.activations.gelu, keras.activations.silu, keras.activations.hard_silu)


class FusedActivation(keras.layers.Activation):
    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return type(layer) is keras.layers.Activation and layer.activation in _SMOOTH

    def call(self, inputs: Tensor) -> Tensor:
        return _fused(self.activation, inputs)


class FusedDense(keras.layers.Dense):
    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return type(layer) is keras.layers.Dense and layer.activation in _SMOOTH and not layer.quantization_mode

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        bias = tf.cast(self.bias.value, "float32") if self.use_bias else tf.zeros(self.units)
        return _fused(_biased(self.activation), flat_product(inputs, self.kernel, len(inputs.shape) - 1), bias)


@functools.cache
def _biased(activation: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, bias: activation(x + bias)


class FusedLayerNorm(keras.layers.LayerNormalization):
    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return type(layer) is keras.layers.LayerNormalization and len(layer.weights) == 2

    def call(self, inputs: Tensor) -> Tensor:
        if [axis % len(inputs.shape) for axis in self.axis] != [len(inputs.shape) - 1]:
            return super().call(inputs)
        weights = (tf.convert_to_tensor(each.value, "float32") for each in (self.gamma, self.beta))
        return _fused(_layer_norm, tf.cast(inputs, self.compute_dtype), *weights, tf.constant(self.epsilon))


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: Tensor) -> Tensor:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon) * gamma + beta


def _fused(function: Callable[..., Tensor], *values: Tensor) -> Tensor:
    """`function(*values)`, computed in float32 and given in the first value's type."""
    if tf.executing_eagerly() or (values[0].shape.num_elements() or _FEWEST_VALUES) < _FEWEST_VALUES:
        return _in_float32(function, *values)
    forward, backward = _compiled(function, tuple(tf.TensorSpec(each.shape, each.dtype) for each in values))

    @tf.custom_gradient
    def run(*given: Tensor) -> tuple[Tensor, Any]:
        return forward(*given), lambda upstream: backward(upstream, *given)

    return run(*values)


def _in_float32(function: Callable[..., Tensor], first: Tensor, *others: Tensor) -> Tensor:
    return tf.cast(function(tf.cast(first, "float32"), *others), first.dtype)


@functools.cache
def _compiled(function: Callable[..., Tensor], specs: tuple[Any, ...]) -> list[Any]:
    def forward(*values: Tensor) -> Tensor:
        return _in_float32(function, *values)

    def backward(upstream: Tensor, *values: Tensor) -> list[Tensor]:
        return tf.gradients(forward(*values), list(values), upstream)

    return [
        tf.function(each, autograph=False, jit_compile=True).get_concrete_function(*taken)
        for each, taken in ((forward, specs), (backward, (specs[0], *specs)))
    ]
