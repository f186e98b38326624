"""A model with fixed weights, spelt in the operations that oneDNN fuses, in float32 or in 16 bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.backends.tensorflow.fast_layers import are_unset, attended
from zoo.lazy import keras, tf
from zoo.models import graph, norm_folding
from zoo.models.blocks import Tensor
from zoo.models.graph import Node

layers = keras.layers
# These keep no weights, and compute in whatever type they are given.
_AS_THEY_ARE = (
    layers.Add,
    layers.Subtract,
    layers.Multiply,
    layers.Activation,
    layers.ReLU,
    layers.ZeroPadding2D,
    layers.MaxPooling2D,
    layers.AveragePooling2D,
    layers.Cropping1D,
    layers.Reshape,
    layers.Identity,
)


class Kernels:
    """A `call` for `graph.run`. A layer that it does not know runs as it is."""

    def __init__(self, nodes: list[Node], dtype: str) -> None:
        self._dtype, self._norms = dtype, norm_folding.foldable(nodes)
        self._folded = set(self._norms.values())
        self._kernels: dict[type, Callable[..., Tensor]] = {
            layers.Conv2D: self._convolution,
            layers.DepthwiseConv2D: self._convolution,
            layers.Dense: self._dense,
            layers.GlobalAveragePooling2D: _global_pool,
            layers.GlobalMaxPooling2D: _global_pool,
            layers.LayerNormalization: self._layer_norm,
            layers.MultiHeadAttention: self._attention,
        }

    def __call__(self, node: Node, *args: Any, **kwargs: Any) -> Tensor:
        layer = node.layer
        if layer in self._folded:
            return args[0]
        if are_unset(kwargs):
            if type(layer) in _AS_THEY_ARE and len(args) == 1:
                return layer.call(self._lowered(args[0]))
            if type(layer) in self._kernels and _is_plain(node):
                return self._kernels[type(layer)](layer, self._lowered(args[0]))
        args, kwargs = keras.tree.map_structure(_raised, (args, kwargs))
        if (
            type(layer) is layers.Rescaling
            and np.shape(layer.scale) in ((3,), (1, 1, 3))
            and np.shape(layer.offset) == (3,) == node.output.shape[3:]
        ):
            return _rescaled(layer, args[0])
        return graph.at_inference(node, *args, **kwargs) if isinstance(layer, keras.Layer) else layer(*args, **kwargs)

    def _lowered(self, values: Any) -> Any:
        return keras.tree.map_structure(lambda x: tf.cast(x, self._dtype), values)

    def _fixed(self, *weights: Any) -> list[Tensor]:
        with tf.init_scope():  # as constants of the graph, they would take seconds to optimise
            return [tf.cast(keras.ops.convert_to_tensor(each), self._dtype) for each in weights]

    def _convolution(self, layer: Any, x: Tensor) -> Tensor:
        with tf.init_scope():
            weights = norm_folding.folded_weights(layer, self._norms[layer]) if layer in self._norms else layer.weights
        kernel, *bias = self._fixed(*weights)
        convolve = tf.nn.depthwise_conv2d if type(layer) is layers.DepthwiseConv2D else tf.nn.conv2d
        x = convolve(x, kernel, [1, *layer.strides, 1], layer.padding.upper())
        return _activated(tf.nn.bias_add(x, *bias) if bias else x, layer.activation)

    def _dense(self, layer: Any, x: Tensor) -> Tensor:
        kernel, *bias = self._fixed(*layer.weights)
        rows = tf.matmul(tf.reshape(x, (-1, x.shape[-1])), kernel)  # only a plain matrix is fused with what follows
        rows = _activated(tf.nn.bias_add(rows, *bias) if bias else rows, layer.activation)
        return tf.reshape(rows, (-1, *x.shape[1:-1], layer.units))

    def _layer_norm(self, layer: Any, x: Tensor) -> Tensor:
        gamma, beta = self._fixed(layer.gamma, layer.beta)
        rows = tf.reshape(x, (-1, math.prod(x.shape[1:-1]), x.shape[-1]))
        # Exactly these steps are recognised, and run as one kernel.
        mean = tf.reduce_mean(rows, 2, keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(rows, mean), 2, keepdims=True)
        normed = (rows - mean) * tf.math.rsqrt(variance + layer.epsilon) * gamma + beta
        return tf.reshape(normed, (-1, *x.shape[1:]))

    def _attention(self, layer: Any, x: Tensor) -> Tensor:
        tokens, width = x.shape[1:]
        rows = tf.reshape(x, (-1, width))

        def heads(dense: Any, scale: float = 1.0) -> Tensor:
            with tf.init_scope():
                kernel, bias = self._fixed(
                    tf.reshape(dense.kernel, (width, -1)) * scale, tf.reshape(dense.bias, (-1,)) * scale
                )
            return tf.reshape(tf.nn.bias_add(tf.matmul(rows, kernel), bias), (-1, tokens, *dense.bias.shape))

        queries = heads(layer.query_dense, layer.key_dim**-0.5)
        mixed = attended(queries, heads(layer.key_dense), heads(layer.value_dense), self._dtype)
        with tf.init_scope():
            kernel, bias = self._fixed(tf.reshape(layer.output_dense.kernel, (-1, width)), layer.output_dense.bias)
        return tf.reshape(
            tf.nn.bias_add(tf.matmul(tf.reshape(mixed, (-1, kernel.shape[0])), kernel), bias), (-1, tokens, width)
        )


def _rescaled(layer: Any, x: Tensor) -> Tensor:
    """A whole row of factors is several times faster than one for each channel."""
    scale, offset = (np.tile(np.ravel(np.float32(each)), x.shape[2]) for each in (layer.scale, layer.offset))
    return tf.reshape(tf.reshape(tf.cast(x, "float32"), (-1, len(scale))) * scale + offset, tf.shape(x))


def _global_pool(layer: Any, x: Tensor) -> Tensor:
    """As one window, which is several times faster than a reduction, and sums in float32."""
    pool = tf.nn.max_pool2d if type(layer) is layers.GlobalMaxPooling2D else tf.nn.avg_pool2d
    x = pool(x, tuple(x.shape[1:3]), 1, "VALID")
    return x if layer.keepdims else tf.reshape(x, (-1, x.shape[-1]))


def _is_plain(node: Node) -> bool:
    """Whether the layer has none of the options that the kernels above leave out."""
    layer, shape = node.layer, node.inputs[0].shape
    if None in shape[1:] or getattr(layer, "quantization_mode", None) or getattr(layer, "lora_enabled", False):
        return False
    if isinstance(layer, layers.MultiHeadAttention):
        attends_to_itself = len(node.inputs) == 2 and node.inputs[0] is node.inputs[1] and len(shape) == 3
        return attends_to_itself and len(layer.weights) == 8 and node.output.shape == shape
    if isinstance(layer, layers.LayerNormalization):
        return len(layer.weights) == 2 and list(np.mod(layer.axis, len(shape))) == [len(shape) - 1]
    if isinstance(layer, layers.Dense):
        return len(shape) == 2 or layer.activation is not keras.activations.softmax
    options = layer.data_format, getattr(layer, "dilation_rate", (1, 1)), getattr(layer, "groups", 1)
    return options == ("channels_last", (1, 1), 1)


def _activated(x: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
    if activation is keras.activations.gelu:  # fused only when it is spelt with erf
        return 0.5 * x * (1.0 + tf.math.erf(x / math.sqrt(2)))
    return activation(x)


def _raised(x: Any) -> Any:
    return tf.cast(x, "float32") if tf.is_tensor(x) and x.dtype.is_floating else x
