"""A network that learns small images in few epochs, after airbench (Jordan 2024, arXiv 2404.00498)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.errors import ZooError, require_choice, require_whole
from zoo.lazy import keras
from zoo.models.blocks import Body, Tensor, activate, norm, normalize, sizes, slide
from zoo.models.registry import SMALL_IMAGES, Training, register
from zoo.models.whitening import fit_whitening, whitening_conv
from zoo.resize import Shape


def _options(shape: Shape, classes: int, device: str) -> dict[str, Any]:
    """Enough halvings to end on a map about 3 wide, and a last group wide enough for the classes."""
    side = min(shape[:2])
    stride = max(1, side // 40 * 2 if side < 96 else side // 32)
    groups = max(1, min(3, int(math.log2(max(2, side // stride - 1))) - 1))
    photos = shape[2] > 1 or side > 32
    widths, depths = ([32, 64, 128], (2, 2, 2)) if photos else ([16, 48, 96], (1, 1, 1))
    if classes > 50:
        widths[-1] = 256
    if device == "gpu":
        widths = [2 * width for width in widths]
    options: dict[str, Any] = {
        "widths": tuple(widths[-groups:]),
        "depths": depths[-groups:],
        "pooling": "max" if photos else "flatten",
    }
    if side < 3:
        options |= {"patch_size": 1, "downsample": "none"}
    return options | ({"patch_size": stride + 1, "patch_stride": stride} if stride > 1 else {})


# Its scaled head takes large steps.
_MUON = {"learning_rate": 0.11, "adam_rate": 0.04, "momentum": 0.6, "warmup": 0.0, "weight_decay": 0.0}


@register(SMALL_IMAGES, training=Training(_options, fit_whitening, _MUON))
def sprintnet(
    images: Tensor,
    *,
    widths: Sequence[int] = (32, 64, 128),
    depths: Sequence[int] | int = 2,
    patch_size: int = 2,
    patch_stride: int = 1,
    downsample: Sequence[str] | str = "max",
    activation: str = "relu",
    pooling: str = "max",
    head_width: int = 0,
) -> Body:
    """Whitened patches and shallow groups of convolutions: the quickest to train on small images.

    Each group has `depths` convolutions and down-samples after the first, by "max", "stride" or "none";
    both options take one value or one per group. `pooling` ends the network: "max", "average" or "flatten".
    Before it, a 1×1 convolution may give `head_width` features, which is a cheap way to serve many classes.
    """
    widths = sizes("widths", widths)
    require_whole("patch_size", patch_size)
    require_whole("patch_stride", patch_stride)
    require_whole("head_width", head_width, 0)
    x = whitening_conv(normalize(images), patch_size, patch_stride)
    x = activate(x, activation, name="whiten-act")
    groups = zip(widths, _per_group(sizes("depths", depths), widths), _per_group(downsample, widths), strict=True)
    for group, (width, depth, halving) in enumerate(groups, 1):
        require_choice("downsample", halving, ("max", "stride", "none"))
        for index in range(1, depth + 1):
            if index == 2:
                shortcut = x
            x = _conv(x, width, 2 if index == 1 and halving == "stride" else 1, f"group{group}-conv{index}")
            if index == 1 and halving == "max":
                x = slide(keras.layers.MaxPooling2D(2, name=f"group{group}-pool"), x)
            x = _norm(x, activation, f"group{group}-norm{index}")
        if depth > 2:
            x = keras.layers.Add(name=f"group{group}-add")([x, shortcut])
    if head_width:
        x = keras.layers.Conv2D(head_width, 1, use_bias=False, name="head-conv")(x)
        x = _norm(x, activation, "head-norm")
    pools = {
        "max": keras.layers.GlobalMaxPooling2D,
        "average": keras.layers.GlobalAveragePooling2D,
        "flatten": keras.layers.Flatten,
    }
    require_choice("pooling", pooling, pools)
    features = pools[pooling](name="pool")(x)
    features = keras.layers.Rescaling(2 / features.shape[-1] ** 0.5, name="scale")(features)
    return Body(x, features, {"kernel_initializer": "zeros"})


def _per_group(option: object, widths: Sequence[int]) -> list[Any]:
    values: list[Any] = list(option) if isinstance(option, list | tuple) else [option]
    if len(values) not in (1, len(widths)):
        raise ZooError(f"Give one value, or one for each of the {len(widths)} widths; got {option!r}.")
    return values * (len(widths) // len(values))


def _norm(x: Tensor, activation: str, name: str) -> Tensor:
    return norm(x, activation, scale=False, momentum=0.7, name=name)


def _conv(x: Tensor, filters: int, stride: int, name: str) -> Tensor:
    """A 3×3 convolution whose first filters start by passing their input on."""
    layer = keras.layers.Conv2D(filters, 3, stride, "same", use_bias=False, name=name)
    outputs = layer(x)
    kernel = layer.get_weights()[0]
    kernel *= np.sqrt(filters / 3) / np.linalg.norm(kernel)
    passed = np.arange(min(x.shape[-1], filters))
    kernel[..., passed] = 0
    kernel[1, 1, passed, passed] = 1
    layer.set_weights([kernel])
    return outputs
