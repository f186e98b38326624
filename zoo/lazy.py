"""Stand-ins for the heavy libraries, which import them on first use."""

import importlib
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from zoo import data_format, process
from zoo.errors import ZooError


class _Deferred:
    def __init__(self, name: str, remedy: str) -> None:
        self._name, self._remedy = name, remedy
        self._module = cache(self._import)

    def _import(self) -> ModuleType:
        try:
            with process.importing(self._name):
                module = importlib.import_module(self._name)
        except ModuleNotFoundError as error:
            raise ZooError(f"This needs {error.name}, which is not installed. {self._remedy}") from error
        data_format.apply_override()
        return module

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__version__":  # introspection must not cause the import
            raise AttributeError(attribute)
        return getattr(self._module(), attribute)


def extra(name: str) -> str:
    return f'Run: pip install "convzoo[{name}]"'


if TYPE_CHECKING:
    import jax
    import keras
    import onnx
    import onnxruntime
    import tensorboard
    import tensorflow as tf
    import tensorflow_datasets as tfds
    import tf2onnx
    import torch
    from ai_edge_litert import interpreter as litert
else:
    keras = _Deferred("keras", "Install it with pip, or choose an installed backend with KERAS_BACKEND.")
    tf = _Deferred("tensorflow", "Run: pip install tensorflow")
    tfds = _Deferred("tensorflow_datasets", "Run: pip install tensorflow tensorflow-datasets")
    jax = _Deferred("jax", extra("jax"))
    torch = _Deferred("torch", extra("torch"))
    tensorboard = _Deferred("tensorboard", extra("tensorboard"))
    litert = _Deferred("ai_edge_litert.interpreter", extra("export"))
    onnx = _Deferred("onnx", extra("export"))
    onnxruntime = _Deferred("onnxruntime", extra("export"))
    tf2onnx = _Deferred("tf2onnx", extra("export"))

__all__ = ["jax", "keras", "litert", "onnx", "onnxruntime", "tensorboard", "tf", "tf2onnx", "tfds", "torch"]
