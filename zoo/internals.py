"""All that leans on what a library does not promise. `tests/test_internals.py` fails when one of them changes."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NoReturn

import numpy as np


def all_layers(layer: Any) -> list[Any]:
    """The layer and every layer inside it. Keras has no public way to look inside one that is not a model."""
    return layer._flatten_layers()


def variable_index(optimizer: Any, variable: Any) -> int:
    """The index of a variable among those that the optimizer was built for."""
    return optimizer._get_variable_index(variable)


def operation_of(tensor: Any) -> Any:
    """What made a symbolic tensor. A bare operation cannot be named in any other way."""
    return tensor._keras_history.operation


@contextmanager
def override_variable_creation(
    compute_initial_value: Callable[[Any, tuple[int, ...], str], Any], to_device: Callable[[np.ndarray], Any]
) -> Iterator[None]:
    """Change how Keras variables get their values. Keras has no hook for either step.

    Args:
        compute_initial_value: Maps an initializer, a shape and a dtype to an array, or to None to keep the initializer.
        to_device: Converts an array or a number that is assigned to a variable.
    """
    from unittest import mock

    variable_class = sys.modules["keras"].Variable
    stock_initialize, stock_convert = variable_class._initialize_with_initializer, variable_class._convert_to_tensor

    def initialize(variable: Any, initializer: Any) -> None:
        value = compute_initial_value(initializer, variable.shape, variable.dtype)
        stock_initialize(variable, initializer if value is None else lambda shape, dtype: value)

    def convert(variable: Any, value: Any, dtype: str | None = None) -> Any:
        if isinstance(value, np.ndarray | int | float):
            value = to_device(np.array(value, dtype))
        return stock_convert(variable, value, dtype)

    with mock.patch.multiple(variable_class, _initialize_with_initializer=initialize, _convert_to_tensor=convert):
        yield


def get_foreach_kernel(name: str) -> Callable[..., Any]:
    """One of the multi-tensor kernels behind PyTorch's optimizers, whose names begin with an underscore."""
    return getattr(sys.modules["torch"], f"_foreach_{name}")


def disable_op_determinism() -> None:
    """TensorFlow's public API can only switch it on."""
    from tensorflow.python.framework import config

    config.disable_op_determinism()


def few_download_retries() -> AbstractContextManager[Any]:
    """Offline, TFDS's ten retries would take over three minutes, and it has no setting for them."""
    from unittest import mock

    return mock.patch("tensorflow_datasets.core.download.downloader.MAX_RETRIES", 3, create=True)


@contextmanager
def not_installed(names: Iterable[str]) -> Iterator[None]:
    """Keras and TensorFlow import what they find, for features that convzoo does not use. It slows their start-up."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def let_keras_look_for_tensorflow() -> None:
    """On any backend, Keras imports TensorFlow when it first serialises something, unless it has found none before."""
    keras = sys.modules["keras"]
    keras.saving.serialize_keras_object(keras.DTypePolicy("float32"))


def exit_at_once(status: int) -> NoReturn:
    """Tearing TensorFlow down would delay every command. Every file must be closed by now."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
