"""What a backend computes in its own way agrees with stock Keras on that backend."""

import keras
import numpy as np
import pytest

import zoo
from zoo import backends
from zoo.backends import hardware
from zoo.backends.base import Maps
from zoo.pretrained.loading import with_card
from zoo.training.config.resolving import Config
from zoo.training.engine import muon
from zoo.training.engine.optimizers import LossScalingOptimizer, Optimizer
from zoo.training.engine.training_clone import make_training_clone

pytestmark = pytest.mark.usefixtures("gpu")
ops, RANDOM = keras.ops, np.random.default_rng(0)


@pytest.mark.parametrize(("kind", "scale"), [(Optimizer, 1), (LossScalingOptimizer, 1024)])
def test_adam(kind, scale):
    ours, stock = (
        keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, kernel_initializer="ones")]) for _ in "ab"
    )
    optimizers = kind(ours, Config(1, 2, 0.1), 0.1), keras.optimizers.AdamW(0.1, 0.05, 0.9, 0.99, 1e-8)
    optimizers[1].exclude_from_weight_decay(var_names=["bias"])
    for _ in range(3):
        gradients = [ops.convert_to_tensor(RANDOM.normal(size=each.shape), "float32") for each in ours.weights]
        with backends.current().without_gradients():
            optimizers[0].apply([each * scale for each in gradients], ours.weights)
            optimizers[1].apply(gradients, stock.weights)
    for found, expected in zip(ours.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["sgd", "muon"])
def test_a_step_that_overflows_changes_only_the_scale(name):
    model = zoo.models.simple_cnn((4, 4, 1), 2, filters=2, dense=())
    optimizer, states = LossScalingOptimizer(model, Config(1, 2, 0.1, name, adam_rate=0.1), 0.1), []
    for value in (1.0, np.inf):
        with backends.current().without_gradients():
            optimizer.apply([ops.full(each.shape, value, "float32") for each in model.weights], model.weights)
        states.append(
            [np.array(ops.convert_to_numpy(each)) for each in model.weights + optimizer.variables if each.ndim]
        )
    assert all(map(np.allclose, *states, strict=True))  # Muon rounds as it restores a kernel's norm
    assert ops.convert_to_numpy(optimizer.scale) == 512


@pytest.mark.parametrize(("shape", "axis"), [((64, 6, 5, 4), -1), ((64, 4, 6, 5), 1), ((2000, 4), -1)])
@pytest.mark.parametrize("options", [{}, {"scale": False}, {"center": False}, {"trainable": False}], ids=str)
def test_batch_norm(shape, axis, options):
    stock, device = keras.layers.BatchNormalization(axis, 0.7, **options), hardware.detect(xla=False)
    kind = device.backend.training_layer(stock, Maps.of(np.empty(shape)), device)
    if device.backend.name == "jax":
        assert kind is None
        return
    ours, x = kind.from_config(stock.get_config()), RANDOM.normal(2, 3, shape).astype("float32")
    for layer in (ours, stock):
        layer.build(shape)
        layer.set_weights(list(np.random.default_rng(1).uniform(0.5, 2, (len(layer.weights), 4))))
    for training in (True, False):
        found, expected = (ops.convert_to_numpy(layer(x, training=training)) for layer in (ours, stock))
        np.testing.assert_allclose(found, expected, atol=5e-3)


def test_batched_orthogonalization_matches_newton_schulz_on_each_matrix():
    shapes = [(3, 3, 4, 8), (1, 1, 8, 20), (3, 3, 8, 8), (2, 2, 1, 6)]  # tall and wide, three with one Gram size
    tensors = [RANDOM.normal(size=shape).astype("float32") for shape in shapes]
    tensors = [tensor / np.linalg.norm(tensor) for tensor in tensors]
    with backends.current().true_float32():
        results = muon.orthogonalize([ops.convert_to_tensor(tensor) for tensor in tensors])
    for tensor, actual in zip(tensors, results, strict=True):
        left, singular_values, right = np.linalg.svd(tensor.reshape(-1, tensor.shape[-1]), full_matrices=False)
        for _ in range(3):
            singular_values = 3.4445 * singular_values - 4.775 * singular_values**3 + 2.0315 * singular_values**5
        expected = (left * singular_values @ right).reshape(tensor.shape)
        np.testing.assert_allclose(ops.convert_to_numpy(actual), expected, atol=1e-3)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="the other backends call the layers themselves")
def test_training_forward_matches_the_layers():
    import torch

    layers, device = keras.layers, hardware.detect(precision="float32")
    images = keras.Input((13, 12, 3))
    x = layers.Conv2D(8, (3, 5), padding="same", dilation_rate=2, activation="silu")(layers.Rescaling(0.01, -1)(images))
    x = shortcut = layers.Activation("gelu")(layers.BatchNormalization(scale=False)(layers.MaxPooling2D()(x)))
    x = layers.Activation("hard_swish")(layers.Conv2D(8, 2, padding="same", groups=2)(x))  # asymmetric padding
    x = layers.BatchNormalization(trainable=False)(layers.Conv2D(8, 1, groups=2, activation="relu6")(x))
    x = layers.ZeroPadding2D(((0, 1), (2, 0)))(layers.Add()([x, shortcut]) * 2)
    x = layers.DepthwiseConv2D(3, 2, depth_multiplier=2, activation="relu")(layers.LayerNormalization()(x))
    model = keras.Model(images, layers.Dense(3)(layers.Flatten()(layers.Conv2D(4, 3, 2, "same")(x))))
    network = make_training_clone(with_card(model), Config(1, 2, 0.1), device).network
    batch, results = ops.convert_to_tensor(RANDOM.uniform(0, 255, (16, 13, 12, 3)), "float32"), []
    for forward, weights in (
        (lambda images: model(images, training=True), model.trainable_weights),
        (device.backend.make_training_forward(network), network.trainable_weights),
    ):
        with device.backend.true_float32():
            output = forward(batch)
            results.append([output, *torch.autograd.grad(output.square().sum(), [weight.value for weight in weights])])
    for expected, actual in zip(*results, strict=True):
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
