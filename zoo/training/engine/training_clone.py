"""The clone that is trained instead of the model: in mixed precision, with fused kernels and logits as its output."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo import console
from zoo.backends.base import Backend, Hardware, Maps
from zoo.backends.hardware import PRECISIONS
from zoo.errors import ZooError
from zoo.lazy import keras
from zoo.models import copying, graph, outputs
from zoo.models.evidence import CHANNEL_MIXER
from zoo.models.graph import Node
from zoo.models.portable import augments
from zoo.store.carded_model import CardedModel
from zoo.tasks import numpy_ops
from zoo.training.config.resolving import Config


@dataclass(frozen=True)
class TrainingClone:
    network: keras.Model
    output_kind: outputs.Kind
    weights: list[tuple[keras.Variable, keras.Variable]]  # (the model's, the copy's)

    def write_back(self, backend: Backend) -> None:
        """Assign the copy's weights to the model's, without leaving the device."""
        values = backend.copy_values([copied for _, copied in self.weights])
        for (original, _), value in zip(self.weights, values, strict=True):
            original.assign(value)


def make_training_clone(model: CardedModel, config: Config, hardware: Hardware) -> TrainingClone:
    """Return a verified clone or, if no clone gives the model's outputs, the model itself."""
    has_fixed_size = any(outputs.stock_name(node) in ("Flatten", "Reshape") for node in model.nodes)
    if config.grow and (has_fixed_size or not graph.is_graph(model.network)):
        raise ZooError("grow needs a convolutional model that ends in global pooling, with no Flatten or Reshape.")
    try:
        return _make_verified_clone(model, config, hardware)
    except copying.Unfaithful as error:
        if hardware.replicas > 1 or config.grow:
            raise ZooError(
                f"{'grow' if config.grow else 'Training on several devices'} needs a copy. {error}"
            ) from error
        console.note(f"The model trains as it is, at stock speed. {error}")
        return TrainingClone(model.network, model.output_kind, [])


def _make_verified_clone(model: CardedModel, config: Config, hardware: Hardware) -> TrainingClone:
    nodes = model.nodes
    if not graph.is_graph(model.network) or copying.is_custom(model.network):
        nodes = graph.trace(model.network, model.shape)  # the user's code may do more while it trains
    output_node = next(outputs.ending(nodes), nodes[-1])
    ends_in_activation = outputs.kind_of_layers(nodes) in ("softmax", "sigmoid")
    if ends_in_activation:
        nodes = nodes[: nodes.index(output_node) + bool(getattr(output_node.layer, "weights", None))]

    def edit(node: Node, layer_config: dict[str, Any]) -> keras.Layer:
        layer = node.layer
        if copying.is_custom(layer):
            return layer if hardware.replicas == 1 else copying.rebuilt(layer, layer_config)
        fast_class = hardware.backend.training_layer(layer, Maps.of(node.inputs[0], config.grow), hardware)
        is_float32 = node is nodes[-1] or _needs_float32(node, not (hardware.on_gpu or fast_class))
        layer_config["dtype"] = "float32" if is_float32 else PRECISIONS[hardware.precision]
        if ends_in_activation and node is output_node:
            layer_config["activation"] = None
        if layer.name == CHANNEL_MIXER:
            layer_config["trainable"] = False
        return copying.rebuilt(layer, layer_config, fast_class)

    def apply_activation(logits: np.ndarray) -> np.ndarray:
        return getattr(numpy_ops, model.output_kind)(logits) if ends_in_activation else logits

    input_shape = (None, None, model.shape[2]) if config.grow else None
    copy = copying.copy_of(model.network, model.shape, edit, nodes=nodes, taken=input_shape, finish=apply_activation)
    if len(copy.network.weights) != len(model.network.weights):
        raise copying.Unfaithful("Some of its weights belong to several layers.")
    return TrainingClone(copy.network, "logits" if ends_in_activation else model.output_kind, copy.weights)


def _needs_float32(node: Node, on_stock_cpu_kernels: bool) -> bool:
    layer, layers = node.layer, keras.layers
    if augments(layer) or isinstance(layer, layers.Normalization | layers.Resizing | layers.RandomCrop):
        return True  # they compute with raw pixels and their coordinates
    if isinstance(layer, layers.Conv2D):  # oneDNN's bfloat16 gradient is wrong for a stride over a narrower input
        return layer.strides != (1, 1) and (node.inputs[0].shape[2] or layer.kernel_size[1]) < layer.kernel_size[1]
    return on_stock_cpu_kernels and hasattr(layer, "kernel_size")  # and for depthwise and transposed convolutions


@contextmanager
def configure_batch_norm(network: keras.Model, steps: int, frozen: bool) -> Iterator[None]:
    """Lower the momentum so that the statistics follow a run of `steps`. It is restored, as layers may be shared."""
    norms = [layer for layer in graph.all_layers(network) if isinstance(layer, keras.layers.BatchNormalization)]
    original_settings = [(layer, layer.momentum, layer.trainable) for layer in norms]
    for layer in norms:
        layer.momentum, layer.trainable = (
            min(layer.momentum, 0.9, max(0.0, 1 - 10 / steps)),
            layer.trainable and not frozen,
        )
    try:
        yield
    finally:
        for layer, momentum, trainable in original_settings:
            layer.momentum, layer.trainable = momentum, trainable
