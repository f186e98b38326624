"""Small copies of whole pictures, which depend on nothing but each one's own pixels."""

from collections.abc import Callable, Iterable

import numpy as np

from zoo.data import cache
from zoo.resize import OWN, Resize

THUMBNAIL = Resize(32, 32, 3, mode="stretch", value_range=OWN)
AT_ONCE = 4096


def in_three_channels(bands: np.ndarray) -> np.ndarray:
    """Every band has a share in one of them."""
    if bands.shape[-1] == 2:
        return np.pad(bands, ((0, 0), (0, 0), (0, 1)))
    return np.dstack([part.mean(-1) for part in np.array_split(bands, 3, -1)]).round().astype(np.uint8)


def mapped(identity: str, count: int, batches: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
    """The thumbnails that `batches()` yields: from the cache, or if they do not fit in it, for this run alone."""
    shape = (count, *THUMBNAIL.shape)
    if (kept := cache.array(cache.name("thumbnails", identity), shape, np.uint8, batches)) is not None:
        return kept
    return cache.make_temporary_array(shape, np.uint8, batches)
