"""ONNX files. Running one needs neither TensorFlow nor Keras."""

from __future__ import annotations

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from zoo import process
from zoo.errors import first_line
from zoo.inference.formats.base import FULL, Port, Quantizable, Serving, chatter_to_stderr, unreadable
from zoo.inference.formats.narrowing import as_int8, is_large, types_for
from zoo.inference.formats.onnx_graph import Graph
from zoo.inference.formats.operations import MOST_CONSTANT_VALUES, Operation, Program
from zoo.lazy import keras, onnx, onnxruntime, tf, tf2onnx
from zoo.models.blocks import Tensor
from zoo.store.card import CARD_NAME, Card

_OPSET, _CPU = 17, ["CPUExecutionProvider"]


class Onnx(Quantizable):
    name = "onnx"

    def __init__(self, path: Path) -> None:
        try:
            self._session = onnxruntime.InferenceSession(path, _options(), providers=_CPU)
        except Exception as error:  # ONNX Runtime's errors share no other base class
            raise unreadable(path, first_line(error)) from error
        metadata, self._path = self._session.get_modelmeta().custom_metadata_map, path
        self.card = Card.from_json(metadata[CARD_NAME], path) if CARD_NAME in metadata else None
        self.inputs, self.outputs = (
            list(map(_port, each)) for each in (self._session.get_inputs(), self._session.get_outputs())
        )

    def invoke(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._session.get_inputs()[0].name: batch})[0]

    def program(self) -> Program:
        main = onnx.load(self._path, load_external_data=False).graph
        stored = {each.name: each for each in main.initializer if not each.external_data}
        stored |= {
            node.output[0]: node.attribute[0].t
            for node in main.node
            if node.op_type == "Constant" and node.attribute[0].HasField("t")
        }
        small = {name: each for name, each in stored.items() if math.prod(each.dims) <= MOST_CONSTANT_VALUES}
        return Program(
            [Operation(node.op_type, node.input, node.output) for node in main.node],
            {name: onnx.numpy_helper.to_array(each) for name, each in small.items()},
            self._session.get_inputs()[0].name,
            main.output[0].name,
        )

    @staticmethod
    def require_packages() -> None:
        _ = onnxruntime.InferenceSession, keras.Model, tf2onnx.convert

    @staticmethod
    def write(serving: Serving, path: Path) -> None:
        # The runtime's basic level keeps to standard operations. It stores each kernel in ONNX's own layout.
        options = _options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        with chatter_to_stderr():
            onnxruntime.InferenceSession(_converted(serving).SerializeToString(), options, providers=_CPU)
        proto = onnx.load(path)
        graph = Graph(proto.graph)
        graph.join_hard_sigmoids()
        graph.scale_by_rows(*serving.card.resize.shape[1:])
        del proto.opset_import[:]  # the runtime declares its own extensions, though none is used
        proto.opset_import.add(domain="", version=_OPSET)
        proto.metadata_props.add(key=CARD_NAME, value=serving.card.to_json())
        onnx.save(proto, path)

    @staticmethod
    def quantize(serving: Serving, plain: Path, path: Path, scheme: str, calibration: np.ndarray) -> None:
        if scheme == FULL:
            with chatter_to_stderr():
                _quantize_fully(plain, path, calibration)
        else:
            proto = onnx.load(plain)
            _narrow_kernels(proto.graph, scheme)
            onnx.save(proto, path)


def _port(tensor: Any) -> Port:
    element = tensor.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(np.sctypeDict.get("float32" if element == "float" else element, object))
    return Port(tuple(size if isinstance(size, int) and size > 0 else None for size in tensor.shape), dtype)


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = process.cores(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave the cores to the decoder
    return options


def _converted(serving: Serving) -> Any:
    """Large weights pass through tf2onnx as inputs. As constants, it would hold fifty copies of them at once."""
    large = {f"weight{index}": each for index, each in enumerate(serving.network.variables) if is_large(each.shape)}
    small = [(each, each.numpy()) for each in serving.network.variables if not is_large(each.shape)]

    def serve(images: Tensor, *values: Tensor) -> dict[str, Tensor]:
        constants = [(each, tf.constant(value)) for each, value in small]
        with keras.StatelessScope([*constants, *zip(large.values(), values, strict=True)]):
            return serving(images)

    signature = [*serving.signature, *(tf.TensorSpec(each.shape, each.dtype, name) for name, each in large.items())]
    function = tf.function(serve, signature, autograph=False)
    handlers: dict[str, Any] = {"Erfc": (_erfc_as_erf, [])}
    proto, _ = tf2onnx.convert.from_function(function, signature, _OPSET, custom_op_handlers=handlers)
    del proto.graph.input[1:]
    captures = function.get_concrete_function().graph.captures  # such as the constants of a Normalization layer
    values = large | {place.name: value for value, place in captures if value.dtype != tf.resource}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(each.numpy(), name) for name, each in values.items())
    return proto


def _erfc_as_erf(context: Any, node: Any, name: str, arguments: Any) -> None:
    """Exact GELU uses erfc, which ONNX lacks: erfc(x) = 1 - erf(x)."""
    one = context.make_const(f"{node.name}/one", np.float32(1).reshape(()))
    erf = context.make_node("Erf", list(node.input))
    node.type = "Sub"
    context.replace_inputs(node, [one.output[0], erf.output[0]])


def _quantize_fully(plain: Path, path: Path, calibration: np.ndarray) -> None:
    from onnxruntime import quantization

    feeds = ({"images": image[None].astype(np.float32)} for image in calibration)
    quantization.quantize_static(
        plain,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        reduce_range=True,  # an x86 processor without VNNI sums two products in 16 bits, which 8-bit weights overflow
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "MatMul", "Gemm", "Relu", "Clip", "MaxPool", "Add"],
    )


def _narrow_kernels(onnx_graph: Any, scheme: str) -> None:
    """The runtime widens them once, when it loads."""
    from onnx import TensorProto, helper, numpy_helper

    stored = {each.name: each for each in onnx_graph.initializer}
    users = {
        node.input[1]: node.op_type
        for node in onnx_graph.node
        if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in stored
    }
    kernels = [numpy_helper.to_array(stored[name]) for name in users]
    for (name, user), kernel, dtype in zip(users.items(), kernels, types_for(scheme, kernels), strict=True):
        if dtype is np.float32:
            continue
        if dtype is np.int8:
            values, scale = as_int8(kernel, 0 if user == "Conv" else -1)
            widened = f"{name}/float"
            onnx_graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
            onnx_graph.node.insert(0, helper.make_node("Mul", [widened, f"{name}/scale"], [name]))
        else:
            values, widened = kernel.astype(dtype), name
        stored[name].CopyFrom(numpy_helper.from_array(values, f"{name}/{values.dtype}"))
        onnx_graph.node.insert(0, helper.make_node("Cast", [stored[name].name], [widened], to=TensorProto.FLOAT))
