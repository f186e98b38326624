"""Reserving the file that a run will write, before the run starts."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zoo.backends.cluster import is_chief
from zoo.errors import Stopped, ZooError, require_switch
from zoo.files import PathLike, as_path, check_output, numbered, reject_url, remove_drafts
from zoo.training.engine.checkpoints import Checkpoint


@contextmanager
def claim(out: PathLike | None, stem: str, *, force: bool, resume: bool, restart: bool) -> Iterator[Checkpoint | None]:
    """Reserve a run's output before it starts. For a folder, take the first free name made from `stem`."""
    for name, value in (("force", force), ("resume", resume), ("restart", restart)):
        require_switch(name, value)
    if resume and restart:
        raise ZooError("Pass either --resume or --restart.")
    if out is None:
        if resume:
            raise ZooError("resume needs `out`: a run's checkpoint lies beside its output.")
        yield None
        return
    reject_url("The output", out)
    place = as_path("The output", out)
    for path in _open_names(place, stem) if is_folder(out) else [place]:
        checkpoint = Checkpoint(path, resume)
        if not is_chief():
            yield checkpoint
            return
        check_output(path, suffix=".keras", force=force or is_folder(out))
        with _reserved(path) as is_ours:
            if not is_ours:
                continue
            if checkpoint.path.exists() and not (resume or restart):
                raise ZooError(
                    f"An unfinished run left '{checkpoint.path}'. Pass --resume to go on, or --restart to discard it."
                )
            if restart:
                checkpoint.path.unlink(missing_ok=True)
            remove_drafts(checkpoint.path)
            remove_drafts(path)
            yield checkpoint
            if checkpoint.is_ours:
                checkpoint.path.unlink(missing_ok=True)
            return
    raise ZooError(f"Another run is writing '{out}'. Choose another --out.")


def is_folder(out: PathLike) -> bool:
    place = as_path("The output", out)
    return str(out).endswith(("/", "\\")) or (place.is_dir() and place.suffix != ".keras")


def _open_names(folder: Path, stem: str) -> Iterator[Path]:
    """Those without a model, or with an unfinished run."""
    names = numbered(folder / (re.sub(r"[^\w-]+", "_", stem)[:100] + ".keras"))
    return (path for path in names if not path.exists() or Checkpoint(path).path.exists())


@contextmanager
def _reserved(path: Path) -> Iterator[bool]:
    """Whether no other run has `path`. The lock lies beside it, the one place that all such runs share."""
    from filelock import FileLock

    lock_file = path.with_name(f".{path.name}.lock")
    lock = FileLock(lock_file, timeout=0)
    with _unwinding_on_sigterm():
        with suppress(TimeoutError):
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            if lock.is_locked:
                with suppress(OSError):  # Windows refuses, and deletes it on release
                    lock_file.unlink()  # while it is held, or it might be the next run's
                lock.release()


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default, that signal ends Python without running any `finally`."""

    def stop(number: int, _frame: Any) -> None:
        raise Stopped(number)

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
