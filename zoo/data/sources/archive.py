"""Zip and tar archives, unpacked once into the cache and then read as a folder."""

import json
from functools import partial
from pathlib import Path

from zoo import console
from zoo.data import cache
from zoo.data.dataset import Dataset, split_role
from zoo.data.sources.base import Keys, Source, path_of
from zoo.data.sources.folder import open_folder
from zoo.data.sources.unpacking import Unpacker, archive_stem
from zoo.errors import listing


def find(data: object) -> Source | None:
    path = path_of(data)
    if path and (stem := archive_stem(path)) and path.is_file():
        return Source(stem, partial(_open_archive, path))
    return None


def _open_archive(path: Path, keys: Keys) -> Dataset:
    fingerprint = cache.fingerprint([path])

    def fill(folder: Path) -> int:
        console.note(f"Unpacking {path.name} into the cache.")
        unpacker = Unpacker(str(path))
        unpacker.unpack(path, folder / "files")
        cache.require_unchanged(path, fingerprint)
        (folder / "names.json").write_text(json.dumps([unpacker.links, unpacker.cp437_names]))
        return unpacker.written

    folder = cache.folder(cache.name("archive", fingerprint), fill)
    links, cp437_names = json.loads((folder / "names.json").read_text())
    if links:
        console.note(f"Left out {len(links):,} links in {path.name}: {listing(links)}")
    if cp437_names:
        console.say(
            f"{len(cp437_names):,} names in {path.name} are not UTF-8, and were decoded as code page 437: "
            f"{listing(cp437_names, 3)}. If they are wrong, unpack it yourself and pass the directory."
        )
    return open_folder(_unwrapped(folder / "files"), path, keys)


def _unwrapped(folder: Path) -> Path:
    """Below the folders that only wrap the content."""
    inside = list(folder.iterdir())
    if len(inside) == 1 and inside[0].is_dir() and not split_role(inside[0].name):
        return _unwrapped(inside[0])
    return folder
