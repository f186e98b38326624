"""From what the user gave to a dataset. Each kind of source is a module, registered here."""

from collections.abc import Callable, Mapping
from typing import Any

from zoo.data.dataset import Dataset
from zoo.data.sources import archive, arrays, folder, npz, streams, table, tfds_records
from zoo.data.sources.base import Keys, Source
from zoo.data.sources.tfds_builders import SAMPLE
from zoo.data.sources.unsupported_formats import reject_unsupported_formats
from zoo.errors import ZooError
from zoo.files import PathLike, as_path, is_path, reject_url

# Any stands for a DataFrame, a tf.data.Dataset or a PyDataset, whose libraries load late.
Data = PathLike | Dataset | tuple[Any, Any] | Mapping[str, Any] | Any
# Each gives a source for data of its kind, and else None. The first that does wins.
FINDERS: list[Callable[[Any], Source | None]] = [
    streams.find,
    table.find_frames,
    table.find_paths,
    arrays.find,
    tfds_records.find_prepared,
    folder.find,
    npz.find,
    table.find_file,
    archive.find,
    tfds_records.find_named,
]


def find_source(data: Data | None) -> Source:
    """Without opening it. None stands for the sample. What no finder takes is refused when it is opened."""
    if isinstance(data, Dataset):
        return Source(data.name, lambda keys: data)
    if data is None:
        return tfds_records.named(SAMPLE)
    return next(filter(None, (find(data) for find in FINDERS)), Source("data", lambda keys: _refuse(data)))


def _refuse(data: Any) -> Dataset:
    if not is_path(data):
        raise ZooError(
            "The data must be a path, a TFDS name, (images, labels), (paths, labels), a DataFrame, "
            f"a tf.data.Dataset or a PyDataset; got {data!r:.40}."
        )
    reject_url("The data", data)
    if (path := as_path("The data", data)).is_file():
        reject_unsupported_formats([path])
        raise ZooError(
            f"'{data}' is a file, but not an .npz, a table (.csv, .tsv, .parquet) or a zip or tar archive. "
            "Save a spreadsheet as CSV, unpack any other archive, or give the folder of the images."
        )
    raise ZooError(f"There is no file or folder '{data}'.")


def open_dataset(data: Data | None, keys: Keys | None = None) -> Dataset:
    return find_source(data).open(keys or Keys())
