"""Short vectors that describe a thumbnail's colours or its pattern of light and dark."""

import functools

import numpy as np
import scipy

from zoo.data.likeness.neighbours import unit

_LEVELS, _DROPPED_BITS = 64, 2  # of each channel, in the table from colours to bins


def grey(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)


def palette(thumbnails: np.ndarray, shades: int = 6, hues: int = 12, most_bins: int = 1024) -> np.ndarray:
    """Roots of a colour histogram, whose distances are Hellinger's. Moving the camera changes them little.

    Past `most_bins`, unrelated colours share a bin, which costs little since a picture has few of them.
    """
    red, green, blue = (thumbnails[..., channel] >> _DROPPED_BITS for channel in range(3))
    colours = (red.astype(np.int32) * _LEVELS + green) * _LEVELS + blue
    size = min(most_bins, shades * hues * hues)
    bins = (
        _bins(shades, hues, size).take(colours.reshape(len(thumbnails), -1))
        + size * np.arange(len(thumbnails))[:, None]
    )
    counts = np.bincount(bins.ravel(), minlength=size * len(thumbnails))
    return unit(np.sqrt(counts.reshape(-1, size), dtype=np.float32))


def evenly_lit_palette(thumbnails: np.ndarray) -> np.ndarray:
    """The same for the middle of the picture, whatever its exposure."""
    middle = thumbnails[:, 4:-4, 4:-4]
    gain = 110 / (middle.mean((1, 2, 3), keepdims=True, dtype=np.float32) + 1)
    return palette(np.minimum(middle * gain, 255).astype(np.uint8), 4, 10, 211)


@functools.cache
def _bins(shades: int, hues: int, size: int) -> np.ndarray:
    """By brightness and two opponent colours, more finely in the dark and near grey, where most pixels are."""
    red, green, blue = np.indices((_LEVELS,) * 3, np.float32) * (256 // _LEVELS) + 10
    total = red + green + blue

    def hue(opponent: np.ndarray) -> np.ndarray:
        return ((1 + np.sign(opponent) * np.sqrt(np.abs(opponent))) * hues / 2).clip(0, hues - 1).astype(np.int32)

    shade = (np.sqrt(total / (total.max() + 1)) * shades).astype(np.int32)
    bins = (shade * hues + hue(2 * (red - green) / total)) * hues + hue((red + green - 2 * blue) / total)
    return (bins.ravel() % size).astype(np.int16)


def frequencies(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertical and horizontal frequencies of the lowest cosine waves, without the flat one."""
    pairs = sorted(np.ndindex(20, 20), key=sum)[1 : count + 1]
    return np.array(pairs)[:, 0], np.array(pairs)[:, 1]


@functools.cache
def waves(side: int, count: int) -> np.ndarray:
    """Those waves as rows of pixels. The finer are stronger, since pictures have less of them."""
    down, across = frequencies(count)
    cosines = np.cos(np.pi * np.outer(np.arange(20), np.arange(side) + 0.5) / side)
    patterns = cosines[down][:, :, None] * cosines[across][:, None, :]
    return (patterns.reshape(count, -1) * np.hypot(down, across)[:, None] ** 0.7).astype(np.float32)


def pattern(thumbnails: np.ndarray, count: int) -> np.ndarray:
    """The strength of each wave in the whole picture."""
    return grey(thumbnails).reshape(len(thumbnails), -1) @ waves(thumbnails.shape[1], count).T


def compute_contrast(thumbnails: np.ndarray) -> np.ndarray:
    """Return the standard deviation of the gray levels in each image's center."""
    return grey(thumbnails[:, 4:-4, 4:-4]).std((1, 2))


def compute_texture(thumbnails: np.ndarray) -> np.ndarray:
    """Return the log power of each image's center in 3×3 frequency bands, except the lowest.

    The power is relative to the mean brightness, so neither exposure nor a small crop changes it much.
    """
    center = grey(thumbnails[:, 4:-4, 4:-4])
    center /= center.mean((1, 2), keepdims=True) + 1
    power = scipy.fft.dctn(center, axes=(1, 2), norm="ortho") ** 2
    band_power = power.reshape(len(power), 3, 8, 3, 8).mean((2, 4)).reshape(len(power), -1)
    return np.log(band_power[:, 1:] + 1e-8)
