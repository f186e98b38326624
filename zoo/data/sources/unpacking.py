"""Writing files out of archives, within limits. Only plain files are made, so nothing can lead outside."""

import io
import re
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath
from typing import IO

from zoo.data import cache
from zoo.data.sources.base import MAX_FILES, MAX_UNPACKED_BYTES
from zoo.data.walking import is_clutter, walk
from zoo.errors import ZooError, first_line

MAX_NESTING = 2  # archives inside an archive inside an archive
MAX_DEPTH = 64
_BLOCK = 4096  # what the smallest file or folder takes on a disk
_UTF8_NAME_FLAG = 0x800
_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zst))", re.IGNORECASE)


def archive_stem(path: Path) -> str | None:
    match = _ARCHIVE.fullmatch(path.name)
    return match[1] if match else None


class Unpacker:
    """Counts all that comes out of one source against the limits."""

    def __init__(self, name: str) -> None:
        self._name, self._room = name, cache.room()
        self.written = self._files = 0
        self.links: list[str] = []
        self.cp437_names: list[str] = []  # non-ASCII names that may be in another code page

    def require_room(self, size: int, files: int) -> None:
        if self._files + files > MAX_FILES:
            raise ZooError(f"'{self._name}' holds more than the limit of {MAX_FILES:,} files.")
        if self.written + size > MAX_UNPACKED_BYTES:
            raise ZooError(f"'{self._name}' unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB.")
        if self.written + size > self._room:
            raise ZooError(
                f"'{self._name}' unpacks to more than the {self._room / 1e9:.3g} GB that the cache has room for. "
                "Raise ZOO_CACHE_GB, move the cache to a larger disk with ZOO_CACHE_DIR, or unpack it yourself."
            )

    def write(self, path: Path, content: bytes) -> None:
        self._copy(path, io.BytesIO(content), len(content))

    def unpack(self, archive: Path, folder: Path, nesting: int = 0) -> None:
        before = self.written
        folder.mkdir()
        try:
            (self._unzip if archive.suffix.lower() == ".zip" else self._untar)(archive, folder)
        except ZooError:
            raise
        except Exception as error:  # each decompressor has its own, and Python may be built without some of them
            if cache.is_disk_full_error(error):
                raise
            cause = "it has a password" if "password" in str(error) else getattr(error, "strerror", None)
            raise ZooError(
                f"Cannot unpack '{archive.name}' ({cause or first_line(error)}). If it is cut off, download it "
                "again. Else unpack it yourself, and give the folder."
            ) from error
        inner = [path for path in walk(folder) if archive_stem(path)]
        # Kaggle wraps the data in archives. One that is a small part of the content is only lying about.
        if 2 * sum(_on_disk(path.stat().st_size) for path in inner) > self.written - before:
            for path in inner:
                self._unpack_in_place(path, nesting + 1)

    def _unpack_in_place(self, archive: Path, nesting: int) -> None:
        if nesting > MAX_NESTING:
            raise ZooError(f"'{self._name}' nests archives beyond the limit of {MAX_NESTING} levels.")
        target, draft = archive.with_name(str(archive_stem(archive))), archive.with_name(".unpacking")
        if not target.exists():
            self.unpack(archive, draft, nesting)
            wrapped = list(draft.iterdir()) == [draft / target.name]  # train.zip holds train/, a.csv.zip a.csv
            (draft / target.name if wrapped else draft).rename(target)
            shutil.rmtree(draft, ignore_errors=True)
        self.written -= _on_disk(archive.stat().st_size)
        archive.unlink()

    def _open_zip(self, archive: Path) -> zipfile.ZipFile:
        """Names without the UTF-8 flag are UTF-8 from macOS and Linux, and otherwise in the format's code page 437."""
        try:
            return zipfile.ZipFile(archive, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            opened = zipfile.ZipFile(archive)
        for member in opened.infolist():
            if not (member.is_dir() or member.flag_bits & _UTF8_NAME_FLAG or member.filename.isascii()):
                self.cp437_names.append(member.filename)
        return opened

    def _unzip(self, archive: Path, folder: Path) -> None:
        with self._open_zip(archive) as opened:
            members = opened.infolist()
            self.require_room(sum(member.file_size for member in members), len(members))
            for member in members:
                if member.filename.endswith(("/", "\\")) or not (path := self._place(folder, member.filename)):
                    continue
                if stat.S_ISLNK(member.external_attr >> 16):
                    self.links.append(member.filename)
                else:
                    with opened.open(member) as stream:
                        self._copy(path, stream, member.file_size)

    def _untar(self, archive: Path, folder: Path) -> None:
        with tarfile.open(archive) as opened:
            for count, member in enumerate(opened):
                self.require_room(member.size, max(0, count - self._files))  # what is passed over takes time too
                if member.isdir() or not (path := self._place(folder, member.name)):
                    continue
                if member.isfile() and (stream := opened.extractfile(member)):
                    self._copy(path, stream, member.size)
                elif member.islnk() and (first := self._place(folder, member.linkname)) and first.is_file():
                    self.write(path, first.read_bytes())  # how tar stores a file's second name
                else:
                    self.links.append(member.name)
            # tarfile takes a file that is cut off at a header for one that has ended.
            opened.fileobj.seek(opened.offset)
            if opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("unexpected end of data")

    def _place(self, folder: Path, name: str) -> Path | None:
        """Where a member goes, or None for clutter."""
        written = PureWindowsPath(name)  # it knows both kinds of slash, and drives
        parts = written.parts[1:] if written.anchor else written.parts
        if ".." in parts or not (path := folder.joinpath(*parts)).is_relative_to(folder):
            raise ZooError(f"'{self._name}' is unsafe to unpack: '{name:.100}' leads outside it.")
        if len(parts) > MAX_DEPTH:
            raise ZooError(f"'{self._name}' nests folders beyond the limit of {MAX_DEPTH} levels.")
        return path if parts and not any(map(is_clutter, parts)) else None

    def _copy(self, path: Path, stream: IO[bytes], size: int) -> None:
        self.require_room(_on_disk(size), 1)
        self.written, self._files = self.written + _on_disk(size), self._files + 1
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as out:
            shutil.copyfileobj(stream, out)


def _on_disk(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK
