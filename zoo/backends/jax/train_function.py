"""A block of training steps as one compiled JAX program."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from zoo.backends.base import Hardware
from zoo.backends.step_block import StepBlock, assemble_batch
from zoo.lazy import jax, keras
from zoo.models.blocks import Tensor

State = tuple[list[Tensor], ...]  # the values of the trainable, non-trainable, optimizer and metric variables
Logs = dict[str, Tensor]


def get_compiler_options(hardware: Hardware) -> dict[str, Any] | None:
    return {"xla_gpu_deterministic_ops": True} if hardware.deterministic else None


class JaxTrainFunction:
    """A `TrainFunction` whose programs, one for each image size, are compiled in parallel before the first step."""

    def __init__(self, trainer: keras.Model, hardware: Hardware, sample_blocks: Sequence[StepBlock]) -> None:
        self._variable_groups = (
            trainer.trainable_variables,
            trainer.non_trainable_variables,
            trainer.optimizer.variables,
            trainer.metrics_variables,
        )
        self._replicated = self._sharded_by_example = None
        self._dataset = sample_blocks[0].dataset
        if hardware.distribution:
            mesh = hardware.distribution.device_mesh.backend_mesh
            self._replicated = jax.NamedSharding(mesh, jax.P())
            self._sharded_by_example = jax.NamedSharding(mesh, jax.P(None, *mesh.axis_names))
            self._dataset = jax.device_put(self._dataset, self._replicated)

        def run_block(state: State, inputs: dict[str, Tensor], step_count: Tensor, dataset: Tensor) -> Any:
            return _run_block(trainer, state, inputs, step_count, dataset)

        function = jax.jit(
            run_block, donate_argnums=0, out_shardings=self._replicated, compiler_options=get_compiler_options(hardware)
        )
        with ThreadPoolExecutor() as executor:
            futures = {
                block.signature: executor.submit(function.lower(*self._get_arguments(block)).compile)
                for block in sample_blocks
            }
        self._programs = {signature: future.result() for signature, future in futures.items()}

    def __call__(self, block: StepBlock) -> Logs:
        state, logs = self._programs[block.signature](*self._get_arguments(block))
        for variables, values in zip(self._variable_groups, state, strict=True):  # the old values were donated
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        return logs

    def _get_arguments(self, block: StepBlock) -> tuple[State, dict[str, Tensor], np.ndarray, Tensor]:
        state = tuple([variable.value for variable in variables] for variables in self._variable_groups)
        inputs = jax.device_put(block.inputs, self._sharded_by_example) if self._sharded_by_example else block.inputs
        return state, inputs, np.asarray(len(block.steps), np.int32), self._dataset


def _run_block(
    trainer: keras.Model, state: State, inputs: dict[str, Tensor], step_count: Tensor, dataset: Tensor | None
) -> tuple[State, Logs]:
    gather = partial(jax.numpy.take, axis=0, mode="clip")

    def run_step(index: Tensor, carry: tuple[State, Logs]) -> tuple[State, Logs]:
        state, block_logs = carry
        step_inputs = {name: values[index] for name, values in inputs.items()}
        logs, state = trainer.train_step(state, assemble_batch(step_inputs, dataset, gather))
        return state, {name: values.at[index].set(logs[name]) for name, values in block_logs.items()}

    capacity = len(inputs["labels"])
    empty_logs = {name: jax.numpy.zeros((capacity, *shape)) for name, shape in trainer.get_log_shapes().items()}
    if capacity == 1:  # on a CPU, XLA runs convolutions more slowly inside a loop
        return run_step(0, (state, empty_logs))
    return jax.lax.fori_loop(0, step_count, run_step, (state, empty_logs))
