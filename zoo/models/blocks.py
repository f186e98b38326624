"""Pieces that families share, as plain functions over stock layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from zoo.errors import ZooError, as_list, require_number, require_whole, unknown
from zoo.lazy import keras

Tensor = Any
# Keras's default of 0.99 leaves the moving statistics far behind on runs of a few hundred steps.
NORM_MOMENTUM = 0.8


@dataclass(frozen=True)
class Body:
    """A network up to, but not including, its classification layer."""

    feature_map: Tensor
    features: Tensor
    head_options: dict[str, Any] = field(default_factory=dict)


class ShrunkToNothing(Exception):
    """The named layer's window is larger than its input."""


def sizes(name: str, values: object, *, empty: bool = False) -> list[int]:
    """An option that gives one size per stage; a lone number is one stage."""
    stages: list[Any] = list(values) if isinstance(values, list | tuple) else [values]
    if not stages and not empty:
        raise ZooError(f"{name} needs at least one stage.")
    for size in stages:
        require_whole(f"Each of {name}", size)
    return [int(size) for size in stages]


def activation_name(name: Any) -> Any:
    try:
        keras.activations.get(name if name is None or callable(name) else str(name))
    except ValueError, TypeError:
        known = set(dir(keras.activations)) - {"get", "serialize", "deserialize"}
        raise unknown("activation", name, (each for each in known if not each.startswith("_"))) from None
    return name


def normalize(images: Tensor, mean: Sequence[float] | None = None, std: Sequence[float] | None = None) -> Tensor:
    """Raw pixels to roughly unit scale. `mean` and `std` are per channel, for pixels from 0 to 1."""
    if mean is None and std is None:  # one number for all channels is several times faster to apply
        return keras.layers.Rescaling(4 / 255, -2.0, name="normalize")(images)
    channels = images.shape[-1]
    means = [0.5] * channels if mean is None else as_list("mean", mean, "(0.5, 0.5, 0.5)")
    deviations = [0.25] * channels if std is None else as_list("std", std, "(0.2, 0.2, 0.2)")
    if len(means) != channels or len(deviations) != channels:
        raise ZooError(f"mean and std need one value for each of the {channels} channels; got {mean} and {std}.")
    for centre, deviation in zip(means, deviations, strict=True):
        require_number("Each of mean, on its scale of 0 to 1,", centre, below=2)
        require_number("Each of std", deviation, zero=False)
    scale = [1 / (255 * float(deviation)) for deviation in deviations]
    offset = [float(-centre / deviation) for centre, deviation in zip(means, deviations, strict=True)]
    # When it is called, Rescaling moves a flat list of factors to the channel axis of Keras's global data format.
    return keras.layers.Rescaling([[scale]], offset, name="normalize")(images)


def slide(layer: keras.Layer, x: Tensor) -> Tensor:
    """Apply a convolution or a pool, unless nothing would be left."""
    window = getattr(layer, "kernel_size", None) or layer.pool_size
    if layer.padding == "valid" and (x.shape[1] < window[0] or x.shape[2] < window[1]):
        raise ShrunkToNothing(layer.name)
    return layer(x)


def conv(x: Tensor, filters: int | None, kernel_size: int, stride: int = 1, *, name: str, even: bool = True) -> Tensor:
    """A convolution without bias, depthwise if `filters` is None. `even` pads as PyTorch does, not as TensorFlow."""
    padding = "same"
    if even and stride > 1 and kernel_size > 1:  # here Keras's "same" would pad the bottom and right only
        x, padding = keras.layers.ZeroPadding2D(kernel_size // 2, name=f"{name}-pad")(x), "valid"
    shared = {"strides": stride, "padding": padding, "use_bias": False, "name": name}
    if filters is None:
        initializer = keras.initializers.RandomNormal(stddev=2**0.5 / kernel_size)
        return keras.layers.DepthwiseConv2D(kernel_size, depthwise_initializer=initializer, **shared)(x)
    return keras.layers.Conv2D(filters, kernel_size, kernel_initializer="he_uniform", **shared)(x)


def activate(x: Tensor, activation: str | None, *, name: str) -> Tensor:
    return x if activation is None else keras.layers.Activation(activation_name(activation), name=name)(x)


def norm(x: Tensor, activation: str | None = None, *, name: str, **options: Any) -> Tensor:
    settings = {"momentum": NORM_MOMENTUM, "epsilon": 1e-5} | options
    return activate(keras.layers.BatchNormalization(name=name, **settings)(x), activation, name=f"{name}-act")


def layer_norm(x: Tensor, epsilon: float = 1e-6, *, name: str) -> Tensor:
    return keras.layers.LayerNormalization(epsilon=epsilon, name=name)(x)


def drop(x: Tensor, rate: float, *, name: str = "dropout") -> Tensor:
    require_number("dropout", rate, below=1)
    return keras.layers.Dropout(rate, name=name)(x) if rate else x


def pooled(feature_map: Tensor, dropout: float = 0.0) -> Body:
    return Body(feature_map, drop(keras.layers.GlobalAveragePooling2D(name="pool")(feature_map), dropout))


def scaled_width(channels: float, multiplier: float = 1.0, least: float = 0.9) -> int:
    """The nearest multiple of 8 that keeps at `least` that share of the channels (Sandler et al. 2018)."""
    require_number("width", multiplier, zero=False)
    exact = channels * multiplier
    rounded = max(8, int(exact + 4) // 8 * 8)
    return rounded + 8 if rounded < least * exact else rounded


def usual_stride(shape: Sequence[int]) -> int:
    side = min(shape[:2])
    return 8 if side < 48 else 16 if side < 96 else 32


class Strides:
    """Hands out an ImageNet network's five halvings, skipping the first ones on small images."""

    def __init__(self, images: Tensor, output_stride: int | None) -> None:
        if output_stride not in (None, 8, 16, 32):
            raise ZooError(f"output_stride must be 8, 16 or 32; got {output_stride!r}.")
        self.total = output_stride or usual_stride(images.shape[1:])
        self._to_skip = 32 // self.total

    def take(self, stride: int) -> int:
        if stride == 2 and self._to_skip > 1:
            self._to_skip //= 2
            return 1
        return stride
