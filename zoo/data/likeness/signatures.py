"""Perceptual signatures, which identify an image after resizing, compression or mirroring.

A signature is the signs of an image's lowest DCT coefficients (after Zauner 2010). A decoder can reconstruct a
recognizable thumbnail from it, so it is never written to a model file. Files of format 2 and the cache hold
signatures, so their formula cannot change.
"""

import numpy as np

from zoo.data.likeness import descriptors
from zoo.data.likeness.copies import described
from zoo.data.likeness.grouping import Pool
from zoo.data.likeness.signature_search import agreeing

_BIT_COUNT = 128
SIGNATURE_BYTES = _BIT_COUNT // 8
# Fractions of the coefficients' weight: at most this differs for a copy, and at least this must for any other image.
_MAX_COPY_MISMATCH = 0.03
_MIN_OTHER_MISMATCH = 0.08


def compute_signatures(pool: Pool, is_selected: np.ndarray) -> bytes:
    """Return the signatures of the selected images, except those that could match an image of another group."""
    coefficients = _compute_coefficients(pool)
    bits = coefficients > 0
    group_ids = np.unique(pool.joined("groups"), return_inverse=True)[1] * 2 + is_selected
    query_matches, signature_matches = agreeing(
        _make_queries(coefficients),
        bits,
        _MIN_OTHER_MISMATCH,
        sure=_MAX_COPY_MISMATCH,
        unlike=(np.tile(group_ids, 2), group_ids),
    )
    is_distinctive = coefficients.any(1) & ~signature_matches & ~query_matches.reshape(2, -1).any(0)
    return np.packbits(bits[is_selected & is_distinctive], axis=1).tobytes()


def match_signatures(pool: Pool, signatures: bytes) -> np.ndarray:
    """Return a mask of the pool's images that match one of `signatures`, upright or mirrored."""
    bits = np.unpackbits(np.frombuffer(signatures, np.uint8)).reshape(-1, _BIT_COUNT)
    queries = _make_queries(_compute_coefficients(pool))
    query_matches, _ = agreeing(queries, bits, _MAX_COPY_MISMATCH, sure=_MAX_COPY_MISMATCH)
    return query_matches.reshape(2, -1).any(0)


def _compute_coefficients(pool: Pool) -> np.ndarray:
    return described(lambda images: descriptors.pattern(images, _BIT_COUNT).round(), pool.thumbnails, len(pool))


def _make_queries(coefficients: np.ndarray) -> np.ndarray:
    """Return weighted signs, upright and then mirrored. A small coefficient weighs little: compression can flip it."""
    limit = np.quantile(np.abs(coefficients), 0.75, axis=1, keepdims=True).astype(np.float32)
    weights = coefficients.clip(-limit, limit)
    weights /= np.abs(weights).sum(1, keepdims=True) + 1e-6
    is_odd_horizontally = descriptors.frequencies(_BIT_COUNT)[1] % 2
    return np.concatenate([weights, np.where(is_odd_horizontally, -weights, weights)])
