"""Scaling a model's logits so that its probabilities match how often it is right (Guo et al. 2017).

Label smoothing leaves a model too modest, and long training too sure. No answer changes.
"""

import bisect

import numpy as np

from zoo.tasks.class_imbalance import Calibration, ClassImbalance
from zoo.tasks.numpy_ops import log_softmax

_FACTORS = np.geomspace(2**-4, 2**8, 600)
_ENOUGH_IMAGES = 50  # to overrule what is expected


def calibration(
    probabilities: np.ndarray, labels: np.ndarray, smoothing: float, imbalance: ClassImbalance | None
) -> Calibration:
    logits = np.log(probabilities.clip(1e-30))
    expected_scale = min(2, 1 + 4 * smoothing)  # runs with a smoothing of 0.1 need scales from 1 to 2.4
    if imbalance:
        return imbalance.calibrate(logits, labels, expected_scale)
    return Calibration(tempered(best_factor(logits, labels), len(labels), expected_scale))


def best_factor(
    logits: np.ndarray, labels: np.ndarray, boosts: np.ndarray | None = None, shift: np.ndarray | float = 0.0
) -> float:
    """The factor on held-out logits with the lowest `loss`. That is convex, so its slope changes sign once."""
    wanted, weights = _mean_at_labels(logits, labels, boosts), None if boosts is None else boosts[labels]

    def rising(factor: float) -> bool:
        return np.average((np.exp(log_softmax(logits * factor + shift)) * logits).sum(1), weights=weights) >= wanted

    return float(_FACTORS[bisect.bisect_left(_FACTORS, True, hi=len(_FACTORS) - 1, key=rising)])


def tempered(factor: float, images: int, expected: float) -> float:
    """A factor fitted to a few images is mostly chance, so it moves the expected one only part of the way."""
    trust = min(1, images / _ENOUGH_IMAGES)
    return factor**trust * expected ** (1 - trust)


def loss(logits: np.ndarray, labels: np.ndarray, boosts: np.ndarray | None = None) -> float:
    return -_mean_at_labels(log_softmax(logits), labels, boosts)


def _mean_at_labels(values: np.ndarray, labels: np.ndarray, boosts: np.ndarray | None) -> float:
    """With Platt's smoothing: n right answers out of n still leave a doubt of 1 in n + 2."""
    own, doubt = values[np.arange(len(labels)), labels], 1 / (len(labels) + 2)
    smoothed = (1 - doubt) * own + doubt * (values.sum(1) - own) / (values.shape[1] - 1)
    return float(np.average(smoothed, weights=None if boosts is None else boosts[labels]))
