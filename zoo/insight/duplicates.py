"""A dataset's copies and leaks, as pairs that a person can look at."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zoo.data.dataset import Dataset, Split
from zoo.data.likeness.grouping import Pool, find_links

_COPIES = ("identical", "near copy")


@dataclass(frozen=True)
class Located:
    split: Split
    position: int

    @property
    def name(self) -> str:
        return self.split.describe(self.position)

    def label(self, class_names: tuple[str, ...]) -> str:
        return self.split.task.text(self.split.labels[self.position], class_names)


@dataclass(frozen=True)
class Pair:
    one: Located  # in the later split, if they are in two
    other: Located
    relation: str  # "identical", "near copy", "same group" or "same series"
    labels_differ: bool

    @property
    def is_leak(self) -> bool:
        return self.one.split is not self.other.split


def find_pairs(dataset: Dataset, *, thorough: bool) -> list[Pair]:
    """Those whose labels differ come first, then the closest. An image heads one duplicate and one leak at most."""
    pool = Pool(dataset)
    links = find_links(dataset, pool, thorough=thorough)
    trains = pool.in_training
    stated = pool.joined("stated_groups")
    first_in_training = dict(zip(stated[trains][::-1].tolist(), np.flatnonzero(trains)[::-1].tolist(), strict=True))
    shared = [
        (row, first_in_training[stated[row]])
        for row in np.flatnonzero(~trains & (stated >= 0))
        if stated[row] in first_in_training
    ]
    kinds = {
        "identical": links.identical,
        "near copy": links.copies[np.argsort(links.distances, kind="stable")],
        "same group": np.array(shared, np.int64).reshape(-1, 2),
        "same series": links.series if links.is_split_per_image else links.series[:0],
    }
    pairs: dict[tuple[int, bool], Pair] = {}
    for relation, rows in kinds.items():
        for ends in rows.tolist():
            other, one = sorted(ends, key=lambda row: (not trains[row], row))
            labels_differ = relation in _COPIES and bool(pool.classes[one] != pool.classes[other])
            pair = Pair(Located(*pool.locate(one)), Located(*pool.locate(other)), relation, labels_differ)
            if pair.is_leak or relation in _COPIES:
                pairs.setdefault((one, pair.is_leak), pair)
    return sorted(pairs.values(), key=lambda pair: not pair.labels_differ)
