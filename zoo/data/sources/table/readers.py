"""Reading a `Table` from a file of any supported format, from a DataFrame, or from lists of paths and labels."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.data import cache
from zoo.data.images import digest
from zoo.data.sources.layout import role_in
from zoo.data.sources.table.cells import (
    Cell,
    EmbeddedImage,
    Table,
    format_scalar,
    make_column_names,
    validate_row_count,
)
from zoo.data.sources.table.delimited import open_text_table, read_delimited
from zoo.data.sources.table.path_resolution import PathResolver, get_path_split
from zoo.data.sources.table.pixel_rows import PIXELS, find_pixel_columns
from zoo.data.sources.unpacking import Unpacker
from zoo.errors import ZooError, as_list, first_line
from zoo.names import normal_name

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".txt")
CUB_SPLIT_FILE = "train_test_split.txt"
_PARQUET_BATCH_SIZE = 64  # rows, each of which may contain an encoded image
_DATA_FRAME_NAME = "the DataFrame"


def read_table_file(path: Path, root: Path, resolver: PathResolver) -> Table:
    """Return the table in `path`, named by its path relative to `root`."""
    name = path.relative_to(root).as_posix()
    if path.name == CUB_SPLIT_FILE and path.with_name("images.txt").is_file():
        table = _read_cub_index(path, name)
    elif path.suffix.lower() == ".parquet":
        table = _read_parquet(path, name)
    elif path.suffix.lower() == ".jsonl":
        table = _read_json_lines(path, name)
    else:
        table = read_delimited(path, name, resolver)
    return replace(table, directory=path.parent, split=get_table_split(path, root))


def get_table_split(path: Path, root: Path) -> str | None:
    """Return the split that the name of the file `path`, or one of its directories below `root`, implies."""
    return role_in(path.stem) or get_path_split(path.relative_to(root).as_posix())


def read_data_frame(frame: Any) -> Table:
    """Return the columns of `frame`, and its index if that is named or contains strings."""
    validate_row_count(len(frame), _DATA_FRAME_NAME)
    if (frame.index.name or frame.index.dtype.kind == "O") and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    names = make_column_names(frame.columns, _DATA_FRAME_NAME)
    pixel_indices = find_pixel_columns(names)
    columns = {}
    for index in sorted(set(range(len(names))).difference(pixel_indices)):
        values = frame.iloc[:, index].tolist()
        if any(isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value) for value in values):
            cache_key = [(content and digest(content), path) for content, path in map(_unpack_image_value, values)]
            columns[names[index]] = _store_embedded_images(_DATA_FRAME_NAME, cache_key, values)
        else:
            columns[names[index]] = list(map(_convert_value, values))
    if pixel_indices:
        columns[PIXELS] = list(frame.iloc[:, pixel_indices].to_numpy())
    return Table(_DATA_FRAME_NAME, columns)


def read_paths_and_labels(paths: Any, labels: Any) -> Table:
    """Return a table with the columns "path" and "label"."""
    name = "(paths, labels)"
    paths = list(paths)
    labels = as_list("The labels", np.asarray(labels) if hasattr(labels, "__array__") else labels, '["cat", "dog"]')
    if len(labels) != len(paths):
        raise ZooError(f"There are {len(labels):,} labels for {len(paths):,} paths.")
    validate_row_count(len(paths), name)
    return Table(name, {"path": list(map(_convert_value, paths)), "label": list(map(_convert_value, labels))})


def _convert_value(value: Any) -> Cell:
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return np.array(value, object)
    if isinstance(value, np.ndarray) and value.ndim:
        return value
    return format_scalar(value)


def _read_json_lines(path: Path, name: str) -> Table:
    records = []
    with open_text_table(path, name) as lines:
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", first_line(error))
                raise ZooError(f"Line {line_number:,} of {name} is not valid JSON ({reason}). Correct it.") from error
            if not isinstance(record, dict):
                raise ZooError(f"Line {line_number:,} of {name} is not a JSON object. Write one object on each line.")
            records.append(record)
            validate_row_count(len(records), name)
    keys = list(dict.fromkeys(key for record in records for key in record))
    names = make_column_names(keys, name)
    columns = [[_convert_value(record.get(key)) for record in records] for key in keys]
    return Table(name, dict(zip(names, columns, strict=True)))


def _read_cub_index(path: Path, name: str) -> Table:
    """Join CUB-200's `ID IS_TRAINING` lines in `path` with the `ID CLASS/FILE` lines of images.txt."""

    def read_values_by_id(index_path: Path) -> dict[str, str]:
        with open_text_table(index_path, index_path.name) as lines:
            fields = (line.strip().partition(" ") for line in lines)
            return {image_id: normal_name(value.strip()) for image_id, _, value in fields if image_id}

    image_paths = read_values_by_id(path.with_name("images.txt"))
    training_flags = read_values_by_id(path)
    columns = {
        "path": list(image_paths.values()),
        "label": [image_path.rpartition("/")[0] for image_path in image_paths.values()],
        "is_training": [training_flags.get(image_id, "") for image_id in image_paths],
    }
    return Table(name, columns, notes=("joined with images.txt",))


def _read_parquet(path: Path, name: str) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            validate_row_count(file.metadata.num_rows, name)
            return _read_parquet_columns(file, cache.fingerprint([path]), name)
    except (pa.ArrowException, OSError) as error:
        raise ZooError(
            f"{name} is not a whole Parquet file ({first_line(error)}). Download it again; in a clone, git lfs pull."
        ) from error


def _read_parquet_columns(file: Any, fingerprint: str, table_name: str) -> Table:
    schema = file.schema_arrow
    names = make_column_names(schema.names, table_name)
    declared_classes = _read_declared_classes(schema)
    pixel_fields = [schema.names[index] for index in find_pixel_columns(names)]
    columns, class_names = {}, {}
    for field, name in zip(schema, names, strict=True):
        if field.name in pixel_fields or field.name.startswith("__index_level_"):
            continue
        values = _iter_parquet_values(file, field.name)
        if _is_image_type(field.type):
            columns[name] = _store_embedded_images(table_name, (fingerprint, field.name), values)
        elif field.name in declared_classes:
            class_names[name] = declared_classes[field.name]
            columns[name] = [_decode_class_label(value, class_names[name], table_name) for value in values]
        else:
            columns[name] = list(map(_convert_value, values))
    if pixel_fields:
        columns[PIXELS] = list(np.column_stack([column.to_numpy() for column in file.read(pixel_fields).columns]))
    return Table(table_name, columns, class_names=class_names)


def _iter_parquet_values(file: Any, column: str) -> Iterator[Any]:
    for batch in file.iter_batches(_PARQUET_BATCH_SIZE, columns=[column], use_threads=False):
        yield from batch.column(0).to_pylist()


def _is_image_type(data_type: Any) -> bool:
    import pyarrow as pa

    is_binary = pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type)
    return is_binary or (pa.types.is_struct(data_type) and data_type.get_field_index("bytes") >= 0)


def _read_declared_classes(schema: Any) -> dict[str, list[str]]:
    """Return the class names of each column that Hugging Face's metadata declares as one or more ClassLabels."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"].items()
    except KeyError, ValueError, TypeError, AttributeError:
        return {}
    class_names = {}
    for column, feature in features:
        element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(element, dict) and element.get("_type") == "ClassLabel" and element.get("names"):
            class_names[column] = [normal_name(str(name)) for name in element["names"]]
    return class_names


def _decode_class_label(label: Any, class_names: list[str], table_name: str) -> Cell:
    """Return the names of the class indices in `label` as an array. A null or negative index gives a blank cell."""
    indices = label if isinstance(label, list) else [label]
    if any(index is None or index < 0 for index in indices):
        return ""
    if any(index >= len(class_names) for index in indices):
        raise ZooError(
            f"{table_name} has the label {max(indices)}, but names only {len(class_names)} classes, counted from 0."
        )
    return np.array([class_names[index] for index in indices], object)


def _unpack_image_value(value: Any) -> tuple[bytes | None, str]:
    """Return the bytes and the path in `value`. Hugging Face stores either or both."""
    if isinstance(value, dict):
        return value.get("bytes"), format_scalar(value.get("path"))
    return value if isinstance(value, bytes) else None, ""


def _store_embedded_images(table_name: str, cache_key: object, values: Iterable[Any]) -> list[Cell]:
    """Return an `EmbeddedImage`, or else the path, for each of `values`, which are read only on a cache miss."""

    def write_images(directory: Path) -> int:
        unpacker = Unpacker(table_name)
        entries = []
        for index, (content, path) in enumerate(map(_unpack_image_value, values)):
            if content is not None:
                unpacker.write(directory / str(index), content)
            entries.append((content is not None, path))
        (directory / "index.json").write_text(json.dumps(entries))
        return unpacker.written

    directory = cache.folder(cache.name("embedded", cache_key), write_images)
    entries = json.loads((directory / "index.json").read_text())
    return [
        EmbeddedImage(directory / str(index), path) if has_content else path
        for index, (has_content, path) in enumerate(entries)
    ]
