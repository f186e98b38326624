"""A tf.data.Dataset or a keras.utils.PyDataset, read once into the cache."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from zoo import console
from zoo.data import cache
from zoo.data.dataset import Dataset
from zoo.data.images import digest
from zoo.data.sources.arrays import ArrayImages, from_arrays
from zoo.data.sources.base import Keys, Source, by_split, is_instance
from zoo.errors import ZooError, first_line, listing, unknown
from zoo.lazy import keras, tf

# For a dataset that does not know its length, and so may have no end.
MAX_UNCOUNTED_IMAGES, MAX_UNCOUNTED_BYTES = 200_000, 4 * 10**9
_MOST_REPEATS = 10
_ENDLESS = "Give one pass over the images, without .repeat() or an endless loop."

Batch = tuple[np.ndarray, np.ndarray]


def find(data: Any) -> Source | None:
    parts = by_split(data, lambda each: _is_tf_dataset(each) or is_instance(each, "keras", "utils", "PyDataset"))
    return Source("dataset", partial(_open_streams, parts)) if parts else None


def _is_tf_dataset(data: object) -> bool:
    return is_instance(data, "tensorflow", "data", "Dataset")


def _open_streams(parts: dict[str, Any], keys: Keys) -> Dataset:
    keys.allow_only("image_key", "label_key", because="a tf.data.Dataset or PyDataset has neither columns nor paths")
    lengths = {split: _length(stream) for split, stream in parts.items()}
    arrays: dict[str, Any] = {}
    if names := {each for each in map(_class_names, parts.values()) if each}:
        if len(names) > 1:
            found = " and ".join(f"[{listing(each, 5)}]" for each in sorted(names))
            raise ZooError(f"The splits number their classes differently: {found}. Give the folder of the splits.")
        arrays["class_names"] = names.pop()
    for split, stream in parts.items():
        role = "train" if split == "all" else split
        batches = _batches(stream, keys)
        if (length := lengths[split]) is None:
            batches = _ending(batches)
        else:
            batches = console.track(batches, length, f"Reading {role}")
        arrays[f"x_{role}"], arrays[f"y_{role}"] = _stored(batches)
    return from_arrays("dataset", arrays)


def _class_names(stream: Any) -> tuple[str, ...]:
    """As `image_dataset_from_directory` leaves them, or the older `flow_from_directory`."""
    if indices := getattr(stream, "class_indices", None):
        return tuple(sorted(indices, key=indices.get))
    names = getattr(stream, "class_names", None)
    return () if names is None else tuple(names)


def _length(stream: Any) -> int | None:
    """In elements or batches; None if it is unknown."""
    if _is_tf_dataset(stream):
        length = int(stream.cardinality())
        if length != tf.data.INFINITE_CARDINALITY:
            return length if length >= 0 else None
    elif stream.num_batches is not None:
        return stream.num_batches
    raise ZooError(f"The dataset is endless. {_ENDLESS}")


def _elements(stream: Any) -> Iterator[Any]:
    if not _is_tf_dataset(stream):
        yield from (stream[index] for index in range(stream.num_batches))
        return
    try:
        yield from stream.as_numpy_iterator()
    except tf.errors.OpError as error:
        raise ZooError(f"The tf.data.Dataset fails when it is read: {first_line(error)}") from error


def _batches(stream: Any, keys: Keys) -> Iterator[Batch]:
    always_batched = not _is_tf_dataset(stream)
    for element in _elements(stream):
        images, labels = map(_as_numpy, _pair(element, keys))
        batched = always_batched or _is_batch(images, labels)
        images, labels = (images, labels) if batched else (images[None], labels[None])
        if images.ndim not in (3, 4) or images.dtype.kind not in "biuf" or labels.shape[:1] != images.shape[:1]:
            raise ZooError(
                f"The dataset must give decoded images, each with a label; it gives {images.dtype.name} of shape "
                f"{images.shape} with labels of shape {labels.shape}. For files, give (paths, labels)."
            )
        if len(images):
            yield images, labels


def _pair(element: Any, keys: Keys) -> tuple[Any, Any]:
    if isinstance(element, Mapping):
        image_key, label_key = keys.image_key or "image", keys.label_key or "label"
        for flag, key in (("--image-key", image_key), ("--label-key", label_key)):
            if key not in element:
                raise unknown(flag, key, element)
        return element[image_key], element[label_key]
    keys.allow_only(because="the dataset's elements are not dictionaries")
    if not isinstance(element, tuple | list) or len(element) != 2:
        raise ZooError("The dataset must give (image, label) pairs, or batches of them, and no sample weights.")
    return element[0], element[1]


def _as_numpy(values: Any) -> np.ndarray:
    try:
        return np.asarray(keras.ops.convert_to_numpy(values) if keras.ops.is_tensor(values) else values)
    except ValueError as error:
        raise ZooError("The items of a batch differ in shape. Resize them, or give (paths, labels).") from error


def _is_batch(images: np.ndarray, labels: np.ndarray) -> bool:
    """Three axes are one picture, or a batch of grey ones."""
    if images.ndim != 3:
        return images.ndim > 3
    return labels.shape[:1] == images.shape[:1] and images.shape[-1] > 4


def _ending(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The same batches, unless they go round in circles or past the limits."""
    seen: set[int] = set()
    count = size = 0
    for images, labels in batches:
        seen.update(digest(np.ascontiguousarray(image)) for image in images)
        count, size = count + len(images), size + images.size
        if count > _MOST_REPEATS * len(seen) + 1000:
            raise ZooError(f"The dataset seems endless: it gives the same {len(seen):,} images again. {_ENDLESS}")
        if count > MAX_UNCOUNTED_IMAGES or size > MAX_UNCOUNTED_BYTES:
            raise ZooError(
                f"The dataset seems endless: its length is unknown, and it passes the limit of "
                f"{MAX_UNCOUNTED_IMAGES:,} images or {MAX_UNCOUNTED_BYTES // 10**9} GB. {_ENDLESS} "
                "If it does end, state its length with tf.data.experimental.assert_cardinality."
            )
        yield images, labels


def _stored(batches: Iterator[Batch]) -> Batch:
    """Images and labels come from the same pass, so a dataset that reshuffles keeps them together."""
    content, labels, extremes = hashlib.sha1(usedforsecurity=False), [], []
    first = None
    with cache.translate_full_disk_errors(), cache.scratch() as scratch:
        room = cache.room()
        for images, batch_labels in batches:
            extremes += [images.min(), images.max()]
            # Floats would take four times the room.
            pixels = np.rint(np.nan_to_num(images).clip(0, 255)).astype("u1") if images.dtype.kind == "f" else images
            first = pixels if first is None else first
            labels.append(batch_labels)
            _require_alike(first, pixels, "images")
            _require_alike(labels[0], batch_labels, "labels")
            if scratch.tell() + pixels.nbytes > room:
                raise ZooError(
                    f"The dataset is larger than the {room / 1e9:.3g} GB that the cache has room for. "
                    "Raise ZOO_CACHE_GB, or give the files: a folder, or (paths, labels)."
                )
            raw = pixels.astype(first.dtype, copy=False).tobytes()
            content.update(raw)
            scratch.write(raw)
        if first is None:
            raise ZooError("The dataset is empty. A generator that has been read before must be made again.")
        if images.dtype.kind == "f":
            _require_pixel_range(np.array(extremes))
        scratch.flush()
        shape = (sum(map(len, labels)), *first.shape[1:])
        written = np.memmap(scratch, first.dtype, "r", shape=shape)
    kept = cache.array(cache.name("stream", shape, content.hexdigest()), shape, first.dtype, lambda: written)
    return written if kept is None else kept, np.concatenate(labels)


def _require_alike(first: np.ndarray, later: np.ndarray, what: str) -> None:
    if later.shape[1:] != first.shape[1:]:
        raise ZooError(
            f"The dataset's {what} differ in shape: {first.shape[1:]} and {later.shape[1:]}. "
            "Bring them to one shape, or give (paths, labels)."
        )


def _require_pixel_range(extremes: np.ndarray) -> None:
    """Rounding has hidden the range, so put the extremes to the test that any array of pixels gets."""
    ArrayImages(extremes.reshape(1, 1, -1, 1), "The dataset")
