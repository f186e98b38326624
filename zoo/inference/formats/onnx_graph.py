"""Respelling an ONNX graph in the standard operations that its runtimes are fastest at."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from zoo.lazy import onnx


class Graph:
    def __init__(self, proto: Any) -> None:
        self._proto, self._constants = proto, {each.name: each for each in proto.initializer}
        self._users = defaultdict(list)
        for node in proto.node:
            for name in node.input:
                self._users[name].append(node)

    def join_hard_sigmoids(self) -> None:
        """Keras spells one as `relu6(x + 3) / 6`: three passes over memory, none of which joins its convolution."""
        for add in [node for node in self._proto.node if self._does(node, "Add", 3)]:
            clip = self._only_user(add.output[0])
            if self._does(clip, "Clip", 0, 6) and self._does(scale := self._only_user(clip.output[0]), "Mul", 1 / 6):
                scale.CopyFrom(
                    onnx.helper.make_node("HardSigmoid", add.input[:1], scale.output, scale.name, alpha=1 / 6)
                )
                self._proto.node.remove(add)
                self._proto.node.remove(clip)
        used = {name for node in self._proto.node for name in node.input}
        for name in self._constants.keys() - used:
            self._proto.initializer.remove(self._constants.pop(name))

    def scale_by_rows(self, width: int, channels: int) -> None:
        """Pixels are scaled several times faster by a whole row of factors than by one for each channel."""
        node = self._only_user(self._proto.input[0].name)
        while node.op_type in ("Mul", "Add", "Sub", "Div") and (name := node.input[1]) in self._constants:
            values = onnx.numpy_helper.to_array(self._constants[name])
            if values.size == channels > 1 and values.shape[-1] == channels and len(self._users[name]) == 1:
                row = np.tile(values.ravel(), (width, 1))
                self._constants[name].CopyFrom(onnx.numpy_helper.from_array(row, name))
            node = self._only_user(node.output[0])

    def _only_user(self, tensor: str) -> Any:
        return self._users[tensor][0] if len(self._users[tensor]) == 1 else onnx.NodeProto()

    def _does(self, node: Any, kind: str, *values: float) -> bool:
        """Whether it is that operation, with those numbers as its other inputs."""
        if node.op_type != kind:
            return False
        given = [
            onnx.numpy_helper.to_array(self._constants[name]) for name in node.input[1:] if name in self._constants
        ]
        return [each.size for each in given] == [1] * len(values) and np.allclose(np.ravel(given), values)
