"""The one way to copy a model. Each copy proves on a few images that it answers as the original does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.errors import ZooError, first_line, innermost, is_out_of_memory
from zoo.lazy import keras
from zoo.models import graph, inputs, probing
from zoo.models.blocks import Tensor
from zoo.models.graph import Node
from zoo.resize import Shape

# What stands for a node's layer, given its config: None, to leave it out; the layer itself, to share it; a new one,
# which gets the old one's weights; or one that is `Ready`.
Edit = Callable[[Node, dict[str, Any]], Any]


@dataclass(frozen=True)
class Ready:
    layer: keras.Layer  # with its weights in place


class Unfaithful(ZooError):
    """No copy can be made that answers as the model does."""


@dataclass(frozen=True)
class Copy:
    network: keras.Model
    weights: list[tuple[keras.Variable, keras.Variable]]  # (the model's, the copy's), where they are not shared


def copy_of(
    model: keras.Model,
    shape: Shape,
    edit: Edit,
    *,
    nodes: list[Node] | None = None,
    unfold: bool = False,
    taken: inputs.Sizes | None = None,
    finish: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Copy:
    """A flat, functional copy, proved on images of `shape`.

    `nodes` is the model's trace, else made with `unfold`. `taken` is the copy's image shape if some sizes stay open.
    `finish` puts back, for the proof, whatever `edit` takes off the end.
    """
    images = probing.pictures(shape)
    expected = probing.answers(model, images)
    try:
        copier, start = Copier(edit), inputs.new_input(model, taken or shape)
        nodes = nodes or graph.trace(model, shape, unfold=unfold)
        network = keras.Model(start, graph.run(nodes, start, copier), name=model.name)
        weights = copier.transfer_weights()
        found = probing.answers(network, images)
        if finish:
            found = finish(found.reshape(len(images), -1)).reshape(expected.shape)
    except Exception as error:  # the user's layers can fail in any way
        if is_out_of_memory(error):
            raise
        raise Unfaithful(f"'{model.name}' cannot be copied: {first_line(innermost(error))}") from error
    if not probing.agree(expected, found, exact=is_float32(model) and is_float32(network)):
        raise Unfaithful(f"A copy of '{model.name}' answers differently: {why_it_differs(model, shape)}.")
    return Copy(network, weights)


def why_it_differs(model: keras.Model, shape: Shape) -> str:
    if not probing.agree(*(probing.answers(model, probing.pictures(shape)) for _ in range(2))):
        return "the model's own answers change from call to call, as when a random layer is called with training=True"
    return "a layer depends on something that neither its weights nor its get_config() hold"


def is_float32(model: keras.Model) -> bool:
    return all(layer.compute_dtype == "float32" for layer in graph.all_layers(model))


def is_custom(layer: keras.Layer) -> bool:
    """Whether the layer runs the user's code, whose config may not say all about it."""
    return any(not graph.is_stock(each) or isinstance(each, keras.layers.Lambda) for each in graph.all_layers(layer))


def has_own_code(model: keras.Layer) -> bool:
    """The same, or a stock layer with a function of the user's, such as an activation."""
    return is_custom(model) or bool(custom_objects(model))


def rebuilt(layer: keras.Layer, config: dict[str, Any], kind: Any = None) -> keras.Layer:
    """A new layer of the same class or of `kind`. A custom one without weights has nothing to copy."""
    if isinstance(layer, keras.layers.Lambda) or (is_custom(layer) and not layer.weights and is_float32(layer)):
        return layer
    with keras.saving.custom_object_scope(custom_objects(layer)):
        return (kind or type(layer)).from_config(config)


def custom_objects(model: keras.Layer) -> dict[str, Any]:
    """The classes and functions in a model that Keras cannot find by itself, by name."""
    parts = [part for layer in graph.all_layers(model) for part in (layer, *_own_functions(layer).values())]
    code = (part if hasattr(part, "__name__") else type(part) for part in parts if not graph.is_stock(part))
    return {keras.saving.get_registered_name(each): each for each in code}


def _own_functions(layer: keras.Layer) -> dict[str, Any]:
    kinds = ("activation", "initializer", "regularizer", "constraint")
    parts = {name: part for name, part in vars(layer).items() if name.endswith(kinds) and callable(part)}
    return {name: part for name, part in parts.items() if not graph.is_stock(part)}


def stock_activation(function: Any) -> str | None:
    """The name that Keras has for one of its own activations or of TensorFlow's, such as `tf.nn.relu`."""
    name = getattr(function, "__name__", "").removesuffix("_v2")
    known = str(getattr(function, "__module__", "")).partition(".")[0] in ("keras", "tensorflow")
    return name if known and hasattr(keras.activations, name) else None


class Copier:
    """A `call` for `graph.run` that puts what `edit` gives in the place of each layer."""

    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._copies: dict[keras.Layer, keras.Layer | None] = {}
        self._empty: list[keras.Layer] = []  # the old layers whose copies wait for weights
        self._names = {"images"}

    def __call__(self, node: Node, *args: Any, **kwargs: Any) -> Tensor:
        layer = node.layer
        if not isinstance(layer, keras.Layer):  # a bare operation has no state to copy
            return layer(*args, **kwargs)
        if layer not in self._copies:
            made = self._edit(node, self._config(node))
            self._copies[layer] = copy = made.layer if isinstance(made, Ready) else made
            if layer.weights and copy not in (None, layer) and not isinstance(made, Ready):
                self._empty.append(layer)
        copy = self._copies[layer]
        return args[0] if copy is None else copy(*args, **kwargs)

    def _config(self, node: Node) -> dict[str, Any]:
        layer = node.layer
        try:
            config = layer.get_config()
        except NotImplementedError:  # such a layer can still be shared
            config = {}
        config |= {
            name: stock_activation(part) or part for name, part in _own_functions(layer).items() if name in config
        }
        if node.training is False and isinstance(layer, keras.layers.BatchNormalization):
            config["trainable"] = False  # what base(x, training=False) asks for
        name = layer.name
        while name in self._names:  # nested models may repeat a name
            name += "_"
        self._names.add(name)
        return config | {"name": name} if "name" in config else config

    def transfer_weights(
        self, refit: Callable[[keras.Variable, tuple[int, ...]], np.ndarray] | None = None
    ) -> list[tuple[keras.Variable, keras.Variable]]:
        """Fill the new layers. `refit` gives an old weight's value in another shape."""
        pairs = []
        for layer in self._empty:
            copy = self._copies[layer]
            assert copy is not None
            for old, new in _paired(layer.weights, copy.weights):
                new.assign(
                    refit(old, new.shape) if refit and old.shape != new.shape else keras.ops.convert_to_numpy(old)
                )
                pairs.append((old, new))
            if layer.trainable and copy.trainable:
                _freeze_alike(layer, copy)
            for each in graph.all_layers(copy):
                if hasattr(each, "finalize_state"):  # Normalization computes with constants made from its weights
                    each.finalize_state()
        return pairs


def _freeze_alike(layer: keras.Layer, copy: keras.Layer) -> None:
    """A config says whether a layer is frozen, but not which of its parts are."""
    parts = [*zip(graph.all_layers(layer), graph.all_layers(copy), strict=True), *_paired(layer.weights, copy.weights)]
    for old, new in parts:
        if new.trainable != old.trainable:
            new.trainable = old.trainable


def _paired(old: list[keras.Variable], new: list[keras.Variable]) -> list[tuple[keras.Variable, keras.Variable]]:
    """Freezing reorders a layer's own weights, so they are matched by name, unless Keras made their names up."""
    if {each.name for each in old} == {each.name for each in new}:
        old, new = (sorted(weights, key=lambda each: each.name) for weights in (old, new))
    return list(zip(old, new, strict=True))
