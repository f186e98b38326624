"""Image resampling, with antialiasing as in Pillow or without it as in `tf.image.resize`."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from zoo.resize import Resize

type Box = tuple[float, float, float, float]  # left, top, right, bottom
type Kernel = Callable[[np.ndarray], np.ndarray]  # from absolute distances in source pixels to weights


def _compute_triangle_weights(distances: np.ndarray) -> np.ndarray:
    return 1 - distances


def _compute_cubic_weights(distances: np.ndarray) -> np.ndarray:
    """Cubic convolution with a = -0.5 (Keys 1981)."""
    inner = (1.5 * distances - 2.5) * distances**2 + 1
    outer = ((-0.5 * distances + 2.5) * distances - 4) * distances + 2
    return np.where(distances < 1, inner, outer)


def _compute_lanczos_weights(distances: np.ndarray) -> np.ndarray:
    return np.sinc(distances) * np.sinc(distances / 3)


# Each kernel, with its radius in source pixels.
_KERNELS: dict[str, tuple[Kernel, int]] = {
    "bilinear": (_compute_triangle_weights, 1),
    "bicubic": (_compute_cubic_weights, 2),
    "lanczos": (_compute_lanczos_weights, 3),
}


def resample_image(
    image: Image.Image, size: tuple[int, int], resize: Resize, box: Box | None = None, reducing_gap: float | None = None
) -> Image.Image:
    """Return an 8-bit image scaled to `size`, with the interpolation and antialiasing of `resize`.

    Args:
        image: The source image.
        size: The result's (width, height).
        resize: Supplies `interpolation` and `antialias`.
        box: The source region. The default is the whole image.
        reducing_gap: As for `Image.resize`. It applies only with antialiasing.
    """
    if resize.antialias or resize.interpolation == "nearest":
        return image.resize(size, Image.Resampling[resize.interpolation.upper()], box, reducing_gap)
    left, top, right, bottom = box or (0, 0, *image.size)
    rows = _resample_first_axis(np.atleast_3d(np.asarray(image)), top, bottom, size[1], resize.interpolation)
    pixels = _resample_first_axis(rows.swapaxes(0, 1), left, right, size[0], resize.interpolation).swapaxes(0, 1)
    return Image.frombytes(image.mode, size, np.rint(pixels).clip(0, 255).astype(np.uint8).tobytes())


def _resample_first_axis(pixels: np.ndarray, start: float, end: float, count: int, interpolation: str) -> np.ndarray:
    """Return `count` float32 samples between `start` and `end`. The kernel does not widen with the scale factor."""
    kernel, radius = _KERNELS[interpolation]
    centers = start + (np.arange(count) + 0.5) * (end - start) / count - 0.5
    indices = np.floor(centers).astype(int)[:, None] + np.arange(1 - radius, radius + 1)
    is_inside = (indices >= 0) & (indices < len(pixels))
    weights = kernel(np.abs(indices - centers[:, None])) * is_inside
    weights /= weights.sum(axis=1, keepdims=True)
    return np.einsum("ot,otwc->owc", weights.astype(np.float32), pixels[indices.clip(0, len(pixels) - 1)])
