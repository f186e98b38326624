"""The `preprocess_input` functions of `keras.applications`, as per-channel affine transforms."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from zoo.errors import ZooError, require_choice
from zoo.lazy import keras
from zoo.models import inputs
from zoo.models.blocks import Tensor
from zoo.resize import Shape


@dataclass(frozen=True)
class Preprocessing:
    """Maps RGB pixels from 0 to 255 to `pixels * scale + offset`, after reversing the channels if `is_bgr`."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]
    is_bgr: bool = False

    @property
    def is_identity(self) -> bool:
        return not self.is_bgr and set(self.scale) == {1} and set(self.offset) == {0}

    def require_channels(self, model_name: str, shape: Shape) -> None:
        """Raise a ZooError unless the transform applies to images of `shape`."""
        if len(self.scale) not in (1, shape[2]):
            raise ZooError(
                f"This preprocessing needs {len(self.scale)} channels, but '{model_name}' takes {shape[2]}. "
                "Use --pixel-range (pixel_range=) instead."
            )

    def apply_to_array(self, images: np.ndarray) -> np.ndarray:
        """Return the float32 model input for a channels-last batch of raw pixels."""
        ordered = images[..., ::-1] if self.is_bgr else images
        return ordered * np.array(self.scale, np.float32) + np.array(self.offset, np.float32)

    def apply_layers(self, images: Tensor) -> Tensor:
        """Return the same for a symbolic batch, through stock layers that have no trainable weights."""
        ordered = keras.ops.flip(images, axis=-1) if self.is_bgr else images
        scale, offset, _ = np.broadcast_arrays(self.scale, self.offset, np.empty(images.shape[-1]))
        statistics = {"mean": (-offset / scale).tolist(), "variance": (scale**-2.0).tolist()}
        return keras.layers.Normalization(**statistics, dtype="float32", name="preprocess_input")(ordered)

    def prepend_to(self, model: keras.Model, shape: Shape) -> keras.Model:
        """Return a model for raw pixels of `shape` that shares the weights of `model`."""
        self.require_channels(model.name, shape)
        images = keras.Input(shape, name="images")
        output = model(inputs.as_input(model, self.apply_layers(images)))
        return keras.Model(images, keras.tree.flatten(output)[0], name=model.name)


def find_preprocessing(module_name: str) -> Preprocessing:
    """Return the transform that `keras.applications.<module_name>.preprocess_input` performs."""
    modules = {name: module for name, module in vars(keras.applications).items() if hasattr(module, "preprocess_input")}
    require_choice("preprocessing", module_name, modules)
    preprocess = functools.partial(modules[module_name].preprocess_input, data_format="channels_last")
    # Black and the three primary colors determine an affine function of the channels.
    colors = np.vstack([np.zeros(3), 255 * np.eye(3)]).reshape(4, 1, 1, 3)
    black, *primaries = np.asarray(preprocess(colors)).reshape(4, 3)
    matrix = (primaries - black) / 255  # rows are input channels, and columns output channels
    return Preprocessing(tuple(matrix.sum(axis=0).tolist()), tuple(black.tolist()), is_bgr=bool(matrix[0, 2]))
