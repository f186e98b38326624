"""The NumPy initializers sample the same distributions as Keras's."""

import keras
import numpy as np
import pytest
from scipy import stats

from zoo.backends.jax.host_initializers import compute_initial_value

SHAPE = (3, 3, 16, 40)


@pytest.mark.parametrize(
    "initializer",
    [
        keras.initializers.Zeros(),
        keras.initializers.Ones(),
        keras.initializers.Constant(0.25),
        keras.initializers.RandomUniform(-1, 3, seed=1),
        keras.initializers.RandomNormal(1, 2, seed=1),
        keras.initializers.TruncatedNormal(1, 2, seed=1),
        keras.initializers.GlorotUniform(seed=1),
        keras.initializers.HeNormal(seed=1),
        keras.initializers.VarianceScaling(3, "fan_out", "untruncated_normal", seed=1),
        keras.initializers.VarianceScaling(input_axes=[0], output_axes=[2, 3], seed=1),
    ],
    ids=lambda initializer: type(initializer).__name__,
)
def test_distribution_matches_keras(initializer):
    actual, expected = compute_initial_value(initializer, SHAPE, "float32"), np.asarray(initializer(SHAPE, "float32"))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert stats.ks_2samp(actual.ravel(), expected.ravel()).statistic < 0.03
    assert actual.std() == pytest.approx(expected.std(), rel=0.04)
    np.testing.assert_array_equal(actual, compute_initial_value(initializer, SHAPE, "float32"))


def test_other_initializers_are_left_to_keras():
    class Halves(keras.initializers.Ones):
        def __call__(self, shape, dtype=None):
            return super().__call__(shape, dtype) / 2

    for initializer in (Halves(), keras.initializers.Orthogonal(seed=1), lambda shape, dtype: np.ones(shape)):
        assert compute_initial_value(initializer, SHAPE, "float32") is None
