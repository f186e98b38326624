"""Elementwise arithmetic on lists of tensors, so that an optimizer states each rule once for all its weights."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from zoo.lazy import keras
from zoo.models.blocks import Tensor


class TensorList:
    """Tensors of any shapes. A backend with multi-tensor kernels subclasses it to run each operation as one call.

    The right operand of an operator is a number, a scalar tensor, a list with a number for each tensor, or another
    `TensorList` of the same length.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = list(tensors)

    def __add__(self, other: Any) -> Self:
        return self._combine(operator.add, other)

    def __sub__(self, other: Any) -> Self:
        return self._combine(operator.sub, other)

    def __mul__(self, other: Any) -> Self:
        return self._combine(operator.mul, other)

    def __truediv__(self, other: Any) -> Self:
        return self._combine(operator.truediv, other)

    def compute_norms(self) -> Self:
        """Return the Euclidean norm of each tensor."""
        return type(self)(keras.ops.sqrt(keras.ops.sum(tensor * tensor)) for tensor in self.tensors)

    def assign_to(self, variables: Sequence[keras.Variable]) -> None:
        for variable, tensor in zip(variables, self.tensors, strict=True):
            variable.assign(tensor)

    def _combine(self, operation: Callable[[Any, Any], Tensor], other: Any) -> Self:
        operands = other.tensors if isinstance(other, TensorList) else other
        if not isinstance(operands, list):
            operands = [operands] * len(self.tensors)
        return type(self)(operation(left, right) for left, right in zip(self.tensors, operands, strict=True))
