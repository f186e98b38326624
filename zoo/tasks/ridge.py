"""Ridge regression on fixed features: one eigendecomposition gives exact left-out answers at any strength."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from zoo.batching import chunks, evenly_spaced
from zoo.tasks.examples import CHUNK, Examples, Folds, floored
from zoo.tasks.numpy_ops import inverse_factor

STRENGTHS = np.logspace(-3, 1.5, 10)  # times the features' total variance
_MOST_DIRECTIONS = 3072  # past so many images and features, the head lies in the span of that many images


class Ridge:
    def __init__(self, examples: Examples, class_sums: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        """`class_sums(rows, labels)` adds up the rows of each class."""
        self._examples, (count, width) = examples, examples.features.shape
        self._mean, deviations = examples.moments
        self._scale = (examples.emphasis / floored(deviations)).astype(np.float32)
        self._total = max(float(np.square(self._scale * deviations).sum()), 1e-12)
        self._span: np.ndarray | None = None  # standardised images, of which the directions are then mixtures
        self._known: np.ndarray | None = None  # every image's projection, where that comes free
        if width <= min(count, _MOST_DIRECTIONS):
            self._variances, self._directions = _eigen(sum(x.T @ x for x in self._standard_chunks()))
        elif count <= _MOST_DIRECTIONS:  # the same directions, from the smaller matrix
            self._span = self._standard(examples.features)
            self._variances, vectors = _eigen(self._span @ self._span.T)
            self._directions, self._known = vectors / np.sqrt(self._variances), vectors * np.sqrt(self._variances)
        else:  # Nyström's method (Williams and Seeger 2001)
            self._span = self._standard(examples.features[evenly_spaced(count, _MOST_DIRECTIONS)])
            jitter = np.float32(1e-3 * self._total) * np.eye(len(self._span), dtype=np.float32)
            self._directions = inverse_factor(self._span @ self._span.T + jitter).T
            self._variances, vectors = _eigen(sum(x.T @ x for x in map(self._projected, self._standard_chunks())))
            self._directions = self._directions @ vectors
        if self._known is None:
            sums = sum(map(class_sums, self._standard_chunks(), chunks(examples.labels, CHUNK), strict=True))
            self._correlations = self._projected(np.asarray(sums, np.float32)).T
        else:
            self._correlations = class_sums(self._known, examples.labels).T.astype(np.float32)
        counts = sum(class_sums(np.ones((len(part), 1), np.float32), part) for part in chunks(examples.labels, CHUNK))
        self._priors = np.ravel(counts).astype(np.float64) / count

    def _standard(self, rows: np.ndarray) -> np.ndarray:
        centred = np.subtract(rows, self._mean, dtype=np.float32)
        return np.multiply(centred, self._scale, out=centred)

    def _projected(self, standard: np.ndarray) -> np.ndarray:
        return (standard if self._span is None else standard @ self._span.T) @ self._directions

    def _standard_chunks(self) -> Iterator[np.ndarray]:
        return map(self._standard, chunks(self._examples.features, CHUNK))

    def leaving_out(self, rows: np.ndarray, targets: np.ndarray) -> Callable[[float], np.ndarray]:
        """For some whole groups, the function from a strength to the scores that each image gets without its group."""
        features, count = self._examples.features, len(self._examples.features)
        if self._known is None:
            projected = np.concatenate(
                [self._projected(self._standard(features[part])) for part in chunks(rows, CHUNK)]
            )
        else:
            projected = self._known[rows]
        folds = Folds(self._examples.groups[rows])

        def scores(strength: float) -> np.ndarray:
            shrink = 1 / (self._variances + np.float32(strength * self._total))

            def without_leverage(members: np.ndarray) -> np.ndarray:
                own = projected[members]
                return np.eye(members.shape[1]) - (own * shrink) @ own.transpose(0, 2, 1) - 1 / count

            residuals = targets - projected @ (self._correlations * shrink[:, None]) - self._priors
            return targets - folds.solve(without_leverage, residuals.astype(np.float64))

        return scores

    def weights(self, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias."""
        shrunk = self._correlations / (self._variances[:, None] + np.float32(strength * self._total))
        mixed = self._directions @ shrunk
        kernel = self._scale[:, None] * (mixed if self._span is None else self._span.T @ mixed)
        return kernel, self._priors - self._mean.astype(np.float64) @ kernel


def _eigen(matrix: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Without the directions that are no more than rounding."""
    values, vectors = np.linalg.eigh(np.asarray(matrix, np.float64))
    kept = values > max(1e-6 * values[-1], 1e-20)
    return values[kept].astype(np.float32), vectors[:, kept].astype(np.float32)
