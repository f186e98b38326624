"""Which pages of a TIFF make its picture, and reading those that Pillow would read only in part."""

import math
import re
from itertools import islice
from typing import IO, Any, Literal

import numpy as np

from zoo.data.bad_image import BadImage, SeveralPictures, translate_parser_errors
from zoo.data.raster import Raster
from zoo.resize import MAX_PIXELS

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_PAGES = 64
PHOTOMETRIC_TAG, WHITE_IS_ZERO = 262, 0
_MOST_BYTES = 4 * MAX_PIXELS  # what the largest 8-bit picture takes
_GREY, _RGB, _ALPHA = (0, 1), 2, (1, 2, 999)  # Corel writes 999
_ORIENTATION, _PROFILE, _METAMORPH_PLANES = 274, 34675, 33629


class Tiff:
    """The pages of full size. Thumbnails, masks and a pyramid's other levels are passed over."""

    def __init__(self, stream: IO[bytes]) -> None:
        import tifffile

        with translate_parser_errors():
            # Without these formats' own handling, every page is read as it is stored.
            self._file = tifffile.TiffFile(stream, is_lsm=False, is_scanimage=False, is_ome=False)
            self._pages = _full_pages(self._file)
            first = self._pages[0]
            self.width, self.height = int(first.imagewidth), int(first.imagelength)
            self.bytes: int = first.nbytes * len(self._pages)
            self.first_page: int = first.index
            self.suits_pillow = len(self._pages) == 1 and _suits_pillow(first)

    def close(self) -> None:
        self._file.close()

    def read(self, *, invert_white_is_zero: bool) -> Raster:
        with translate_parser_errors():
            first = self._pages[0]
            if self.bytes > _MOST_BYTES:
                raise BadImage(f"its pixels take more than the limit of {_MOST_BYTES / 10**9:g} GB")
            planes = [_values(page, invert_white_is_zero) for page in self._pages]
            values, profile = planes[0] if len(planes) == 1 else np.dstack(planes), first.tags.valueof(_PROFILE)
            if len(planes) > 1 or _has_bands(first):
                raster = Raster(values, bands=True)
            else:
                raster = Raster.with_alpha(values, profile) if first.extrasamples else Raster(values, profile=profile)
            return raster.upright(first.tags.valueof(_ORIENTATION))


def _full_pages(file: Any) -> list[Any]:
    every = list(islice(file.pages, 16 * MOST_PAGES))
    if not every or (_is_grey(every[0]) and _is_cut_off(file)):
        raise BadImage("damaged image (pages are missing)")
    pages = [page for page in every if not (page.is_reduced or page.is_mask)] or every[:1]
    largest = max(map(_area, pages))
    # Not every writer marks its reduced pages.
    pages = [page for page in pages if 2 * _area(page) >= largest]
    stated = _stated_planes(file)
    if max(len(pages), stated) > MOST_PAGES:
        cause = f"more than {MOST_PAGES} pages"
    elif stated > len(every) or any(page.imagedepth > 1 for page in pages):
        cause = "a stack that is not stored page by page"
    elif len(pages) > 1 and _is_series(file):
        cause = f"{len(pages)} pages of several times, depths or places"
    elif len({(page.shape, page.dtype) for page in pages}) > 1:
        cause = f"{len(pages)} pages that differ in size or depth"
    elif len(pages) > 1 and not all(map(_is_grey, pages)):
        cause = f"{len(pages)} pages in colour"
    else:
        return pages
    raise SeveralPictures(
        f"it holds {cause}, which cannot be the channels of one picture. Save the page, or the projection, "
        "that is to be classified as a file of its own"
    )


def _area(page: Any) -> int:
    return int(page.imagewidth) * int(page.imagelength)  # a damaged tag gives a tuple, which would be repeated


def _stated_planes(file: Any) -> int:
    """ImageJ and MetaMorph may list only the first page of a stack."""
    tag = file.pages.first.tags.get(_METAMORPH_PLANES)
    return tag.count if tag else (file.imagej_metadata or {}).get("images", 1)


def _is_series(file: Any) -> bool:
    """By OME's or ImageJ's metadata. ImageJ calls the pages of any plain stack slices, so those alone say nothing."""
    text, imagej = file.pages.first.description, file.imagej_metadata or {}
    ome_sizes = [int(size) for size in re.findall(r"""\bSize[ZT]=["'](\d+)""", text)]
    if len(ome_sizes) > 2 or max(ome_sizes, default=1) > 1:
        return True
    return imagej.get("frames", 1) > 1 or min(imagej.get("slices", 1), imagej.get("channels", 1)) > 1


def _is_cut_off(file: Any) -> bool:
    """Whether the last page that could be read points to a next one, past the file's end."""
    file.filehandle.seek(file.pages.next_page_offset)
    order: Literal["little", "big"] = "little" if file.byteorder == "<" else "big"
    return int.from_bytes(file.filehandle.read(8 if file.is_bigtiff else 4), order) >= file.filehandle.size


def _is_grey(page: Any) -> bool:
    """Microscopes give a stain's page a palette only to tint it."""
    is_tinted = page.colormap is not None and (np.diff(page.colormap[:, :256].astype(int)) >= 0).all()
    return page.samplesperpixel == 1 and (page.photometric in _GREY or is_tinted)


def _has_bands(page: Any) -> bool:
    # tifffile labels any array of shape (4, height, width) RGBA.
    is_array = page.is_shaped and page.planarconfig == 2 and page.samplesperpixel == 4
    extra = page.samplesperpixel - (3 if page.photometric == _RGB else 1)
    if page.photometric == _RGB and page.dtype == np.uint8 and extra <= 3 and not (is_array or page.is_geotiff):
        return False  # photo editors keep selections in extra channels
    return bool(is_array or extra > 1 or (extra == 1 and not any(kind in _ALPHA for kind in page.extrasamples)))


def _suits_pillow(page: Any) -> bool:
    if page.photometric not in (*_GREY, _RGB):  # palettes, CMYK and YCbCr
        return True
    if page.photometric == 1 and page.extrasamples and page.bitspersample == 8:  # Pillow knows only some of these
        return False
    return np.max(page.bitspersample) <= 8 and page.sampleformat == 1 and not _has_bands(page)


def _values(page: Any, invert_white_is_zero: bool) -> np.ndarray:
    """Of shape (height, width, samples)."""
    # tifffile would fill a missing part with zeros, and make room for one of any size.
    if len(page.dataoffsets) < math.prod(page.chunked) or max(page.databytecounts) > page.parent.filehandle.size:
        raise BadImage("damaged image (parts of it are missing)")
    planes, _, height, width, samples = page.shaped
    values = np.moveaxis(page.asarray(maxworkers=1).reshape(planes, height, width, samples), 0, 2)
    values = values.reshape(height, width, -1)
    if values.dtype.kind == "c":
        raise BadImage("its pixels are complex numbers; save their magnitude")
    is_missing = values == page.nodata if page.nodata and values.itemsize > 1 else None
    if invert_white_is_zero and page.tags.valueof(PHOTOMETRIC_TAG) == WHITE_IS_ZERO:
        values[..., 0] = invert_grayscale(values[..., 0], int(np.max(page.bitspersample)))
    if values.dtype == bool:
        return values * np.uint8(255)
    return values if is_missing is None else np.where(is_missing, np.float32("nan"), values)


def invert_grayscale(values: np.ndarray, bit_count: int) -> np.ndarray:
    """Return WhiteIsZero samples of `bit_count` bits as BlackIsZero. Floats are taken to run from 0 to 1."""
    if values.dtype.kind == "f":
        return 1 - values
    return 2**bit_count - 1 - values if values.dtype.kind == "u" else ~values
