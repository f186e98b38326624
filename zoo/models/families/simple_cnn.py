"""The textbook convolutional network, with each design choice as an option."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from zoo.errors import require_choice, require_number, require_whole
from zoo.lazy import keras
from zoo.models.blocks import Body, Tensor, activate, drop, norm, normalize, sizes, slide
from zoo.models.filters import filter_layer
from zoo.models.registry import NORMED, SMALL_IMAGES, register, register_variant


@register(SMALL_IMAGES)
def simple_cnn(
    images: Tensor,
    *,
    filters: Sequence[int] = (32, 64),
    kernel_size: int = 3,
    padding: str = "same",
    activation: str = "relu",
    downsample: str = "max",
    dense: Sequence[int] = (128,),
    dropout: float = 0.0,
    batch_norm: bool = False,
    l1: float = 0.0,
    l2: float = 0.0,
    first_filters: Any = None,
    freeze_first: bool = False,
) -> Body:
    """Convolution, activation and pooling stages, then dense layers.

    `downsample` is "max", "average", "min" or "stride". `first_filters` replaces the first convolution
    with hand-made filters (see `filter_layer`); `freeze_first` keeps the first convolution as it starts.
    """
    require_whole("kernel_size", kernel_size)
    require_choice("padding", padding, ("same", "valid"))
    require_choice("downsample", downsample, ("max", "average", "min", "stride"))
    require_number("l1", l1)
    require_number("l2", l2)
    penalty = {"kernel_regularizer": keras.regularizers.L1L2(l1, l2)} if l1 or l2 else {}
    shared: dict[str, Any] = {"use_bias": not batch_norm, **penalty}

    def finish(x: Tensor, name: str) -> Tensor:
        return activate(norm(x, name=f"{name}-norm") if batch_norm else x, activation, name=f"{name}-act")

    x = normalize(images)
    for index, width in enumerate(sizes("filters", filters), 1):
        name = f"conv{index}"
        options: dict[str, Any] = dict(shared, padding=padding, name=name)
        options.update(strides=2 if downsample == "stride" else 1, trainable=index > 1 or not freeze_first)
        if index == 1 and first_filters is not None:
            layer = filter_layer(first_filters, channels=x.shape[-1], **options)
        else:
            layer = keras.layers.Conv2D(width, kernel_size, **options)
        x = _pool(finish(slide(layer, x), name), downsample, f"pool{index}")
    feature_map = x
    x = drop(keras.layers.Flatten(name="flatten")(x), dropout)
    for index, units in enumerate(sizes("dense", dense, empty=True), 1):
        name = f"dense{index}"
        x = drop(finish(keras.layers.Dense(units, name=name, **shared)(x), name), dropout, name=f"{name}-dropout")
    return Body(feature_map, x, penalty)


def _pool(x: Tensor, kind: str, name: str) -> Tensor:
    if kind == "stride":
        return x
    if kind == "min":  # min(x) is -max(-x), which keeps to stock layers
        negated = keras.layers.Rescaling(-1.0, name=f"{name}-negate")(x)
        return keras.layers.Rescaling(-1.0, name=f"{name}-restore")(_pool(negated, "max", name))
    pool = keras.layers.MaxPooling2D if kind == "max" else keras.layers.AveragePooling2D
    return slide(pool(2, name=name), x)


register_variant(SMALL_IMAGES, "simple_cnn_dropout", "simple_cnn with dropout.", partial(simple_cnn, dropout=0.3))
register_variant(
    SMALL_IMAGES,
    "simple_cnn_batchnorm",
    "simple_cnn with batch norm.",
    partial(simple_cnn, batch_norm=True),
    training=NORMED,
)
register_variant(
    SMALL_IMAGES, "strided_cnn", "simple_cnn with strides in place of pools.", partial(simple_cnn, downsample="stride")
)
