"""What a head is solved from, and how whole groups of it are left out in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from zoo.batching import chunks, evenly_spaced
from zoo.errors import CheckFailed

CHUNK = 256  # rows at a time
_MOST_IMAGES, _MOST_LOGITS, _LARGEST_GROUP = 2000, 2**23, 2048


def sample_for(images: int, classes: int, most: int = _MOST_IMAGES) -> np.ndarray:
    """The positions of as many images as time and memory allow, with a logit for every class."""
    return evenly_spaced(images, min(most, _MOST_LOGITS // classes))


@dataclass(frozen=True)
class Examples:
    features: np.ndarray  # a row for each image, perhaps memory-mapped
    labels: np.ndarray
    classes: int
    groups: np.ndarray  # images that share a number would vouch for each other, so they are left out together
    boosts: np.ndarray | None = None  # for each class, how much more its images count
    emphasis: np.ndarray | float = 1.0  # for each feature, its deviation once it is standardised

    def subset(self, rows: np.ndarray) -> Examples:
        """`rows` are in order."""
        if len(rows) == len(self.labels):
            return self
        return replace(self, features=self.features[rows], labels=self.labels[rows], groups=self.groups[rows])

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and deviation."""
        mean = self.features.mean(0, dtype=np.float64).astype(np.float32)
        squares = sum(np.square(rows - mean).sum(0, dtype=np.float64) for rows in chunks(self.features, CHUNK))
        if not np.isfinite(squares).all():
            raise CheckFailed("The base gives NaN or infinite features for these images.")
        return mean, np.sqrt(squares / len(self.features)).astype(np.float32)

    def whole_groups(self, allowed: np.ndarray, most: int = _MOST_IMAGES) -> np.ndarray:
        """The positions of a sample of groups, each of which has only `allowed` images."""
        _, which, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        fit = np.flatnonzero((np.bincount(which, ~allowed) == 0) & (sizes <= _LARGEST_GROUP))
        shuffled = np.random.default_rng(0).permutation(fit)
        before = sizes[shuffled].cumsum() - sizes[shuffled]
        return np.flatnonzero(np.isin(which, shuffled[before < min(most, _MOST_LOGITS // self.classes)]))

    def split_into_group_batches(self, allowed: np.ndarray) -> list[np.ndarray]:
        """Return the indices of all groups that have only `allowed` images, in batches of whole groups."""
        _, which, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        is_usable = (np.bincount(which, ~allowed) == 0) & (sizes <= _LARGEST_GROUP)
        batch_size = max(1, min(_MOST_IMAGES, _MOST_LOGITS // self.classes))
        indices = np.flatnonzero(is_usable[which])
        batch_numbers = ((sizes * is_usable).cumsum() // batch_size)[which[indices]]
        order = np.argsort(batch_numbers, kind="stable")
        return np.split(indices[order], np.flatnonzero(np.diff(batch_numbers[order])) + 1) if len(indices) else []


def floored(deviations: np.ndarray) -> np.ndarray:
    """What to divide features by. The floor keeps one that is seldom active from becoming noise."""
    return deviations + 0.3 * deviations.mean() + 1e-12


class Folds:
    """Groups as stacks of equal size, so that each one's small system of equations is solved in a few calls."""

    def __init__(self, groups: np.ndarray) -> None:
        _, which, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        order = np.argsort(which, kind="stable")
        self._stacks = [order[sizes[which[order]] == size].reshape(-1, size) for size in np.unique(sizes)]

    def solve(self, matrices: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        """`matrices` gives the square matrix of each row of positions."""
        return self._each(np.linalg.solve, matrices, values)

    def multiply(self, matrices: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        return self._each(np.matmul, matrices, values)

    def _each(self, operation: Any, matrices: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        results = np.empty_like(values)
        for stack in self._stacks:
            for part in chunks(stack, max(1, CHUNK // stack.shape[1])):
                results[part] = operation(matrices(part), values[part])
        return results
