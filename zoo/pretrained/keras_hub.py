"""KerasHub image classifiers, whose preprocessor runs in `fit` and `predict` but is no part of the graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from zoo.lazy import keras
from zoo.models import inputs
from zoo.pretrained.preprocessing import Preprocessing
from zoo.resize import Resize, Shape

_INTERPOLATION_NAMES = {"lanczos3": "lanczos"}  # where Keras's name differs from ours
_DEFAULT_CHANNEL_COUNT = 3


def get_image_converter(model: keras.Model) -> Any:
    """Return the `keras_hub.layers.ImageConverter` of the model's preprocessor, or None."""
    return getattr(getattr(model, "preprocessor", None), "image_converter", None)


def apply_image_converter(model: keras.Model, suggested_shape: Shape | None) -> tuple[keras.Model, Resize]:
    """Return a model for raw pixels that shares the weights of `model`, and the resize rule of its converter.

    Args:
        model: A model for which `get_image_converter` returns a converter.
        suggested_shape: Supplies the sizes that neither the model nor its converter fixes.
    """
    converter = get_image_converter(model)
    if converter.image_size:
        height, width = converter.image_size
        suggested_shape = (height, width, _DEFAULT_CHANNEL_COUNT)
    shape = inputs.input_shape(model, suggested_shape)
    scale = np.ravel(1.0 if converter.scale is None else converter.scale).tolist()
    offset = np.ravel(0.0 if converter.offset is None else converter.offset).tolist()
    network = Preprocessing(tuple(scale), tuple(offset)).prepend_to(model, shape)
    if not converter.image_size:  # the data loader resized the images
        return network, Resize(*shape, mode="stretch", antialias=False)
    mode = "crop" if converter.crop_to_aspect_ratio else "pad" if converter.pad_to_aspect_ratio else "stretch"
    interpolation = _INTERPOLATION_NAMES.get(converter.interpolation, converter.interpolation)
    return network, Resize(*shape, interpolation=interpolation, mode=mode, antialias=converter.antialias)
