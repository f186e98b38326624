"""Random access to a prepared TFDS dataset. Once it is indexed, TFDS itself is not needed."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo import console
from zoo.data import cache
from zoo.data.bad_image import BadImage
from zoo.data.dataset import Dataset, Split
from zoo.data.decode import decode, examine
from zoo.data.depth import NO_EXTENT
from zoo.data.images import Images, digest, typical_shape
from zoo.data.raster import Raster
from zoo.data.sources import tfds_builders, tfds_features, tfds_quirks
from zoo.data.sources.base import NAMING, Keys, Source, path_of
from zoo.data.sources.tfds_failures import half_prepared
from zoo.data.sources.unsupported_formats import RECORD_SHARD_NAME
from zoo.errors import ZooError, listing
from zoo.files import as_path, reject_url
from zoo.lazy import tf, tfds
from zoo.names import normal_name
from zoo.resize import Range, Resize
from zoo.tasks import MULTI_LABEL, SINGLE_LABEL

_SHAPES_SAMPLED = 64
_NAME = re.compile(r"[A-Za-z]\w*(/[\w.=,+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?", re.ASCII)


class RecordImages(Images):
    def __init__(self, index: dict[str, Any], split: str) -> None:
        self._index, self._split = index, split
        self._shards, self._places = index[f"{split}/shards"], index[f"{split}/places"]
        self.fingerprint = cache.key(self.digests.tobytes(), index["transposed"], index["tensor"])
        self.shape, self.stated_groups = tuple(index[f"{split}/shape"]), index[f"{split}/groups"]

    def __len__(self) -> int:
        return len(self._places)

    @property
    def digests(self) -> np.ndarray:
        return self._index[f"{self._split}/digests"]

    def describe(self, row: int) -> str:
        return f"{self._split}[{row}]"

    @cached_property
    def _array_records(self) -> Any:
        return _array_records(tfds_builders.from_folder(Path(self._index["folder"])), self._split)

    def load(self, row: int, resize: Resize) -> np.ndarray:
        if self._index["transposed"]:
            return decode(self._stored(row), replace(resize, height=resize.width, width=resize.height)).swapaxes(0, 1)
        return decode(self._stored(row), resize)

    def extent(self, row: int) -> Range:
        return examine(self._stored(row)).extent if self._index[f"{self._split}/deep"] else NO_EXTENT

    def _stored(self, row: int) -> bytes | Raster:
        image = self._read_image(row)
        if _compute_digest(image) != self.digests[row]:  # the cache would keep it under the indexed image's digest
            raise cache.make_modified_file_error(Path(self._index["folder"]))
        return image

    def _read_image(self, row: int) -> bytes | Raster:
        key, tensor = self._index["image_key"], self._index["tensor"]
        if not self._shards:
            return _image(_parser()(self._array_records[row])[key], tensor)
        shard, start, length = self._places[row]
        with Path(self._index["folder"], self._shards[shard]).open("rb", buffering=0) as stream:
            stream.seek(start)
            content = stream.read(length)
        return _image(_parser()(content)[key], tensor) if tensor else content


def _image(stored: Any, tensor: dict[str, Any] | None) -> bytes | Raster:
    return tfds_features.raster_of(stored, tensor) if tensor else stored.bytes_list.value[0]


def _compute_digest(image: bytes | Raster) -> int:
    return digest(image.values.tobytes() if isinstance(image, Raster) else image)


def find_named(data: object) -> Source | None:
    if not (path := path_of(data)) or path.exists():
        return None
    if re.fullmatch(r"\w\w+:[A-Za-z].*", str(data)):
        raise ZooError(
            f"'{data}' is a community dataset, which would download and run its author's code. "
            "If you trust it, prepare it with TFDS yourself and pass the prepared folder."
        )
    return named(str(data)) if _NAME.fullmatch(str(data)) and not str(data).endswith(".npz") else None


def named(name: str) -> Source:
    short = name.partition(":")[0]
    return Source(short.replace("/", "_"), partial(_open_named, name), "/" not in short)


def find_prepared(data: object) -> Source | None:
    """The TFDS version folder that the data is or holds."""
    if not (path := path_of(data)) or not path.is_dir():
        return None
    for depth in ("", "*.*.*/", "*/*.*.*/"):
        info_paths = path.glob(f"{depth}dataset_info.json")
        if directories := sorted(info.parent for info in info_paths if _is_tfds_directory(info.parent)):
            if len(directories) > 1:
                raise ZooError(f"'{path}' holds several TFDS datasets or versions. Choose one: {listing(directories)}.")
            name = (path.resolve() if depth else path.resolve().parent).name
            return Source(name, partial(_open_prepared, directories[0]), is_public=True)
    return None


def _is_tfds_directory(directory: Path) -> bool:
    """Return whether TFDS wrote `directory`. Hugging Face and dataset authors write a dataset_info.json too."""
    if any(RECORD_SHARD_NAME.search(path.name) for path in directory.iterdir()):
        return True
    features_path = directory / "features.json"
    return features_path.is_file() and b"tensorflow_datasets" in features_path.read_bytes()


def _open_named(name: str, keys: Keys) -> Dataset:
    root = _get_data_directory(name, keys)
    folder = root / name.partition(":")[0].partition("/")[0]
    return _open(name, folder, keys, lambda: tfds_builders.prepared(name, root, keys))


def _get_data_directory(name: str, keys: Keys) -> Path:
    if name == tfds_builders.SAMPLE:
        return tfds_builders.get_sample_directory()
    if keys.data_dir:
        return as_path("data_dir", keys.data_dir)
    data_dir = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    reject_url("TFDS_DATA_DIR", data_dir)
    return as_path("TFDS_DATA_DIR", data_dir)


def _open_prepared(folder: Path, keys: Keys) -> Dataset:
    return _open(None, folder, keys, lambda: tfds_builders.from_folder(folder))


def _open(name: str | None, folder: Path, keys: Keys, get_builder: Callable[[], Any]) -> Dataset:
    def entry() -> str:
        chosen = [getattr(keys, each) for each in NAMING]
        return cache.name("tfds", name, chosen, cache.fingerprint(sorted(folder.rglob("*.*"))))

    builder = None if cache.has_table(entry()) else get_builder()  # preparing changes the entry's name
    index = cache.table(entry(), lambda: _build_index(builder or get_builder(), keys))
    labels = {each: index[f"{each}/labels"] for each in index["splits"]}
    task = MULTI_LABEL if any(each.ndim == 2 for each in labels.values()) else SINGLE_LABEL
    splits = {each: Split.whole(each, RecordImages(index, each), labels[each], task) for each in labels}
    return Dataset(name or index["name"], tuple(index["class_names"]), splits, "tfds")


def _build_index(builder: Any, keys: Keys) -> dict[str, Any]:
    info, folder = builder.info, Path(builder.data_dir).absolute()
    chosen = tfds_features.choose(info, keys)
    splits = [str(name) for name, split in info.splits.items() if split.num_examples]
    if not splits:
        raise half_prepared(folder, "it lists no examples")
    index = {
        "name": info.name,
        "folder": str(folder),
        "splits": splits,
        "image_key": chosen.image_key,
        "tensor": chosen.tensor,
        "transposed": tfds_quirks.is_transposed(info.name),
        "class_names": list(map(normal_name, chosen.class_names)),
    }
    for split in splits:
        try:
            columns = _index_split(builder, split, chosen)
        except (OSError, RuntimeError, BadImage, struct.error) as error:
            raise half_prepared(folder, f"split '{split}': {error}") from error
        index |= {f"{split}/{column}": values for column, values in columns.items()}
    return index


def _index_split(builder: Any, split: str, chosen: tfds_features.Chosen) -> dict[str, Any]:
    count, file_format = builder.info.splits[split].num_examples, builder.info.file_format
    if file_format == tfds.core.FileFormat.ARRAY_RECORD:
        shards, source = [], _array_records(builder, split)
        records = ((0, 0, source[row]) for row in range(len(source)))
    elif file_format in (None, tfds.core.FileFormat.TFRECORD):
        shards = builder.info.splits[split].filenames
        records = (
            (shard, start, record)
            for shard, name in enumerate(shards)
            for start, record in _tfrecords(Path(builder.data_dir, name))
        )
    else:
        raise ZooError(f"{builder.name} is stored as {file_format.value}. Prepare it as tfrecord or array_record.")
    rows, parse = np.empty((count, 5), np.int64), _parser()
    sampled, labels, row = [], [], -1
    for row, (shard, start, record) in enumerate(console.track(records, count, f"Indexing {split}")):
        features = parse(record)
        image = _image(features[chosen.image_key], chosen.tensor)
        content = record if isinstance(image, Raster) else image  # a tensor is read with its whole record
        group = chosen.group(features) if chosen.group else -1
        rows[row % count] = shard, start + record.find(content), len(content), _compute_digest(image), group
        labels.append(chosen.label(features))
        if row % max(1, count // _SHAPES_SAMPLED) == 0:
            sampled.append(examine(image))
    if row + 1 != count:
        raise OSError(f"{row + 1:,} examples in place of {count:,}")
    found = np.array(labels)
    if found.ndim == 2 and not found.any():  # how TFDS stores a test split whose labels are secret
        found -= 1
    return {
        "shards": shards,
        "places": rows[:, :3],
        "digests": rows[:, 3],
        "groups": rows[:, 4] if chosen.group else None,
        "labels": found,
        "shape": typical_shape([each.shape for each in sampled]),
        "deep": not np.isnan([each.extent for each in sampled]).all(),
    }


def _tfrecords(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each record with its offset, which TFDS's readers do not give.

    A record is framed by its length (8 bytes) and a checksum (4) before it, and a checksum (4) after.
    """
    size = path.stat().st_size
    with path.open("rb") as stream:
        while header := stream.read(12):
            start, (length, _) = stream.tell(), struct.unpack("<QI", header)
            if start + length + 4 > size:
                raise OSError(f"{path.name} is cut off")
            yield start, stream.read(length + 4)[:-4]


def _array_records(builder: Any, split: str) -> Any:
    return builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)


def _parser() -> Callable[[bytes], Any]:
    from google.protobuf.message import DecodeError

    example = tf.train.Example

    def parse(record: bytes) -> Any:
        try:
            return example.FromString(record).features.feature
        except DecodeError as error:
            raise BadImage("a record is damaged") from error

    return parse
