"""Images that lie in files, each checked once."""

import hashlib
import io
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo import console
from zoo.batching import chunks, in_parallel
from zoo.data import cache, thumbnails
from zoo.data.bad_image import BadImage, NotAnImage, UnsupportedImageError
from zoo.data.decode import Examined, decode, examine
from zoo.data.images import Images, digest, typical_shape
from zoo.errors import ZooError
from zoo.resize import Resize

_UNREADABLE = Examined((0, 0, 0), np.zeros(thumbnails.THUMBNAIL.shape, np.uint8))


class _CheckResult(NamedTuple):
    digest: int
    info: Examined
    problem: str = ""
    is_other_format: bool = False


class Scan:
    """What each of some files holds. `problems` has an empty text for each one that can be used."""

    def __init__(self, root: Path, paths: list[Path]) -> None:
        self.root, self.paths = root, paths
        self._fingerprints = [cache.fingerprint([path]) for path in paths]
        self._name = cache.name("folder", self._fingerprints)
        self._checked: dict[str, Any] = {}
        found = cache.table(self._name, self._check_all)
        # A cached rejection may be outdated: its cause can be an I/O error, or a limit that has since been raised.
        while not self._checked and (recovered_indices := self._find_readable(found["failed_indices"])):
            self._name = cache.name("folder", self._name, recovered_indices)
            found = cache.table(self._name, self._check_all)
        self.digests, self.shapes, self.problems = found["digests"], found["shapes"], found["problems"]
        self.extents, self.have_bands = found["extents"], found["have_bands"]

    def decode(self, index: int, resize: Resize) -> np.ndarray:
        """Return the pixels of the content that `digests[index]` describes, or raise a ZooError if it was replaced."""
        path = self.paths[index]
        pixels = decode(path, resize)
        if cache.fingerprint([path]) == self._fingerprints[index]:
            return pixels
        content = path.read_bytes()  # `touch` and `chmod` change the fingerprint, but not the content
        if _compute_digest(io.BytesIO(content)) != self.digests[index]:
            raise cache.make_modified_file_error(path)
        return decode(content, resize)

    def _check_file(self, index: int) -> _CheckResult:
        return _check(self.paths[index], self._fingerprints[index])

    def _find_readable(self, indices: list[int]) -> list[int]:
        results = in_parallel(self._check_file, indices)
        return [index for index, result in zip(indices, results, strict=True) if not result.problem]

    @cached_property
    def thumbnails(self) -> np.ndarray:
        """Black for a file with a problem."""
        return thumbnails.mapped(self._name, len(self.paths), self._check_each)

    def _check_all(self) -> dict[str, Any]:
        self.thumbnails  # noqa: B018  (making them checks the files)
        if not self._checked:  # the cache kept the thumbnails and lost the rest
            deque(self._check_each(), maxlen=0)
        return self._checked

    def _check_each(self) -> Iterator[np.ndarray]:
        """Yields each file's thumbnail, which memory need not hold, and keeps the rest in `_checked`."""
        count = len(self.paths)
        digests, shapes, problems = np.zeros(count, np.int64), np.zeros((count, 3), np.int64), []
        extents, have_bands = np.zeros((count, 2)), np.zeros(count, bool)
        failed_indices = []
        results = console.track(in_parallel(self._check_file, range(count)), count, "Checking files")
        for index, result in enumerate(results):
            digests[index], shapes[index] = result.digest, result.info.shape
            extents[index], have_bands[index] = result.info.extent, result.info.has_bands
            problems.append(result.problem)
            if result.problem and not result.is_other_format:
                failed_indices.append(index)
            yield result.info.thumbnail
        self._checked = {
            "digests": digests,
            "shapes": shapes,
            "problems": problems,
            "failed_indices": failed_indices,
            "extents": extents,
            "have_bands": have_bands,
        }


class FileImages(Images):
    def __init__(self, scan: Scan, rows: Sequence[int]) -> None:
        self._scan, self._rows = scan, np.array(rows, np.int64)
        self._root, self._paths, self._digests = scan.root, [scan.paths[row] for row in rows], scan.digests[rows]
        self.fingerprint, self.shape = cache.key(self._digests.tobytes()), typical_shape(scan.shapes[rows])
        self._require_same_bands()

    def _require_same_bands(self) -> None:
        """Grey can stand in for colour, but no stain for another."""
        channels, have_bands = self._scan.shapes[self._rows, 2], self._scan.have_bands[self._rows]
        first = int(have_bands.argmax())
        if have_bands.any() and len(others := np.flatnonzero(channels != channels[first])):
            raise ZooError(
                f"The pages or bands of {self.describe(first)} make {channels[first]} channels, but "
                f"{self.describe(int(others[0]))} has {channels[others[0]]}. Save every picture with the same ones."
            )

    def __len__(self) -> int:
        return len(self._paths)

    @property
    def digests(self) -> np.ndarray:
        return self._digests

    def describe(self, row: int) -> str:
        path = self._paths[row]
        return (path.relative_to(self._root) if path.is_relative_to(self._root) else path).as_posix()

    def load(self, row: int, resize: Resize) -> np.ndarray:
        return self._scan.decode(int(self._rows[row]), resize)

    def _extents(self, rows: np.ndarray) -> np.ndarray:
        return self._scan.extents[self._rows[rows]]

    @cached_property
    def thumbnails(self) -> np.ndarray:
        if (np.diff(self._rows) == 1).all():  # no copy is needed
            return self._scan.thumbnails[self._rows[0] : self._rows[-1] + 1]
        parts = chunks(self._rows, thumbnails.AT_ONCE)
        whole = self._scan.thumbnails
        return thumbnails.mapped(self.fingerprint, len(self), lambda: (whole[part] for part in parts))


def _check(path: Path, expected_fingerprint: str) -> _CheckResult:
    try:
        info = examine(path)
    except UnsupportedImageError as error:
        raise ZooError(f"Cannot use '{path}': {error}.") from error
    except BadImage as error:
        return _CheckResult(0, _UNREADABLE, str(error), isinstance(error, NotAnImage))
    with path.open("rb") as stream:
        content_digest = _compute_digest(stream)
    cache.require_unchanged(path, expected_fingerprint)
    return _CheckResult(content_digest, info)


def _compute_digest(stream: io.BufferedReader | io.BytesIO) -> int:
    return digest(hashlib.file_digest(stream, "sha1").digest())
