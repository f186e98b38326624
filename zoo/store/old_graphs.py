"""Wiring a model anew from the config that another Keras version wrote."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.errors import ZooError
from zoo.internals import operation_of
from zoo.lazy import keras
from zoo.models.graph import portable_name
from zoo.store import old_layers, old_operations
from zoo.store.contents import Saved
from zoo.store.old_layers import Entry

_MODELS = ("Sequential", "Functional", "Model")


@dataclass
class Part:
    """A new layer with the name, class and order that it has in the file, by which its weights are found."""

    name: str
    kind: str
    layer: keras.Layer
    after: list[keras.Layer] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)


class _NotYet(Exception):
    """A layer's input is made further down the list, as happens when a layer is used twice."""


def rebuild(saved: Saved) -> Part:
    entry = json.loads(saved.config, object_hook=_plain)
    if '"keras_hub>' in saved.config and not sys.modules.get("keras_hub"):  # Keras has tried to import it
        raise ZooError("it needs the keras-hub package. Run: pip install --upgrade keras-hub")
    if entry["class_name"] not in _MODELS:
        old_layers.layers_for(entry, saved)  # names a custom class
        raise ZooError(f"its {entry['class_name']} is neither a Sequential nor a functional model.")
    return _part(entry, saved, outermost=True)


def _plain(entry: Entry) -> Any:
    """Undo the wrappers around what JSON has no form for."""
    match entry:
        case {"class_name": "__tuple__" | "TensorShape", "items": list(items)}:
            return tuple(items)
        case {"class_name": "__tuple__", "config": {"value": items}} | {"class_name": "__tuple__", "config": items}:
            return tuple(items)
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": bounds}:
            return bounds
        case {"class_name": "Sequential", "config": list(layers)}:  # before Keras 2.2.3
            return entry | {"config": {"name": "sequential", "layers": layers}}
    return entry


def _part(entry: Entry, saved: Saved, *, outermost: bool = False) -> Part:
    kind, config = entry["class_name"], entry["config"]
    if kind not in _MODELS:
        layer, *after = old_layers.layers_for(entry, saved)
        return Part(config["name"], kind, layer, after)
    name = portable_name(config["name"])
    if kind == "Sequential":
        parts = [_part(each, saved) for each in config["layers"] if each["class_name"] != "InputLayer"]
        # An inner Sequential takes the shape that it is given: the one that it states is often stale.
        start = [_input(entry)] if outermost else []
        model = keras.Sequential([*start, *(layer for each in parts for layer in (each.layer, *each.after))], name=name)
    else:
        graph = _Graph(config["layers"], saved)
        parts = list(graph.parts.values())
        model = keras.Model(graph.ends(config["input_layers"]), graph.ends(config["output_layers"]), name=name)
    # Keras 2 orders the weights by the flags of the layers alone, and setting this overwrites those.
    if config.get("trainable") is False and not saved.is_before(3):
        model.trainable = False
    return Part(config["name"], kind, model, parts=parts)


def _input(entry: Entry) -> keras.KerasTensor:
    """The input of a model, of any batch size."""
    built_with = None
    while True:
        config = entry["config"]
        built_with = built_with or config.get("build_input_shape") or entry.get("build_config", {}).get("input_shape")
        stated = config.get("batch_shape") or config.get("batch_input_shape")
        if stated or not config.get("layers"):
            break
        entry = config["layers"][0]
    if not (shape := stated or built_with):
        raise ZooError("it does not say what shape its input has.")
    if entry["class_name"] != "InputLayer":
        return keras.Input(shape[1:])
    return keras.Input(shape[1:], dtype=config.get("dtype"), name=portable_name(config["name"]))


class _Graph:
    """The tensors of a functional model: for each layer, the outputs of each of its calls."""

    def __init__(self, entries: list[Entry], saved: Saved) -> None:
        self.parts: dict[str, Part] = {}
        self._entries = {entry["name"]: entry for entry in entries}
        self._outputs: dict[str, list[Any]] = {name: [] for name in self._entries}
        for name, entry in self._entries.items():
            if entry["class_name"] == "InputLayer":
                self._outputs[name].append(_input(entry))
            elif not old_operations.is_operation(entry):
                self.parts[name] = _part(entry, saved)
        while sum(map(self._advance, self._entries)):
            pass

    def ends(self, references: Any) -> Any:
        if _is_reference(references):
            try:
                return self._tensor(*references[:3], counts_own_graph=True)
            except _NotYet:
                raise ZooError(f"its layer '{references[0]}' is not connected to the input.") from None
        found = [self.ends(each) for each in (references.values() if isinstance(references, dict) else references)]
        return found[0] if len(found) == 1 else found

    def _advance(self, name: str) -> bool:
        """Make the layer's next call, if its inputs are there."""
        entry, outputs = self._entries[name], self._outputs[name]
        if len(outputs) >= len(entry["inbound_nodes"]):
            return False
        try:
            arguments, keywords = self._call(entry["inbound_nodes"][len(outputs)])
        except _NotYet:
            return False
        if part := self.parts.get(name):
            output = part.layer(*arguments, **keywords)
            for layer in part.after:
                output = layer(output)
        else:
            output = old_operations.apply(entry, arguments, keywords)
            # The name that Keras makes up may be that of a layer in the file, and keras.ops takes no other.
            operation_of(output).name = portable_name(name) + "_" * len(outputs)
        outputs.append(output)
        return True

    def _call(self, node: Any) -> tuple[list[Any], dict[str, Any]]:
        if isinstance(node, dict):
            return list(self._resolved(node["args"])), self._resolved(node["kwargs"])
        # Keras 2 lists the tensors of the first argument, each with a copy of the other arguments.
        references = [node] if _is_reference(node) else node
        first = [each[2] if each[0] == "_CONSTANT_VALUE" else self._resolved(each[:3]) for each in references]
        keywords = references[0][3] if len(references[0]) > 3 else {}
        return [first[0] if len(first) == 1 else first], self._resolved(keywords)

    def _resolved(self, value: Any) -> Any:
        match value:
            case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
                return self._tensor(*history, counts_own_graph=False)
            case {"class_name": "__tensor__" | "__numpy__", "config": array}:
                return np.array(array["value"], array["dtype"])
            case dict():
                return {key: self._resolved(each) for key, each in value.items()}
            case [str(), int(), int()]:
                return self._tensor(*value, counts_own_graph=True)
            case list() | tuple():
                return type(value)(map(self._resolved, value))
        return value

    def _tensor(self, name: str, call: int, position: int, *, counts_own_graph: bool) -> keras.KerasTensor:
        entry = self._entries[name]
        if len(entry["inbound_nodes"]) <= 1:  # versions differ in how they count, but there is only one call
            call = 0
        elif counts_own_graph and entry["class_name"] in _MODELS:
            call -= self._first_call(entry)
        if not 0 <= call < len(self._outputs[name]):
            raise _NotYet
        return keras.tree.flatten(self._outputs[name][call])[position]

    @staticmethod
    def _first_call(model: Entry) -> int:
        """An inner model's own graph counts as its call 0, unless it is a Sequential of Keras 3."""
        return int(model["class_name"] != "Sequential" or not isinstance(model["inbound_nodes"][0], dict))


def _is_reference(value: Any) -> bool:
    return isinstance(value, list | tuple) and isinstance(value[0], str)
