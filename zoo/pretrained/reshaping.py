"""A trained model for another input size, channel count or pixel range."""

from __future__ import annotations

from typing import Any

import numpy as np

from zoo.errors import ZooError, first_line, innermost, is_out_of_memory
from zoo.lazy import keras
from zoo.models import copying, graph, inputs, probing
from zoo.models.blocks import Tensor
from zoo.models.evidence import CHANNEL_MIXER
from zoo.models.graph import Node
from zoo.models.portable import clone
from zoo.models.resampling import resample
from zoo.pretrained import many_layers
from zoo.resize import Shape

_LUMA = (0.299, 0.587, 0.114)


def for_raw_pixels(model: keras.Model, shape: Shape, pixel_range: tuple[float, float]) -> keras.Model:
    """The model, which takes `pixel_range`, behind a layer that scales raw pixels to that. The weights are shared."""
    (low, high), images = pixel_range, keras.Input(shape, name="images")
    scaled = keras.layers.Rescaling((high - low) / 255, low, dtype="float32", name="from_raw_pixels")(images)
    return keras.Model(images, keras.tree.flatten(model(inputs.as_input(model, scaled)))[0], name=model.name)


def reshaped(model: keras.Model, old_shape: Shape, shape: Shape, *, plain: bool = False) -> keras.Model:
    """A copy for images of another shape. It is made from one at the old shape, since only that can be proved."""
    model = clone(model, old_shape, unfold=True, plain=plain)
    if shape == old_shape:
        return model
    nodes, images = graph.trace(model), keras.Input(shape, name="images")
    mixer = next((node.layer for node in nodes if node.layer.name == CHANNEL_MIXER), None)
    remixed = shape[2] != old_shape[2]
    x = _mix_channels(images, mixer.filters if mixer else old_shape[2]) if remixed else images
    grids: dict[keras.Layer, Any] = {}  # for each old layer, the last feature map's size before it
    incoming: dict[keras.Layer, Any] = {}  # and the new shape of its input

    def edit(node: Node, config: dict[str, Any]) -> keras.Layer | None:
        layer = node.layer
        if remixed and layer is mixer:
            return None
        if isinstance(layer, keras.layers.Reshape) and len(layer.target_shape) == 3 and grids[layer]:
            tokens_to_grid = layer.target_shape[:2] != (1, 1)
            config["target_shape"] = (*grids[layer], layer.target_shape[2]) if tokens_to_grid else layer.target_shape
        if isinstance(layer, keras.layers.Cropping1D) and not layer.cropping[0]:  # it picks the leading tokens
            config["cropping"] = (0, incoming[layer][1] - layer.output.shape[1])
        if isinstance(layer, keras.layers.AveragePooling2D) and layer.name.startswith(many_layers.PREFIX):
            config |= many_layers.quadrant_windows(grids[layer])
        return copying.rebuilt(layer, config)

    copier, grid = copying.Copier(edit), shape[:2]

    def call(node: Node, *args: Any, **kwargs: Any) -> Tensor:
        nonlocal grid
        incoming[node.layer] = getattr(keras.tree.flatten(args)[0], "shape", ())
        grids[node.layer] = grid = incoming[node.layer][1:3] if len(incoming[node.layer]) == 4 else grid
        output = copier(node, *args, **kwargs)
        if 0 in getattr(output, "shape", ()):
            raise ValueError(f"nothing is left of the image at '{node.layer.name}'")
        return output

    try:
        output = graph.run(nodes, inputs.arranged(x, inputs.taken_shape(model), keras.ops), call)
        copier.transfer_weights(lambda weight, size: _refit(nodes, old_shape, weight, size, grids))
        copy = keras.Model(images, output, name=model.name)
        if probing.answers(copy, probing.pictures(shape)).shape[0] != 2:
            raise ValueError("it reshapes them to its own size")
    except Exception as error:  # a layer that is tied to a size can fail in any way
        if is_out_of_memory(error):
            raise
        raise ZooError(f"'{model.name}' cannot take {shape} images: {first_line(innermost(error))}") from error
    return copy


def _mix_channels(x: Tensor, wanted: int | None) -> Tensor:
    """A 1×1 convolution from the new channels to those the model learned on, so that its answers carry over."""
    given = x.shape[-1]
    if wanted in (given, None):
        return x
    if (given, wanted) == (3, 1):
        kernel = np.array(_LUMA)[:, None]
    elif 1 in (given, wanted):
        kernel = np.full((given, wanted), 1 / given)
    else:
        kernel = np.eye(given, wanted)
    mixer = keras.layers.Conv2D(wanted, 1, use_bias=False, dtype="float32", name=CHANNEL_MIXER)
    mixed = mixer(x)
    mixer.set_weights([kernel[None, None]])
    return mixed


def spread_input_channels(model: keras.Model) -> None:
    """Make the channel mixer average every input channel into an output channel, in rotation.

    By default it selects the first channels, which hides the others from a backbone that stays frozen.
    """
    for layer in model.layers:
        if layer.name != CHANNEL_MIXER:
            continue
        kernel = layer.get_weights()[0][0, 0]
        if np.array_equal(kernel, np.eye(*kernel.shape)):  # else it has been spread or trained already
            input_indices, output_indices = np.indices(kernel.shape)
            period = min(kernel.shape)
            is_connected = input_indices % period == output_indices % period
            layer.set_weights([(is_connected / is_connected.sum(axis=0))[None, None]])


def _refit(
    nodes: list[Node], old_shape: Shape, weight: keras.Variable, shape: tuple[int, ...], grids: dict[keras.Layer, Any]
) -> np.ndarray:
    """Stretch a weight that has an entry per position: a position embedding, or a kernel after Flatten."""
    value, old_grid = keras.ops.convert_to_numpy(weight), old_shape[:2]
    if value.ndim == 3:
        return resample(value, shape[0], shape[1])
    for node in nodes:
        old_grid = node.inputs[0].shape[1:3] if len(node.inputs[0].shape) == 4 else old_grid
        if any(each is weight for each in getattr(node.layer, "weights", ())):
            break
    stretched = resample(value.reshape(*old_grid, -1), *grids[node.layer]).reshape(shape)
    # A kernel sums over positions, so its total must not grow with their number.
    return stretched * (value.size / stretched.size if value.ndim == 2 else 1)
