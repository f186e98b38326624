"""Finding the signatures that nearly agree with a picture's waves, without comparing every pair."""

from collections.abc import Iterator

import numpy as np

from zoo.batching import chunks, evenly_spaced, in_parallel_with_blas

_BANDS, _FEW_PAIRS, _CROWD = 8, 2**17, 2048


def agreeing(
    waves: np.ndarray, bits: np.ndarray, share: float, *, sure: float, unlike: tuple[np.ndarray, ...] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Marks the waves, and the signatures, in pairs whose signs differ for less than `share` of the waves' weight.

    Each row's weights add up to 1. With `unlike`, a number for each row of both, equal numbers make no pair.
    A pair within `sure` is always found, as it differs by no more than an even part of that in one of the bands
    (Norouzi et al. 2012). Only where thousands of signatures share a whole band are some of them passed over.
    """
    signs = np.where(bits, np.float32(1), np.float32(-1))
    asked, offered = np.zeros(len(waves), bool), np.zeros(len(bits), bool)
    rows, columns = np.flatnonzero(waves.any(1)), np.arange(len(bits))
    bands = 1 if len(rows) * len(columns) <= _FEW_PAIRS else _BANDS

    def search(band: int) -> None:
        own_waves, own_bits = (np.ascontiguousarray(each[:, band::bands].T) for each in (waves, bits))
        allowance = np.full(len(rows), sure / bands, np.float32)
        for some_rows, near in _leaves(own_waves, own_bits, rows, allowance, columns):
            near = near[evenly_spaced(len(near), _CROWD)]
            for part in chunks(some_rows, _CROWD):
                close = waves[part] @ signs[near].T > 1 - 2 * share
                if unlike:
                    close &= unlike[0][part, None] != unlike[1][near]
                asked[part[close.any(1)]] = offered[near[close.any(0)]] = True

    in_parallel_with_blas(search, range(bands))
    return asked, offered


def _leaves(
    waves: np.ndarray, bits: np.ndarray, rows: np.ndarray, allowance: np.ndarray, columns: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Parts the signatures bit by bit. A row follows its own sign, and the other too while it has weight to spend."""
    if len(rows) * len(columns) <= _FEW_PAIRS or not len(bits):
        yield rows, columns
        return
    for bit, sign in ((True, 1), (False, -1)):
        left = allowance + np.minimum(sign * waves[0, rows], 0)
        yield from _leaves(waves[1:], bits[1:], rows[left >= 0], left[left >= 0], columns[bits[0, columns] == bit])
