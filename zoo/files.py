"""Paths that users give, and writing to them so that a crash or a full disk never leaves half a file."""

import errno
import itertools
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

from zoo import console
from zoo.errors import ZooError, require_switch

PathLike = str | os.PathLike[str]

_OUT_OF_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MIN_OUTPUT_BYTES = 2**12
_PROBE_CHUNK_BYTES = 2**22


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def as_path(name: str, value: object) -> Path:
    """A path that need not exist, but that the system can look for."""
    if not is_path(value) or value == "" or "\0" in str(value):
        raise ZooError(f"{name} must be a name or a path; got {value!r:.40}.")
    path = Path(os.path.expanduser(value))  # noqa: PTH111  (Path's own raises for a file named "~draft")
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except OSError as error:
        raise ZooError(f"Cannot reach '{path!s:.200}': {error.strerror}.") from error
    return path


def reject_url(name: str, location: PathLike) -> None:
    """Raise a ZooError if `location` is a URL such as gs://bucket/x, which `Path` would take for a relative path."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", str(location)):
        raise ZooError(f"{name} is the URL '{location}', but only local paths work. Mount it, or use a local copy.")


def check_output(path: PathLike, *, suffix: str | None = None, force: bool = False) -> Path:
    """Refuse now, before any long work, an output that could not be written later."""
    require_switch("force", force)
    reject_url("The output", path)
    target = as_path("The output", path)
    if suffix and target.suffix != suffix:
        raise ZooError(f"The output must end in {suffix}; got '{target}'.")
    try:
        if target.suffix and target.is_dir():
            raise ZooError(f"'{target}' is a folder. Choose another name.")
        if os.path.lexists(target) and not force:
            raise ZooError(f"'{target}' already exists. Pass --force (force=True) to replace it.")
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _make_write_error(target, error) from error
    require_free_space(target, _MIN_OUTPUT_BYTES)
    return target


def require_free_space(target: Path, byte_count: int) -> None:
    """Raise a ZooError unless a file of `byte_count` bytes can be written in the directory of `target`.

    It writes one, because the reported free space ignores quotas and is wrong on some network file systems.
    """
    try:
        with tempfile.TemporaryFile(dir=target.parent) as probe:
            for start in range(0, byte_count, _PROBE_CHUNK_BYTES):
                probe.write(bytes(min(_PROBE_CHUNK_BYTES, byte_count - start)))
    except OSError as error:
        raise _make_write_error(target, error, byte_count) from error


def _make_write_error(target: Path, error: OSError, byte_count: int = _MIN_OUTPUT_BYTES) -> ZooError:
    remedy = "Choose another output path"
    if error.errno in _OUT_OF_SPACE_ERRORS:
        remedy = f"Free at least {max(0.1, byte_count / 1e6):,.1f} MB there, or choose another output path"
    return ZooError(f"Cannot write '{target}': {error.strerror}. {remedy}.")


def optional_output(path: PathLike | None, *, suffix: str, force: bool) -> Path | None:
    require_switch("force", force)
    return None if path is None else check_output(path, suffix=suffix, force=force)


@dataclass
class Delivery:
    draft: Path  # where to write a file or a folder
    path: Path  # where it is once the block has ended


@contextmanager
def delivered(target: Path, *, force: bool, obsolete_patterns: Sequence[str] = ()) -> Iterator[Delivery]:
    """The draft becomes `target` only if the block succeeds.

    Without `force`, whatever is at `target` by then stays, and the draft takes the next free number.
    With `force`, a draft directory is merged into an existing one, which keeps its other files, except those that
    match a glob of `obsolete_patterns`.
    """
    parent = target if force and target.is_dir() else target.parent  # a directory may be on its own file system
    with (
        _add_path_to_space_errors(target),
        tempfile.TemporaryDirectory(prefix=_draft_prefix(target), suffix=".partial", dir=parent) as aside,
    ):
        draft = Path(aside, target.name)
        delivery = Delivery(draft, target)
        yield delivery
        if draft.is_file():
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        elif force and target.is_dir():
            _merge_directory(draft, target, obsolete_patterns)
            return
        elif force:
            target.unlink(missing_ok=True)  # a directory cannot be renamed over a file
        if force and not target.is_dir():
            draft.replace(target)
            return
        delivery.path = next(path for path in numbered(target) if _moved_if_free(draft, path))
    if delivery.path != target:
        console.say(f"'{target}' is taken by now and stays as it is. This output went to '{delivery.path}'.")


@contextmanager
def _add_path_to_space_errors(target: Path) -> Iterator[None]:
    """A failed `write` names no file, and a failed `open` names the draft, which the user has never seen."""
    try:
        yield
    except OSError as error:
        is_other_file = error.filename is not None and _draft_prefix(target) not in str(error.filename)
        if error.errno not in _OUT_OF_SPACE_ERRORS or is_other_file:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(target)) from error


def _merge_directory(source: Path, target: Path, obsolete_patterns: Sequence[str]) -> None:
    """Move each file of `source` into `target`. The top-level files, which readers open first, move last."""
    obsolete_paths = {path for pattern in obsolete_patterns for path in target.glob(pattern)}
    for directory, _, file_names in source.walk(top_down=False):
        target_directory = target / directory.relative_to(source)
        target_directory.mkdir(parents=True, exist_ok=True)
        for file_name in file_names:
            obsolete_paths.discard((directory / file_name).replace(target_directory / file_name))
    for path in obsolete_paths:
        path.unlink()


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yields a path to write at, for a `target` that is the caller's own to replace."""
    with delivered(target, force=True) as delivery:
        yield delivery.draft


def numbered(path: Path) -> Iterator[Path]:
    """a.keras, a-2.keras, a-3.keras and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def _moved_if_free(draft: Path, path: Path) -> bool:
    """The system decides who gets the name, so two writers never both do."""
    try:
        if draft.is_dir():
            draft.rename(path)  # fails on anything but an empty folder
            return True
        path.touch(exist_ok=False)
    except OSError:
        if os.path.lexists(path):
            return False
        raise
    draft.replace(path)
    return True


def remove_drafts(target: Path) -> None:
    """Delete what killed writers of `target` left behind. The caller must be its only writer."""
    for path in target.parent.iterdir():
        if path.name.startswith(_draft_prefix(target)) and path.suffix == ".partial":
            shutil.rmtree(path)


def _draft_prefix(target: Path) -> str:
    """Short, yet different for long names that start alike."""
    return f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."
