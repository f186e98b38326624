"""A start from which deep networks of depthwise convolutions learn at once."""

from __future__ import annotations

import numpy as np

from zoo.lazy import keras
from zoo.models import graph


def start_near_linear(network: keras.Model, _images: np.ndarray) -> None:
    """Let depthwise filters pass their input on, and move most values onto the straight part of each activation.

    Dozens of normalised ReLU layers otherwise start with gradients like noise (Balduzzi et al. 2017, arXiv 1702.08591).
    """
    layers = [layer for layer in graph.all_layers(network) if layer.trainable]
    names = {layer.name for layer in layers}
    for layer in layers:
        if isinstance(layer, keras.layers.DepthwiseConv2D):
            kernel = layer.get_weights()[0]
            kernel[len(kernel) // 2, len(kernel) // 2] += 1
            layer.kernel.assign(kernel)
        elif isinstance(layer, keras.layers.BatchNormalization) and f"{layer.name}-act" in names:
            layer.beta.assign(np.ones(layer.beta.shape, np.float32))
