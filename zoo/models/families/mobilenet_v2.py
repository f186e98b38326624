"""Sandler et al. 2018 (arXiv 1801.04381)."""

from dataclasses import replace

from zoo.models.inverted_residual import Design, Stage, timm_names
from zoo.models.pretrained import Pretrained
from zoo.models.registry import IMAGENET, MOBILE, register_variant

_STAGES = [
    Stage(16, 3, 1, [1], "relu6"),
    Stage(24, 3, 2, [6] * 2, "relu6"),
    Stage(32, 3, 2, [6] * 3, "relu6"),
    Stage(64, 3, 2, [6] * 4, "relu6"),
    Stage(96, 3, 1, [6] * 3, "relu6"),
    Stage(160, 3, 2, [6] * 3, "relu6"),
    Stage(320, 3, 1, [6], "relu6"),
]
_V2 = Design(32, _STAGES)
_BODIES = timm_names(
    {f"mobilenetv2_{percent:03}": replace(_V2.scaled(percent / 100), features=1280) for percent in (35, 50, 75, 100)}
    | {
        "mobilenetv2_140": _V2.scaled(1.4),
        "mobilenetv2_110d": _V2.scaled_inside(1.1, 1.2),
        "mobilenetv2_120d": _V2.scaled_inside(1.2, 1.4),
    }
)

register_variant(
    IMAGENET,
    "mobilenet_v2",
    "Inverted residual blocks.",
    _BODIES["mobilenetv2_100"],
    pretrained=Pretrained(
        "timm/mobilenetv2_100.ra_in1k",
        "mobilenetv2_100",
        3_538_984,
        300_774_272,
        0.730,
        revision="5afa12513b048c79b9147a5d210e9bdc50035481",
        family="MobileNetV2",
        relatives=_BODIES,
    ),
    training=MOBILE,
)
