"""Each layer's shape, parameters, operations, stride and receptive field."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from zoo.lazy import keras
from zoo.models import graph


@dataclass(frozen=True)
class LayerRow:
    name: str
    type: str
    output_shape: tuple[int, ...]
    parameters: int
    multiply_adds: int
    stride: tuple[float, float] | None  # pixels between neighbouring outputs
    receptive_field: tuple[int, int] | None  # None if an output depends on the whole image, whatever its size
    first_centre: tuple[float, float] | None  # the pixel at the middle of the first output's field


class _Span(NamedTuple):
    """Along one axis, output i depends on the pixels from first + i * stride to last + i * stride."""

    first: float
    last: float
    stride: float


_Field = tuple[_Span, _Span] | None


def layer_table(nodes: list[graph.Node]) -> list[LayerRow]:
    """One row for each node of a model's trace."""
    fields: dict[int, _Field] = {id(nodes[0].inputs[0]): (_Span(0, 0, 1), _Span(0, 0, 1))}
    rows, counted = [], set()
    for node in nodes:
        field = fields[id(node.output)] = _field(node, [fields.get(id(each)) for each in node.inputs])
        weights = [] if node.layer in counted else getattr(node.layer, "weights", [])
        counted.add(node.layer)
        rows.append(
            LayerRow(
                node.layer.name,
                type(node.layer).__name__,
                tuple(node.output.shape[1:]),
                sum(math.prod(weight.shape) for weight in weights),
                _multiply_adds(node),
                field and (field[0].stride, field[1].stride),
                field and (round(field[0].last - field[0].first) + 1, round(field[1].last - field[1].first) + 1),
                field and ((field[0].first + field[0].last) / 2, (field[1].first + field[1].last) / 2),
            )
        )
    return rows


def _multiply_adds(node: graph.Node) -> int:
    """Products with kernels, and attention's. Like published counts, it leaves out norms and activations."""
    layer = node.layer
    kernels = sum(math.prod(weight.shape) for weight in getattr(layer, "weights", []) if weight.name.endswith("kernel"))
    applied_to = node.inputs[0] if isinstance(layer, keras.layers.Conv2DTranspose) else node.output
    positions = math.prod(applied_to.shape[1:-1])
    if isinstance(layer, keras.layers.MultiHeadAttention):
        pairs = positions * math.prod(node.inputs[1].shape[1:-1])
        return positions * kernels + pairs * layer.num_heads * (layer.key_dim + layer.value_dim)
    return positions * kernels


def _field(node: graph.Node, inputs: list[_Field]) -> _Field:
    layer, known = node.layer, [each for each in inputs if each]
    spatial = len(node.output.shape) == 4 or (len(node.output.shape) == 3 and isinstance(layer, keras.layers.Reshape))
    pools_all = type(layer).__name__.startswith("Global") or isinstance(layer, keras.layers.GroupNormalization)
    if len(known) < len(inputs) or not spatial or pools_all or isinstance(layer, keras.layers.MultiHeadAttention):
        return None

    def along(axis: int) -> _Span:
        spans = [each[axis] for each in known]
        merged = _Span(min(s.first for s in spans), max(s.last for s in spans), spans[0].stride)
        if len(node.inputs[0].shape) != 4 or len(node.output.shape) != 4:
            return merged
        return _through(layer, axis, merged, node.inputs[0].shape[1 + axis], node.output.shape[1 + axis])

    return along(0), along(1)


def _through(layer: Any, axis: int, span: _Span, size: int, new_size: int) -> _Span:
    window = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
    if isinstance(layer, keras.layers.ZeroPadding2D):
        reach, stride, before = 1, 1.0, layer.padding[axis][0]
    elif isinstance(layer, keras.layers.Cropping2D):
        reach, stride, before = 1, 1.0, -layer.cropping[axis][0]
    elif window and not isinstance(layer, keras.layers.Conv2DTranspose):
        reach, stride = (window[axis] - 1) * getattr(layer, "dilation_rate", (1, 1))[axis] + 1, layer.strides[axis]
        before = max(0, (new_size - 1) * stride + reach - size) // 2 if layer.padding == "same" else 0
    else:  # pointwise, or resampling
        stride, before = size / new_size, 0
        reach = math.ceil((window[axis] if window else 1) * stride)
    return _Span(
        span.first - before * span.stride, span.last + (reach - 1 - before) * span.stride, span.stride * stride
    )
