"""Tables with the pixels of one image in each row: one column for each pixel, or all pixels in one cell."""

import math
import re
from collections import defaultdict

import numpy as np

from zoo.data.sources.table.cells import Cell
from zoo.errors import ZooError

PIXELS = "pixel columns"  # the name of the single column into which readers merge them
_MIN_PIXEL_COUNT = 64
_MIN_NAMED_PIXEL_COUNT = 16  # for columns named pixelN or pxN
_ROUGHNESS_SAMPLE_SIZE = 200
_NUMBERED_NAME = re.compile(r"(\D*)\d+(x\d+)?")  # pixel0, px_1, 2 or 1x1
_PIXEL_TEXT = re.compile(rf"\[?\s*([\d.]+[\s,]+){{{_MIN_PIXEL_COUNT - 1}}}")


def find_pixel_columns(names: list[str]) -> list[int]:
    """Return the indices of the numbered columns that form an image, in pixel order, or an empty list."""
    indices_by_prefix = defaultdict(list)
    for index, name in enumerate(names):
        if match := _NUMBERED_NAME.fullmatch(name):
            indices_by_prefix[match[1].lower()].append(index)
    prefix, indices = max(indices_by_prefix.items(), key=lambda item: len(item[1]), default=("", []))
    is_square = is_square_image(len(indices)) and not prefix.startswith(("class", "label"))
    is_named = prefix.startswith(("pix", "px")) and len(indices) >= _MIN_NAMED_PIXEL_COUNT
    if not is_square and not is_named:
        return []
    return sorted(indices, key=lambda index: [int(number) for number in re.findall(r"\d+", names[index])])


def is_square_image(value_count: int) -> bool:
    return value_count >= _MIN_PIXEL_COUNT and bool(_get_side_length(value_count))


def contains_pixels(cell: Cell) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.ndim > 1 or is_square_image(cell.size)
    return isinstance(cell, str) and bool(_PIXEL_TEXT.match(cell))


def stack_images(cells: list[Cell], table_name: str) -> np.ndarray:
    """Return the images in `cells` as one array. Flat rows become square images with channels last."""
    first_image = parse_pixels(cells[0], table_name)
    dtype = np.float32 if first_image.dtype.kind in "fO" else first_image.dtype
    images = np.empty((len(cells), *first_image.shape), dtype)
    for index, cell in enumerate(cells):
        pixels = parse_pixels(cell, table_name)
        if pixels.shape != first_image.shape:
            raise ZooError(
                f"Image {index + 1:,} of {table_name} has {pixels.size:,} pixels, "
                f"but the first has {first_image.size:,}."
            )
        images[index] = pixels
    if images.dtype.kind == "f":
        incomplete_indices = np.flatnonzero(np.isnan(images.reshape(len(cells), -1)).any(axis=1))
        if len(incomplete_indices):
            raise ZooError(
                f"Image {incomplete_indices[0] + 1:,} of {table_name} has blank pixels. Is the file truncated?"
            )
    return images if first_image.ndim > 1 else _reshape_to_squares(images, table_name)


def parse_pixels(cell: Cell | list[str], table_name: str) -> np.ndarray:
    """Return the numbers in a string, a list of strings or an array. An empty string in a list becomes NaN."""
    if isinstance(cell, str):
        cell = cell.strip("[]").replace(",", " ").split()
    elif isinstance(cell, list) and "" in cell:
        cell = [value or "nan" for value in cell]
    elif isinstance(cell, np.ndarray):
        if cell.dtype != object:
            return cell
        cell = cell.tolist()
    try:
        return np.array(cell, np.float32)
    except (ValueError, TypeError) as error:
        raise ZooError(f"The pixels in {table_name} must be numbers ({error!s:.100}).") from error


def _get_side_length(value_count: int) -> int | None:
    """Return the side length of the grayscale or RGB square that has `value_count` values."""
    for channel_count in (1, 3):
        side_length = math.isqrt(value_count // channel_count)
        if side_length**2 * channel_count == value_count:
            return side_length
    return None


def _reshape_to_squares(rows: np.ndarray, table_name: str) -> np.ndarray:
    value_count = rows.shape[1]
    size = _get_side_length(value_count)
    if not size:
        raise ZooError(
            f"The rows of {table_name} have {value_count:,} pixels, which make no square. "
            "Reshape them, and pass (images, labels)."
        )
    if size * size == value_count:
        return rows.reshape(-1, size, size, 1)
    interleaved = rows.reshape(-1, size, size, 3)
    planar = np.moveaxis(rows.reshape(-1, 3, size, size), 1, 3)
    return min(interleaved, planar, key=_compute_roughness)  # adjacent pixels differ more in the wrong layout


def _compute_roughness(images: np.ndarray) -> float:
    sample = images[:_ROUGHNESS_SAMPLE_SIZE].astype(np.float32)
    return float(sum(np.abs(np.diff(sample, axis=axis)).mean() for axis in (1, 2)))
