"""What can be wrong with one picture."""

from collections.abc import Iterator
from contextlib import contextmanager

from zoo.errors import ZooError, first_line, is_out_of_memory


class BadImage(ZooError):
    """One picture cannot be used; others may be fine."""


class NotAnImage(BadImage):
    """The content is of no image format that we read."""


class UnsupportedImageError(BadImage):
    """The file is a valid image that cannot be used. A dataset must not skip such files: they may be a whole class."""


class SeveralPictures(UnsupportedImageError):
    """The file is sound, but its pages are not the channels of one picture."""


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    """Raise BadImage for any error of tifffile or pydicom, which trust a damaged tag and then fail in any way."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ZooError | ImportError) or is_out_of_memory(error):
            raise
        raise BadImage(f"damaged image ({first_line(error)})") from error
