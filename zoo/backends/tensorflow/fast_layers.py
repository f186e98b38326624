"""Stand-ins for stock layers that steer TensorFlow to its fast kernels. Only the training copy holds them."""

from __future__ import annotations

import functools
import math
from typing import Any

from zoo.backends.base import Maps, is_plain_norm
from zoo.lazy import keras, tf
from zoo.models.blocks import Tensor


class FusedBatchNorm(keras.layers.BatchNormalization):
    """TensorFlow's single kernel for batch norm, which Keras 3 spells out as a dozen operations."""

    suits = staticmethod(is_plain_norm)

    def __init__(self, **config: Any) -> None:
        super().__init__(**config | {"autocast": False})

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if len(inputs.shape) != 4 or self.axis not in (-1, 3):
            return super().call(inputs, training=training)
        channels = inputs.shape[-1]
        scale = self.gamma.value if self.scale else tf.ones(channels)
        offset = self.beta.value if self.center else tf.zeros(channels)
        if not (training and self.trainable):
            scale = scale * tf.math.rsqrt(self.moving_variance.value + self.epsilon)
            offset = offset - self.moving_mean.value * scale
            return tf.nn.bias_add(inputs * tf.cast(scale, inputs.dtype), tf.cast(offset, inputs.dtype))
        # oneDNN's bfloat16 gradient is ten times slower unless the channels fill whole vectors.
        x = tf.cast(inputs, "float32") if inputs.dtype == "bfloat16" and channels % 16 else inputs
        outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=x, scale=scale, offset=offset, mean=[], variance=[], epsilon=self.epsilon
        )
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.value.assign_sub((moving.value - batch) * (1 - self.momentum))
        return tf.cast(outputs, inputs.dtype)


def is_plain_conv(layer: keras.Layer) -> bool:
    if type(layer) is not keras.layers.Conv2D or layer.data_format != "channels_last":
        return False
    return (layer.dilation_rate, layer.groups) == ((1, 1), 1)


class SmallMapConv(keras.layers.Conv2D):
    """A convolution on a small feature map, with gradients up to twice as fast in bfloat16.

    oneDNN vectorises the kernel's gradient along a row, which is too short here. A 1×1 convolution is a
    matrix product. For a 3×3 one, that gradient is a convolution with the batch in the place of the channels.
    """

    @staticmethod
    def suits(conv: keras.Layer, maps: Maps) -> bool:
        widest = {(1, 1): 8, (3, 3): 4 if conv.padding == "same" else 0}.get(conv.kernel_size, 0)
        return conv.strides == (1, 1) and 0 < maps.full[1] <= widest

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.kernel_size == (1, 1):
            return flat_product(inputs, tf.reshape(kernel, kernel.shape[2:]), 3)

        @tf.custom_gradient
        def convolve(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
            def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
                to_input = tf.raw_ops.Conv2DBackpropInput(
                    input_sizes=tf.shape(x), filter=kernel, out_backprop=upstream, strides=[1] * 4, padding="SAME"
                )
                margins = [[0, 0], [1, 1], [1, 1], [0, 0]]
                to_kernel = tf.nn.conv2d(
                    tf.transpose(x, (3, 1, 2, 0)), tf.transpose(upstream, (1, 2, 0, 3)), 1, margins
                )
                return to_input, tf.transpose(to_kernel, (1, 2, 0, 3))

            return tf.nn.conv2d(x, kernel, 1, "SAME"), gradients

        return convolve(inputs, tf.convert_to_tensor(kernel))


class PaddedConv(keras.layers.Conv2D):
    """It pads a map that is smaller than the kernel, on which oneDNN's kernel gradient is up to 100 times slower."""

    @staticmethod
    def suits(conv: keras.Layer, maps: Maps) -> bool:
        sides = zip(maps.smallest[:2], conv.kernel_size, strict=True)
        return conv.padding == "same" and any(max(1, side) < size for side, size in sides)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if all((side or 0) >= size for side, size in zip(inputs.shape[1:3], self.kernel_size, strict=True)):
            return super().convolution_op(inputs, kernel)
        return tf.nn.conv2d(_padded_as_same(inputs, self), kernel, self.strides, "VALID")


def _padded_as_same(x: Tensor, layer: keras.Layer) -> Tensor:
    sides = zip(keras.ops.shape(x)[1:3], layer.kernel_size, layer.strides, strict=True)
    missing = [size - 1 - (side - 1) % stride for side, size, stride in sides]
    missing = [(each + abs(each)) // 2 for each in missing]  # at least 0, for a number or a tensor
    return tf.pad(x, [[0, 0], *([each // 2, each - each // 2] for each in missing), [0, 0]])


class PatchConv(keras.layers.Conv2D):
    """A convolution whose windows tile its input is a matrix product, whose gradients are several times faster."""

    @staticmethod
    def suits(conv: keras.Layer, maps: Maps) -> bool:
        return conv.kernel_size == conv.strides != (1, 1) and conv.padding == "valid"

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        (count, height, width, channels), (down, across) = keras.ops.shape(inputs), self.kernel_size
        rows, columns = height // down, width // across
        tiles = tf.reshape(inputs[:, : rows * down, : columns * across], (-1, down, columns, across * channels))
        patches = tf.reshape(tf.transpose(tiles, (0, 2, 1, 3)), (-1, down * across * channels))
        outputs = tf.matmul(patches, tf.reshape(kernel, (-1, self.filters)))
        return tf.reshape(outputs, (count, rows, columns, self.filters))


class FastDepthwise(keras.layers.DepthwiseConv2D):
    """A depthwise convolution whose gradients avoid oneDNN's reference code, which is 10 to 40 times slower.

    oneDNN has no fast input gradient for strides in bfloat16, and no fast kernel gradient for kernels
    more than 3 wide. Its own padding of an input smaller than the kernel is slow, or even wrong.
    """

    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        plain = type(layer) is keras.layers.DepthwiseConv2D and layer.data_format == "channels_last"
        return plain and layer.dilation_rate == (1, 1)

    def call(self, inputs: Tensor) -> Tensor:
        strides, padding = [1, *self.strides, 1], self.padding.upper()

        @tf.custom_gradient
        def convolve(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
            def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
                dtype = x.dtype if self.strides == (1, 1) else "float32"
                to_input = tf.nn.depthwise_conv2d_backprop_input(
                    tf.shape(x), tf.cast(kernel, dtype), tf.cast(upstream, dtype), strides, padding
                )
                return tf.cast(to_input, x.dtype), self._kernel_gradient(x, upstream)

            return tf.nn.depthwise_conv2d(x, kernel, strides, padding), gradients

        outputs = convolve(inputs, tf.convert_to_tensor(self.kernel))
        return self.activation(outputs + self.bias if self.use_bias else outputs)

    def _kernel_gradient(self, x: Tensor, upstream: Tensor) -> Tensor:
        backprop, strides = tf.nn.depthwise_conv2d_backprop_filter, [1, *self.strides, 1]
        height, width, *channels = self.kernel.shape
        if width <= 3 and min(x.shape[1] or 0, x.shape[2] or 0) > height:
            return backprop(x, self.kernel.shape, upstream, strides, self.padding.upper())
        reach = (tf.shape(upstream)[1:3] - 1) * self.strides
        x = _padded_as_same(x, self) if self.padding == "same" else x
        strips = [(left, min(3, width - left)) for left in range(0, width, 3)]
        parts = [
            backprop(x[:, :, left : left + reach[1] + size], (height, size, *channels), upstream, strides, "VALID")
            for left, size in strips
        ]
        return tf.concat(parts, axis=1)


class FlatAttention(keras.layers.MultiHeadAttention):
    """Attention as plain matrix products.

    Keras projects each image's tokens apart, so that a kernel's gradient is made once for each, and then summed.
    """

    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return type(layer) is keras.layers.MultiHeadAttention

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:
        super().build(query_shape, value_shape, key_shape)
        if len(query_shape) == len(value_shape) == 3:
            for dense in (self.query_dense, self.key_dense, self.value_dense, self.output_dense):
                dense.call = functools.partial(_projected, dense)

    @functools.wraps(keras.layers.MultiHeadAttention.call)  # Keras hands on masks by the names of the arguments
    def call(self, query: Tensor, value: Tensor, *more: Any, training: bool | None = None, **options: Any) -> Tensor:
        is_special = any(map(self.get_config().get, ("dropout", "use_gate", "sliding_window")))
        if is_special or more or not (len(query.shape) == 3 and are_unset(options)):
            return super().call(query, value, *more, training=training, **options)
        queries = self.query_dense(query) * self.key_dim**-0.5
        return self.output_dense(attended(queries, self.key_dense(value), self.value_dense(value), "float32"))


def are_unset(options: dict[str, Any]) -> bool:
    return all(value is None or value is False for value in options.values())


def attended(queries: Tensor, keys: Tensor, values: Tensor, softmax_type: str) -> Tensor:
    """Each is (images, tokens, heads, width). With its gradient, this takes two thirds of an einsum's time."""
    queries, keys, values = (tf.transpose(each, (0, 2, 1, 3)) for each in (queries, keys, values))
    shares = tf.nn.softmax(tf.cast(tf.matmul(queries, keys, transpose_b=True), softmax_type))
    return tf.transpose(tf.matmul(tf.cast(shares, values.dtype), values), (0, 2, 1, 3))


def _projected(dense: Any, inputs: Tensor, training: bool | None = None) -> Tensor:
    outputs = flat_product(inputs, dense.kernel, 2)
    return outputs if dense.bias is None else outputs + dense.bias


def flat_product(inputs: Tensor, kernel: Any, kept: int) -> Tensor:
    """One matrix product over all but the first `kept` axes."""
    width = math.prod(inputs.shape[kept:])
    rows = tf.matmul(tf.reshape(inputs, (-1, width)), tf.reshape(kernel, (width, -1)))
    return tf.reshape(rows, (*keras.ops.shape(inputs)[:kept], *kernel.shape[len(inputs.shape) - kept :]))
