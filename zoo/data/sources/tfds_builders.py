"""Finding and preparing a TFDS dataset."""

from __future__ import annotations

import functools
import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from zoo import console, internals, process
from zoo.data import cache
from zoo.data.sources import tfds_features, tfds_quirks
from zoo.data.sources.base import Keys
from zoo.data.sources.tfds_failures import explained, half_prepared, manual_dir
from zoo.errors import ZooError, first_line, unknown
from zoo.lazy import tfds

SAMPLE = "fashion_sample"
_SAMPLE_DISK_BYTES = 20 * 10**6  # an upper bound on what preparing it writes


class UnknownDataset(ZooError):
    """The name is no path, and TFDS has no builder for it."""


def unknown_dataset(name: str, others: Iterable[str] = ()) -> UnknownDataset:
    """`others` are further names that the user may have meant."""
    known = {SAMPLE, *tfds.list_builders(with_community_datasets=False), *others}
    return UnknownDataset(*unknown("dataset, file or folder", name, known).args)


def get_sample_directory() -> Path:
    """Return the data directory of the bundled sample: in the cache, or a temporary one if the cache's disk is full."""
    data_dir = cache.directory() / "tfds"
    with suppress(cache.CacheFullError):
        cache.scratch().close()
        if any(data_dir.glob(f"{SAMPLE}/*.*.*")) or shutil.disk_usage(cache.directory()).free > _SAMPLE_DISK_BYTES:
            return data_dir
    return Path(_make_temporary_directory().name)


@functools.cache  # the reference keeps the directory until the process exits
def _make_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="convzoo-")


def from_folder(folder: Path) -> Any:
    builder_from_directory = tfds.builder_from_directory
    try:
        return builder_from_directory(folder)
    except Exception as error:  # TFDS has no error class of its own for this
        raise half_prepared(folder, first_line(error)) from error


def prepared(name: str, data_dir: Path, keys: Keys) -> Any:
    """The builder of a dataset that is on disk, downloaded first if need be."""
    with ExitStack() as stack:
        with suppress(cache.CacheFullError), cache.translate_full_disk_errors():  # the lock is a file in the cache
            stack.enter_context(cache.lock(cache.name("tfds", name, data_dir.absolute())))
        builder = _find(name, data_dir)
        tfds_features.choose(builder.info, keys)  # refuse a dataset without images before downloading it
        if not Path(builder.data_dir).exists():
            with _explained(name, data_dir, builder.MANUAL_DOWNLOAD_INSTRUCTIONS):
                for module in tfds_quirks.needed_modules(builder.name, builder.info.config_name):
                    importlib.import_module(module)
                console.note(f"Preparing {name} in {builder.data_dir}")
                _download_and_prepare(builder, data_dir)
    # Class names and splits are certain only as read back from disk.
    return from_folder(Path(builder.data_dir))


def _download_and_prepare(builder: Any, data_dir: Path) -> None:
    config = tfds.download.DownloadConfig(try_download_gcs=False, manual_dir=manual_dir(data_dir))
    with (
        process.hushed() if builder.name == SAMPLE else nullcontext(),  # a download keeps its progress bar
        redirect_stdout(sys.stderr),
        internals.few_download_retries(),
    ):
        builder.download_and_prepare(download_config=config)


def _find(name: str, data_dir: Path) -> Any:
    not_found = tfds.core.DatasetNotFoundError
    if name == SAMPLE:
        from zoo.data.sample import builder  # noqa: F401  (importing a builder registers it)
    with _explained(name, data_dir):
        try:
            return tfds.builder(name, data_dir=data_dir)
        except not_found:
            raise unknown_dataset(name) from None
        except FileNotFoundError as error:
            raise half_prepared(data_dir / name.partition(":")[0], first_line(error)) from error


@contextmanager
def _explained(name: str, data_dir: Path, instructions: str | None = None) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:  # a builder may raise anything
        raise explained(error, name, data_dir, instructions) from error
