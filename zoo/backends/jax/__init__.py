"""JAX, which compiles everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from zoo import internals
from zoo.backends.base import Backend, Finish, Forward, Gpu, Hardware
from zoo.backends.jax.host_initializers import compute_initial_value
from zoo.backends.jax.train_function import JaxTrainFunction, get_compiler_options
from zoo.backends.step_block import StepBlock, TrainFunction
from zoo.data import cache
from zoo.errors import ZooError
from zoo.lazy import jax, keras
from zoo.models import copying, graph, inputs
from zoo.models.blocks import Tensor
from zoo.resize import Shape

_MEMORY_IF_UNTOLD = 8 * 2**30


class Jax(Backend):
    name = gpu_extra = "jax"

    @cached_property
    def gpus(self) -> list[Gpu]:
        return [_described(each) for each in jax.devices() if each.platform == "gpu"]

    def uses_xla(self, on_gpu: bool, wanted: bool | None, deterministic: bool) -> bool:
        return True

    def spread(self, hardware: Hardware) -> Hardware:
        if len(devices := jax.devices(None if hardware.on_gpu else "cpu")) == 1:
            return hardware
        return replace(hardware, replicas=len(devices), distribution=keras.distribution.DataParallel(devices=devices))

    def running(self, hardware: Hardware) -> AbstractContextManager[Any]:
        """Keras converts arrays with `jax.numpy.asarray`, which compiles a program for each shape."""
        return internals.override_variable_creation(compute_initial_value, self.to_device)

    def true_float32(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def keep_compiled(self, hardware: Hardware) -> None:
        from jax.experimental.compilation_cache import compilation_cache

        if jax.config.jax_compilation_cache_dir:
            return
        with suppress(ZooError):  # a cache that cannot be written is no reason to refuse a prediction
            compilation_cache.set_cache_dir(str(cache.compiled(self.name)))
            compilation_cache.reset_cache()  # it may have been looked for already
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # a model's many small kernels add up

    def to_device(self, array: np.ndarray) -> Tensor:
        return jax.device_put(array)

    def copy_values(self, variables: Sequence[keras.Variable]) -> list[Tensor]:
        """The train function donates the variables' buffers, so the result must not alias them."""
        return [jax.device_put(variable.value.addressable_data(0), may_alias=False) for variable in variables]

    def make_train_function(
        self, trainer: keras.Model, hardware: Hardware, sample_blocks: Sequence[StepBlock]
    ) -> TrainFunction:
        return JaxTrainFunction(trainer, hardware, sample_blocks)

    def call_model(self, model: keras.Model, images: np.ndarray) -> Tensor:
        """A graph of stock layers runs as one program. Eagerly, JAX would compile each operation separately."""
        if not graph.is_graph(model) or copying.has_own_code(model):
            return super().call_model(model, images)

        output, updated_values = jax.jit(partial(_call_stateless, model))(*_get_values(model), images)
        for variable, value in zip(model.non_trainable_variables, updated_values, strict=True):
            variable.assign(value)  # a layer that is called with training=True advances its seed, as it does eagerly
        return output

    def compile(self, network: keras.Model, shape: Shape, finish: Finish, hardware: Hardware) -> Forward:
        def stateless(trainable: Any, fixed: Any, images: Tensor) -> Tensor:
            output, _ = _call_stateless(network, trainable, fixed, keras.ops.cast(images, "float32"))
            return finish(output)

        program = jax.jit(stateless, compiler_options=get_compiler_options(hardware))
        return lambda images: program(*_get_values(network), images)

    def gradient(self, function: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor) -> tuple[Tensor, Tensor]:
        return jax.grad(function, has_aux=True)(x)


def _described(device: Any) -> Gpu:
    memory = (device.memory_stats() or {}).get("bytes_limit", _MEMORY_IF_UNTOLD)
    capability = str(getattr(device, "compute_capability", ""))  # AMD's have a name in its place
    return Gpu.nvidia(device.device_kind, float(capability) if capability[:1].isdigit() else 0, memory)


def _call_stateless(model: keras.Model, trainable: Any, non_trainable: Any, images: Tensor) -> tuple[Tensor, Any]:
    """Return the inference output for float32 `images`, and the updated values of the non-trainable variables."""
    outputs, updated = model.stateless_call(trainable, non_trainable, inputs.as_input(model, images), training=False)
    return keras.tree.flatten(outputs)[0], updated


def _get_values(model: keras.Model) -> list[list[Tensor]]:
    """Return the first two arguments of `model.stateless_call`."""
    groups = (model.trainable_variables, model.non_trainable_variables)
    return [[variable.value for variable in variables] for variables in groups]


BACKEND = Jax()
