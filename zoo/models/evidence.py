"""What a model's layers prove about its past: the pixels that it takes, and which layers have been trained."""

from __future__ import annotations

import numpy as np

from zoo.lazy import keras
from zoo.models import graph, inputs
from zoo.models.graph import Node
from zoo.resize import Range, Shape

CHANNEL_MIXER = "channel_mixer"  # the fixed layer that convzoo puts in front for another number of channels


def takes_raw_pixels(model: keras.Model, shape: Shape, nodes: list[Node]) -> bool:
    """Whether all that comes before the first learned layer makes sense only for pixels from 0 to 255."""
    if graph.is_graph(model) and model.inputs[0].dtype == "uint8":
        return True
    first = next((node for node in nodes if _is_learned(node)), nodes[0])
    if isinstance(first.layer, keras.layers.BatchNormalization) and first.layer.get_weights()[-2].max() > 3:
        return True  # the mean of the pixels that it has seen
    source = next(graph.chain_before(nodes, first.inputs[0]), None)
    if source is None:
        return False
    black, grey, white = _flat_images_after(model, shape, nodes[: nodes.index(source) + 1], (0, 128, 255))
    scaled = max(np.abs(black).max(), np.abs(white).max()) < 20 and not np.array_equal(grey, white)
    centred = black.min() < -50 and 50 < white.max() < 200  # as VGG's and ResNet's preprocess_input leave them
    return bool(scaled or centred)


def built_pixel_range(model: keras.Model, suggested: Shape | None = None) -> Range | None:
    """The `pixel_range` that a builder was given, unless it is the usual one or layers in front scale the pixels."""
    if not any(map(_is_range_layer, graph.all_layers(model))):
        return None
    shape = inputs.input_shape(model, suggested)
    nodes = graph.trace(model, shape, unfold=True)
    node = next((node for node in nodes if _is_range_layer(node.layer)), None)
    if node is None:
        return None
    low, high = (round((end - node.layer.offset) / node.layer.scale, 9) + 0.0 for end in inputs.RAW)
    found = _flat_images_after(model, shape, nodes[: nodes.index(node) + 1], (low, high))
    centres = found[:, found.shape[1] // 2, found.shape[2] // 2, 0]
    return (low, high) if np.allclose(centres, inputs.RAW, atol=2) else None


def _is_range_layer(layer: object) -> bool:
    return isinstance(layer, keras.layers.Rescaling) and layer.name.startswith(inputs.TO_RAW_PIXELS)


def _flat_images_after(model: keras.Model, shape: Shape, nodes: list[Node], levels: tuple[float, ...]) -> np.ndarray:
    """What the model's first `nodes` make of images that have one value each."""
    flat = np.ones((len(levels), *shape), np.float32) * np.array(levels, np.float32).reshape(-1, 1, 1, 1)
    batch = keras.ops.convert_to_tensor(inputs.arranged(flat, inputs.taken_shape(model)))
    return keras.ops.convert_to_numpy(keras.ops.cast(graph.run(nodes, batch, graph.at_inference), "float32"))


def _is_learned(node: Node) -> bool:
    fixed = isinstance(node.layer, keras.layers.Normalization) or node.layer.name == CHANNEL_MIXER
    return bool(getattr(node.layer, "weights", None)) and not fixed


def has_learned(layer: keras.Layer) -> bool | None:
    """Whether a bias or another weight that starts as a constant has left it. None if the layer has no such weight."""
    moved = [
        bool((keras.ops.convert_to_numpy(weight) != np.asarray(initial_value, weight.dtype)).any())
        for name in ("bias", "beta", "gamma", "alpha")
        if (initial_value := get_constant_value(getattr(layer, f"{name}_initializer", None))) is not None
        and isinstance(weight := getattr(layer, name, None), keras.Variable)
    ]
    return any(moved) if moved else None


def get_constant_value(initializer: object) -> float | None:
    """Return the value that a constant initializer gives, or None for any other."""
    if isinstance(initializer, keras.initializers.Constant):
        return initializer.value
    if isinstance(initializer, keras.initializers.Zeros):
        return 0.0
    return 1.0 if isinstance(initializer, keras.initializers.Ones) else None


def is_trained(model: keras.Model, nodes: list[Node]) -> bool:
    """Whether training the model would change weights that have been learned."""
    verdicts = {has_learned(layer) for layer in graph.all_layers(model) if layer.trainable}
    unbiased = {
        id(node.output)
        for node in nodes
        if getattr(node.layer, "trainable_weights", None) and has_learned(node.layer) is None
    }
    # A layer without a bias is known by the norm that follows it, which fine-tuning often freezes.
    verdicts |= {
        has_learned(node.layer)
        for node in nodes
        if any(id(each) in unbiased for each in node.inputs) and _is_norm(node.layer)
    }
    if verdicts == {None} and model.compiled and model.optimizer:  # not one bias, so only its optimizer can tell
        return bool(keras.ops.convert_to_numpy(model.optimizer.iterations))
    return True in verdicts


def _is_norm(layer: object) -> bool:
    layers = keras.layers
    return isinstance(layer, layers.BatchNormalization | layers.GroupNormalization | layers.LayerNormalization)
