"""What the export formats share. Ours take raw float32 pixels, give probabilities and carry the card."""

from __future__ import annotations

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo import process
from zoo.errors import ZooError
from zoo.inference.folding import folded
from zoo.inference.formats.operations import Program
from zoo.lazy import tf
from zoo.models import inputs
from zoo.models.blocks import Tensor
from zoo.models.portable import portable
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel

FLOAT = "float32"
FULL = "int8 weights and activations"
WEIGHTS = "int8 weights"
MIXED = "int8 and float16 weights"
FLOAT16 = "float16 weights"


class Serving:
    """A model as the function that every format holds."""

    def __init__(self, model: CardedModel) -> None:
        self.network = folded(portable(model.network, model.shape), model.shape)
        self.card = replace(model.card, outputs=None, trained_on=model.card.trained_on.prepare_for_export())
        self.signature = [tf.TensorSpec((None, *model.shape), "float32", "images")]
        self._finish = model.probabilities

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        return {"probabilities": self._finish(inputs.call(self.network, images))}


@dataclass(frozen=True)
class Port:
    """An input or an output of an export. A quantised one stands for `scale * (value - zero_point)`."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    scale: float = 0.0
    zero_point: int = 0


class ExportFile(ABC):
    """One format: the class writes a file, and an instance runs one, whoever made it."""

    name: ClassVar[str]
    obsolete_patterns: ClassVar[tuple[str, ...]] = ()  # in a directory, the files of an earlier export to delete
    card: Card | None
    inputs: list[Port]
    outputs: list[Port]

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def invoke(self, batch: np.ndarray) -> np.ndarray:
        """One call of the runtime, on a batch of the input's own type and layout."""

    def run(self, batch: np.ndarray) -> np.ndarray:
        """The same in whatever way is fastest."""
        return self.invoke(batch)

    @abstractmethod
    def program(self) -> Program: ...

    @staticmethod  # noqa: B027
    def require_packages() -> None:
        """Fail now, with the install command, if writing and checking a file would need an extra."""

    @staticmethod
    @abstractmethod
    def write(serving: Serving, path: Path) -> None:
        """In float32."""


class Quantizable(ExportFile):
    @staticmethod
    @abstractmethod
    def quantize(serving: Serving, plain: Path, path: Path, scheme: str, calibration: np.ndarray) -> None:
        """Write in fewer bits. `plain` is the float32 file, and only FULL reads `calibration`."""


def unreadable(path: Path, cause: str) -> ZooError:
    return ZooError(f"'{path}' is cut off, damaged or made for another runtime: {cause.rstrip('.')}.")


@contextmanager
def chatter_to_stderr() -> Iterator[None]:
    with process.hushed(), redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        yield
