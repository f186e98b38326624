"""Qin et al. 2024 (arXiv 2404.10518), the variants without attention. Layer names mirror timm's checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from zoo.lazy import keras
from zoo.models.blocks import Body, Strides, Tensor, drop, norm, normalize, pooled, scaled_width
from zoo.models.inverted_residual import Unit, fused, with_skip
from zoo.models.pretrained import Pretrained
from zoo.models.registry import IMAGENET, MOBILE, register_variant

_unit = Unit()


@dataclass(frozen=True)
class _Block:
    filters: int
    kernel_size: int  # in a universal block, of the depthwise convolution after the expansion; 0 leaves it out
    expansion: int = 1
    first_kernel_size: int = 0  # of the depthwise convolution before the expansion
    kind: Literal["universal", "fused", "plain"] = "universal"


def _universal(filters: int, *blocks: tuple[int, int, int]) -> list[_Block]:
    """Each block is the sizes of its two depthwise kernels, and its expansion."""
    return [_Block(filters, middle, expansion, first) for first, middle, expansion in blocks]


_plain = partial(_Block, kind="plain")
_FUSED = [_Block(48, 3, 4, kind="fused")]
_SMALL = [
    [_plain(32, 3), _plain(32, 1)],
    [_plain(96, 3), _plain(64, 1)],
    _universal(96, (5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4)),
    _universal(128, (3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)),
]
_MEDIUM = [
    _FUSED,
    _universal(80, (3, 5, 4), (3, 3, 2)),
    _universal(160, (3, 5, 6), (3, 3, 4), (3, 3, 4), (3, 5, 4), (3, 3, 4), (3, 0, 4), (0, 0, 2), (3, 0, 4)),
    _universal(256, (5, 5, 6), (5, 5, 4), (3, 5, 4), (3, 5, 4), (0, 0, 4), (3, 0, 4), (3, 5, 2), (5, 5, 4))
    + _universal(256, (0, 0, 4), (0, 0, 4), (5, 0, 2)),
]
_LARGE = [
    _FUSED,
    _universal(96, (3, 5, 4), (3, 3, 4)),
    _universal(192, (3, 5, 4), *[(3, 3, 4)] * 3, (3, 5, 4), *[(5, 3, 4)] * 5, (3, 0, 4)),
    _universal(512, *[(5, 5, 4)] * 4, (5, 0, 4), (5, 3, 4), *[(5, 0, 4)] * 2, (5, 3, 4), (5, 5, 4), *[(5, 0, 4)] * 3),
]


def _mobilenet_v4(
    stem: int,
    stages: Sequence[Sequence[_Block]],
    images: Tensor,
    *,
    width: float = 1.0,
    dropout: float = 0.0,
    output_stride: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Body:
    strides = Strides(images, output_stride)
    x = _unit(normalize(images, mean, std), (stem, 3, strides.take(2)), "relu", "conv_stem", "bn1")
    for number, stage in enumerate(stages):
        for index, block in enumerate(stage):
            stride = 1 if index else strides.take(2)
            x = _block(x, block, scaled_width(block.filters, width), stride, f"blocks-{number}-{index}")
    x = _block(x, _plain(960, 1), scaled_width(960, width), 1, f"blocks-{len(stages)}-0")
    features = keras.layers.Dense(1280, use_bias=False, name="conv_head")(pooled(x).features)
    return Body(x, drop(norm(features, "relu", name="norm_head"), dropout))


def _block(inputs: Tensor, block: _Block, filters: int, stride: int, name: str) -> Tensor:
    shape = (filters, block.kernel_size, stride)
    if block.kind == "plain":
        return _unit(inputs, shape, "relu", f"{name}-conv", f"{name}-bn1")
    if block.kind == "fused":
        return fused(inputs, _unit, "relu", shape, block.expansion, name)

    def part(x: Tensor, part: str, shape: tuple[int | None, int, int], activation: str | None) -> Tensor:
        return _unit(x, shape, activation, f"{name}-{part}-conv", f"{name}-{part}-bn")

    x = part(inputs, "dw_start", (None, block.first_kernel_size, 1), None) if block.first_kernel_size else inputs
    x = part(x, "pw_exp", (scaled_width(x.shape[-1] * block.expansion), 1, 1), "relu")
    if block.kernel_size:  # as every block that strides has
        x = part(x, "dw_mid", (None, block.kernel_size, stride), "relu")
    return with_skip(part(x, "pw_proj", (filters, 1, 1), None), inputs, stride, name)


_small = partial(_mobilenet_v4, 32, _SMALL)
register_variant(
    IMAGENET,
    "mobilenet_v4_small",
    "A network for phones, of the operations that their chips run fastest.",
    _small,
    pretrained=Pretrained(
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        "mobilenetv4_conv_small",
        3_799_112,
        186_005_568,
        0.738,
        revision="331fb803779522b685cf942e15f914fb6741c1eb",
        family="MobileNetV4",
        top=("conv_head", "norm_head"),
        relatives={
            "mobilenetv4_conv_small_035": partial(_small, width=0.35),
            "mobilenetv4_conv_small_050": partial(_small, width=0.5),
            "mobilenetv4_conv_medium": partial(_mobilenet_v4, 32, _MEDIUM),
            "mobilenetv4_conv_large": partial(_mobilenet_v4, 24, _LARGE),
        },
    ),
    training=MOBILE,
)
