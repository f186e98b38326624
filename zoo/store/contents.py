"""What a model file holds, judged by its content and without importing Keras."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from zoo.errors import ZooError, is_damage, shortened
from zoo.store.card import MAX_CARD_BYTES

MAX_UNPACKED_BYTES = 20 * 10**9

_ZIP, _HDF5, _LFS_POINTER = b"PK\x03\x04", b"\x89HDF\r\n\x1a\n", b"version https://git-lfs"


@dataclass(frozen=True)
class Saved:
    """A .keras archive or an HDF5 file, with the model's config as JSON and the Keras version that wrote it."""

    path: Path
    is_archive: bool
    version: str = ""
    config: str = ""

    def is_before(self, *release: int) -> bool:
        numbers = tuple(map(int, re.findall(r"\d+", self.version)))
        return bool(numbers) and numbers < release

    def refusal(self, cause: str) -> ZooError:
        writer = f", saved by Keras {self.version}" if self.version else ""
        return ZooError(f"Keras cannot open {_quoted(self.path)}{writer}: {shortened(cause, 310)}")


def inspect(path: Path) -> Saved:
    if not path.exists():
        raise ZooError(f"There is no file {_quoted(path)}.")
    refuse_lfs_pointer(path)
    saved = None
    with damage_explained(path):
        if path.is_file() and _ZIP.startswith(_start(path, len(_ZIP))):
            saved = _archive(path)
        elif path.is_file() and _HDF5.startswith(_start(path, len(_HDF5))):
            saved = _hdf5_file(path)
    if not saved:
        raise ZooError(f"{_quoted(path)} is not a Keras model file. Save one with model.save('name.keras').")
    return saved


class Damaged(ZooError):
    """Its message names the file."""


@contextmanager
def damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_damage(error):
            raise
        raise Damaged(f"{_quoted(path)} is cut off or damaged. Copy or save it again.") from error


def refuse_lfs_pointer(path: Path) -> None:
    if path.is_file() and _start(path, len(_LFS_POINTER)) == _LFS_POINTER:
        raise ZooError(
            f"{_quoted(path)} is a Git LFS pointer, not the model. In its clone: git lfs install, then git lfs pull."
        )


def _start(path: Path, count: int) -> bytes:
    with path.open("rb") as stream:
        return stream.read(count)


def _archive(path: Path) -> Saved | None:
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        _check_size(path, sum(sizes.values()), max(sizes.get("config.json", 0), sizes.get("metadata.json", 0)))
        if "config.json" not in sizes:
            return None
        metadata = dict(json.loads(archive.read("metadata.json"))) if "metadata.json" in sizes else {}
        return Saved(path, True, _version(metadata.get("keras_version", "")), archive.read("config.json").decode())


def _hdf5_file(path: Path) -> Saved | None:
    from zoo.store import hdf5  # h5py would slow down every command's start

    with hdf5.opened(path) as file:
        version, config = _version(hdf5.text(file, "keras_version")), hdf5.text(file, "model_config")
        saved = Saved(path, False, version, config)
        try:
            size = sum(dataset.nbytes for dataset in hdf5.datasets(file).values())
        except ZooError as error:
            raise saved.refusal(str(error)) from None
        _check_size(path, size, len(config))
        if config:
            return saved
        if version or any(name.startswith(("layers", "_layer", "vars")) for name in file):
            raise saved.refusal(
                "it holds only weights, not the model's layers. Build the model in Python, "
                "call model.load_weights on this file, then model.save('name.keras')."
            )
    return None


def _check_size(path: Path, unpacked: int, description: int) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise ZooError(f"{_quoted(path)} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB.")
    if description > MAX_CARD_BYTES:
        raise ZooError(f"The config in {_quoted(path)} unpacks to more than the limit of {MAX_CARD_BYTES // 10**6} MB.")


def _version(stated: object) -> str:
    return str(stated) if re.fullmatch(r"\d[\w.+-]{0,24}", str(stated)) else ""


def _quoted(path: Path) -> str:
    """Short enough to leave room for the cause."""
    return f"'{path}'" if len(str(path)) <= 120 else f"'.../{shortened(path.name, 116)}'"
