"""Each test fails when a library changes something that `zoo.internals` leans on."""

import importlib
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import python

from zoo import internals
from zoo.backends import hardware


def test_keras_lists_the_layers_inside_a_layer_with_parents_first():
    attention = keras.layers.MultiHeadAttention(1, 2)
    attention(np.ones((1, 2, 2)), np.ones((1, 2, 2)))
    found = internals.all_layers(keras.Sequential([attention]))
    assert found[1] is attention and attention.query_dense in found[2:]


def test_optimizer_passes_all_gradients_to_one_hook_and_finds_each_variable():
    calls = []

    class RecordingOptimizer(keras.optimizers.Optimizer):
        def _backend_update_step(self, grads, trainable_variables, learning_rate):
            calls.append([internals.variable_index(self, variable) for variable in trainable_variables])

    variables = [keras.Variable(np.ones(2, "float32")) for _ in range(3)]
    optimizer = RecordingOptimizer(0.1)
    optimizer.build(variables)
    optimizer.apply([keras.ops.ones(2)] * 2, variables[:0:-1])
    assert calls == [[2, 1]]


def test_a_bare_operation_can_be_renamed():
    start = keras.Input((2,))
    internals.operation_of(output := start * 2).name = "twice"
    assert keras.Model(start, output).get_config()["layers"][1]["name"] == "twice"


def test_tfds_still_reads_its_number_of_retries_from_that_name():
    downloader = importlib.import_module("tensorflow_datasets.core.download.downloader")
    assert downloader.MAX_RETRIES > 3 and inspect.getsource(downloader).count("MAX_RETRIES") > 1
    with internals.few_download_retries():
        assert downloader.MAX_RETRIES == 3


def test_keras_starts_without_what_is_hidden_and_that_can_be_imported_afterwards():
    code = """
import zoo
zoo.configure(lean_imports=True)
zoo.models.mlp()
print(sorted({"jax", "matplotlib", "scipy"} & set(sys.modules)))
import scipy, matplotlib
"""
    assert python(code).stdout.strip() == "[]"


@pytest.mark.parametrize("status", [0, 3])
def test_exiting_at_once_loses_no_output(status):
    code = f"from zoo import internals; print('kept', end=''); internals.exit_at_once({status})"
    assert python(code, status=status).stdout == "kept"


def test_op_determinism_can_be_switched_off():
    def unseeded():
        return tf.raw_ops.RandomUniform(shape=[1], dtype="float32")

    with hardware.detect(deterministic=True).selected(), pytest.raises(tf.errors.InvalidArgumentError, match="seed"):
        unseeded()
    unseeded()
