"""Tan and Le 2019 (arXiv 1905.11946)."""

from dataclasses import replace

from zoo.models.inverted_residual import Design, Stage, timm_names
from zoo.models.pretrained import Pretrained
from zoo.models.registry import IMAGENET, MOBILE, register_variant

_STAGES = [
    Stage(16, 3, 1, [1], "silu", "sigmoid"),
    Stage(24, 3, 2, [6] * 2, "silu", "sigmoid"),
    Stage(40, 5, 2, [6] * 2, "silu", "sigmoid"),
    Stage(80, 3, 2, [6] * 3, "silu", "sigmoid"),
    Stage(112, 5, 1, [6] * 3, "silu", "sigmoid"),
    Stage(192, 5, 2, [6] * 4, "silu", "sigmoid"),
    Stage(320, 3, 1, [6], "silu", "sigmoid"),
]
_B0 = Design(32, _STAGES)
_LITE = Design(32, [replace(stage, activation="relu6", gate=None) for stage in _STAGES])
_SCALES = [(1, 1), (1, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2, 3.1), (2.2, 3.6)]
_BODIES = timm_names(
    {f"efficientnet_b{size}": _B0.scaled(width, depth) for size, (width, depth) in enumerate(_SCALES)}
    | {"efficientnet_l2": _B0.scaled(4.3, 5.3)}
    | {f"efficientnet_lite{size}": _LITE.scaled_inside(*scale) for size, scale in enumerate(_SCALES[:5])}
)

register_variant(
    IMAGENET,
    "efficientnet_b0",
    "Inverted residual blocks with channel attention.",
    _BODIES["efficientnet_b0"],
    pretrained=Pretrained(
        "timm/efficientnet_b0.ra_in1k",
        "efficientnet_b0",
        5_330_564,
        385_814_752,
        0.777,
        revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        family="EfficientNet",
        relatives=_BODIES,
    ),
    training=MOBILE,
)
