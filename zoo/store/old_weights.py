"""Filling a rebuilt model with its weights: each one from the file, or a refusal."""

from __future__ import annotations

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import h5py

from zoo.errors import ZooError
from zoo.lazy import keras
from zoo.store import hdf5
from zoo.store.contents import MAX_UNPACKED_BYTES, Saved, damage_explained
from zoo.store.old_graphs import Part

if TYPE_CHECKING:
    Pairs = Iterator[tuple[keras.Variable, h5py.Dataset]]
Arrays = dict[str, h5py.Dataset]

_WEIGHTS = "model.weights.h5"


def fill(whole: Part, saved: Saved) -> None:
    with hdf5.opened(_weights_member(saved) if saved.is_archive else saved.path) as file:
        arrays = hdf5.datasets(file)
        _check_packing(sum(array.nbytes for array in arrays.values()), saved)
        if hdf5.text(file, "backend") == "theano":
            raise ZooError("it was trained with Theano, whose convolutions run the other way round.")
        if saved.is_archive:
            pairs = _by_class(whole, {name.replace("\\", "/"): array for name, array in arrays.items()})
        else:
            pairs = _by_layer_name(whole, file)
        filled = set()
        for variable, array in pairs:
            if array.shape != tuple(variable.shape) or (array.size and not array.id.get_storage_size()):
                raise ZooError(f"its weights for '{variable.path}' are missing or have the wrong shape.")
            variable.assign(array[()])
            filled.add(id(variable))
    for variable in whole.layer.weights:
        if id(variable) not in filled:
            raise ZooError(f"its weights for '{variable.path}' are missing.")
    for leaf in _leaves(whole):
        if hasattr(leaf.layer, "finalize_state"):  # Normalization computes from copies of its weights
            leaf.layer.finalize_state()


def _weights_member(saved: Saved) -> io.BytesIO:
    with damage_explained(saved.path), zipfile.ZipFile(saved.path) as archive:
        if _WEIGHTS not in archive.namelist():
            raise ZooError("it holds no weights.")
        _check_packing(archive.getinfo(_WEIGHTS).file_size, saved)
        return io.BytesIO(archive.read(_WEIGHTS))


def _check_packing(unpacked: int, saved: Saved) -> None:
    """Real weights hardly compress, so a small file has no business filling the memory."""
    if unpacked > min(MAX_UNPACKED_BYTES, max(10**8, 100 * saved.path.stat().st_size)):
        raise ZooError(
            f"its weights unpack to {unpacked // 10**6:,} MB, which is past the limit for a file of its size."
        )


def _leaves(part: Part) -> list[Part]:
    return [leaf for inner in part.parts for leaf in _leaves(inner)] if part.parts else [part]


def _mismatch(part: Part) -> ZooError:
    return ZooError(f"its weights do not fit the layers of '{part.name}'.")


def _by_layer_name(whole: Part, file: h5py.File) -> Pairs:
    """An .h5 file has one list for each outermost layer, even if that is a whole model."""
    for part in whole.parts:
        group = file.get(f"model_weights/{part.name}")
        listed = [(name, group[name]) for name in hdf5.names(group, "weight_names")] if group else []
        # Some versions list the state of an augmentation layer's random generator.
        listed = [(name, array) for name, array in listed if (array.dtype, array.shape) != ("int64", (3,))]
        layers = [leaf.layer for leaf in _leaves(part)]
        variables = [each for layer in layers for each in layer.trainable_weights]
        variables += [each for layer in layers for each in layer.non_trainable_weights]
        stored, wanted = [_label(name) for name, _ in listed], [_label(each.path) for each in variables]
        arrays = [array for _, array in listed]
        # The order depends on what was frozen, so names are surer. They fail when layers were renamed.
        if len(set(stored)) == len(stored) and sorted(stored) == sorted(wanted):
            by_label = dict(zip(stored, arrays, strict=True))
            arrays = [by_label[label] for label in wanted]
        elif [role for _, role in stored] != [role for _, role in wanted]:
            raise _mismatch(part)
        yield from zip(variables, arrays, strict=True)


def _label(path: str) -> tuple[str, str]:
    """A weight's layer and role, such as ("conv2d_1", "kernel")."""
    *_, layer, role = f"/{path}".split("/")
    return layer, re.sub(r"^depthwise_|(_\d+)?(:\d+)?$", "", role)


def _by_class(model: Part, arrays: Arrays) -> Pairs:
    """An archive numbers the layers of each class in their order. Keras 2.13 skips numbers."""
    stored: dict[str, dict[int, Arrays]] = defaultdict(lambda: defaultdict(dict))
    for path, array in arrays.items():
        if found := re.fullmatch(r"(?:layers|_layer_checkpoint_dependencies)/([^/]+?)(?:_(\d+))?/(.+)", path):
            stored[found[1].replace("_", "")][int(found[2] or 0)][found[3]] = array
    wanted = defaultdict(list)
    for part in model.parts:
        if part.layer.weights:
            wanted[part.kind.rpartition(">")[2].replace("_", "").lower()].append(part)
    for kind in sorted(stored.keys() | wanted.keys()):
        if len(stored[kind]) != len(wanted[kind]):
            raise _mismatch(model)
        for part, number in zip(wanted[kind], sorted(stored[kind]), strict=True):
            yield from (_by_class if part.parts else _by_attribute)(part, stored[kind][number])


def _by_attribute(part: Part, arrays: Arrays) -> Pairs:
    """Within a layer, paths such as `vars/0` or `forward_layer/cell/vars/0`."""
    for path, array in arrays.items():
        *attributes, _, position = path.split("/")
        layer = part.layer
        for attribute in attributes:
            layer = getattr(layer, attribute, None)
        if not isinstance(layer, keras.Layer) or int(position) >= len(layer.weights):
            raise _mismatch(part)
        yield layer.weights[int(position)], array
