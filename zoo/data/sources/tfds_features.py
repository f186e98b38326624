"""Which features of a TFDS dataset are its image, label and group, and their values in a stored record."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from zoo.data.images import digest
from zoo.data.pixels import channels_last
from zoo.data.raster import Raster
from zoo.data.sources import tfds_quirks
from zoo.data.sources.base import Keys
from zoo.errors import ZooError, listing, require_choice
from zoo.lazy import tfds

_SMALLEST_SIDE = 8  # of a tensor that is taken for an image


class Chosen(NamedTuple):
    image_key: str
    tensor: dict[str, Any] | None  # how the image is stored, unless as an ordinary file
    class_names: list[str]
    label: Callable[[Any], Any]  # from a record's features
    group: Callable[[Any], int] | None


def choose(info: Any, keys: Keys) -> Chosen:
    if keys.label_pattern:
        raise ZooError(f"{info.name} has no file paths for --label-pattern. Choose a feature with --label-key.")
    features = dict(_leaves(info.features))
    images = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    tensors = [key for key, feature in features.items() if _is_image_tensor(feature)]
    labels = [key for key, each in features.items() if _is_class(each) or _is_classes(each) or _is_flags(each)]
    if not (images or tensors) or not labels:
        lacks = "no class label" if images or tensors else "no single image"
        raise ZooError(
            f"{info.name} is not an image-classification dataset: it has {lacks}. "
            f"Its features are: {listing(features, 20)}."
        )
    supervised = [*(info.supervised_keys or ())]
    likely_images = [key for key in [*supervised, "image"] if key in images + tensors][:1] or images[:1] or tensors
    image_key = _one(info, "image", keys.image_key, likely_images, images + tensors)
    likely_labels = [key for key in supervised if key in labels] or [key for key in labels if _is_class(features[key])]
    likely_labels = likely_labels or (["labels"] if "labels" in labels else labels)
    label_key = _one(info, "label", keys.label_key, likely_labels, labels)
    tfds_quirks.validate_label_key(info.name, label_key)
    names, label = _label_reader(info, label_key, features[label_key])
    return Chosen(image_key, _storage(features[image_key]), names, label, _group_reader(info, keys, features))


def _one(info: Any, role: str, given: str | None, likely: list[str], possible: list[str]) -> str:
    if given is None and len(likely) > 1:
        raise ZooError(f"{info.name} has several {role}s: {listing(likely, 20)}. Choose one with --{role}-key.")
    require_choice(f"{role} of {info.name}", given or likely[0], possible)
    return given or likely[0]


def _label_reader(info: Any, key: str, feature: Any) -> tuple[list[str], Callable[[Any], Any]]:
    if _is_flags(feature):
        flags = sorted(feature.keys())
        return flags, lambda stored: np.array([stored[f"{key}/{flag}"].int64_list.value[0] for flag in flags], np.int8)
    if _is_classes(feature):
        classes = np.arange(feature.num_classes or 0)
        return feature.names, lambda stored: np.isin(classes, list(stored[key].int64_list.value)).astype(np.int8)
    names, first = tfds_quirks.real_classes(info.name, info.config_name) or (feature.names, 0)

    def label(stored: Any) -> int:
        position = next(iter(stored[key].int64_list.value), -1) - first
        return position if 0 <= position < len(names) else -1

    return names, label


def _group_reader(info: Any, keys: Keys, features: dict[str, Any]) -> Callable[[Any], int] | None:
    scalars = [key for key, each in features.items() if isinstance(each, tfds.features.Tensor) and each.shape == ()]
    if keys.group_pattern:
        raise ZooError(f"{info.name} has no file paths for a pattern. Give one of {listing(scalars)} as --group-key.")
    if keys.group_key is None:
        return None
    require_choice(f"group of {info.name}", keys.group_key, scalars)
    is_class = _is_class(features[keys.group_key])

    def group(stored: Any) -> int:
        found = stored[keys.group_key]
        value = next(iter([*found.bytes_list.value, *found.int64_list.value, *found.float_list.value]), b"")
        if value == b"" or (is_class and value == -1):
            return -1
        return digest(value if isinstance(value, bytes) else str(value).encode())

    return group


def _storage(feature: Any) -> dict[str, Any] | None:
    dtype = np.dtype(feature.np_dtype)
    if isinstance(feature, tfds.features.Image):
        return {"encoding": "png"} if dtype.kind == "f" else None
    return {"encoding": feature.to_json_content().encoding, "shape": list(feature.shape), "dtype": dtype.str}


def raster_of(stored: Any, tensor: dict[str, Any]) -> Raster:
    """`stored` is the image's feature in a record."""
    if tensor["encoding"] == "png":  # each float's four bytes are stored as one RGBA pixel
        from imagecodecs import png_decode

        return Raster(png_decode(stored.bytes_list.value[0]).view(np.float32))
    if tensor["encoding"] != "none":
        content = stored.bytes_list.value[0]
        flat = np.frombuffer(zlib.decompress(content) if tensor["encoding"] == "zlib" else content, tensor["dtype"])
    elif stored.HasField("float_list"):  # the message ends with the packed floats, which are slow to read one by one
        flat = np.frombuffer(stored.SerializeToString()[-4 * math.prod(tensor["shape"]) :], "<f4")
    else:
        flat = np.array(stored.int64_list.value, tensor["dtype"])
    values = channels_last(flat.reshape(1, *tensor["shape"]), "The image")[0]
    return Raster(values, bands=values.shape[-1] not in (1, 3))


def _is_image_tensor(feature: Any) -> bool:
    """Such as eurosat/all's 13 bands."""
    if not isinstance(feature, tfds.features.Tensor) or len(feature.shape) not in (2, 3) or None in feature.shape:
        return False
    return np.dtype(feature.np_dtype).kind in "iuf" and sorted(feature.shape)[-2] >= _SMALLEST_SIDE


def _is_class(feature: Any) -> bool:
    return isinstance(feature, tfds.features.ClassLabel)


def _is_classes(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Sequence) and _is_class(feature.feature)


def _is_flags(feature: Any) -> bool:
    """Such as celeb_a's attributes."""
    parts = list(feature.values()) if isinstance(feature, tfds.features.FeaturesDict) else []
    return len(parts) > 1 and all(
        isinstance(each, tfds.features.Tensor) and (each.np_dtype, each.shape) == (np.bool_, ()) for each in parts
    )


def _leaves(features: Any, prefix: str = "", repeated: bool = False) -> Iterator[tuple[str, Any]]:
    if isinstance(features, tfds.features.Sequence) and not repeated:
        yield from _leaves(features.feature, prefix, True)
    elif isinstance(features, tfds.features.FeaturesDict) and not (prefix and _is_flags(features)):
        for key, feature in features.items():
            yield from _leaves(feature, f"{prefix}{key}/", repeated)
    else:
        yield prefix.removesuffix("/"), tfds.features.Sequence(features) if repeated else features
