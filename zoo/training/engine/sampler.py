"""Which images each step trains on."""

from __future__ import annotations

import functools

import numpy as np

from zoo.lazy import keras
from zoo.models.blocks import Tensor

# A round is selected this many steps before it starts, so that its first block can be prepared while those steps run.
_MAX_SELECTION_LEAD = 15
_HARD_FRACTION = 0.8  # of a round; the remainder is drawn at random, so that no image is left out for good
_OUTLIER_FRACTION = 0.02  # of all images: the very hardest are often mislabeled


class Sampler:
    """Shuffled passes over all images or, with `skip`, one such pass and then rounds that leave out that fraction.

    A round favors the images whose labels had the lowest likelihood when the model last trained on them, which costs
    no extra forward pass (after Jiang et al. 2019, arXiv 1910.00762, and Qin et al. 2023, arXiv 2303.04947).
    The likelihoods stay on the device until a round is selected or a checkpoint is written.
    """

    def __init__(self, image_count: int, batch_size: int, seed: int, skip: float) -> None:
        self._image_count, self._batch_size, self._seed = image_count, batch_size, seed
        self._steps_per_epoch = image_count // batch_size
        self._steps_per_round = int(self._steps_per_epoch * (1 - skip))
        self._selection_lead = min(_MAX_SELECTION_LEAD, max(1, self._steps_per_round // 4))
        self.is_mining = bool(skip) and self._steps_per_round > self._selection_lead

        tracked_count = image_count if self.is_mining else 0
        self._likelihoods = np.full(tracked_count, np.nan, np.float32)
        self._unread_likelihoods: list[tuple[range, Tensor]] = []
        # The likelihoods from which the current round and the next are selected, each at its round's index modulo 2.
        self._snapshots = np.zeros((2, tracked_count), np.float32)
        self._snapshot_rounds = np.zeros(2, np.int64)
        self._get_order = functools.lru_cache(3)(self._compute_order)

    def get_indices(self, step: int) -> tuple[np.ndarray, int]:
        """Return the indices of the step's images, and the index of their pass or round."""
        if self.is_mining and step >= self._steps_per_epoch:
            round_index, offset = self._locate_in_rounds(step)
        else:
            round_index, offset = divmod(step, self._steps_per_epoch)
        start = offset * self._batch_size
        return self._get_order(round_index)[start : start + self._batch_size], round_index

    def is_block_boundary(self, step: int) -> bool:
        """Return whether a block must end before `step`, because a round starts or is selected there."""
        return self._starts_round(step) or self._starts_round(step + self._selection_lead)

    def observe(self, steps: range, likelihoods: Tensor) -> None:
        """Record the probability of each image's label, given as a device tensor with one row for each of `steps`."""
        self._unread_likelihoods.append((steps, likelihoods))
        if self._starts_round(steps.stop + self._selection_lead):
            self._read_likelihoods()
            round_index, _ = self._locate_in_rounds(steps.stop + self._selection_lead)
            self._snapshots[round_index % 2] = self._likelihoods
            self._snapshot_rounds[round_index % 2] = round_index

    def get_state(self) -> list[np.ndarray]:
        """Return the arrays that a checkpoint must save, and restore in place."""
        self._read_likelihoods()
        return [self._likelihoods, self._snapshots, self._snapshot_rounds]

    def _read_likelihoods(self) -> None:
        for steps, likelihoods in self._unread_likelihoods:
            for step, row in zip(steps, keras.ops.convert_to_numpy(likelihoods), strict=False):  # the rest is padding
                indices, _ = self.get_indices(step)
                self._likelihoods[indices] = row
        self._unread_likelihoods.clear()

    def _starts_round(self, step: int) -> bool:
        return self.is_mining and step >= self._steps_per_epoch and self._locate_in_rounds(step)[1] == 0

    def _locate_in_rounds(self, step: int) -> tuple[int, int]:
        """Return the index of the step's round, which is 1 for the first, and the step's offset in it."""
        return divmod(step - self._steps_per_epoch + self._steps_per_round, self._steps_per_round)

    def _compute_order(self, round_index: int) -> np.ndarray:
        if not self.is_mining or round_index == 0:
            return np.random.default_rng([self._seed, 1, round_index]).permutation(self._image_count)
        assert self._snapshot_rounds[round_index % 2] == round_index, "a block was prepared too early"
        likelihoods = self._snapshots[round_index % 2]
        round_size = self._steps_per_round * self._batch_size
        outlier_count = int(_OUTLIER_FRACTION * self._image_count)
        hard_indices = np.argsort(likelihoods, kind="stable")[outlier_count:][: int(_HARD_FRACTION * round_size)]

        generator = np.random.default_rng([self._seed, 3, round_index])
        sort_keys = generator.random(self._image_count)
        sort_keys[hard_indices] -= 1
        sort_keys[np.isnan(likelihoods)] -= 1  # images that no step has used yet
        return generator.permutation(np.argsort(sort_keys)[:round_size])
