"""NumPy equivalents of Keras's initializers. JAX would compile several programs for each weight shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zoo.lazy import keras
from zoo.models import evidence, graph

_TRUNCATION_LIMIT = 2  # in standard deviations, as in Keras
_TRUNCATED_NORMAL_STDDEV = 0.87962566  # of a standard normal distribution that is truncated there


def compute_initial_value(initializer: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray | None:
    """Return a sample of the distribution that `initializer` specifies, or None if it has no equivalent here."""
    initializers = keras.initializers
    if not graph.is_stock(initializer):
        return None
    if (constant := evidence.get_constant_value(initializer)) is not None:
        return np.full(shape, constant, dtype)
    if not isinstance(getattr(initializer, "seed", None), int):  # not random, or seeded by a SeedGenerator
        return None

    generator = np.random.default_rng(initializer.seed % 2**32)
    if isinstance(initializer, initializers.RandomUniform):
        values = generator.uniform(initializer.minval, initializer.maxval, shape)
    elif isinstance(initializer, initializers.RandomNormal):
        values = generator.normal(initializer.mean, initializer.stddev, shape)
    elif isinstance(initializer, initializers.TruncatedNormal):
        values = initializer.mean + initializer.stddev * _sample_truncated_normal(generator, shape)
    elif isinstance(initializer, initializers.VarianceScaling) and len(shape) >= 2:
        values = _sample_variance_scaling(initializer, generator, shape)
    else:
        return None
    return values.astype(dtype)


def _sample_variance_scaling(initializer: Any, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    if initializer.input_axes is None or initializer.output_axes is None:
        receptive_field_size = math.prod(shape[:-2])
        fan_in, fan_out = receptive_field_size * shape[-2], receptive_field_size * shape[-1]
    else:
        fan_in = math.prod(shape[axis] for axis in initializer.input_axes)
        fan_out = math.prod(shape[axis] for axis in initializer.output_axes)
    fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[initializer.mode]
    stddev = math.sqrt(initializer.scale / max(1, fan))
    if initializer.distribution == "uniform":
        return generator.uniform(-math.sqrt(3) * stddev, math.sqrt(3) * stddev, shape)
    if initializer.distribution == "truncated_normal":
        return _sample_truncated_normal(generator, shape) * (stddev / _TRUNCATED_NORMAL_STDDEV)
    return generator.normal(0, stddev, shape)


def _sample_truncated_normal(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    values = generator.standard_normal(shape, np.float32)
    while (is_outside := np.abs(values) > _TRUNCATION_LIMIT).any():
        values[is_outside] = generator.standard_normal(is_outside.sum(), np.float32)
    return values
