"""He et al. 2015 (arXiv 1512.03385). Layer names mirror timm's checkpoints.

Checkpoints may also be wide (Zagoruyko and Komodakis 2016) or ResNet-D (He et al. 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from zoo.lazy import keras
from zoo.models.blocks import Body, Strides, Tensor, activate, conv, norm, normalize, pooled
from zoo.models.pretrained import Pretrained
from zoo.models.registry import IMAGENET, NORMED, register_variant


@dataclass(frozen=True)
class _Design:
    depths: Sequence[int]
    bottleneck: bool = True
    widening: int = 1  # of a bottleneck's middle
    type_d: bool = False  # a stem of three convolutions, and shortcuts that pool before they project


def _resnet(
    design: _Design,
    images: Tensor,
    *,
    dropout: float = 0.0,
    output_stride: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Body:
    total_stride = Strides(images, output_stride).total
    kernel_size, stride = (3, 1) if total_stride == 8 else (7, 2)
    x = normalize(images, mean, std)
    if design.type_d:
        x = norm(conv(x, 32, 3, stride, name="conv1-0"), "relu", name="conv1-1")
        x = conv(norm(conv(x, 32, 3, name="conv1-3"), "relu", name="conv1-4"), 64, 3, name="conv1-6")
    else:
        x = conv(x, 64, kernel_size, stride, name="conv1")
    x = norm(x, "relu", name="bn1")
    if total_stride == 32:
        x = keras.layers.MaxPooling2D(3, 2, name="maxpool")(keras.layers.ZeroPadding2D(1, name="maxpool-pad")(x))
    for stage, depth in enumerate(design.depths):
        width = 64 << stage
        for index in range(depth):
            stride = 2 if stage and not index else 1
            middle = width * design.widening
            bottleneck = [(middle, 1, 1), (middle, 3, stride), (4 * width, 1, 1)]
            convs = bottleneck if design.bottleneck else [(width, 3, stride), (width, 3, 1)]
            x = _block(x, convs, stride, design.type_d, f"layer{stage + 1}-{index}")
    return pooled(x, dropout)


def _block(shortcut: Tensor, convs: list[tuple[int, int, int]], stride: int, pools: bool, name: str) -> Tensor:
    x = shortcut
    for index, shape in enumerate(convs, 1):
        x = conv(x, *shape, name=f"{name}-conv{index}")
        # A block that starts as the identity lets deep networks learn from the first step.
        options: dict[str, Any] = {"gamma_initializer": "zeros"} if index == len(convs) else {"activation": "relu"}
        x = norm(x, name=f"{name}-bn{index}", **options)
    if stride > 1 or x.shape[-1] != shortcut.shape[-1]:
        shortcut = _project(shortcut, x.shape[-1], stride, pools, f"{name}-downsample")
    return activate(keras.layers.Add(name=f"{name}-add")([x, shortcut]), "relu", name=f"{name}-act")


def _project(x: Tensor, filters: int, stride: int, pools: bool, name: str) -> Tensor:
    if not pools:
        return norm(conv(x, filters, 1, stride, name=f"{name}-0"), name=f"{name}-1")
    if stride > 1:
        x = keras.layers.AveragePooling2D(stride, padding="same", name=f"{name}-0")(x)
    return norm(conv(x, filters, 1, name=f"{name}-1"), name=f"{name}-2")


_PLAIN = {
    "resnet18": _Design((2, 2, 2, 2), bottleneck=False),
    "resnet26": _Design((2, 2, 2, 2)),
    "resnet34": _Design((3, 4, 6, 3), bottleneck=False),
    "resnet50": _Design((3, 4, 6, 3)),
    "resnet101": _Design((3, 4, 23, 3)),
    "resnet152": _Design((3, 8, 36, 3)),
    "resnet200": _Design((3, 24, 36, 3)),
}
_TYPE_D = {f"{name}d": replace(design, type_d=True) for name, design in _PLAIN.items()}
_WIDE = {f"wide_{name}_2": replace(_PLAIN[name], widening=2) for name in ("resnet50", "resnet101")}
_BODIES = {name: partial(_resnet, design) for name, design in (_PLAIN | _TYPE_D | _WIDE).items()}

for _layers, _facts, _revision in (
    (18, (11_699_112, 1_814_073_344, 0.715), "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    (34, (21_814_696, 3_663_761_408, 0.764), "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf"),
    (50, (25_610_152, 4_089_184_256, 0.804), "767268603ca0cb0bfe326fa87277f19c419566ef"),
):
    _name = f"resnet{_layers}"
    _weights = Pretrained(
        f"timm/{_name}.a1_in1k", _name, *_facts, revision=_revision, family="ResNet", classifier="fc", relatives=_BODIES
    )
    register_variant(
        IMAGENET, _name, f"Residual network of {_layers} layers.", _BODIES[_name], pretrained=_weights, training=NORMED
    )
