"""Files that are slow to make and safe to lose: decoded images, indexes, features, unpacked archives."""

import errno
import functools
import hashlib
import io
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs

from zoo.errors import ZooError

_LAYOUT = 9  # part of every key: raise it when the decoder or an entry's content changes
_DEFAULT_BUDGET_GB = 20
_MAX_IN_MEMORY_BYTES = 2 * 10**9
TRAINING_SET_SUBDIRECTORY = "training_sets"  # records of what models trained on, which are never evicted
_KEY_GLOB = "[0-9a-f]" * 24
_OURS = f"*-{_KEY_GLOB}"  # the user may keep files of their own in the same folder
_leases: dict[Path, Any] = {}  # for each folder that this process reads from, the lock that says so


class CacheFullError(ZooError):
    """The disk of the cache has no room for something that cannot be done without it."""


def directory() -> Path:
    return Path(os.environ.get("ZOO_CACHE_DIR") or platformdirs.user_cache_dir("convzoo")).expanduser()


def budget() -> int:
    """Bytes that the cache may hold."""
    setting = os.environ.get("ZOO_CACHE_GB") or _DEFAULT_BUDGET_GB
    try:
        return int(float(setting) * 1e9)
    except ValueError, OverflowError:
        raise ZooError(f"ZOO_CACHE_GB must be a number of gigabytes; got {setting!r}.") from None


def key(*parts: object) -> str:
    return hashlib.blake2b(repr((_LAYOUT, parts)).encode(), digest_size=12).hexdigest()


def name(kind: str, *parts: object) -> str:
    """The name of the entry or the lock that `parts` identify."""
    return f"{kind}-{key(*parts)}"


def fingerprint(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does. The change time catches a copy that keeps its modification time."""
    digest = hashlib.blake2b(digest_size=12)
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            digest.update(repr((str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def require_unchanged(path: Path, expected_fingerprint: str) -> None:
    """Raise a ZooError if `path` was modified after its fingerprint was taken, so that nothing is cached under it."""
    if fingerprint([path]) != expected_fingerprint:
        raise make_modified_file_error(path)


def make_modified_file_error(path: Path) -> ZooError:
    return ZooError(f"'{path}' was modified while it was in use. Run again once the data no longer changes.")


def entries() -> list[Path]:
    """Least recently used first."""
    found = [*directory().glob(f"{_OURS}.np[yz]"), *directory().glob(f"{_OURS}.files")]
    return sorted(found, key=lambda path: _status(path)[0])


def size(paths: Iterable[Path]) -> int:
    return sum(_status(path)[1] for path in paths)


def _status(path: Path) -> tuple[float, int]:
    try:
        status = path.stat()
        return status.st_mtime, int((path / "size").read_text()) if path.is_dir() else status.st_size
    except FileNotFoundError, ValueError:  # another run evicted it
        return 0, 0


@contextmanager
def translate_full_disk_errors() -> Iterator[None]:
    """Raise CacheFullError in place of the OSError of a full disk or an exceeded quota."""
    try:
        yield
    except OSError as error:
        if not is_disk_full_error(error):
            raise
        raise CacheFullError(
            f"Cannot write to the cache '{directory()}': {error.strerror}. Set ZOO_CACHE_DIR to another disk."
        ) from error


def is_disk_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def scratch() -> IO[bytes]:
    """A nameless file on the cache's disk, which goes when it is closed."""
    try:
        with translate_full_disk_errors():
            directory().mkdir(parents=True, exist_ok=True, mode=0o700)
            return tempfile.TemporaryFile(dir=directory())
    except OSError as error:
        raise ZooError(f"Cannot use the cache '{directory()}': {error.strerror}. Set ZOO_CACHE_DIR.") from error


def lock(name: str, timeout: float = -1) -> Any:
    from filelock import FileLock

    scratch().close()
    return FileLock(directory() / f"{name}.lock", timeout=timeout, thread_local=False)


def array(name: str, shape: tuple[int, ...], dtype: Any, chunks: Callable[[], Iterable[Any]]) -> np.ndarray | None:
    """The memory-mapped array that `chunks()` yields in order, or None if the budget or the disk has no room for it."""

    def write(stream: IO[bytes]) -> None:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        _write_chunks(stream, dtype, chunks())

    path = directory() / f"{name}.npy"
    with suppress(CacheFullError), translate_full_disk_errors(), lock(name):
        if path.exists() or _make_room(_count_bytes(shape, dtype)):
            return _fetch(path, write, lambda: np.asarray(np.load(path, mmap_mode="r")))
    return None


def make_temporary_array(shape: tuple[int, ...], dtype: Any, chunks: Callable[[], Iterable[Any]]) -> np.ndarray:
    """Return the array that `chunks()` yields, for this process alone, where `array` has no room for it.

    It is mapped from a nameless file in the cache or the system's temporary directory, or else held in memory.
    """
    byte_count = _count_bytes(shape, dtype)
    for get_directory in (directory, tempfile.gettempdir):
        # FileNotFoundError: the disk was too full to create the cache, or for gettempdir's test file.
        with suppress(CacheFullError, FileNotFoundError), translate_full_disk_errors():
            if byte_count < shutil.disk_usage(get_directory()).free:
                with tempfile.TemporaryFile(dir=get_directory()) as stream:
                    _write_chunks(stream, dtype, chunks())
                    stream.flush()
                    return np.asarray(np.memmap(stream, dtype, "r", shape=shape))
    if byte_count > _MAX_IN_MEMORY_BYTES:
        raise CacheFullError(
            f"Neither the cache '{directory()}' nor the temporary directory has {byte_count / 1e9:.3g} GB free. "
            "Set ZOO_CACHE_DIR to a larger disk."
        )
    buffer = io.BytesIO()
    _write_chunks(buffer, dtype, chunks())
    return np.frombuffer(buffer.getbuffer().toreadonly(), dtype).reshape(shape)


def _count_bytes(shape: tuple[int, ...], dtype: Any) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


def _write_chunks(stream: IO[bytes], dtype: Any, chunks: Iterable[Any]) -> None:
    for chunk in chunks:
        stream.write(np.ascontiguousarray(chunk, dtype).data)


def table(name: str, build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A small dictionary of arrays and JSON values, built once, or once for each call if the disk is full."""
    get_content = functools.cache(build)

    def write(stream: IO[bytes]) -> None:
        content = get_content()
        arrays: dict[str, Any] = {field: value for field, value in content.items() if isinstance(value, np.ndarray)}
        rest = json.dumps({field: value for field, value in content.items() if field not in arrays})
        np.savez(stream, json=np.frombuffer(rest.encode(), np.uint8), **arrays)

    def read() -> dict[str, Any]:
        with path.open("rb") as stream, np.load(stream) as stored:
            return json.loads(stored["json"].tobytes()) | {field: stored[field] for field in stored if field != "json"}

    path = directory() / f"{name}.npz"
    with suppress(CacheFullError), translate_full_disk_errors(), lock(name):
        return _fetch(path, write, read)
    return get_content()


def folder(name: str, fill: Callable[[Path], int]) -> Path:
    """A folder that is filled once. `fill` stays within `room()`, and gives the bytes that it wrote.

    Its files are opened long after this returns, so it is not evicted while this process lives.
    """
    path = directory() / f"{name}.files"
    with translate_full_disk_errors(), lock(name):
        if path not in _leases:
            _leases[path] = lock(f"{name}.{os.getpid()}")
            _leases[path].acquire()
        if not _status(path)[1]:
            draft = path.with_suffix(".partial")
            _remove(path)
            _remove(draft)
            try:
                (draft / "content").mkdir(parents=True)
                written = max(1, fill(draft / "content"))
                (draft / "size").write_text(str(written))
                _evict(written)
                draft.replace(path)
            finally:
                _remove(draft)
        return _used(path, lambda: path.absolute() / "content")


def compiled(*parts: object) -> Path:
    """A folder that a framework fills with compiled programs as it runs. It counts at its size when last asked for."""
    content = folder(name("compiled", *parts), lambda _: 0)
    with translate_full_disk_errors(), lock(content.parent.stem):
        held = size(path for path in content.rglob("*") if path.is_file())
        content.with_name("size").write_text(str(max(1, held)))
    return content


def has_table(name: str) -> bool:
    return (directory() / f"{name}.npz").exists()


def _fetch(path: Path, write: Callable[[IO[bytes]], None], read: Callable[[], Any]) -> Any:
    """The caller holds the entry's lock. An entry has its name only once it is whole."""
    with suppress(Exception):  # missing or damaged: either way, make it again
        return _used(path, read)
    draft = path.with_suffix(".partial")
    try:
        with draft.open("wb") as stream:
            write(stream)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return _used(path, read)


def _used(path: Path, read: Callable[[], Any]) -> Any:
    os.utime(path, ns=(time.time_ns(), time.time_ns()))  # the file system's own clock is too coarse to order entries
    return read()


def room() -> int:
    """Bytes that a new entry may take, beside the folders that this process needs."""
    needed = size(path for path in _leases if path.parent == directory())
    return min(max(0, budget() - needed), shutil.disk_usage(directory()).free // 2)


def _make_room(needed: int) -> bool:
    if needed > room():
        return False
    _evict(needed)
    return True


def _evict(needed: int) -> None:
    kept = entries()
    excess = size(kept) + needed - budget()
    for path in kept:
        if excess > 0:
            excess -= _remove_if_idle(path)


def _remove_if_idle(path: Path) -> int:
    """Gives the bytes that it freed."""
    with suppress(TimeoutError, PermissionError), lock(path.stem, timeout=0):
        for lease in directory().glob(f"{path.stem}.*.lock"):
            with lock(lease.stem, timeout=0):  # free once its process has ended
                pass
            lease.unlink(missing_ok=True)
        freed = size([path])
        _remove(path)
        return freed
    return 0


def _remove(path: Path) -> None:
    if path.is_dir():
        (path / "size").unlink(missing_ok=True)  # first, so that half a folder is never trusted
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def clear() -> None:
    """Remove every entry that no other run is writing or needs, what killed runs left behind, and training records."""
    while _leases:
        _leases.popitem()[1].release()
    for path in [*entries(), *directory().glob(f"{_OURS}.partial")]:
        _remove_if_idle(path)
    for path in (directory() / TRAINING_SET_SUBDIRECTORY).glob(f"{_KEY_GLOB}.zip"):
        path.unlink(missing_ok=True)
