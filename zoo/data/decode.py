"""The one decoder: a file, a PIL image or an array becomes upright uint8 pixels of the model's size."""

import io
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

from zoo.data import depth, dicom, raster, tiff
from zoo.data.bad_image import BadImage, NotAnImage, UnsupportedImageError
from zoo.data.colour import choose_background, flat_mode, flattened, in_srgb
from zoo.data.interpolation import resample_image
from zoo.data.pixels import is_deep, to_uint8
from zoo.data.raster import Raster
from zoo.data.thumbnails import THUMBNAIL, in_three_channels
from zoo.errors import ZooError, first_line
from zoo.lazy import extra
from zoo.resize import MAX_PIXELS, Range, Resize, Shape

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")
_HEADER_SIZE = 256
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DEEP_COLOUR = ("RGB;16B", "RGBA;16B", "LA;16B")
_ORIENTATION = 0x0112
_HUGE_PIXELS = 2**26
_huge_picture = threading.Lock()

Picture = Image.Image | Raster
ImageFile = Image.Image | tiff.Tiff | dicom.Dicom


class Examined(NamedTuple):
    shape: Shape  # upright
    thumbnail: np.ndarray
    extent: Range = depth.NO_EXTENT  # of a deep picture's values
    has_bands: bool = False


def decode(source: Path | bytes | Picture, resize: Resize) -> np.ndarray:
    if isinstance(source, Picture):
        with _explained():
            return _fit(source if isinstance(source, Raster) else _loaded(source, resize), resize)
    with _opened(source) as file:
        if isinstance(file, Image.Image) and resize.antialias:  # a draft is itself a low-pass filter
            # JPEG can skip detail that resizing would discard. Twice the size keeps the result close to a full
            # decode, and a square allows for a picture that lies on its side.
            side = int(2 * max(resize.height, resize.width) / resize.crop_fraction)
            file.draft(None, (side, side))
        return _in_turn(file, lambda: _fit(_read(file, resize), resize))


def examine(source: Path | bytes | Raster) -> Examined:
    """Decode the whole picture as cheaply as possible, and keep what is worth knowing of it."""
    if isinstance(source, Raster):
        height, width, channels = source.values.shape
        return Examined((height, width, channels), _fit(source, THUMBNAIL), source.extent, source.bands)
    with _opened(source) as file:
        width, height = file.width, file.height
        if isinstance(file, Image.Image):
            file.draft(None, THUMBNAIL.shape[:2])
        drafted = file.width, file.height

        def work() -> Examined:
            picture = _read(file, THUMBNAIL)
            if isinstance(picture, Raster):
                return examine(picture)
            channels = 1 if flat_mode(picture, keep_alpha=False) == "L" else 3
            shape = (height, width, channels) if picture.size == drafted else (width, height, channels)
            return Examined(shape, _fit(picture, THUMBNAIL))

        return _in_turn(file, work)


def upright_size(source: Path | bytes | Image.Image) -> tuple[int, int]:
    """Its height and width."""
    if isinstance(source, Image.Image):
        picture = _loaded(source, THUMBNAIL)
        return (picture.height, picture.width) if isinstance(picture, Image.Image) else examine(picture).shape[:2]
    return examine(source).shape[:2]


def _in_turn[T](image: ImageFile, work: Callable[[], T]) -> T:
    """Huge pictures are decoded one at a time, however many threads want them."""
    if (image.bytes // 4 if isinstance(image, tiff.Tiff) else image.width * image.height) <= _HUGE_PIXELS:
        return work()
    # The allocator keeps what a thread has freed for as long as that thread lives, so this one ends with the work.
    with _huge_picture, closing(image), ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@contextmanager
def _opened(source: Path | bytes) -> Iterator[ImageFile]:
    with _explained(), io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        image = _open(stream)
        if image.width * image.height > MAX_PIXELS:
            raise BadImage(f"{image.width}×{image.height} is past the limit of {MAX_PIXELS // 10**6} megapixels")
        yield image


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Image.DecompressionBombError as error:
        raise BadImage("too many pixels for Pillow's own limit, which zoo.configure() raises") from error
    except _DAMAGE as error:
        raise BadImage(getattr(error, "strerror", None) or f"damaged image ({first_line(error)})") from error


def _open(stream: IO[bytes]) -> ImageFile:
    """Pick a reader by content. `Image.open` would refuse a 200-megapixel photo unless a global were changed."""
    start = stream.read(_HEADER_SIZE)
    stream.seek(0)
    if not start:
        raise NotAnImage("empty file")
    if start.startswith(dicom.SIGNATURE, dicom.SIGNATURE_OFFSET):  # its preamble may start like a TIFF
        return dicom.Dicom(stream)
    if _is_heic(start):
        return _open_heic(stream)
    if start[:4] in tiff.SIGNATURES:
        from PIL.TiffImagePlugin import TiffImageFile

        if not (tiff_file := tiff.Tiff(stream)).suits_pillow:
            return tiff_file
        stream.seek(0)
        image = TiffImageFile(stream)
        image.seek(tiff_file.first_page)
        return image
    for load_readers in (Image.preinit, Image.init):  # the common formats first: the rest are slow to import
        load_readers()
        for reader, accepts in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
            if accepts and accepts(start) is True:
                return reader(stream, "")
    raise NotAnImage("not an image")


def _is_heic(header: bytes) -> bool:
    """An AVIF file may have the generic major brand mif1 or msf1 too, but lists avif or avis as a compatible brand."""
    if header[4:8] != b"ftyp" or header[8:12] not in _HEIF_BRANDS:
        return False
    compatible_brands = header[16 : int.from_bytes(header[:4])]
    return not any(brand in compatible_brands for brand in _AVIF_BRANDS)


def _open_heic(stream: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError as error:
        raise UnsupportedImageError(f"HEIC needs pillow-heif, which is not installed. {extra('heic')}") from error
    return HeifImageFile(stream)


def _read(file: ImageFile, resize: Resize) -> Picture:
    """Of an animation, or a phone's photo with a depth map, the first frame."""
    if isinstance(file, tiff.Tiff):
        return file.read(invert_white_is_zero=resize.decoder_version > 1)
    if isinstance(file, dicom.Dicom):
        return file.read()
    if isinstance(file, PngImageFile) and file.tile and file.tile[0].args in _DEEP_COLOUR and (stream := file.fp):
        stream.seek(0)
        picture = raster.from_png(stream.read(), file.info.get("icc_profile"))
        with suppress(*_DAMAGE, TypeError):
            # The base class's method does not decode the picture again, to look for metadata behind it.
            picture = picture.upright(Image.Image.getexif(file).get(_ORIENTATION))
        return picture
    return _loaded(file, resize)


def _loaded(image: Image.Image, resize: Resize) -> Picture:
    is_white_is_zero = getattr(image, "tag_v2", {}).get(tiff.PHOTOMETRIC_TAG) == tiff.WHITE_IS_ZERO
    image.load()
    with suppress(*_DAMAGE, TypeError):  # broken metadata is no reason to lose the picture
        image = ImageOps.exif_transpose(image) if image.getexif().get(_ORIENTATION, 1) != 1 else image
    if image.mode[0] not in "IF":
        return image
    picture = raster.from_grey(image)
    if is_white_is_zero and resize.decoder_version > 1:  # Pillow inverts only images of up to 8 bits
        return replace(picture, values=tiff.invert_grayscale(picture.values, 8 * picture.values.itemsize))
    return picture


def _fit(picture: Picture, resize: Resize) -> np.ndarray:
    if isinstance(picture, Raster) and picture.bands:
        if (count := picture.values.shape[-1]) != resize.channels and resize != THUMBNAIL:
            raise BadImage(f"its pages or bands make {_other_channels(count, resize)}")
        return _fit_bands(picture.pixels(resize.value_range), resize)
    if resize.channels not in _MODES:
        raise BadImage(f"it is a grey or colour picture, but the model takes {resize.channels} channels")
    image = picture.image(resize.value_range) if isinstance(picture, Raster) else picture
    background = choose_background(image) if resize.decoder_version > 1 else "white"
    scaled = _scale(flattened(image, keep_alpha=resize.channels == 4, background=background), resize)
    shown, mode = in_srgb(scaled, image.info.get("icc_profile")), _MODES[resize.channels]
    return np.asarray(shown if shown.mode == mode else shown.convert(mode)).reshape(resize.shape)


def fit_array(image: np.ndarray, resize: Resize) -> np.ndarray:
    """`image` has the shape (height, width, channels)."""
    channels = image.shape[-1]
    is_picture = channels in (1, 3) or (channels == 4 and not is_deep(image))  # a sensor's fourth is no opacity
    converts = is_picture and resize.channels in (1, 3)
    if channels != resize.channels and not converts and resize != THUMBNAIL:
        raise ZooError(f"The images have {_other_channels(channels, resize)}.")
    pixels = to_uint8(image, resize.value_range)
    if pixels.shape == resize.shape and resize.crop_fraction == 1:
        return pixels
    return _fit(raster.as_image(pixels), resize) if converts else _fit_bands(pixels, resize)


def _other_channels(count: int, resize: Resize) -> str:
    return f"{count} channels, but the model takes {resize.channels}. Give it that many, or train a new model"


def _fit_bands(pixels: np.ndarray, resize: Resize) -> np.ndarray:
    bands = np.dstack([np.asarray(_scale(Image.fromarray(band), resize)) for band in np.moveaxis(pixels, -1, 0)])
    return in_three_channels(bands) if resize == THUMBNAIL else bands


def _scale(image: Image.Image, resize: Resize) -> Image.Image:
    width, height = resize.scaled_size(*image.size)
    left, top = round((width - resize.width) / 2), round((height - resize.height) / 2)
    right, bottom = left + resize.width, top + resize.height
    if resize.mode == "pad":  # Pillow fills what lies outside the picture with black
        return resample_image(image, (width, height), resize).crop((left, top, right, bottom))
    # Scaling only the part that is kept gives the same pixels sooner.
    box = (
        left * image.width / width,
        top * image.height / height,
        right * image.width / width,
        bottom * image.height / height,
    )
    # Averaging blocks first is several times faster, and near enough for a thumbnail.
    reducing_gap = 4 if resize == THUMBNAIL else None
    return resample_image(image, (resize.width, resize.height), resize, box, reducing_gap)
