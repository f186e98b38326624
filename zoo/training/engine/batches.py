"""The training batches, in blocks of steps. Each batch is a function of the seed, its step and the sampler alone."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np

from zoo.backends.base import Hardware
from zoo.backends.cluster import shard
from zoo.backends.step_block import StepBlock
from zoo.batching import in_parallel
from zoo.data.dataset import Split
from zoo.errors import ZooError
from zoo.models.blocks import Tensor
from zoo.resize import Resize
from zoo.training.config.resolving import Config
from zoo.training.engine import augment
from zoo.training.engine.sampler import Sampler

MAX_BLOCK_STEPS = 32  # on a GPU, between synchronizations with the host
# Fractions of the GPU's memory: for a dataset that is kept on the device, and otherwise for the images of one block.
_MAX_DATASET_FRACTION = 0.2
_MAX_BLOCK_FRACTION = 0.02
_MAX_BLOCK_BYTES = 2**28


class TrainingBatchSource:
    """Every batch is full: the few images left over in an epoch differ from one epoch to the next."""

    def __init__(
        self, split: Split, resize: Resize, config: Config, hardware: Hardware, *, is_stepwise: bool = False
    ) -> None:
        """With `is_stepwise`, each block has one step, so that callbacks run after every step."""
        self._split, self._resize, self._config, self._hardware = split, resize, config, hardware
        self.batch_size = min(config.batch_size, len(split)) // hardware.replicas * hardware.replicas
        if self.batch_size < 2 * hardware.replicas:
            raise ZooError(f"{hardware.replicas} devices need a batch of at least {2 * hardware.replicas} images.")
        config.augment.require_fit(resize.shape)
        self.steps_per_epoch = len(split) // self.batch_size
        self.total_steps = self.steps_per_epoch * config.epochs
        self.sampler = Sampler(len(split), self.batch_size, config.seed, config.skip)
        self._read_images = split.reader(resize)
        self._starts_mirrored = np.random.default_rng([config.seed, 0]).random(len(split)) < 0.5

        worker_index, worker_count = shard() if hardware.distribution else (0, 1)
        worker_batch_size = self.batch_size // worker_count
        self._worker_slice = slice(worker_index * worker_batch_size, (worker_index + 1) * worker_batch_size)

        image_bytes = resize.area * resize.channels
        self._is_resident = hardware.on_gpu and len(split) * image_bytes <= _MAX_DATASET_FRACTION * hardware.memory
        self._capacity = 1 if is_stepwise or not hardware.on_gpu else min(MAX_BLOCK_STEPS, self.steps_per_epoch)
        if not self._is_resident:
            block_bytes = min(_MAX_BLOCK_BYTES, _MAX_BLOCK_FRACTION * hardware.memory)
            self._capacity = max(1, min(self._capacity, int(block_bytes / (worker_batch_size * image_bytes))))

    def iter_blocks(self, first_step: int) -> Generator[StepBlock]:
        """Yield the blocks from `first_step` to the end of the run.

        Exactly one block is prepared ahead, on a thread. The sampler selects a round early enough for that, if the
        caller passes each block's likelihoods to it before taking the next block.
        """
        with ThreadPoolExecutor(1) as executor:
            yield from executor.map(self._prefetch_block, self._iter_block_steps(first_step), buffersize=1)

    def make_sample_blocks(self) -> list[StepBlock]:
        """Return a block for each image size of the run, for a backend to compile."""
        indices = np.arange(self.batch_size)
        blocks = [
            self._stack_steps(range(1), [self._make_inputs(indices, 0, 0, scale)])
            for scale in dict.fromkeys(self._config.grow or (None,))
        ]
        return list({block.signature: self._transfer_block(block) for block in blocks}.values())

    def make_step_inputs(self, step: int) -> dict[str, np.ndarray]:
        """Return this worker's part of the step's batch, with the keys of `StepBlock.inputs`."""
        indices, round_index = self.sampler.get_indices(step)
        return self._make_inputs(indices, round_index, step, self._get_scale(step))

    def _make_inputs(
        self, indices: np.ndarray, round_index: int, step: int, scale: float | None
    ) -> dict[str, np.ndarray]:
        generator = np.random.default_rng([self._config.seed, 2, step])
        # Mirroring each image in every other pass shows both sides sooner than random flips would (Jordan 2024).
        is_mirrored = self._starts_mirrored[indices] ^ bool(round_index % 2)
        parameters = augment.sample_parameters(
            self._config.augment, generator, is_mirrored, self._resize.shape[:2], scale
        )
        inputs = {name: values[self._worker_slice] for name, values in parameters.items()}
        indices = indices[self._worker_slice]
        inputs["labels"] = self._split.labels[indices]
        if self._is_resident:
            inputs["indices"] = indices.astype(np.int32)
        else:
            inputs["images"] = self._read_images(indices)
        return inputs

    def _get_scale(self, step: int) -> float | None:
        scales = self._config.grow
        return scales[step * len(scales) // self.total_steps] if scales else None

    def _iter_block_steps(self, first_step: int) -> Iterator[range]:
        start = first_step
        for step in range(first_step + 1, self.total_steps + 1):
            is_boundary = (
                step - start == self._capacity
                or step % self.steps_per_epoch == 0
                or self._get_scale(step) != self._get_scale(start)
                or self.sampler.is_block_boundary(step)
            )
            if is_boundary:
                yield range(start, step)
                start = step

    def _prefetch_block(self, steps: range) -> StepBlock:
        has_parallel_reads = not self._is_resident and len(steps) > 1
        step_inputs = (in_parallel if has_parallel_reads else map)(self.make_step_inputs, steps)
        return self._transfer_block(self._stack_steps(steps, list(step_inputs)))

    def _stack_steps(self, steps: range, step_inputs: list[dict[str, np.ndarray]]) -> StepBlock:
        inputs = {}
        for name, first_values in step_inputs[0].items():
            inputs[name] = np.zeros((self._capacity, *first_values.shape), first_values.dtype)
            np.stack([values[name] for values in step_inputs], out=inputs[name][: len(steps)])
        seeds = tuple(hash((self._config.seed, step)) % 2**32 for step in steps)
        return StepBlock(steps, inputs, seeds, self._resident_images)

    def _transfer_block(self, block: StepBlock) -> StepBlock:
        if not self._hardware.on_gpu:
            return block
        to_device = self._hardware.backend.to_device
        return replace(block, inputs={name: to_device(values) for name, values in block.inputs.items()})

    @cached_property
    def _resident_images(self) -> Tensor | None:
        if not self._is_resident:
            return None
        return self._hardware.backend.to_device(self._read_images(np.arange(len(self._split))))
