"""Tan and Le 2021 (arXiv 2104.00298)."""

from collections.abc import Sequence
from dataclasses import replace

from zoo.models.inverted_residual import Design, Stage, timm_names
from zoo.models.pretrained import Pretrained
from zoo.models.registry import IMAGENET, MOBILE, register_variant

_KINDS = [
    Stage(0, 3, 1, [1], "silu", kind="plain"),
    Stage(0, 3, 2, [4], "silu", kind="fused"),
    Stage(0, 3, 2, [4], "silu", kind="fused"),
    Stage(0, 3, 2, [4], "silu", "sigmoid"),
    Stage(0, 3, 1, [6], "silu", "sigmoid"),
    Stage(0, 3, 2, [6], "silu", "sigmoid"),
    Stage(0, 3, 1, [6], "silu", "sigmoid"),
]


def _design(stem: int, filters: Sequence[int], depths: Sequence[int]) -> Design:
    """The sizes differ only in these. The smaller ones have no last stage."""
    stages = zip(_KINDS, filters, depths, strict=False)
    return Design(stem, [replace(kind, filters=n, expansions=[*kind.expansions] * depth) for kind, n, depth in stages])


_B0 = _design(32, (16, 32, 48, 96, 112, 192), (1, 2, 2, 3, 5, 8))
_S = _design(24, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15))
# Ross Wightman's variant, in timm.
_RW = Design(24, [replace(_S.stages[0], kind="fused"), *_S.stages[1:-1], replace(_S.stages[-1], filters=272)], 1792)
_BODIES = timm_names(
    {
        "efficientnetv2_b0": _B0,
        "efficientnetv2_b1": _B0.scaled(1.0, 1.1),
        "efficientnetv2_b2": _B0.scaled(1.1, 1.2, least=0),
        "efficientnetv2_b3": _B0.scaled(1.2, 1.4, least=0),
        "efficientnetv2_s": _S,
        "efficientnetv2_m": _design(24, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5)),
        "efficientnetv2_l": _design(32, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7)),
        "efficientnetv2_xl": _design(32, (32, 64, 96, 192, 256, 512, 640), (4, 8, 8, 16, 24, 32, 8)),
        "efficientnetv2_rw_t": _S.scaled(0.8, 0.9),
        "efficientnetv2_rw_s": _RW,
        "efficientnetv2_rw_m": _RW.scaled(1.2, (1.2, 1.2, 1.2, 1.2, 1.6, 1.6)),
    }
)

register_variant(
    IMAGENET,
    "efficientnet_v2_b0",
    "EfficientNet with full convolutions in its early stages.",
    _BODIES["tf_efficientnetv2_b0"],
    pretrained=Pretrained(
        "timm/tf_efficientnetv2_b0.in1k",
        "tf_efficientnetv2_b0",
        7_200_312,
        718_086_176,
        0.784,
        revision="30b1df5883752d711e047538d9b01db797782818",
        family="EfficientNetV2",
        relatives=_BODIES,
    ),
    training=MOBILE,
)
