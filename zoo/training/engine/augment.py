"""Augmentation in two halves: the host samples parameters for each image, and the step applies them on the device.

Sampling on the host makes a run's randomness a function of its seed and step alone, so that it resumes exactly.
"""

from __future__ import annotations

import numpy as np

from zoo import backends
from zoo.lazy import keras
from zoo.models.blocks import Tensor
from zoo.training.config.recipe import Augment

# Rotations by 0, 90, 180 and 270 degrees, as three flags: transpose, reverse the rows, reverse the columns.
_QUARTER_TURNS = np.array([[0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])  # luma, then chroma
_CUTOUT_GRAY = 128.0


def sample_parameters(
    augment: Augment,
    generator: np.random.Generator,
    is_mirrored: np.ndarray,
    image_size: tuple[int, int],
    scale: float | None,
) -> dict[str, np.ndarray]:
    """Return the float32 augmentation parameters of one batch, with one entry for each image.

    Args:
        augment: The transforms and their ranges.
        generator: The random generator of this step.
        is_mirrored: For each image, whether a horizontal flip applies to it in this pass.
        image_size: The height and width of the source images.
        scale: The size of the result relative to `image_size`, or None without progressive resizing.
    """
    count = len(is_mirrored)
    parameters = {}
    has_turns = augment.quarter_turns and image_size[0] == image_size[1]
    if augment.flip or augment.vertical_flip or has_turns or augment.shift or augment.crop or scale:
        crop_fractions = 1 - augment.crop * generator.random((count, 1))
        for name, length in zip(("rows", "columns"), image_size, strict=True):
            parameters[name] = _sample_coordinates(generator, crop_fractions, augment.shift, length, scale or 1)
        parameters["horizontal_flip"] = is_mirrored[:, None]
    if augment.cutout:
        parameters["cutout_corner"] = generator.integers(0, image_size, (count, 2)) - augment.cutout // 2
    if augment.mixup:
        parameters["mixup_weight"] = generator.beta(augment.mixup, augment.mixup, (count, 1))
    if augment.vertical_flip:
        parameters["vertical_flip"] = generator.integers(0, 2, (count, 1))
    if has_turns:
        parameters["quarter_turn"] = _QUARTER_TURNS[generator.integers(0, 4, count)]
    if augment.rotate:
        parameters["angle"] = np.radians(augment.rotate) * generator.uniform(-1, 1, (count, 1, 1))
    for name, max_change in (("brightness", augment.brightness), ("contrast", augment.contrast)):
        if max_change:
            parameters[name] = 1 + max_change * generator.uniform(-1, 1, (count, 1, 1, 1))
    if augment.saturation or augment.hue:
        saturation, hue = generator.uniform(-1, 1, (2, count))
        parameters["color_matrix"] = _make_color_matrices(
            1 + augment.saturation * saturation, 2 * np.pi * augment.hue * hue
        )
    return {name: values.astype(np.float32) for name, values in parameters.items()}


def _sample_coordinates(
    generator: np.random.Generator, crop_fractions: np.ndarray, max_shift: int, length: int, scale: float
) -> np.ndarray:
    """Return the source coordinate of each output row or column of each image, reflected at the border."""
    output_length = max(1, round(length * scale))
    starts = (1 - crop_fractions) * length * generator.random(crop_fractions.shape)
    starts += generator.integers(-max_shift, max_shift + 1, crop_fractions.shape)
    coordinates = np.abs(starts + (np.arange(output_length) + 0.5) * crop_fractions * length / output_length - 0.5)
    return (length - 1 - np.abs(length - 1 - coordinates)).clip(0)


def _make_color_matrices(saturations: np.ndarray, hue_angles: np.ndarray) -> np.ndarray:
    """Return matrices for row vectors of RGB that scale and rotate the chroma, and keep the luma."""
    in_yiq = np.tile(np.eye(3), (len(hue_angles), 1, 1))
    in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturations * np.cos(hue_angles)
    in_yiq[:, 2, 1] = saturations * np.sin(hue_angles)
    in_yiq[:, 1, 2] = -in_yiq[:, 2, 1]
    return (np.linalg.inv(_RGB_TO_YIQ) @ in_yiq @ _RGB_TO_YIQ).transpose(0, 2, 1)


def augment_images(augment: Augment, batch: dict[str, Tensor], enabled_symmetries: Tensor) -> Tensor:
    """Return the augmented images as float32, from 0 to 255.

    Args:
        augment: The transforms and their ranges.
        batch: The uint8 "images", and the result of `sample_parameters`.
        enabled_symmetries: 1 or 0 for each of `SYMMETRIES`.
    """
    images = _adjust_colors(keras.ops.cast(batch["images"], "float32"), batch)
    if augment.rotate:
        images = _rotate(images, batch["angle"])
    if augment.cutout:
        images = _apply_cutout(images, batch["cutout_corner"], augment.cutout)
    if "rows" in batch:
        images = _apply_geometry(images, batch, enabled_symmetries)
    if augment.mixup:
        images = apply_mixup(images, batch["mixup_weight"][:, :, None, None])
    return images


def apply_mixup(values: Tensor, weights: Tensor) -> Tensor:
    """Blend each image or label with its neighbor in the shuffled batch (Zhang et al. 2017)."""
    return weights * values + (1 - weights) * keras.ops.roll(values, 1, axis=0)


def _adjust_colors(images: Tensor, batch: dict[str, Tensor]) -> Tensor:
    ops = keras.ops
    if not batch.keys() & {"color_matrix", "contrast", "brightness"}:
        return images
    if "color_matrix" in batch:
        pixels = ops.reshape(images, (-1, images.shape[1] * images.shape[2], 3))
        images = ops.reshape(ops.matmul(pixels, batch["color_matrix"]), (-1, *images.shape[1:]))
    if "contrast" in batch:
        mean = ops.mean(images, axis=(1, 2, 3), keepdims=True)
        images = mean + batch["contrast"] * (images - mean)
    if "brightness" in batch:
        images = images * batch["brightness"]
    return ops.clip(images, 0, 255)


def _apply_cutout(images: Tensor, corners: Tensor, size: int) -> Tensor:
    ops = keras.ops
    _, height, width, _ = images.shape
    offsets = ops.arange(max(height, width), dtype="float32") - corners[:, :, None]
    is_inside = ops.logical_and(offsets >= 0, offsets < size)
    mask = ops.logical_and(is_inside[:, 0, :height, None, None], is_inside[:, 1, None, :width, None])
    return ops.where(mask, _CUTOUT_GRAY, images)


def _apply_geometry(images: Tensor, batch: dict[str, Tensor], enabled_symmetries: Tensor) -> Tensor:
    """Shift, crop, resize, flip and turn the images, all in one bilinear resampling."""
    ops = keras.ops
    _, height, width, _ = images.shape
    can_flip, can_flip_vertically, can_turn = ops.unstack(ops.convert_to_tensor(enabled_symmetries))
    rows = batch["rows"]
    columns = _reverse_coordinates(batch["columns"], batch["horizontal_flip"] * can_flip, width)
    if "vertical_flip" in batch:
        rows = _reverse_coordinates(rows, batch["vertical_flip"] * can_flip_vertically, height)
    if "quarter_turn" in batch:
        flags = batch["quarter_turn"] * can_turn
        rows = _reverse_coordinates(rows, flags[:, 1:2], height)
        columns = _reverse_coordinates(columns, flags[:, 2:], width)
        # A selection instead of a branch, which would make a GPU wait for the host.
        images = ops.where(flags[:, 0, None, None, None] > 0, ops.transpose(images, (0, 2, 1, 3)), images)
    return _resample_and_transpose(_resample_and_transpose(images, rows, height), columns, width)


def _reverse_coordinates(coordinates: Tensor, flags: Tensor, length: int) -> Tensor:
    """`flags` is 1 for the images to reverse, and 0 for the others."""
    return keras.ops.abs(coordinates - flags * (length - 1))


def _resample_and_transpose(images: Tensor, coordinates: Tensor, length: int) -> Tensor:
    """Interpolate axis 1, of `length`, at `coordinates` with one matrix product, then swap axes 1 and 2."""
    ops = keras.ops
    count, _, other_length, channels = ops.shape(images)
    weights = ops.relu(1 - ops.abs(coordinates[:, :, None] - ops.arange(length, dtype="float32")))
    resampled = backends.current().batch_matmul(weights, ops.reshape(images, (count, length, other_length * channels)))
    resampled = ops.reshape(resampled, (count, ops.shape(coordinates)[1], other_length, channels))
    return ops.transpose(resampled, (0, 2, 1, 3))


def _rotate(images: Tensor, angles: Tensor) -> Tensor:
    """Bilinear, and reflected at the border. Keras's affine_transform does not compile with XLA on TensorFlow."""
    ops = keras.ops
    _, height, width, channels = images.shape
    center_y, center_x = (height - 1) / 2, (width - 1) / 2
    y = ops.arange(height, dtype="float32")[:, None] - center_y
    x = ops.arange(width, dtype="float32") - center_x
    cos, sin = ops.cos(angles), ops.sin(angles)
    rows = _find_neighbors(cos * y + sin * x + center_y, height)
    columns = _find_neighbors(cos * x - sin * y + center_x, width)
    first_rows = ops.arange(ops.shape(images)[0], dtype="int32")[:, None, None] * height
    pixels = ops.reshape(images, (-1, channels))
    return sum(
        ops.take(pixels, (first_rows + row) * width + column, axis=0) * (row_weight * column_weight)[..., None]
        for row, row_weight in rows
        for column, column_weight in columns
    )


def _find_neighbors(coordinates: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
    """Return the pixel index on either side of each coordinate, with its interpolation weight."""
    ops = keras.ops
    coordinates = ops.maximum(length - 1 - ops.abs(length - 1 - ops.abs(coordinates)), 0)
    lower_indices = ops.cast(coordinates, "int32")
    upper_weights = coordinates - ops.floor(coordinates)
    return [(lower_indices, 1 - upper_weights), (ops.minimum(lower_indices + 1, length - 1), upper_weights)]
