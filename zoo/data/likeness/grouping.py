"""The groups of a dataset: pictures that must not be on both sides of a split."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from zoo.data import cache
from zoo.data.dataset import Dataset, Split, split_role
from zoo.data.likeness import alignment, descriptors, series
from zoo.data.likeness.copies import described, find_copies
from zoo.data.likeness.neighbours import components, make_empty_pairs, pairs_within, sizes

_SEARCH_VERSION = 3  # part of the cache key: raise it when a search gives other results
_MAX_DIGITS = 20  # of a number in a file name, for sorting
_MIN_CONTRAST = 0.5  # gray levels: below this, a thumbnail's pattern is only rounding error
_MOST_ARRAYS_SEARCHED = 20_000
_NEARLY_ALL = 0.88  # of a class: such a series is more probably what its pictures look like
_MANY = 5000  # pictures, past which their palettes are shortened to save time and memory


class Pool:
    """The labelled splits of a dataset, one after another."""

    def __init__(self, dataset: Dataset) -> None:
        self.splits = {name: split for name, split in dataset.splits.items() if split.labelled}
        self.owners = np.repeat(np.arange(len(self.splits)), [len(split) for split in self.splits.values()])
        self.positions = np.concatenate([np.arange(len(split)) for split in self.splits.values()])
        roles = [split_role(name) for name in self.splits]
        self.in_training = self.owners == (roles.index("train") if "train" in roles else 0)
        labels = self.joined("labels")
        if labels.ndim > 1:  # a number for each set of labels
            labels = np.unique(np.packbits(labels > 0, 1), axis=0, return_inverse=True)[1].ravel()
        self.classes = labels
        self.has_stated_groups = bool((self.joined("stated_groups") >= 0).any())

    def __len__(self) -> int:
        return len(self.owners)

    def joined(self, attribute: str) -> np.ndarray:
        return np.concatenate([getattr(split, attribute) for split in self.splits.values()])

    def parted(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[self.owners == owner] for owner, name in enumerate(self.splits)}

    def locate(self, row: int) -> tuple[Split, int]:
        return list(self.splits.values())[self.owners[row]], int(self.positions[row])

    def thumbnails(self, rows: np.ndarray) -> np.ndarray:
        sources = [(split.images.thumbnails, split.rows) for split in self.splits.values()]
        found = np.empty((len(rows), *sources[0][0].shape[1:]), np.uint8)
        for owner, (thumbnails, own_rows) in enumerate(sources):
            wanted = self.owners[rows] == owner
            found[wanted] = thumbnails[own_rows[self.positions[rows[wanted]]]]
        return found


@dataclass(frozen=True)
class Links:
    """Pairs of a pool's indices."""

    identical: np.ndarray
    stated: np.ndarray
    copies: np.ndarray = field(default_factory=make_empty_pairs)
    distances: np.ndarray = field(default_factory=partial(np.zeros, 0))  # of the copies
    series: np.ndarray = field(default_factory=make_empty_pairs)
    unsplit_classes: np.ndarray = field(default_factory=partial(np.zeros, 0))  # those that seem to be one series each
    is_split_per_image: bool = False  # whether the dataset's own splits ignore its series, which then override them


def is_published(dataset: Dataset) -> bool:
    """A benchmark's own splits stay as they are, so that its scores compare with everyone else's."""
    large = sum(map(len, dataset.splits.values())) > _MOST_ARRAYS_SEARCHED
    is_benchmark = dataset.kind == "tfds" or (dataset.kind == "arrays" and large)
    return is_benchmark and bool(dataset.with_role("test") or dataset.with_role("validation"))


def grouped(dataset: Dataset) -> Dataset:
    """The dataset with each split's `copies` and `groups`, and with the reason for them."""
    if dataset.grouping is not None or not any(split.labelled for split in dataset.splits.values()):
        return dataset
    pool = Pool(dataset)
    if is_published(dataset) and not pool.has_stated_groups:
        return replace(dataset, grouping="")
    links, digests = find_links(dataset, pool), pool.joined("digests")
    binding_pairs = [links.identical, links.stated, links.copies]
    is_crossing = pool.owners[links.series[:, 0]] != pool.owners[links.series[:, 1]]
    if links.is_split_per_image:
        binding_pairs.append(links.series)
    copies = pool.parted(_keys(components(len(pool), *binding_pairs), digests))
    groups = pool.parted(_keys(components(len(pool), *binding_pairs, links.series[~is_crossing]), digests))
    splits = {name: replace(pool.splits[name], found=np.stack([copies[name], groups[name]], 1)) for name in copies}
    return replace(dataset.with_splits(splits), grouping=_describe_groups(links, pool))


def find_links(dataset: Dataset, pool: Pool, *, thorough: bool = False) -> Links:
    """Return the pairs of images that belong together. Stated groups replace the search for copies and series.

    With `thorough`, for an audit, copies are searched for in full even then.
    """
    identical, stated = pairs_within(pool.joined("digests")), pairs_within(pool.joined("stated_groups"))
    if pool.has_stated_groups and not thorough:
        return Links(identical, stated)
    orders = [] if pool.has_stated_groups else _get_capture_orders(pool, dataset.kind)
    sources = [(split.images.fingerprint, split.rows.tobytes()) for split in pool.splits.values()]
    inputs = [array.tobytes() for array in (pool.classes, pool.in_training, *orders)]
    name = cache.name("links", _SEARCH_VERSION, sources, inputs, thorough)
    return Links(identical, stated, **cache.table(name, lambda: _search(pool, identical, orders, thorough)))


def _search(pool: Pool, identical: np.ndarray, orders: list[np.ndarray], thorough: bool) -> dict[str, Any]:
    """Return the fields of `Links` that come from thumbnails. Without `orders`, series are not searched for."""
    # The searches draw samples by index, so they get the images in an order that follows from their content.
    rows = np.lexsort((pool.classes, pool.joined("digests")))
    indices, classes = np.argsort(rows), pool.classes[rows]

    def read(sorted_indices: np.ndarray) -> np.ndarray:
        return pool.thumbnails(rows[sorted_indices])

    # All blank images match each other, which is no evidence of a common origin.
    has_content = described(descriptors.compute_contrast, read, len(pool)) >= _MIN_CONTRAST
    copies, distances = find_copies(read, classes, thorough=thorough)
    is_informative = has_content[copies].all(1)
    copies, distances = copies[is_informative], distances[is_informative]
    result: dict[str, Any] = {"copies": rows[copies], "distances": distances}
    if not orders:
        return result
    bin_count = 1024 if len(pool) <= _MANY else 211
    palettes = described(partial(descriptors.palette, most_bins=bin_count), read, len(pool))
    outlines = described(alignment.outline, read, len(pool))
    textures = described(descriptors.compute_texture, read, len(pool))
    copy_pairs = np.concatenate([indices[identical], copies])
    copy_ids, is_training = components(len(pool), copy_pairs), pool.in_training[rows]
    pair_sets = [
        series.find_pairs_by_file_order([palettes, outlines, textures], classes, [indices[order] for order in orders]),
        series.by_looks(palettes, classes, copy_ids, shows_layout=False),
        series.by_looks(outlines, classes, copy_ids, shows_layout=True),
    ]
    pair_sets = [pairs[has_content[pairs].all(1)] for pairs in pair_sets]
    pairs, unsplit_classes = _join_pair_sets(classes, is_training, copy_pairs, pair_sets)
    group_ids = components(len(pool), copy_pairs, pairs)
    crossing_pairs = series.find_pairs_across_splits([palettes, outlines], classes, group_ids, is_training)
    pairs, _ = _join_pair_sets(classes, is_training, copy_pairs, [pairs, crossing_pairs])
    return result | {
        "series": rows[pairs],
        "unsplit_classes": unsplit_classes,
        "is_split_per_image": len(crossing_pairs) > 0,
    }


def _join_pair_sets(
    classes: np.ndarray, is_training: np.ndarray, copy_pairs: np.ndarray, pair_sets: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the union of `pair_sets`, and the classes that seem to be a single series.

    A set is skipped in a class that it would merge into one group, so it does not cancel what the others found.
    """
    accepted_pairs = make_empty_pairs()
    merged_classes = np.zeros(0, np.int64)
    for pairs in pair_sets:
        group_ids = components(len(classes), copy_pairs, accepted_pairs, pairs)
        pair_classes = classes[pairs[:, 0]]
        is_skipped = np.isin(pair_classes, _find_uniform_classes(classes[is_training], group_ids[is_training]))
        merged_classes = np.union1d(merged_classes, pair_classes[is_skipped])
        accepted_pairs = np.concatenate([accepted_pairs, pairs[~is_skipped]])
    group_ids = components(len(classes), copy_pairs, accepted_pairs)
    is_grouped = sizes(group_ids) > 1
    grouped_classes = classes[is_grouped]
    is_mostly_grouped = 2 * sizes(grouped_classes) > sizes(classes)[is_grouped]
    return accepted_pairs, np.setdiff1d(merged_classes, grouped_classes[is_mostly_grouped])


def _find_uniform_classes(classes: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the classes with nearly all of their images in one group, which leaves none to hold out."""
    together = sizes(np.unique(np.stack([classes, group_ids], 1), axis=0, return_inverse=True)[1].ravel())
    return np.unique(classes[(together >= _NEARLY_ALL * sizes(classes)) & (together > 1)])


def _get_capture_orders(pool: Pool, source_type: str) -> list[np.ndarray]:
    """Return the orders in which the images may have been captured, as indices.

    Files are sorted by name, with frame9 before frame10, and by the last number in the name, which is often a counter
    or a time. A table's files keep the order of its rows as the first.
    """
    if source_type not in ("folder", "table"):
        return [np.arange(len(pool))]
    names = [split.describe(index) for split in pool.splits.values() for index in range(len(split))]
    padded_names = [re.sub(r"\d+", lambda number: number[0].zfill(_MAX_DIGITS), name) for name in names]
    last_numbers = ["".join(re.findall(r"\d+", PurePosixPath(name).stem)[-1:]) for name in padded_names]
    first_order = np.arange(len(pool))
    if source_type == "folder":
        first_order = np.array(sorted(range(len(pool)), key=padded_names.__getitem__))
    return [first_order, np.array(sorted(first_order.tolist(), key=last_numbers.__getitem__))]


def _keys(groups: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """A number for each group that follows from its content alone. For one picture, it is its digest."""
    keys, first = np.zeros(groups.max() + 1, np.int64), np.unique(digests, return_index=True)[1]
    np.bitwise_xor.at(keys, groups[first], digests[first])
    return keys[groups]


def _describe_groups(links: Links, pool: Pool) -> str:
    """Return the run's message on the groups, which is empty if there are none."""
    copied = np.union1d(links.identical, links.copies)
    members = {
        "share a stated group": np.unique(links.stated),
        "are copies of one another": copied,
        "seem to come in series, such as frames of one object, being far more alike than the rest": np.setdiff1d(
            links.series, copied
        ),
    }
    counts = [f"{len(indices):,} {relation}" for relation, indices in members.items() if len(indices)]
    sentences = [f"Of {len(pool):,} images, {'; '.join(counts)}."] if counts else []
    group_ids = components(len(pool), links.series)
    leaking_count = np.isin(group_ids[~pool.in_training], group_ids[pool.in_training]).sum()
    if leaking_count and not links.is_split_per_image:
        sentences.append(
            f"The dataset's own splits are kept, though {leaking_count:,} of their held-out images resemble a training "
            "series. If those show the same objects, state the groups with --group-key or --group-pattern."
        )
    elif counts:
        sentences.append("Each group stays on one side.")
    if len(links.unsplit_classes):
        sentences.append(
            f"In {len(links.unsplit_classes):,} of the classes, all images look alike. "
            "If they show one object, the score says nothing of new ones."
        )
    return " ".join(sentences)
