"""True probabilities for a softmax model with rare classes, and the thresholds that favor those classes.

Adding the logarithm of each class's weight to the logits finds more images of the rare classes (Menon et al. 2021), but
inflates their probabilities. Dividing the probabilities by thresholds gives the same predictions without that effect.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zoo.tasks.numpy_ops import log_softmax, softmax

_MAX_COUNT_RATIO = 4  # a class is rare if the largest has over this many times as many images
# Standard deviations of the Gaussian priors, which decide when few held-out images are of a rare class.
_LOG_SCALE_DEVIATION = 0.5
_SHIFT_DEVIATION = 2.0


@dataclass(frozen=True)
class Calibration:
    """`logits * scale + shift` are the calibrated logits. `thresholds` is empty unless classes are weighted."""

    scale: np.ndarray | float
    shift: np.ndarray | float = 0.0
    thresholds: tuple[float, ...] = ()


@dataclass(frozen=True)
class ClassImbalance:
    weights: np.ndarray  # for each class, at least 1; the largest is above 1
    counts: np.ndarray  # for each class, its number of training images

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The thresholds that are equivalent to multiplying each class's probability by its weight."""
        return _make_thresholds(np.log(self.weights))

    def calibrate(self, logits: np.ndarray, labels: np.ndarray, expected_scale: float = 1.0) -> Calibration:
        """Return the calibration for the class frequencies of the training images.

        Its thresholds keep the predictions of `logits + log(weights)`, except that they favor no class by more than
        the inverse of its frequency, which is the optimum for balanced accuracy.

        Args:
            logits: Those of held-out images, without the class weights.
            labels: The class index of each of these images.
            expected_scale: The center of the prior on the scale.
        """
        log_weights = np.log(self.weights)
        scale, shift = self._fit_scale_and_shift(logits, labels, expected_scale)
        balanced_log_weights = np.log(self.counts.max() / self.counts.clip(1))
        decision_log_weights = np.clip(scale * log_weights - shift, 0, balanced_log_weights)
        return Calibration(scale, shift, _make_thresholds(decision_log_weights))

    def _fit_scale_and_shift(
        self, logits: np.ndarray, labels: np.ndarray, expected_scale: float
    ) -> tuple[float, np.ndarray]:
        """Return the maximum a posteriori scale, and a shift for each class that is proportional to its log weight.

        The rare classes share one shift parameter, since each has too few held-out images to fit its own.
        """
        from scipy.optimize import minimize  # slow to import, and balanced data never needs it

        logits = logits.astype(np.float64)
        rarity = np.log(self.weights) / np.log(self.weights.max())
        deviations = np.array([_LOG_SCALE_DEVIATION, _SHIFT_DEVIATION])
        rows = np.arange(len(labels))
        # The held-out images may have other class frequencies: a balanced validation split is common.
        sample_weights = (self.counts / self.counts.sum())[labels] * len(labels) / np.bincount(labels)[labels]

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scaled_logits = logits * expected_scale * np.exp(parameters[0])
            log_probabilities = log_softmax(scaled_logits + parameters[1] * rarity)
            residuals = np.exp(log_probabilities)
            residuals[rows, labels] -= 1
            residuals *= sample_weights[:, None]
            loss = -sample_weights @ log_probabilities[rows, labels] + np.square(parameters / deviations).sum() / 2
            gradient = np.array([np.vdot(residuals, scaled_logits), residuals.sum(0) @ rarity])
            return loss, gradient + parameters / deviations**2

        log_scale, shift = minimize(compute_loss_and_gradient, np.zeros(2), jac=True, method="BFGS").x
        return float(expected_scale * np.exp(log_scale)), shift * rarity


def compute_class_weights(counts: np.ndarray, class_weight: str | None = None) -> np.ndarray | None:
    """Return a weight of at least 1 for each class, or None if all weights are 1.

    Args:
        counts: The number of training images of each class.
        class_weight: "balanced" weights every class up to the largest one's count, and "none" weights no class.
            None weights only rare classes, up to the count at which they would not be rare.
    """
    if class_weight == "none":
        return None
    target_count = counts.max() if class_weight == "balanced" else counts.max() / _MAX_COUNT_RATIO
    weights = np.where(counts, target_count / counts.clip(1), 1).clip(1)
    return weights if weights.max() > 1 else None


def _make_thresholds(log_weights: np.ndarray) -> tuple[float, ...]:
    """Return thresholds that sum to 1 and are inversely proportional to the weights."""
    return tuple(softmax(-log_weights[None])[0].tolist())
