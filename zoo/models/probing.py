"""A few made-up pictures, on which models are tried and compared."""

from __future__ import annotations

import numpy as np

from zoo.lazy import keras
from zoo.resize import Shape


def pictures(shape: Shape, count: int = 2) -> np.ndarray:
    """Smooth, and ever fainter. Noise would push a trained model to outputs so extreme that errors hide."""
    random = np.random.default_rng(0)
    contrast = 0.7 ** np.arange(count).reshape(-1, 1, 1, 1)
    coarse = random.uniform(0, 255, (count, shape[2], 6, 6)) * contrast

    def stretch(side: int) -> np.ndarray:
        return (1 - np.abs(np.linspace(0, 5, side)[:, None] - np.arange(6))).clip(0)

    return np.ascontiguousarray(np.moveaxis(stretch(shape[0]) @ coarse @ stretch(shape[1]).T, 1, -1), np.uint8)


def answers(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """What stock Keras gives, with nothing traced or replaced."""
    from zoo import backends

    with (backend := backends.current()).true_float32(), backend.without_gradients():
        outputs = backend.call_model(model, images.astype(np.float32))
    return keras.ops.convert_to_numpy(outputs).astype(np.float32)


def sums_to_one(outputs: np.ndarray) -> bool:
    return outputs.shape[-1] > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=0.02)


def agree(expected: np.ndarray, found: np.ndarray, *, exact: bool = True) -> bool:
    """Whether two models' outputs differ by rounding alone: that of float32 if `exact`, else that of 16 bits."""
    if expected.shape != found.shape or not np.array_equal(np.isfinite(expected), np.isfinite(found)):
        return False
    expected, found = (np.nan_to_num(each, posinf=0, neginf=0).astype(np.float64) for each in (expected, found))
    if sums_to_one(expected):  # two sure answers look alike until their small probabilities are compared
        expected, found = (np.log(each.clip(1e-30 if exact else 1e-4)) for each in (expected, found))
    gap, size = (np.sqrt(np.mean(each**2)) for each in (found - expected, expected))
    return gap <= (1e-3 * size + 1e-5 if exact else 0.1 * size + 0.05)
