"""Pictures that Pillow cannot hold whole: deep ones, and those whose channels are not colours."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from zoo.data import depth
from zoo.resize import Range, ValueRange


@dataclass(frozen=True)
class Raster:
    values: np.ndarray  # (height, width, channels)
    bands: bool = False  # the channels are stains or wavelengths, so none may be mixed with another or dropped
    alpha: np.ndarray | None = None  # uint8
    profile: bytes | None = None

    @classmethod
    def with_alpha(cls, values: np.ndarray, profile: bytes | None) -> Raster:
        """The last channel of `values` is opacity."""
        opaque = 1.0 if values.dtype.kind == "f" else float(np.iinfo(values.dtype).max)
        return cls(values[..., :-1], alpha=depth.to_bytes(values[..., -1], (0.0, opaque)), profile=profile)

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    @property
    def extent(self) -> Range:
        return depth.NO_EXTENT if self.values.dtype == np.uint8 else depth.extent(self.values)

    def upright(self, orientation: object) -> Raster:
        """`orientation` is EXIF's."""

        def turned(values: np.ndarray) -> np.ndarray:
            values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
            values = values[::-1] if orientation in (3, 4, 7, 8) else values
            return values[:, ::-1] if orientation in (2, 3, 6, 7) else values

        return replace(self, values=turned(self.values), alpha=None if self.alpha is None else turned(self.alpha))

    def pixels(self, value_range: ValueRange) -> np.ndarray:
        return self.values if self.values.dtype == np.uint8 else depth.to_bytes(self.values, value_range)

    def image(self, value_range: ValueRange) -> Image.Image:
        """For a grey or colour picture."""
        image = as_image(self.pixels(value_range))
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        image.info["icc_profile"] = self.profile
        return image


def as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def from_grey(image: Image.Image) -> Raster:
    """For Pillow's deep modes: I, I;16 and F."""
    values, clear = np.asarray(image), image.info.get("transparency")
    alpha = None if clear is None else np.where(values == clear, np.uint8(0), np.uint8(255))
    return Raster(values[..., None], alpha=alpha, profile=image.info.get("icc_profile"))


def from_png(content: bytes, profile: bytes | None) -> Raster:
    """Pillow keeps only the high byte of a 16-bit PNG with several channels."""
    from imagecodecs import png_decode

    values = png_decode(content)
    return Raster.with_alpha(values, profile) if values.shape[-1] in (2, 4) else Raster(values, profile=profile)
