"""Hand-made filters for a network's first layer."""

from __future__ import annotations

from typing import Any

import numpy as np

from zoo.errors import ZooError, require_choice, require_switch, require_whole
from zoo.lazy import keras

_LINE = np.array([[-1, -1, -1], [2, 2, 2], [-1, -1, -1]]) / 6
_DIAGONAL = (3 * np.eye(3) - 1) / 6
_SOBEL = np.array([[1, 2, 1], [0, 0, 0], [-1, -2, -1]]) / 4
_BANKS = {
    "horizontal": [_LINE],
    "vertical": [_LINE.T],
    "lines": [_LINE, _LINE.T],
    "diagonals": [_DIAGONAL, np.fliplr(_DIAGONAL)],
    "edges": [_SOBEL, -_SOBEL, _SOBEL.T, -_SOBEL.T],
}
_BANKS["all"] = _BANKS["lines"] + _BANKS["diagonals"] + _BANKS["edges"]


def filter_layer(filters: Any = "all", *, channels: int = 1, trainable: bool = False, **options: Any) -> keras.Layer:
    """A stock `Conv2D` that starts from hand-made filters, each applied to the mean of the channels.

    `filters` is a name (horizontal, vertical, lines, diagonals, edges, all), several names, one matrix
    or several of one size. Other options go to `Conv2D`.
    """
    require_whole("channels", channels)
    require_switch("trainable", trainable)
    names = [filters] if isinstance(filters, str) else filters
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        for name in names:
            require_choice("filter", name, _BANKS)
        filters = [matrix for name in names for matrix in _BANKS[name]]
    try:
        bank = np.array(filters, np.float32)
    except TypeError, ValueError:
        bank = np.empty(0, np.float32)
    if bank.ndim not in (2, 3) or not bank.size or not np.isfinite(bank).all():
        raise ZooError(f"filters must be names or matrices of one size; got {filters!r}.")
    kernel = np.moveaxis(bank.reshape(-1, *bank.shape[-2:]), 0, -1)[:, :, None, :] / channels
    initializer = keras.initializers.Constant(kernel.tolist())
    return keras.layers.Conv2D(
        kernel.shape[-1], kernel.shape[:2], kernel_initializer=initializer, trainable=bool(trainable), **options
    )
