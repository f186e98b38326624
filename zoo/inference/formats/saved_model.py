"""SavedModel folders, for TensorFlow Serving."""

import math
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import ZooError, first_line, listing
from zoo.inference.formats.base import ExportFile, Port, Serving, chatter_to_stderr, unreadable
from zoo.inference.formats.operations import MOST_CONSTANT_VALUES, Operation, Program
from zoo.inference.runtime import padded
from zoo.lazy import keras, tf
from zoo.store.card import CARD_NAME, Card

_CARD = Path("assets.extra", CARD_NAME)


class SavedModel(ExportFile):
    """Run in a session, as TensorFlow Serving does: `tf.saved_model.load` fails on many folders from Keras 2."""

    name = "saved_model"
    obsolete_patterns = ("variables/variables.data-*-of-*", "keras_metadata.pb", "fingerprint.pb")

    def __init__(self, path: Path) -> None:
        self.card = Card.from_json((path / _CARD).read_bytes(), path) if (path / _CARD).is_file() else None
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        try:
            with chatter_to_stderr(), self._session.graph.as_default():
                self._saved = tf.compat.v1.saved_model.load(self._session, ["serve"], str(path))
        except Exception as error:  # from protobuf, TensorFlow or the file system
            raise unreadable(path, first_line(error)) from error
        names = [name for name in self._saved.signature_def if not name.startswith("__")]
        if "serving_default" not in names and len(names) != 1:
            raise ZooError(f"'{path}' has no signature serving_default; it has: {listing(names) or 'none'}.")
        signature = self._saved.signature_def["serving_default" if "serving_default" in names else names[0]]
        self._feeds, self._fetches = list(signature.inputs.values()), list(signature.outputs.values())
        self.inputs, self.outputs = list(map(_port, self._feeds)), list(map(_port, self._fetches))

    def invoke(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(self._fetches[0].name, {self._feeds[0].name: batch})

    def run(self, batch: np.ndarray) -> np.ndarray:
        return padded(self.invoke, batch)

    def program(self) -> Program:
        functions = {each.signature.name: each for each in self._saved.graph_def.library.function}
        operations: list[Operation] = []
        constants: dict[Hashable, np.ndarray] = {}

        def tensor(scope: str, name: str) -> str:
            return scope + name.partition(":")[0]

        def add(nodes: Any, scope: str) -> None:
            for node in nodes:
                own, reads = scope + node.name, [tensor(scope, name) for name in node.input]
                if node.op.endswith("PartitionedCall") and (called := functions[node.attr["f"].func.name]).ret:
                    for argument, given in zip(called.signature.input_arg, reads, strict=False):
                        operations.append(Operation("Identity", [given], [f"{own}>{argument.name}"]))
                    add(called.node_def, f"{own}>")
                    returned = tensor(f"{own}>", called.ret[called.signature.output_arg[0].name])
                    operations.append(Operation("Identity", [returned], [own]))
                elif node.op != "Const":
                    operations.append(Operation(node.op, reads, [own]))
                elif (
                    math.prod(each.size for each in node.attr["value"].tensor.tensor_shape.dim) <= MOST_CONSTANT_VALUES
                ):
                    constants[own] = tf.make_ndarray(node.attr["value"].tensor)

        add(self._saved.graph_def.node, "")
        return Program(operations, constants, tensor("", self._feeds[0].name), tensor("", self._fetches[0].name))

    @staticmethod
    def write(serving: Serving, path: Path) -> None:
        archive = keras.export.ExportArchive()
        archive.track(serving.network)
        archive.add_endpoint("serve", lambda images: serving(images), serving.signature)
        with chatter_to_stderr():
            archive.write_out(str(path), verbose=False)
        (path / _CARD).parent.mkdir()
        (path / _CARD).write_text(serving.card.to_json())


def _port(tensor: Any) -> Port:
    shape = tuple(None if each.size < 0 else each.size for each in tensor.tensor_shape.dim)
    return Port(shape, np.dtype(tf.as_dtype(tensor.dtype).as_numpy_dtype))
