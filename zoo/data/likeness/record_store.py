"""Records of training sets that stay on this machine, in a subdirectory of the cache that eviction skips."""

import hashlib
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from zoo import console
from zoo.data import cache
from zoo.files import atomic

RECORD_ID_PATTERN = re.compile(r"[0-9a-f]{24}")


def write_record(content: dict[str, bytes]) -> str:
    """Store `content` and return its id, a hash of it. An unwritable cache gives a warning, so no model is lost."""
    record_id = hashlib.blake2b(repr(sorted(content.items())).encode(), digest_size=12).hexdigest()
    path = _get_record_path(record_id)
    try:
        for directory in (cache.directory(), path.parent):
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        with atomic(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
            for name, data in content.items():
                archive.writestr(name, data)
    except OSError as error:
        console.say(
            f"Cannot write the record of the training images to '{path.parent}': {error.strerror}. "
            "Only a .keras file will recognize them, and only while their pixels are unchanged."
        )
    return record_id


def read_record(record_id: str) -> dict[str, bytes] | None:
    """Return the content that `write_record` stored under `record_id`, or None if it is missing or corrupt."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(_get_record_path(record_id)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
    return None


def _get_record_path(record_id: str) -> Path:
    return cache.directory() / cache.TRAINING_SET_SUBDIRECTORY / f"{record_id}.zip"
