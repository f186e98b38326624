"""Liu et al. 2022 (arXiv 2201.03545). Layer names mirror timm's checkpoints.

LayerScale has no layer here: loading a checkpoint multiplies it into the projection before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from zoo.errors import ZooError
from zoo.lazy import keras
from zoo.models.blocks import Body, Strides, Tensor, drop, layer_norm, normalize, pooled, sizes, slide
from zoo.models.pretrained import Pretrained, Take, from_torch, timm_config
from zoo.models.registry import IMAGENET, TRANSFORMER, register_variant


def _convnext(
    epsilon: float,
    images: Tensor,
    *,
    widths: Sequence[int] = (96, 192, 384, 768),
    depths: Sequence[int] = (3, 3, 9, 3),
    dropout: float = 0.0,
    output_stride: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Body:
    widths, depths = sizes("widths", widths), sizes("depths", depths)
    if len(widths) != len(depths):
        raise ZooError(f"widths and depths need one number for each stage; got {len(widths)} and {len(depths)}.")
    patch = Strides(images, output_stride).total // 8
    x = slide(keras.layers.Conv2D(widths[0], patch, patch, name="stem-0"), normalize(images, mean, std))
    x = layer_norm(x, epsilon, name="stem-1")
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        if stage:
            x = layer_norm(x, epsilon, name=f"stages-{stage}-downsample-0")
            x = slide(keras.layers.Conv2D(width, 2, 2, name=f"stages-{stage}-downsample-1"), x)
        for index in range(depth):
            x = _block(x, epsilon, f"stages-{stage}-blocks-{index}")
    return Body(x, drop(layer_norm(pooled(x).features, epsilon, name="head-norm"), dropout))


def _block(inputs: Tensor, epsilon: float, name: str) -> Tensor:
    layers, width = keras.layers, inputs.shape[-1]
    x = layers.DepthwiseConv2D(7, padding="same", name=f"{name}-conv_dw")(inputs)
    x = layers.Dense(4 * width, "gelu", name=f"{name}-mlp-fc1")(layer_norm(x, epsilon, name=f"{name}-norm"))
    # From zero, the block starts as the identity, as it does with the paper's tiny LayerScale.
    x = layers.Dense(width, kernel_initializer="zeros", name=f"{name}-mlp-fc2")(x)
    return layers.Add(name=f"{name}-add")([x, inputs])


def _convert(layer: keras.Layer, name: str, take: Take) -> list[np.ndarray]:
    weights = from_torch(layer, name, take)
    if name.endswith("mlp.fc2"):
        return [each * take(name.replace("mlp.fc2", "gamma")) for each in weights]
    return weights


_RELATIVES = {
    f"convnext_{size}": partial(_convnext, epsilon, widths=(width, 2 * width, 4 * width, 8 * width), depths=depths)
    for size, width, depths, epsilon in (
        ("atto", 40, (2, 2, 6, 2), 1e-6),
        ("femto", 48, (2, 2, 6, 2), 1e-6),
        ("pico", 64, (2, 2, 6, 2), 1e-6),
        ("nano", 80, (2, 2, 8, 2), 1e-6),
        ("small", 96, (3, 3, 27, 3), 1e-6),
        ("base", 128, (3, 3, 27, 3), 1e-6),
        ("large", 192, (3, 3, 27, 3), 1e-6),
        ("xlarge", 256, (3, 3, 27, 3), 1e-6),
        ("xxlarge", 384, (3, 4, 30, 3), 1e-5),
    )
}

register_variant(
    IMAGENET,
    "convnext_tiny",
    "Large depthwise kernels and layer norm, laid out like a transformer.",
    partial(_convnext, 1e-6),
    pretrained=Pretrained(
        "timm/convnext_tiny.fb_in22k_ft_in1k",
        "convnext_tiny",
        28_582_504,
        4_455_531_264,
        0.829,
        revision="bc48a87f119bae1b06418f5340bfa97ef75d4609",
        family="ConvNeXt",
        classifier="head.fc",
        top=("head.norm",),
        read_config=partial(timm_config, arguments={"dims": "widths", "depths": "depths"}),
        convert=_convert,
        relatives=_RELATIVES,
    ),
    training=TRANSFORMER,
)
