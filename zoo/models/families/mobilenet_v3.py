"""Howard et al. 2019 (arXiv 1905.02244)."""

from dataclasses import replace
from functools import partial

from zoo.lazy import keras
from zoo.models.blocks import Body, Tensor, drop, pooled
from zoo.models.inverted_residual import Design, Stage, timm_names
from zoo.models.pretrained import Pretrained
from zoo.models.registry import IMAGENET, MOBILE, register_variant

_SMALL = [
    Stage(16, 3, 2, [1], "relu", "hard_sigmoid"),
    Stage(24, 3, 2, [4.5, 3.67], "relu"),
    Stage(40, 5, 2, [4, 6, 6], "hard_silu", "hard_sigmoid"),
    Stage(48, 5, 1, [3, 3], "hard_silu", "hard_sigmoid"),
    Stage(96, 5, 2, [6, 6, 6], "hard_silu", "hard_sigmoid"),
]
_LARGE = [
    Stage(16, 3, 1, [1], "relu"),
    Stage(24, 3, 2, [4, 3], "relu"),
    Stage(40, 5, 2, [3, 3, 3], "relu", "hard_sigmoid"),
    Stage(80, 3, 2, [6, 2.5, 2.3, 2.3], "hard_silu"),
    Stage(112, 3, 1, [6, 6], "hard_silu", "hard_sigmoid"),
    Stage(160, 5, 2, [6, 6, 6], "hard_silu", "hard_sigmoid"),
]


def _top(x: Tensor, design: Design, dropout: float) -> Body:
    name = f"blocks-{len(design.stages)}-0"
    x = design.unit(x, (6 * x.shape[-1], 1, 1), design.activation, f"{name}-conv", f"{name}-bn1")
    features = keras.layers.Dense(design.features, design.activation, name="conv_head")(pooled(x).features)
    return Body(x, drop(features, dropout))


def _sizes(name: str, design: Design) -> dict[str, Design]:
    minimal = [replace(stage, kernel_size=3, activation="relu", gate=None) for stage in design.stages]
    widths = {f"{name}_{percent:03}": design.scaled_inside(percent / 100, 1) for percent in (50, 75, 100)}
    return widths | {f"{name}_minimal_100": replace(design, stages=minimal)}


_BODIES = timm_names(
    _sizes("mobilenetv3_small", Design(16, _SMALL, 1024, _top))
    | _sizes("mobilenetv3_large", Design(16, _LARGE, 1280, _top))
)
_weights = partial(Pretrained, family="MobileNetV3", top=("conv_head",), relatives=_BODIES)
register_variant(
    IMAGENET,
    "mobilenet_v3_small",
    "The smallest network for phones.",
    _BODIES["mobilenetv3_small_100"],
    pretrained=_weights(
        "timm/mobilenetv3_small_100.lamb_in1k",
        "mobilenetv3_small_100",
        2_554_968,
        56_510_400,
        0.677,
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    ),
    training=MOBILE,
)
register_variant(
    IMAGENET,
    "mobilenet_v3_large",
    "The more accurate network for phones.",
    _BODIES["mobilenetv3_large_100"],
    pretrained=_weights(
        "timm/mobilenetv3_large_100.ra_in1k",
        "mobilenetv3_large_100",
        5_507_432,
        216_589_760,
        0.758,
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
    ),
    training=MOBILE,
)
