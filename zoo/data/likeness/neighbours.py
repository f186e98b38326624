"""Nearest neighbours among unit vectors, in time that grows as n log n."""

from collections.abc import Iterator

import numpy as np

from zoo.batching import in_parallel_with_blas

FAR = np.float32(np.inf)  # the distance to a neighbour that does not exist
_MOST_EXACT, _LEAF, _TREES = 2048, 400, 4


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-6)


def distance(cosines: np.ndarray) -> np.ndarray:
    return np.sqrt((2 - 2 * cosines).clip(0))


def nearest(vectors: np.ndarray, count: int, *, unlike: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For each vector, the positions of `count` others and their distances, the nearest first.

    With `unlike`, a number for each vector, its neighbours are those with another number.
    The search is exact for small sets. Large ones are searched within the leaves of a few random-projection trees
    (Dasgupta and Freund 2008), which seldom part a close pair in every tree.
    """
    trees = 1 if len(vectors) <= _MOST_EXACT else _TREES
    positions = np.zeros((len(vectors), trees, count), np.int32)
    cosines = np.full(positions.shape, -FAR)

    def search(tree: int) -> None:
        everything = np.arange(len(vectors))
        for leaf in _leaves(vectors, everything, np.random.default_rng(tree)) if trees > 1 else [everything]:
            products, rows = vectors[leaf] @ vectors[leaf].T, np.arange(len(leaf))
            if unlike is None:
                np.fill_diagonal(products, -FAR)
            else:
                np.putmask(products, unlike[leaf, None] == unlike[leaf], -FAR)
            for rank in range(min(count, len(leaf))):  # for so few, quicker than a partial sort
                best = products.argmax(1)
                positions[leaf, tree, rank], cosines[leaf, tree, rank] = leaf[best], products[rows, best]
                products[rows, best] = -FAR

    in_parallel_with_blas(search, range(trees))
    return _best_of(positions.reshape(len(vectors), -1), cosines.reshape(len(vectors), -1), count)


def _leaves(points: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= _LEAF:
        yield rows
        return
    one, other = points[random.choice(rows, (2, 8))].sum(1)
    order = np.argpartition(points[rows] @ (one - other), len(rows) // 2)
    for half in np.split(rows[order], [len(rows) // 2]):
        yield from _leaves(points, half, random)


def _best_of(positions: np.ndarray, cosines: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Several trees may have found the same neighbour."""
    order = np.argsort(np.where(cosines > -FAR, positions, -1), 1)
    positions, cosines = np.take_along_axis(positions, order, 1), np.take_along_axis(cosines, order, 1)
    cosines[:, 1:][(positions[:, 1:] == positions[:, :-1]) & (cosines[:, :-1] > -FAR)] = -FAR
    best = np.argsort(-cosines, 1, kind="stable")[:, :count]
    return np.take_along_axis(positions, best, 1), distance(np.take_along_axis(cosines, best, 1))


def make_empty_pairs() -> np.ndarray:
    return np.zeros((0, 2), np.int64)


def components(count: int, *pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, shared by those that a chain of pairs joins."""
    one, other = np.concatenate([make_empty_pairs(), *pairs]).T
    roots = np.arange(count)
    while (roots[one] != roots[other]).any():
        ends = roots[one], roots[other]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def sizes(groups: np.ndarray) -> np.ndarray:
    """For each item, how many are in its group."""
    _, which, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return counts[which]


def pairs_within(values: np.ndarray) -> np.ndarray:
    """Pairs of positions that join all equal values. A negative value joins nothing."""
    order = np.argsort(values, kind="stable")
    joined = (values[order[1:]] == values[order[:-1]]) & (values[order[1:]] >= 0)
    return np.stack([order[:-1][joined], order[1:][joined]], 1)


def class_spreads(vectors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each vector, the median distance between random pairs of its class. FAR if it is alone."""
    order = shuffled_within(classes)
    apart = np.append(steps(vectors, order), FAR)
    starts = np.unique(classes[order], return_index=True)[1]
    medians = [np.median(part[:-1]) if len(part) > 1 else FAR for part in np.split(apart, starts[1:])]
    return np.array(medians)[np.unique(classes, return_inverse=True)[1]]


def shuffled_within(classes: np.ndarray) -> np.ndarray:
    """All positions, class by class, and at random within each."""
    return np.lexsort((np.random.default_rng(0).random(len(classes)), classes))


def steps(vectors: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The distance from each vector to the next, in that order."""
    pieces = (vectors[order[start : start + 4097]] for start in range(0, len(order), 4096))
    return np.concatenate([np.linalg.norm(piece[1:] - piece[:-1], axis=1) for piece in pieces])
