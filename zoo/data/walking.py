"""Listing folders in a fixed order, without system clutter or link loops."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from zoo.errors import ZooError
from zoo.names import normal_name

_CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "lost+found", "icon\r")
_IMAGE_SUFFIX = re.compile(
    "jpe?g|jpe|jfif|png|webp|hei[cf]|avif|gif|bmp|tiff?|p[pgb]m|jp2|j2k|dcm|dicom", re.IGNORECASE
)


def is_clutter(name: str) -> bool:
    return name[0] == "." or name.lower() in _CLUTTER


def image_stem(name: str) -> str | None:
    """The name without its suffix, if that is an image's. It is a hint: only content proves what a file is."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and _IMAGE_SUFFIX.fullmatch(suffix) else None


def walk(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """Every file below `folder`. Links are followed, once."""
    visited = set(folder.resolve().parents) if visited is None else visited
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        for entry in _listed(folder):
            if _is_folder(entry):
                yield from walk(Path(entry), visited)
            elif entry.is_symlink() or entry.is_file():
                yield Path(entry)


def subfolders(folder: Path) -> list[Path]:
    around = {folder.resolve(), *folder.resolve().parents}
    return [Path(entry) for entry in _listed(folder) if _is_folder(entry) and Path(entry).resolve() not in around]


def loose_files(folder: Path) -> list[Path]:
    return [path for path in map(Path, _listed(folder)) if path.is_file()]


def _listed(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [each for each in entries if not is_clutter(each.name)]
    except OSError as error:
        raise ZooError(f"Cannot read the folder '{folder}': {error.strerror}.") from error
    return sorted(shown, key=lambda entry: normal_name(entry.name))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()  # Path tolerates a link to itself
