"""The training forward pass of a flat model, with its common layers run as PyTorch's own functions.

Keras's layers convert their arguments and transpose every feature map to channels-first and back. Here a feature map
stays in PyTorch's axis order, with channels-last memory, from one such layer to the next.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.nn import functional

from zoo.lazy import keras, torch
from zoo.models import graph, inputs
from zoo.models.blocks import Tensor
from zoo.models.copying import stock_activation

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "hard_silu": functional.hardswish,
}


@dataclass(frozen=True)
class _ChannelsFirst:
    """A feature map whose axes are (batch, channels, height, width)."""

    tensor: Tensor


def make_training_forward(network: keras.Model) -> Callable[[Tensor], Tensor]:
    """Return a function from float32 images to the output of `network`. Call it inside a layer in training mode."""
    nodes = graph.trace(network)
    functions = {node: function for node in nodes if (function := _find_function(node))}
    input_shape = inputs.taken_shape(network)

    def run_node(node: graph.Node, *args: Any, **kwargs: Any) -> Any:
        if node not in functions:
            args, kwargs = keras.tree.map_structure(_to_channels_last, (args, kwargs))
            return node.layer(*args, **kwargs)
        feature_maps = [_to_channels_first(value) for value in keras.tree.flatten(args)]
        if not isinstance(node.layer, keras.layers.BatchNormalization):  # its kernel accepts 16-bit inputs
            feature_maps = [tensor.to(getattr(torch, node.layer.compute_dtype)) for tensor in feature_maps]
        return _ChannelsFirst(functions[node](*feature_maps))

    def forward(images: Tensor) -> Tensor:
        return _to_channels_last(graph.run(nodes, inputs.arranged(images, input_shape, keras.ops), run_node))

    return forward


def _to_channels_first(value: Any) -> Tensor:
    return value.tensor if isinstance(value, _ChannelsFirst) else value.permute(0, 3, 1, 2)


def _to_channels_last(value: Any) -> Any:
    return value.tensor.permute(0, 2, 3, 1) if isinstance(value, _ChannelsFirst) else value


def _find_function(node: graph.Node) -> Callable[..., Tensor] | None:
    """Return the equivalent of the node's layer for channels-first feature maps, or None if there is none."""
    layer, layers = node.layer, keras.layers
    args, kwargs = node.arguments
    is_eligible = (
        isinstance(layer, keras.Layer)
        and len(keras.tree.flatten(args)) == len(node.inputs)
        and all(value is None for value in kwargs.values())
        and all(len(tensor.shape) == 4 for tensor in node.inputs)
        and getattr(layer, "data_format", "channels_last") == "channels_last"
        and layer.activity_regularizer is None
    )
    if not is_eligible:
        return None
    layer_class = type(layer)
    if layer_class in (layers.Conv2D, layers.DepthwiseConv2D):
        return _make_convolution(layer)
    if layer_class is FusedBatchNorm and layer.axis in (-1, 3):
        return lambda x: layer.normalize(x, training=True)
    if layer_class is layers.Rescaling and np.ndim(layer.scale) == np.ndim(layer.offset) == 0:
        return lambda x: x * layer.scale + layer.offset
    if layer_class is layers.Activation:
        return _ACTIVATIONS.get(stock_activation(layer.activation))
    if layer_class is layers.MaxPooling2D and layer.padding == "valid":
        return lambda x: functional.max_pool2d(x, layer.pool_size, layer.strides)
    if layer_class is layers.ZeroPadding2D:
        (top, bottom), (left, right) = layer.padding
        return lambda x: functional.pad(x, (left, right, top, bottom))
    if layer_class is layers.Add and len(node.inputs) == 2:
        return torch.add
    return None


def _make_convolution(layer: keras.Layer) -> Callable[[Tensor], Tensor] | None:
    activation = _ACTIVATIONS.get(stock_activation(layer.activation))
    is_padded_symmetrically = layer.strides == (1, 1) and all(size % 2 for size in layer.kernel_size)
    if activation is None or (layer.padding == "same" and not is_padded_symmetrically):
        return None
    if getattr(layer, "lora_enabled", False):
        return None
    padding = [
        dilation * (size // 2) if layer.padding == "same" else 0
        for size, dilation in zip(layer.kernel_size, layer.dilation_rate, strict=True)
    ]
    is_depthwise = type(layer) is keras.layers.DepthwiseConv2D

    def convolve(x: Tensor) -> Tensor:
        kernel = layer.kernel.value
        if is_depthwise:
            kernel = kernel.reshape(*layer.kernel_size, 1, -1)
        kernel = kernel.permute(3, 2, 0, 1).to(x.dtype, memory_format=torch.channels_last)
        bias = layer.bias.value.to(x.dtype) if layer.use_bias else None
        groups = x.shape[1] if is_depthwise else layer.groups
        return activation(functional.conv2d(x, kernel, bias, layer.strides, padding, layer.dilation_rate, groups))

    return convolve


class FusedBatchNorm(keras.layers.BatchNormalization):
    """PyTorch's single kernel for batch norm, which Keras computes with a dozen operations in float32."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config | {"autocast": False})

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        # On CUDA, there is no gradient kernel for beta without gamma.
        self._unit_gamma, self._zero_beta = (
            keras.ops.ones(self.moving_mean.shape),
            keras.ops.zeros(self.moving_mean.shape),
        )

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        return self.normalize(inputs.movedim(self.axis, 1), bool(training)).movedim(1, self.axis)

    def normalize(self, x: Tensor, training: bool) -> Tensor:
        """Return the layer's output for `x`, whose axis 1 holds the channels."""
        return functional.batch_norm(
            x,
            self.moving_mean.value,
            self.moving_variance.value,
            self.gamma.value if self.scale else self._unit_gamma,
            self.beta.value if self.center else self._zero_beta,
            training and self.trainable,
            1 - self.momentum,
            self.epsilon,
        )
