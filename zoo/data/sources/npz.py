"""Reading an .npz without holding its arrays in memory."""

import math
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from zoo.data import cache
from zoo.data.dataset import Dataset
from zoo.data.sources.arrays import from_arrays, usual_key
from zoo.data.sources.base import MAX_UNPACKED_BYTES, Keys, Source, path_of
from zoo.errors import ZooError, first_line, is_damage

_CHUNK_BYTES = 2**22
_MAX_IN_MEMORY_BYTES = 2**20


def find(data: object) -> Source | None:
    path = path_of(data)
    if path and path.suffix.lower() == ".npz" and path.is_file():
        return Source(path.resolve().stem, partial(open_npz, path))
    return None


def open_npz(path: Path, keys: Keys) -> Dataset:
    keys.allow_only(because=f"the arrays of {path.name} have neither columns nor paths")
    fingerprint = cache.fingerprint([path])
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
                raise ZooError(f"'{path}' unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB.")
            read = partial(_read_member, path, archive, fingerprint)
            arrays = {key: read(member) if usual_key(key) else None for key, member in members.items()}
    except Exception as error:
        if not is_damage(error):
            raise
        raise ZooError(f"'{path}' is not a whole .npz file ({first_line(error)}). Save it with numpy.savez.") from error
    cache.require_unchanged(path, fingerprint)
    return from_arrays(path.name, arrays, fingerprint)


def _read_member(path: Path, archive: zipfile.ZipFile, fingerprint: str, member: zipfile.ZipInfo) -> np.ndarray:
    """Return an array, memory-mapped from a copy in the cache unless it is small.

    `numpy.load` would read it all into memory, and a map of the file itself raises SIGBUS once the file is rewritten.
    """
    with archive.open(member) as stream:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        header_size = stream.tell()
    if dtype.hasobject:
        raise ZooError(f"{member.filename} in '{path}' is pickled, which is unsafe to load. Save plain arrays.")
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count != member.file_size - header_size:
        raise ValueError(f"{member.filename} is not as long as its header says")

    def read_chunks() -> Iterator[np.ndarray]:
        with archive.open(member) as stream:
            stream.read(header_size)
            while chunk := stream.read(_CHUNK_BYTES):
                yield np.frombuffer(chunk, np.uint8)

    content: np.ndarray | None
    if byte_count < _MAX_IN_MEMORY_BYTES:
        content = np.frombuffer(archive.read(member)[header_size:], np.uint8)
    else:
        content = cache.array(cache.name("arrays", fingerprint, member.filename), (byte_count,), np.uint8, read_chunks)
    if content is None:
        content = cache.make_temporary_array((byte_count,), np.uint8, read_chunks)
    return content.view(dtype).reshape(shape, order="F" if fortran_order else "C")
