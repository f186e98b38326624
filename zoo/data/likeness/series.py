"""Finding series: several pictures of one object or scene, as a video, a burst or a visit to one shop gives.

No fixed distance tells a series from a class of look-alikes. So a pair must be much nearer to each other than either
is to any picture of another class, after Lowe's (2004) ratio test.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo.data.likeness.neighbours import (
    class_spreads,
    components,
    make_empty_pairs,
    nearest,
    pairs_within,
    shuffled_within,
    sizes,
    steps,
)

_NEIGHBOURS = 8
_SHUFFLED, _MOST_SHUFFLES = 2000, 20  # labels in all, and times
_LARGEST = 30  # a larger cluster of like colours is more probably a kind of thing than one thing
_PROBE, _UNIFORM = 0.85, 0.5
# The more of a dataset is in series by that ratio, the likelier a doubtful pair is one.
_SHARES, _RATIOS = (0.3, 0.65), (0.6, 0.97)
_STILL = 0.15  # the ratio for frames of a scene that hardly changes, however many they are
_MAX_ADJACENT_RATIO = 0.7  # of the class's mean distance, below which adjacent images are similar
_MIN_EXCESS_FRACTION = 0.4  # of adjacent pairs that must be similar, beyond those that chance gives
_MIN_ATTAINED_FRACTION = 0.6  # or, if that is fewer, of those that chance leaves
_MIN_LEAKING_FRACTION = 0.6  # of held-out images that must have a training image among their nearest neighbors
_CROSS_SPLIT_NEIGHBORS = 3


def by_looks(vectors: np.ndarray, classes: np.ndarray, copies: np.ndarray, *, shows_layout: bool) -> np.ndarray:
    """Pairs of positions. `copies` has a number for each set of copies, which are no evidence of series."""
    others, distances = nearest(vectors, _NEIGHBOURS)
    strangers = nearest(vectors, 1, unlike=classes)[1][:, 0]
    found = _ratios(classes, others, distances, strangers)
    found[class_spreads(vectors, classes) < _UNIFORM * strangers] = np.inf  # it is simply what the class looks like

    @functools.cache
    def by_chance() -> list[np.ndarray]:
        """With the labels shuffled, whatever still passes the test does so by chance. A small set can be lucky."""
        random, count = np.random.default_rng(0), np.clip(_SHUFFLED // len(vectors), 1, _MOST_SHUFFLES)
        shuffles = (random.permutation(classes)[copies] for _ in range(count))
        return [_ratios(each, others, distances, nearest(vectors, 1, unlike=each)[1][:, 0]) for each in shuffles]

    def pairs_below(ratios: np.ndarray, ratio: float, largest: float = _LARGEST) -> np.ndarray:
        one, rank = np.nonzero(ratios < ratio)
        pairs = np.stack([one, others[one, rank]], 1)
        return pairs[sizes(components(len(vectors), pairs))[one] <= largest]

    def share(ratios: np.ndarray, ratio: float, largest: float = _LARGEST) -> float:
        pairs = pairs_below(ratios, ratio, largest)
        return float(np.isin(copies, copies[pairs[copies[pairs[:, 0]] != copies[pairs[:, 1]]]]).mean())

    pairs, noise = [make_empty_pairs()], 1 / np.sqrt(len(np.unique(copies)))
    still = share(found, _STILL, np.inf) if shows_layout else 0
    if still > noise and still > 2 * max(share(each, _STILL, np.inf) for each in by_chance()) + noise:
        pairs.append(pairs_below(found, _STILL, np.inf))
    excess, least = share(found, _PROBE), max(_SHARES[0], 3 * noise)
    if excess >= least:
        chance = max(share(each, _PROBE) for each in by_chance())
        excess = (excess - chance) / (1 - chance + 1e-9)
    if excess >= least:
        # What grows too large at a loose ratio keeps its links at a tighter one.
        pairs += [pairs_below(found, ratio) for ratio in np.linspace(0.3, np.interp(excess, _SHARES, _RATIOS), 5)]
    return np.concatenate(pairs)


def _ratios(classes: np.ndarray, others: np.ndarray, distances: np.ndarray, strangers: np.ndarray) -> np.ndarray:
    """Each neighbour's distance, if it has the same class, over that from either to the nearest of another class."""
    strangers = strangers.clip(1e-3, 2)
    return np.where(classes[others] == classes[:, None], distances, np.inf) / np.minimum(
        strangers[:, None], strangers[others]
    )


@dataclass(frozen=True)
class _AdjacentPairs:
    """The images that are adjacent within their class, in one order, and similar by one descriptor."""

    similar_pairs: np.ndarray
    pair_count: int  # of all adjacent pairs
    chance_count: int  # of similar pairs in a random order

    @property
    def excess(self) -> int:
        return len(self.similar_pairs) - self.chance_count

    @property
    def is_significant(self) -> bool:
        # With two or three series in a class, chance alone makes many pairs similar, which limits the excess.
        min_excess = min(
            _MIN_EXCESS_FRACTION * self.pair_count, _MIN_ATTAINED_FRACTION * (self.pair_count - self.chance_count)
        )
        return self.excess > min_excess + math.sqrt(self.pair_count)


def find_pairs_by_file_order(
    descriptor_sets: Sequence[np.ndarray], classes: np.ndarray, orders: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the pairs of similar images that are adjacent in the order of capture, if they far exceed chance.

    That order is the one of `orders` that all descriptors together support most. The pairs are those of the
    descriptor that supports it most. Each of `descriptor_sets` has a row for each image.
    """
    comparisons = [[_compare_adjacent(vectors, classes, order) for vectors in descriptor_sets] for order in orders]
    best_order_results = max(comparisons, key=lambda results: sum(result.excess for result in results))
    best = max(best_order_results, key=lambda result: result.excess)
    return best.similar_pairs if best.is_significant else make_empty_pairs()


def _compare_adjacent(vectors: np.ndarray, classes: np.ndarray, order: np.ndarray) -> _AdjacentPairs:
    order = order[np.argsort(classes[order], kind="stable")]
    is_same_class = classes[order[1:]] == classes[order[:-1]]
    pairs = np.stack([order[:-1], order[1:]], 1)[is_same_class]
    distances = steps(vectors, order)[is_same_class]
    random_distances = steps(vectors, shuffled_within(classes))[is_same_class]
    class_indices = np.unique(classes[pairs[:, 0]], return_inverse=True)[1]
    mean_distances = np.bincount(class_indices, random_distances) / np.bincount(class_indices)
    limits = _MAX_ADJACENT_RATIO * mean_distances[class_indices]
    return _AdjacentPairs(pairs[distances < limits], len(pairs), int((random_distances < limits).sum()))


def find_pairs_across_splits(
    descriptor_sets: Sequence[np.ndarray], classes: np.ndarray, group_ids: np.ndarray, is_training: np.ndarray
) -> np.ndarray:
    """Return pairs of a held-out and a training image of one series, if the splits were made image by image.

    Most held-out images then have a training image among their nearest neighbors. After a split by object, those
    neighbors are their own series. `group_ids` numbers the series and copies that are known so far.
    """
    best_pairs = make_empty_pairs()
    is_candidate = (sizes(group_ids) > 1) & ~is_training
    min_count = _MIN_LEAKING_FRACTION * np.count_nonzero(~is_training)
    if is_candidate.sum() <= min_count:
        return best_pairs
    for vectors in descriptor_sets:
        neighbors, distances = nearest(vectors, _CROSS_SPLIT_NEIGHBORS)
        negative_distances = nearest(vectors, 1, unlike=classes)[1][:, 0]
        is_close = _ratios(classes, neighbors, distances, negative_distances) < _PROBE
        is_link = (is_close | (group_ids[neighbors] == group_ids[:, None])) & is_training[neighbors]
        leaking = np.flatnonzero(is_candidate & is_link.any(1))
        if len(leaking) <= min_count:
            continue
        pairs = np.stack([leaking, neighbors[leaking, is_link[leaking].argmax(1)]], 1)
        # Distinct parts under a fixed camera form a continuum, whose arbitrary pieces are much nearer to each other
        # than to another class. Real series are about as far from each other as from another class.
        joined_ids = components(len(vectors), pairs_within(group_ids), pairs)
        outside_distances = nearest(vectors, 1, unlike=joined_ids)[1][:, 0]
        if np.mean(outside_distances[leaking] < _UNIFORM * negative_distances[leaking]) > 0.5:
            return make_empty_pairs()
        best_pairs = max(best_pairs, pairs, key=len)
    return best_pairs
