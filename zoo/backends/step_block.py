"""The unit of work that the training loop hands to a backend: a block of consecutive steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from zoo.models.blocks import Tensor

Batch = tuple[dict[str, Tensor], Tensor]  # images with their augmentation parameters, and labels


@dataclass(frozen=True)
class StepBlock:
    """The inputs of consecutive training steps that share one image size.

    Attributes:
        steps: The indices of the steps in the run.
        inputs: Arrays of shape (capacity, batch_size, ...): "labels", the augmentation parameters, and either "images"
            or "indices" into `dataset`. Entries past `len(steps)` are padding, so that short blocks need no
            compilation of their own.
        seeds: One seed for each step, for a backend whose random layers keep no state in variables.
        dataset: All training images as one uint8 tensor on the device, or None if `inputs` holds the images.
    """

    steps: range
    inputs: dict[str, Tensor]
    seeds: tuple[int, ...]
    dataset: Tensor | None = None

    @property
    def capacity(self) -> int:
        return self.inputs["labels"].shape[0]

    @property
    def signature(self) -> tuple[tuple[int, ...], ...]:
        """The shapes of `inputs`. Blocks with the same signature run the same compiled program."""
        return tuple(tuple(self.inputs[name].shape) for name in sorted(self.inputs))


# Trains on a block. Returns each log as a device tensor whose first axis is the step's index in the block.
# A scalar log is the mean over the epoch so far, and only its entry for the last step is read.
TrainFunction = Callable[[StepBlock], dict[str, Tensor]]


def assemble_batch(
    step_inputs: dict[str, Tensor], dataset: Tensor | None, gather: Callable[[Tensor, Tensor], Tensor]
) -> Batch:
    """Return the argument of `train_step` for one step's slice of `StepBlock.inputs`.

    Args:
        step_inputs: The arrays of one step, without the block axis.
        dataset: The block's `dataset`.
        gather: The backend's function for `dataset[indices]`.
    """
    features = dict(step_inputs)
    labels = features.pop("labels")
    if dataset is not None:
        features["images"] = gather(dataset, features.pop("indices"))
    return features, labels
