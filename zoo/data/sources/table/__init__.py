"""Datasets whose labels are in a table: a file, a DataFrame, or a list of paths with a list of labels."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo.data.dataset import Dataset
from zoo.data.sources.base import Keys, Source, by_split, is_instance, path_of
from zoo.data.sources.table.cells import Table, is_number
from zoo.data.sources.table.column_selection import resolve_images
from zoo.data.sources.table.dataset_builder import build_dataset
from zoo.data.sources.table.path_resolution import PathResolver
from zoo.data.sources.table.readers import TABLE_SUFFIXES, read_data_frame, read_paths_and_labels, read_table_file
from zoo.files import is_path


def find_file(data: object) -> Source | None:
    path = path_of(data)
    if path and path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
        return Source(path.stem, partial(_open_file, path))
    return None


def find_frames(data: Any) -> Source | None:
    frames = by_split(data, lambda part: is_instance(part, "pandas", "DataFrame"))
    return Source("table", partial(_open_frames, frames)) if frames else None


def find_paths(data: Any) -> Source | None:
    pairs = by_split(data, _is_paths_and_labels)
    return Source("files", partial(_open_paths, pairs)) if pairs else None


def _is_paths_and_labels(data: Any) -> bool:
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    paths = data[0]
    is_column = isinstance(paths, list | tuple) or (isinstance(paths, np.ndarray) and paths.ndim == 1)
    return (is_column or is_instance(paths, "pandas", "Series")) and is_path(next(iter(paths), None))


def _open_file(path: Path, keys: Keys) -> Dataset:
    resolver = PathResolver.create(keys.data_dir, path.parent)
    image_table = resolve_images(read_table_file(path, path.parent, resolver), resolver, keys)
    # On its own, test.csv is the whole dataset: its name only helps to resolve the images.
    return build_dataset(path.name, [image_table.with_split(None)], resolver.root, keys)


def _open_frames(frames: dict[str, Any], keys: Keys) -> Dataset:
    return _open_tables("table", {split: read_data_frame(frame) for split, frame in frames.items()}, keys)


def _open_paths(pairs: dict[str, Any], keys: Keys) -> Dataset:
    keys.allow_only("label_key", "group_pattern", because="(paths, labels) has no columns, as a DataFrame has")
    tables = {split: read_paths_and_labels(*pair) for split, pair in pairs.items()}
    # Class names are kept as they are. Numbers follow the rules of a table, since they may be measurements or -1.
    labels = (label for table in tables.values() for label in table.columns["label"])
    are_numbers = all(isinstance(label, str) and (not label or is_number(label)) for label in labels)
    label_key = keys.label_key or ("label" if are_numbers else "label:whole")
    return _open_tables("files", tables, replace(keys, image_key="path", label_key=label_key))


def _open_tables(name: str, tables: dict[str, Table], keys: Keys) -> Dataset:
    resolver = PathResolver.create(keys.data_dir)
    image_tables = [
        resolve_images(replace(table, split=None if split == "all" else split), resolver, keys)
        for split, table in tables.items()
    ]
    return build_dataset(name, image_tables, resolver.root, keys)
