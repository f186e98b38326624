"""LiteRT files, with built-in operations only. Running one needs neither TensorFlow nor Keras."""

from __future__ import annotations

import io
import math
import queue
import zipfile
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from zoo import process
from zoo.batching import chunks
from zoo.errors import first_line
from zoo.inference.formats.base import FLOAT, FULL, WEIGHTS, Port, Quantizable, Serving, chatter_to_stderr, unreadable
from zoo.inference.formats.operations import MOST_CONSTANT_VALUES, Operation, Program
from zoo.lazy import litert, tf
from zoo.store.model_file import archived_card


class LiteRT(Quantizable):
    """One single-threaded interpreter per core, each on its own images, is faster than sharing each layer."""

    name = "litert"

    def __init__(self, path: Path) -> None:
        self._path = path
        # Given a path, LiteRT memory-maps the file, and overwriting it then kills the process with SIGBUS.
        self._content = path.read_bytes()
        self.card = archived_card(path, self._content) if zipfile.is_zipfile(io.BytesIO(self._content)) else None
        self._idle: queue.SimpleQueue[litert.Interpreter] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(process.cores())
        self._idle.put(first := self._interpreter())
        self.inputs, self.outputs = (
            list(map(_port, each)) for each in (first.get_input_details(), first.get_output_details())
        )

    def _interpreter(self) -> litert.Interpreter:
        interpreter_class = litert.Interpreter
        try:
            with process.hushed():
                interpreter = interpreter_class(model_content=self._content, num_threads=1)
                interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise unreadable(self._path, first_line(error)) from error
        return interpreter

    def run(self, batch: np.ndarray) -> np.ndarray:
        parts = chunks(batch, max(1, 2**14 // math.prod(sorted(batch.shape[1:])[-2:])))
        return np.concatenate(list(self._pool.map(self.invoke, parts))) if len(parts) > 1 else self.invoke(batch)

    def invoke(self, batch: np.ndarray) -> np.ndarray:
        try:
            interpreter = self._idle.get_nowait()
        except queue.Empty:
            interpreter = self._interpreter()
        (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
        if tuple(given["shape"]) != batch.shape:
            interpreter.resize_tensor_input(given["index"], batch.shape, strict=True)
            interpreter.allocate_tensors()
        interpreter.set_tensor(given["index"], batch)
        interpreter.invoke()
        values = interpreter.get_tensor(taken["index"])
        self._idle.put(interpreter)
        return values

    def program(self) -> Program:
        from ai_edge_litert import schema_py_generated as schema

        model = schema.ModelT.InitFromPackedBuf(self._content)
        names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
        main, operations = model.subgraphs[0], []
        for each in main.operators:
            code = model.operatorCodes[each.opcodeIndex]
            name = names.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")
            activated = getattr(each.builtinOptions, "fusedActivationFunction", 0)
            operations.append(
                Operation(f"{name}_ACTIVATED" if activated else name, list(each.inputs), list(each.outputs))
            )
        floats = {
            at: model.buffers[each.buffer].data
            for at, each in enumerate(main.tensors)
            if each.type == schema.TensorType.FLOAT32
        }
        constants: dict[Hashable, np.ndarray] = {
            at: np.frombuffer(data, np.float32)
            for at, data in floats.items()
            if data is not None and 0 < len(data) <= 4 * MOST_CONSTANT_VALUES
        }
        return Program(operations, constants, main.inputs[0], main.outputs[0])

    @staticmethod
    def require_packages() -> None:
        _ = litert.Interpreter

    @staticmethod
    def write(serving: Serving, path: Path) -> None:
        _convert(serving, path, FLOAT, np.empty(0))

    @staticmethod
    def quantize(serving: Serving, plain: Path, path: Path, scheme: str, calibration: np.ndarray) -> None:
        from zoo.inference.formats.litert_graph import Graph
        from zoo.inference.formats.litert_metadata import write_with_metadata

        if scheme in (FULL, WEIGHTS):
            _convert(serving, path, scheme, calibration)
        else:
            graph = Graph(plain.read_bytes())
            graph.narrow_kernels(scheme)
            write_with_metadata(graph, serving.card, path)


def _port(details: dict[str, Any]) -> Port:
    shape = tuple(None if size < 0 else size for size in details["shape_signature"].tolist())
    dtype = np.dtype(details["dtype"])
    return Port(shape, dtype, *details["quantization"]) if dtype.kind in "iu" else Port(shape, dtype)


def _convert(serving: Serving, path: Path, scheme: str, calibration: np.ndarray) -> None:
    from zoo.inference.formats.litert_graph import Graph
    from zoo.inference.formats.litert_metadata import write_with_metadata

    owner = tf.Module()  # without one, the file gets no named signature
    owner.weights = [each.value for each in serving.network.variables]
    owner.serve = tf.function(lambda images: serving(images), serving.signature, autograph=False)
    with chatter_to_stderr():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([owner.serve.get_concrete_function()], owner)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if scheme != FLOAT:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if scheme == FULL:
            converter.representative_dataset = lambda: ([image[None].astype(np.float32)] for image in calibration)
        graph = Graph(converter.convert())
    if graph.channels == 1:
        graph.accept_colour()
    write_with_metadata(graph, serving.card, path)
