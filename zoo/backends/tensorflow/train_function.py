"""A block of training steps as one `tf.function`, on one device or under a distribution strategy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from zoo.backends.base import Hardware
from zoo.backends.cluster import shard
from zoo.backends.step_block import Batch, StepBlock, TrainFunction, assemble_batch
from zoo.lazy import keras, tf
from zoo.models.blocks import Tensor


def make_train_function(trainer: keras.Model, hardware: Hardware, sample_blocks: Sequence[StepBlock]) -> TrainFunction:
    """Return a function that is traced once. With XLA, it is compiled once for each image size."""
    capacity, dataset = sample_blocks[0].capacity, sample_blocks[0].dataset

    def run_step(step_inputs: dict[str, Tensor], dataset: Tensor | None) -> dict[str, Tensor]:
        batch = assemble_batch(step_inputs, dataset, _gather)
        return _run_on_replicas(trainer, hardware, batch) if hardware.distribution else trainer.train_step(batch)

    def run_block(inputs: dict[str, Tensor], step_count: Tensor, dataset: Tensor | None = None) -> dict[str, Tensor]:
        if capacity == 1:
            logs = run_step({name: tf.squeeze(values, 0) for name, values in inputs.items()}, dataset)
            return {name: tf.expand_dims(value, 0) for name, value in logs.items()}

        def run_iteration(index: Tensor, block_logs: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
            step_inputs = {name: _select_step(values, index) for name, values in inputs.items()}
            logs = run_step(step_inputs, dataset)
            return index + 1, {
                name: tf.tensor_scatter_nd_update(values, [[index]], [logs[name]])
                for name, values in block_logs.items()
            }

        empty_logs = {name: tf.zeros((capacity, *shape)) for name, shape in trainer.get_log_shapes().items()}
        _, block_logs = tf.while_loop(
            lambda index, _: index < step_count, run_iteration, (0, empty_logs), parallel_iterations=1
        )
        return block_logs

    input_specs = {
        name: _make_common_spec([block.inputs[name] for block in sample_blocks]) for name in sample_blocks[0].inputs
    }
    signature = [input_specs, tf.TensorSpec((), "int32")]
    if dataset is not None:
        signature.append(tf.TensorSpec.from_tensor(dataset))
    function = tf.function(run_block, signature, autograph=False, jit_compile=hardware.xla)
    function.get_concrete_function()  # tracing in a call would make several short runs warn of retracing

    def train(block: StepBlock) -> dict[str, Tensor]:
        resident_images = () if block.dataset is None else (block.dataset,)
        return function(block.inputs, len(block.steps), *resident_images)

    return train


def _make_common_spec(arrays: Sequence[Tensor]) -> Any:
    """Return a `TensorSpec` that leaves open the dimensions in which `arrays` differ."""
    dimensions = zip(*(array.shape for array in arrays), strict=True)
    return tf.TensorSpec([sizes[0] if len(set(sizes)) == 1 else None for sizes in dimensions], arrays[0].dtype)


def _select_step(values: Tensor, index: Tensor) -> Tensor:
    return _gather(values, index) if values.dtype == tf.uint8 else tf.gather(values, index)


def _gather(images: Tensor, indices: Tensor) -> Tensor:
    """Only XLA gathers uint8 on a GPU. TensorFlow's own kernel would copy all of `images` to the host."""
    return tf.function(tf.gather, autograph=False, jit_compile=True)(images, indices)


def _run_on_replicas(trainer: keras.Model, hardware: Hardware, batch: Batch) -> dict[str, Tensor]:
    """Run one step on this worker's `batch`. Scalar logs are averaged, and per-example logs are concatenated."""
    strategy = hardware.distribution
    _, worker_count = shard()
    local_replica_count = hardware.replicas // worker_count
    replica_batch_size = batch[1].shape[0] // local_replica_count

    def slice_batch(context: Any) -> Batch:
        start = context.replica_id_in_sync_group % local_replica_count * replica_batch_size
        return keras.tree.map_structure(lambda values: values[start : start + replica_batch_size], batch)

    logs = strategy.run(trainer.train_step, args=(strategy.experimental_distribute_values_from_function(slice_batch),))
    combined_logs = {}
    for name, shape in trainer.get_log_shapes().items():
        if shape:
            combined_logs[name] = tf.ensure_shape(strategy.gather(logs[name], axis=0), shape)
        else:
            combined_logs[name] = strategy.reduce("MEAN", logs[name], axis=None)
    return combined_logs
