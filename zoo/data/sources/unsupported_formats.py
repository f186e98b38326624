"""Dataset formats that are not read, and the conversion for each."""

import gzip
import re
import zlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from zoo.errors import ZooError, listing

RECORD_SHARD_NAME = re.compile(r"\.(tfrecord|array_record)-\d+")
_MAX_FILE_COUNT = 200  # of the files whose header is read
_HEADER_SIZE = 8
_SAVE_AS_NPZ = "save the arrays with numpy.savez('data.npz', x_train=..., y_train=...)"


class _Format(NamedTuple):
    description: str
    signature: bytes  # a regular expression for the start of the file
    remedy: str


_FORMATS = (
    _Format(
        "IDX files, the format of MNIST, which are not supported",
        rb"\x00\x00[\x08-\x0e][\x01-\x04]",
        f"Pass a TFDS name such as mnist, fashion_mnist, kmnist or emnist, or {_SAVE_AS_NPZ}.",
    ),
    _Format(
        "MATLAB files, which are not supported",
        rb"MATLAB \d",
        "Read them with scipy.io.loadmat. Then write a CSV table with the columns file, label and split, "
        f"or {_SAVE_AS_NPZ}.",
    ),
    _Format(
        "Python pickles, which are never loaded because they can run code",
        rb"\x80[\x02-\x05]",
        f"For CIFAR's batches, run `zoo train cifar10` or `zoo train cifar100`. Otherwise {_SAVE_AS_NPZ}.",
    ),
    _Format("HDF5 files, which are not supported", rb"\x89HDF\r\n", f"Read them with h5py, and {_SAVE_AS_NPZ}."),
    _Format(
        "Arrow files, as Hugging Face's save_to_disk writes them, which are not supported",
        rb"ARROW1|\xff{4}..\x00\x00",
        "Write each split with Dataset.to_parquet('train.parquet'), and pass the directory of those files.",
    ),
)


def reject_unsupported_formats(paths: Iterable[Path]) -> None:
    """Raise a ZooError that names the format and its conversion, if one of `paths` is in a known dataset format."""
    headers = {path: _read_header(path) for path in islice(paths, _MAX_FILE_COUNT)}
    for description, signature, remedy in _FORMATS:
        if names := [path.name for path, header in headers.items() if re.match(signature, header, re.DOTALL)]:
            raise ZooError(f"The data is stored in {description}: {listing(names, 4)}. {remedy}")
    if names := [path.name for path in headers if RECORD_SHARD_NAME.search(path.name)]:
        raise ZooError(
            f"The data is stored in record files without TFDS's dataset_info.json: {listing(names, 4)}. Pass the "
            "prepared TFDS directory, or parse them into a tf.data.Dataset of (image, label) pairs and pass that."
        )


def _read_header(path: Path) -> bytes:
    """Return the first bytes of the file, decompressed if it is gzipped, or none if it is unreadable."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            return stream.read(_HEADER_SIZE)
    except OSError, EOFError, zlib.error:
        return b""
