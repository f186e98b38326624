"""Groups that the user states, by a column or by a pattern in the paths."""

from collections.abc import Sequence

import numpy as np

from zoo import console
from zoo.data.dataset import Dataset
from zoo.data.images import digest
from zoo.data.sources.base import extract_pattern_value
from zoo.errors import ZooError, listing


def state_groups(dataset: Dataset, values: dict[str, Sequence[str]], flag: str) -> None:
    """`values` has, for each split, the group of each image. An empty one is no group."""
    without: list[str] = []
    for name, split in dataset.splits.items():
        groups = [digest(value.encode(errors="surrogateescape")) if value else -1 for value in values[name]]
        split.images.stated_groups = np.array(groups, np.int64)
        without += [split.images.describe(row) for row, group in enumerate(groups) if group < 0]
    total = sum(map(len, values.values()))
    if len(without) == total:
        raise ZooError(f"{flag} gives a group to none of the images, such as {listing(without, 3)}. Correct it.")
    if without:
        console.note(f"{flag} gives no group to {len(without):,} of {total:,} images: {listing(without)}")


def group_by_pattern(dataset: Dataset, pattern: str) -> None:
    values: dict[str, Sequence[str]] = {
        name: [extract_pattern_value(pattern, split.images.describe(row)) for row in range(len(split.images))]
        for name, split in dataset.splits.items()
    }
    state_groups(dataset, values, f"--group-pattern '{pattern:.80}'")
