"""Collections of images with random access, and their decoded form."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from zoo import console
from zoo.batching import chunks, evenly_spaced, in_parallel
from zoo.data import cache, depth, thumbnails
from zoo.data.bad_image import BadImage
from zoo.errors import ZooError
from zoo.resize import Range, Resize, Shape

Reader = Callable[[np.ndarray], np.ndarray]  # row numbers to a uint8 batch
_EXTENTS_SAMPLED = 1000


def digest(content: Any) -> int:
    return int.from_bytes(hashlib.sha1(content, usedforsecurity=False).digest()[:8]) >> 1


def typical_shape(shapes: Sequence[Sequence[int]] | np.ndarray) -> Shape:
    """The median size, in colour if any image is."""
    sizes = np.array(shapes)
    return int(np.median(sizes[:, 0])), int(np.median(sizes[:, 1])), int(sizes[:, 2].max())


class Images(ABC):
    fingerprint: str  # changes with the content
    shape: Shape  # typical, if sizes differ
    stated_groups: np.ndarray | None = None  # for each image, the digest of the group that the user gave it, or -1
    _too_large: Resize | None = None
    _ranged: tuple[bytes, Range | None] | None = None

    @property
    @abstractmethod
    def digests(self) -> np.ndarray:
        """One number per image, equal for identical ones."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def load(self, row: int, resize: Resize) -> np.ndarray: ...

    def describe(self, row: int) -> str:
        return f"image {row}"

    def extent(self, row: int) -> Range:
        """The lowest and highest value of a deep image. A source that may hold one overrides this."""
        return depth.NO_EXTENT

    def value_range(self, rows: np.ndarray) -> Range | None:
        """The values that become 0 and 255 for a model that trains on these rows. None if no image is deep."""
        if self._ranged is None or self._ranged[0] != rows.tobytes():
            found = depth.common_range(self._extents(rows))
            self._ranged = rows.tobytes(), found
            if found and found != depth.EIGHT_BITS:
                console.note(
                    f"Pixels  of more than 8 bits are scaled from {found[0]:g} (black) to {found[1]:g} (white)"
                )
        return self._ranged[1]

    def _extents(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self.extent(int(row)) for row in rows[evenly_spaced(len(rows), _EXTENTS_SAMPLED)]])

    @cached_property
    def thumbnails(self) -> np.ndarray:
        """Memory-mapped uint8 of shape (images, 32, 32, 3): each whole picture, upright and stretched."""
        parts = chunks(np.arange(len(self)), thumbnails.AT_ONCE)

        def batches() -> Iterator[np.ndarray]:
            return console.track(map(self._thumbnails, parts), len(parts), "Making thumbnails")

        return thumbnails.mapped(self.fingerprint, len(self), batches)

    def _thumbnails(self, rows: np.ndarray) -> np.ndarray:
        return self.reader(thumbnails.THUMBNAIL, keep=False)(rows)

    def reader(self, resize: Resize, *, keep: bool = True) -> Reader:
        """Reads from the cache if `keep` is set and the images fit in it; else decodes them as asked."""
        if keep and resize != self._too_large:
            name = cache.name("images", self.fingerprint, resize)
            decoded = cache.array(name, (len(self), *resize.shape), np.uint8, lambda: self._tracked(resize))
            if decoded is not None:
                return decoded.__getitem__
            self._too_large = resize
            console.note(
                "These images exceed the cache's budget (ZOO_CACHE_GB) or its free disk space, "
                "so they are decoded as they are read."
            )
        return lambda rows: np.concatenate(list(self._decode(_parts(rows, resize), resize)))

    def _tracked(self, resize: Resize) -> Iterator[np.ndarray]:
        parts = _parts(np.arange(len(self)), resize)
        return console.track(self._decode(parts, resize), len(parts), "Decoding images")

    def _decode(self, parts: list[np.ndarray], resize: Resize) -> Iterator[np.ndarray]:
        def load(row: int) -> np.ndarray:
            try:
                return self.load(row, resize)
            except BadImage as error:
                raise ZooError(f"Cannot read {self.describe(row)}: {error}.") from error

        # Tiny images spend their time in Python, where threads only queue for the interpreter.
        workers = 1 if max(*self.shape[:2], resize.height) <= 48 else None
        return in_parallel(lambda rows: np.stack([load(int(row)) for row in rows]), parts, workers=workers)


def _parts(rows: np.ndarray, resize: Resize) -> list[np.ndarray]:
    return chunks(rows, max(4, 2**16 // resize.area))
