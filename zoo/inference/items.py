"""From whatever users give as images to one item for each, and on to batches of pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from zoo import console
from zoo.batching import in_parallel
from zoo.data.bad_image import BadImage, NotAnImage
from zoo.data.decode import decode, fit_array
from zoo.data.pixels import channels_last, problems
from zoo.data.sources.base import Keys, is_instance
from zoo.data.sources.table.cells import EmbeddedImage
from zoo.data.sources.table.column_selection import ImageTable, resolve_images
from zoo.data.sources.table.dataset_builder import log_table_choices
from zoo.data.sources.table.path_resolution import PathResolver
from zoo.data.sources.table.pixel_rows import stack_images
from zoo.data.sources.table.readers import TABLE_SUFFIXES, read_data_frame, read_table_file
from zoo.data.walking import walk
from zoo.errors import ZooError, listing
from zoo.files import PathLike, as_path, is_path
from zoo.inference import uploads
from zoo.resize import Resize

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
_ID_COLUMNS = ("id", "imageid", "imgid")

Content = Path | bytes | Image.Image | np.ndarray


@dataclass(frozen=True)
class Item:
    content: Content | BadImage
    path: str | None = None
    row_id: str | None = None  # of a table's row
    must_be_image: bool = True  # a folder may hold notes and licences too
    output: Path | None = None  # where its explanation goes

    @property
    def error(self) -> str | None:
        return str(self.content) if isinstance(self.content, BadImage) else None


def id_of(path: str | None, row_id: str | None) -> str | None:
    """What a table calls the image, or else its file's name without the extension."""
    return row_id if row_id is not None or path is None else Path(path).stem


def pixels_of(content: Content, resize: Resize) -> np.ndarray:
    return fit_array(content, resize) if isinstance(content, np.ndarray) else decode(content, resize)


def answered(
    items: Iterable[Item], resize: Resize, size: int, run: Callable[[np.ndarray], Iterable[Any]]
) -> Iterator[tuple[Item, Any]]:
    """Each item with its row of `run(batch)`, in order. One that cannot be read has an `error` instead."""
    others = []
    for batch in batched(_decoded(iter(items), resize, size), size, strict=False):
        readable = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
        rows = iter(run(np.stack(readable)) if readable else ())
        for item, pixels in batch:
            if isinstance(pixels, np.ndarray):
                yield item, next(rows)
            elif isinstance(pixels, NotAnImage) and not item.must_be_image:
                others.append(item.path)
            else:
                yield replace(item, content=pixels), None
    if others:
        console.note(f"Passed over {len(others):,} files that are not images: {listing(others)}")


def _decoded(items: Iterator[Item], resize: Resize, ahead: int) -> Iterator[tuple[Item, np.ndarray | BadImage]]:
    """Decoded on other threads while the model runs."""

    def pixels(content: Content | BadImage) -> np.ndarray | BadImage:
        try:
            return content if isinstance(content, BadImage) else pixels_of(content, resize)
        except BadImage as error:
            return error

    def work(group: Iterable[Item]) -> list[tuple[Item, np.ndarray | BadImage]]:
        return [(item, pixels(item.content)) for item in group]

    yield from work(islice(items, 1))  # a lone image needs no threads
    yield from chain.from_iterable(in_parallel(work, batched(items, 8, strict=False), ahead=ahead // 8))


@dataclass(frozen=True)
class Finder:
    """Takes images apart into items. Its fields are for tables."""

    data_dir: PathLike | None = None
    image_key: str | None = None
    id_key: str | None = None

    def __post_init__(self) -> None:
        Keys(self.data_dir, image_key=self.image_key)
        if self.id_key is not None and not (isinstance(self.id_key, str) and self.id_key):
            raise ZooError(f"id_key must be text, and not empty; got {self.id_key!r:.40}.")

    def items(self, images: Any, resize: Resize) -> Iterator[Item]:
        given = [name for name, value in vars(self).items() if value is not None]
        if given and not any(map(_is_table, images if isinstance(images, list | tuple) else [images])):
            raise ZooError(f"--{given[0].replace('_', '-')} ({given[0]}=) is for a table of images. Leave it out.")
        return self._items(images, resize)

    def _items(self, images: Any, resize: Resize) -> Iterator[Item]:
        if _is_table(images):
            yield from self._iter_table_items(images)
        elif is_path(images):
            yield from _files(images)
        elif isinstance(images, bytes | bytearray | memoryview):
            yield Item(bytes(images))
        elif isinstance(images, Image.Image) and (file := _unread_file(images)):
            yield Item(file)
        elif isinstance(images, Image.Image):
            with suppress(OSError, ValueError):  # the decoder names the damage
                images.load()  # here, since one picture given twice must not be read by two threads
            yield Item(images)
        elif callable(getattr(images, "read", None)):
            yield Item(uploads.content_of(images), uploads.name_of(images))
        elif hasattr(images, "__array__") and (array := np.asarray(images)).dtype.kind not in "OU":
            yield from map(Item, _checked(array[None] if _is_one_image(array, resize) else array))
        elif is_instance(images, "keras", "utils", "PyDataset"):
            raise ZooError("Batches hold labels too. Give the images' folder or table, or call model.predict(batches).")
        elif isinstance(images, Iterable):
            for each in images:
                yield from self._items(each, resize)
        else:
            raise ZooError(f"Cannot predict on a {type(images).__name__}. Give paths, bytes, PIL images or arrays.")

    def _iter_table_items(self, source: Any) -> Iterator[Item]:
        """Yield one item for each row, even if its file is missing or is listed twice."""
        try:
            image_table = self._read_table(source)
        except ZooError as error:
            if not (is_path(source) and Path(source).suffix.lower() == ".txt"):
                raise
            yield Item(BadImage(str(error)), str(source))  # a README.txt in a shell glob must not abort the others
            return
        table_name = image_table.table.name
        id_column = self._select_id_column(image_table)
        log_table_choices(replace(image_table, split_column=None), table_name, f"ids from {id_column!r}")
        for image, row_id in zip(image_table.images, _read_ids(image_table, id_column), strict=True):
            if image is None:
                yield Item(BadImage(f"{table_name} names a file that is not there"), None, row_id)
            elif isinstance(image, Path):
                yield Item(image, str(image), row_id)
            elif isinstance(image, EmbeddedImage):
                yield Item(image.file, image.name or None, row_id)
            else:
                yield Item(next(_checked(stack_images([image], table_name))), None, row_id)

    def _read_table(self, source: Any) -> ImageTable:
        if is_path(source):
            path = as_path("The table", source)
            resolver = PathResolver.create(self.data_dir, path.parent)
            table = read_table_file(path, path.parent, resolver)
        else:
            resolver = PathResolver.create(self.data_dir)
            table = read_data_frame(source)
        return resolve_images(table, resolver, Keys(self.data_dir, image_key=self.image_key))

    def _select_id_column(self, image_table: ImageTable) -> str:
        table = image_table.table
        if self.id_key:
            return table.require_column(self.id_key, "--id-key")
        id_columns = (column for name in _ID_COLUMNS for column in table.filter_columns([name]))
        return next(id_columns, image_table.image_column)


def _read_ids(image_table: ImageTable, id_column: str) -> list[str]:
    """Return each row's id. An embedded image without a name is identified by its row index, from 0."""
    cells = image_table.table.columns[id_column]
    if image_table.has_files or id_column != image_table.image_column:
        return [cell if isinstance(cell, str) else "" for cell in cells]
    return [getattr(cell, "name", "") or str(index) for index, cell in enumerate(cells)]


def _is_table(source: object) -> bool:
    if is_path(source):
        return Path(source).suffix.lower() in TABLE_SUFFIXES and as_path("The table", source).is_file()
    return is_instance(source, "pandas", "DataFrame")


def _checked(array: np.ndarray) -> Iterator[np.ndarray | BadImage]:
    batch = channels_last(array, "The array")
    if all(found := problems(batch)):
        raise ZooError(f"The array {found[0]}")
    for image, problem in zip(batch, found, strict=True):
        yield BadImage(f"This image {problem}") if problem else image


def _unread_file(image: Image.Image) -> Path | None:
    """The file behind a picture that was only opened, if Pillow might drop its pages or its low bytes."""
    name = getattr(image, "filename", None)
    is_unread = image.format in ("PNG", "TIFF") and getattr(image, "tile", None) and not image.tell()
    return Path(name) if is_unread and isinstance(name, str) and Path(name).is_file() else None


def _files(given: PathLike) -> Iterator[Item]:
    try:
        path = as_path("An image", given)
        if not path.is_dir():
            yield Item(path, str(path))
            return
        found = (Item(each, str(each), None, each.suffix.lower() in _IMAGE_SUFFIXES) for each in walk(path))
        yield next(found, Item(BadImage("the folder holds no files"), str(path)))
        yield from found
    except ZooError as error:  # one path that cannot be reached must not lose the answers for the others
        yield Item(BadImage(str(error)), str(given))


def _is_one_image(array: np.ndarray, resize: Resize) -> bool:
    """Three axes may be one colour image or several grey ones."""
    if array.ndim != 3:
        return array.ndim < 3
    return array.shape[-1] in (1, 3, 4, resize.channels) or len(array) == resize.channels > 1
