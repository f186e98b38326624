"""A 3×3 convolution with several times fewer multiplications (Lavin and Gray 2016), for training in float32.

A tile and a kernel are read as polynomials and evaluated at a few points, where convolving is one matrix product over
the channels. Every step is a matrix product, so TensorFlow derives gradients that are just as cheap.
"""

from __future__ import annotations

import functools

import numpy as np

from zoo.backends.base import Maps
from zoo.lazy import keras, tf
from zoo.models.blocks import Tensor

_WIDEST_TILE = 8  # its rounding error is 4e-5 of the result, and each further pixel would triple that


class WinogradConv(keras.layers.Conv2D):
    @staticmethod
    def suits(conv: keras.Layer, maps: Maps) -> bool:
        """The saving grows with the product of the channels in and out, and the cost with their sum and the side."""
        *sides, channels = maps.full
        if (conv.kernel_size, conv.strides) != ((3, 3), (1, 1)) or not all(sides):
            return False
        return channels * conv.filters / (channels + conv.filters) >= 12 + max(sides) / 2

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        count, height, width, channels = keras.ops.shape(inputs)
        padding = int(self.padding == "same")
        if None in inputs.shape[1:3]:  # the images grow
            sizes = tf.stack([height, width, padding])
            matrices = tf.numpy_function(lambda each: _transforms(*each), [sizes], ["float32"] * 5, stateful=False)
            for matrix, rank in zip(matrices, (2, 2, 2, 2, 3), strict=True):
                matrix.set_shape([None] * rank)
        else:
            matrices = [tf.constant(each) for each in _transforms(height, width, padding)]
        rows_in, rows_out, columns_in, columns_out, for_kernel = matrices
        (new_height, rows), (new_width, columns) = keras.ops.shape(rows_out), keras.ops.shape(columns_out)
        down, across, _ = keras.ops.shape(for_kernel)  # the points of a tile

        weights = tf.matmul(tf.reshape(for_kernel, (-1, 9)), tf.reshape(kernel, (9, -1)))
        weights = tf.reshape(weights, (down, 1, across, channels, self.filters))
        x = tf.matmul(rows_in, tf.reshape(tf.transpose(inputs, (1, 2, 0, 3)), (height, -1)))
        x = tf.matmul(columns_in[None], tf.reshape(x, (rows, width, -1)))
        x = tf.matmul(tf.reshape(x, (down, rows // down, across, -1, channels)), weights)
        x = tf.matmul(columns_out[None], tf.reshape(x, (rows, columns, -1)))
        x = tf.matmul(rows_out, tf.reshape(x, (rows, -1)))
        return tf.transpose(tf.reshape(x, (new_height, new_width, count, self.filters)), (2, 0, 1, 3))


@functools.cache
def _transforms(height: int, width: int, padding: int) -> tuple[np.ndarray, ...]:
    *for_rows, kernel_rows = _along_one_axis(height, padding)
    *for_columns, kernel_columns = _along_one_axis(width, padding)
    for_kernel = np.kron(kernel_rows, kernel_columns).reshape(len(kernel_rows), len(kernel_columns), 9)
    return tuple(each.astype(np.float32) for each in (*for_rows, *for_columns, for_kernel))


def _along_one_axis(side: int, padding: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices from pixels to every tile's points, from those to the outputs, and from a kernel to the points."""
    outputs = side + 2 * padding - 2
    tiles = -(-outputs // _WIDEST_TILE)
    tile = -(-outputs // tiles)
    points = tile + 2
    # Points on a half circle, drawn towards the diagonals, come within 2% of the least rounding error of any choice.
    angles = np.arange(points)[:, None] * np.pi / points
    angles += 0.1 * np.sin(4 * angles)

    def evaluated(terms: int) -> np.ndarray:
        return np.sin(angles) ** np.arange(terms) * np.cos(angles) ** np.arange(terms)[::-1]

    forth, back = np.zeros((points, tiles, tiles * tile + 2)), np.zeros((tiles * tile, points, tiles))
    for index in range(tiles):
        forth[:, index, index * tile : index * tile + points] = np.linalg.inv(evaluated(points)).T
        back[index * tile : (index + 1) * tile, :, index] = evaluated(tile).T
    return forth[..., padding : padding + side].reshape(-1, side), back[:outputs].reshape(outputs, -1), evaluated(3)
