"""Finding images that were made from one another: re-saved, resized, cropped, rotated, mirrored or relit."""

from collections.abc import Callable

import numpy as np

from zoo.batching import chunks, evenly_spaced, in_parallel_with_blas
from zoo.data.likeness import alignment, descriptors
from zoo.data.likeness.neighbours import FAR, class_spreads, nearest, sizes, unit

Thumbnails = Callable[[np.ndarray], np.ndarray]  # from indices
_MAX_ROUGH_DISTANCE = 0.6  # between outlines
_MAX_FINE_DISTANCE, _MIN_FINE_LIMIT = 0.27, 0.05  # the widest and the narrowest limit on the distance of detail
# Digits, signs and parts under a fixed camera all fit each other. A copy fits far better than the image's other
# candidates do: its distance is below these fractions of theirs.
_MAX_ROUGH_RATIO, _REFERENCE_QUANTILE = 0.62, 0.75  # against this quantile of all candidates
_MAX_FINE_RATIO, _REFERENCE_COUNT = 0.4, 4  # against the best of this many that fit worst
_SAMPLE_SIZE, _MIN_WARPED_FRACTION = 200, 0.03
_CHUNK_SIZE = 64
_MIN_CLASS_SIZE_FOR_SPREAD = 8


def described(describe: Callable[[np.ndarray], np.ndarray], read: Thumbnails, count: int) -> np.ndarray:
    return np.concatenate(in_parallel_with_blas(lambda rows: describe(read(rows)), chunks(np.arange(count), 256)))


def find_copies(read: Thumbnails, classes: np.ndarray, *, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of indices, and the distance within each. `classes` has a number for each image's label.

    Unless `thorough`, cropped and rotated copies are searched for everywhere only if a sample contains some.
    """
    count = len(classes)
    outlines = described(alignment.outline, read, count)
    candidates, has_same_outline = _candidates(outlines, described(descriptors.evenly_lit_palette, read, count))
    spreads = np.where(sizes(classes) >= _MIN_CLASS_SIZE_FOR_SPREAD, class_spreads(outlines, classes), FAR)

    def compare_candidates(indices: np.ndarray) -> np.ndarray:
        return _compare_candidates(read, indices, candidates[indices], outlines, spreads[indices])

    def search(indices: np.ndarray) -> np.ndarray:
        if not len(indices):
            return np.zeros((0, 3))
        matches = np.concatenate(in_parallel_with_blas(compare_candidates, chunks(indices, _CHUNK_SIZE)))
        _, _, distances, ratios = matches.T
        distance_limit = _compute_distance_limit(matches, classes, len(indices))
        return matches[(distances < distance_limit) & (ratios < _MAX_FINE_RATIO)]

    indices = np.arange(count)
    if not thorough and count > _SAMPLE_SIZE:
        warped = np.setdiff1d(search(evenly_spaced(count, _SAMPLE_SIZE))[:, 0], indices[has_same_outline])
        if len(warped) <= _MIN_WARPED_FRACTION * _SAMPLE_SIZE:
            indices = indices[has_same_outline]
    matches = search(indices)
    return matches[:, :2].astype(np.int64), matches[:, 2]


def _compare_candidates(
    read: Thumbnails, indices: np.ndarray, candidates: np.ndarray, outlines: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """Return a row for each candidate that fits roughly: both indices, the fine distance, and its ratio.

    `candidates` and `spreads` have a row for each of `indices`. The ratio is to the image's reference candidates.
    """
    rough, warps = alignment.rough_fit(read(indices), outlines[candidates])
    rough[candidates == indices[:, None]] = FAR
    rough_reference = np.minimum(np.quantile(rough.clip(max=2), _REFERENCE_QUANTILE, axis=1), spreads / 2)
    rows, columns = np.nonzero(rough < np.minimum(_MAX_ROUGH_DISTANCE, _MAX_ROUGH_RATIO * rough_reference)[:, None])
    if not len(rows):
        return np.zeros((0, 4))
    first_occurrences = np.unique(rows * len(outlines) + candidates[rows, columns], return_index=True)[1]
    rows, columns = rows[first_occurrences], columns[first_occurrences]

    def fit_finely(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        distances = alignment.fine_fit(read(indices[rows]), read(candidates[rows, columns]), warps[rows, columns])
        return np.where(rough[rows, columns] < FAR, distances, FAR)

    distances = fit_finely(rows, columns)
    close_rows = np.unique(rows[distances < _MAX_FINE_DISTANCE])
    fine_reference = np.full(len(indices), FAR)
    if len(close_rows):
        # The worst of the image's candidates, which are least likely to be further copies of it.
        is_other_image = rough[close_rows] < FAR
        references = np.argsort(np.where(is_other_image, rough[close_rows], -1), axis=1)[:, -_REFERENCE_COUNT:]
        reference_distances = fit_finely(close_rows.repeat(_REFERENCE_COUNT), references.ravel())
        fine_reference[close_rows] = reference_distances.reshape(references.shape).min(1)
    ratios = distances / fine_reference[rows].clip(1e-6)
    return np.stack([indices[rows], candidates[rows, columns], distances, ratios], 1)


def _candidates(outlines: np.ndarray, palettes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each picture, others that are alike in some way, and whether one has its very outline, however turned."""
    upright, strengths = np.concatenate([_whatever_the_turn(part) for part in chunks(outlines, 1024)], 1)
    searches = [
        nearest(outlines, 6),
        nearest(upright, 4),
        nearest(unit(strengths - strengths.mean(0)), 3),
        nearest(palettes, 7),
    ]
    positions, distances = (np.concatenate(each, 1) for each in zip(*searches, strict=True))
    return np.where(distances < FAR, positions, np.arange(len(outlines))[:, None]), distances[:, :10].min(1) < 0.3


def _whatever_the_turn(outlines: np.ndarray) -> np.ndarray:
    """Each outline turned to a standard side, and the strengths of its waves, which no turn changes."""
    turns = alignment.turned(outlines)
    standard = (turns * np.geomspace(1, 0.01, turns.shape[-1], dtype=np.float32)).sum(2).argmax(1)
    return np.stack([turns[np.arange(len(turns)), standard], np.abs(turns[:, 0]) + np.abs(turns[:, -1])])


def _compute_distance_limit(matches: np.ndarray, classes: np.ndarray, searched_count: int) -> float:
    """Return the fine distance below which a pair is a copy. Pairs with different labels show what chance gives."""
    first, second = matches[:, :2].astype(np.int64).T
    distances = matches[:, 2]
    negative_distances = np.sort(distances[(classes[first] != classes[second]) & (distances > _MIN_FINE_LIMIT / 2)])
    mislabeled_count = 4 + searched_count // 100  # some are copies nevertheless, with a wrong label
    if len(negative_distances) <= mislabeled_count:
        return _MAX_FINE_DISTANCE
    return float(np.clip(0.7 * negative_distances[mislabeled_count], _MIN_FINE_LIMIT, _MAX_FINE_DISTANCE))
