"""From any of Pillow's 8-bit modes and any colour profile to the 8-bit sRGB or grey that a viewer would show."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

_STRIP_PIXELS = 2**22
_MAX_SAMPLE_SIDE = 1024
_MIN_WHITE_LEVEL = 235  # luma; pure yellow is 226


def choose_background(image: Image.Image) -> str:
    """Return "white", or "black" for shapes that white would hide: most of their area and of their outline is white."""
    if not image.has_transparency_data:
        return "white"
    sample_size = min(image.width, _MAX_SAMPLE_SIDE), min(image.height, _MAX_SAMPLE_SIDE)
    sample = image.resize(sample_size, Image.Resampling.NEAREST).convert("RGBA")
    alpha = np.asarray(sample.getchannel("A"))
    is_white = np.asarray(sample.convert("L")) >= _MIN_WHITE_LEVEL

    def is_mostly_white(weights: np.ndarray) -> bool:
        return bool(2 * (weights * is_white).sum() > weights.sum())

    return "black" if is_mostly_white(alpha) and is_mostly_white(_compute_outline(alpha)) else "white"


def _compute_outline(alpha: np.ndarray) -> np.ndarray:
    """Return how much more opaque each pixel is than the most transparent of its four neighbors."""
    padded = np.pad(alpha, 1, "edge")
    return alpha - np.minimum.reduce([alpha, padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])


def flattened(image: Image.Image, keep_alpha: bool, background: str) -> Image.Image:
    """In a mode that can be scaled, with transparency composited on the color `background`."""
    rows = max(1, _STRIP_PIXELS // max(1, image.width))
    if image.height <= rows or not image.has_transparency_data:
        return _flattened_at_once(image, keep_alpha, background)
    whole = Image.new(flat_mode(image, keep_alpha), image.size, None)
    for top in range(0, image.height, rows):  # compositing makes several copies of what it is given
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        whole.paste(_flattened_at_once(strip, keep_alpha, background), (0, top))
    return whole


def flat_mode(image: Image.Image, keep_alpha: bool) -> str:
    """The mode that `flattened` gives."""
    if keep_alpha and image.has_transparency_data:
        return "RGBA"
    return {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")


def _flattened_at_once(image: Image.Image, keep_alpha: bool, background: str) -> Image.Image:
    mode = flat_mode(image, keep_alpha)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if keep_alpha:
            return image
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image if image.mode == mode else image.convert(mode)


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Phones save in Display P3, and editors in Adobe RGB or ProPhoto, where the same numbers are other colours."""
    transform = _transform(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        wanted = "RGBA" if mode == "RGBA" else "RGB"
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, wanted)
    except ImageCms.PyCMSError:
        return None  # as viewers do with a profile that is broken, or made for another mode
