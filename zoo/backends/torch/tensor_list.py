"""`TensorList` with PyTorch's multi-tensor kernels, which its own optimizers use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from zoo.backends.tensor_list import TensorList
from zoo.internals import get_foreach_kernel
from zoo.lazy import keras, torch
from zoo.models.blocks import Tensor

_KERNEL_NAMES = {operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div"}


class ForeachTensorList(TensorList):
    def compute_norms(self) -> Self:
        return type(self)(get_foreach_kernel("norm")(self.tensors))

    def assign_to(self, variables: Sequence[keras.Variable]) -> None:
        with torch.no_grad():
            get_foreach_kernel("copy_")([variable.value for variable in variables], self.tensors)

    def _combine(self, operation: Callable[[Any, Any], Tensor], other: Any) -> Self:
        operands = other.tensors if isinstance(other, TensorList) else other
        return type(self)(get_foreach_kernel(_KERNEL_NAMES[operation])(self.tensors, operands))
