"""The pieces of a training step, each against an independent calculation."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import zoo
from zoo import Augment, backends
from zoo.backends.base import Hardware, Maps
from zoo.backends.tensorflow.fast_layers import (
    FastDepthwise,
    FlatAttention,
    FusedBatchNorm,
    PaddedConv,
    PatchConv,
    SmallMapConv,
)
from zoo.backends.tensorflow.fused_layers import FusedActivation, FusedDense, FusedLayerNorm
from zoo.backends.tensorflow.winograd import WinogradConv
from zoo.data.sources import open_dataset
from zoo.pretrained.loading import with_card
from zoo.resize import Resize
from zoo.training.config.recipe import SYMMETRIES
from zoo.training.config.resolving import Config
from zoo.training.engine import augment
from zoo.training.engine.batches import TrainingBatchSource
from zoo.training.engine.optimizers import Optimizer, Schedule
from zoo.training.engine.training_clone import make_training_clone

IMAGES = np.random.default_rng(0).integers(0, 100, (32, 9, 12, 3), np.uint8)


def augmented(changes, flip=1.0, images=IMAGES):
    draws = augment.sample_parameters(
        changes, np.random.default_rng(0), np.arange(32) % 2 == 1, images.shape[1:3], None
    )
    allowed = [flip if getattr(changes, name) else 0.0 for name in SYMMETRIES]
    return np.asarray(augment.augment_images(changes, {"images": images, **draws}, allowed)), draws


def test_flip_and_shift_move_each_image_its_own_way():
    np.testing.assert_allclose(augmented(Augment(flip="auto"), flip=0.0)[0], IMAGES, atol=1e-3)
    padded, moves = np.pad(IMAGES, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect"), []
    for index, image in enumerate(augmented(Augment(flip=True, shift=2))[0]):
        source = padded[index, :, ::-1] if index % 2 else padded[index]
        (move,) = [(y, x) for y, x in np.ndindex(5, 5) if np.allclose(image, source[y : y + 9, x : x + 12], atol=1e-3)]
        moves.append(move)
    assert len(set(moves)) > 10


def test_cutout_and_mixup():
    holes = (augmented(Augment(cutout=4))[0] == 128).all(-1).sum((1, 2))
    assert holes.min() >= 4 and holes.max() == 16
    mixed, draws = augmented(Augment(mixup=1.0))
    share = draws["mixup_weight"][5, 0]
    np.testing.assert_allclose(mixed[5], share * IMAGES[5] + (1 - share) * IMAGES[4], atol=1e-3)


def test_vertical_flips_and_quarter_turns_wait_until_they_are_allowed():
    square, both = IMAGES[:, :, :9], Augment(vertical_flip="auto", quarter_turns="auto")
    np.testing.assert_allclose(augmented(both, 0.0, square)[0], square, atol=1e-3)
    for changes, views in (
        (Augment(vertical_flip=True), lambda image: [image, image[::-1]]),
        (Augment(quarter_turns=True), lambda image: [np.rot90(image, turns) for turns in range(4)]),
    ):
        pairs = zip(augmented(changes, 1.0, square)[0], square, strict=True)
        matches = np.array([[np.allclose(new, view, atol=1e-3) for view in views(old)] for new, old in pairs])
        assert matches.any(1).all() and matches.any(0).all()


def test_rotation_agrees_with_scipy():
    rotated, draws = augmented(Augment(rotate=30))
    angles = np.degrees(draws["angle"].ravel())
    assert -30 <= angles.min() < -20 and 20 < angles.max() <= 30
    for new, old, angle in zip(rotated, IMAGES.astype(float), angles, strict=True):
        np.testing.assert_allclose(new, ndimage.rotate(old, angle, reshape=False, order=1, mode="mirror"), atol=0.01)


def test_light_and_colour():
    images, luma = IMAGES // 4 + 100, np.array([0.299, 0.587, 0.114])
    mean, grey = images.mean((1, 2, 3), keepdims=True), (images @ luma)[..., None]
    for name, anchor in (("brightness", 0), ("contrast", mean), ("saturation", grey)):
        new, old = augmented(Augment(**{name: 0.5}), images=images)[0] - anchor, images.astype(float) - anchor
        factors = (new * old).sum((1, 2, 3), keepdims=True) / (old * old).sum((1, 2, 3), keepdims=True)
        np.testing.assert_allclose(new, factors * old, atol=0.01)
        assert 0.5 <= factors.min() < 0.7 and 1.3 < factors.max() <= 1.5
    red = augmented(Augment(hue=0.5), images=np.broadcast_to(np.uint8([150, 100, 100]), IMAGES.shape))[0][:, 0, 0]
    np.testing.assert_allclose(red @ luma, luma @ [150, 100, 100], atol=0.01)
    assert set(red.argmax(1)) == {0, 1, 2} and augmented(Augment(brightness=1), images=images + 100)[0].max() == 255


def test_later_changes_leave_the_draws_of_earlier_ones_alone():
    earlier = {"flip": True, "shift": 2, "crop": 0.2, "cutout": 3, "mixup": 0.5}
    few, many = (augmented(Augment(**earlier, **more))[1] for more in ({}, {"vertical_flip": "auto", "rotate": 5}))
    assert len(few) == 5 and all(np.array_equal(few[name], many[name]) for name in few)


def test_epoch_uses_each_image_once_and_worker_shards_are_disjoint(npz, monkeypatch):
    split, config = open_dataset(npz).splits["train"], Config(2, 40, 0.1, augment=Augment(shift=1))
    device = Hardware(backends.current(), "cpu", "any", "float32", xla=False, replicas=2, distribution=object())

    def read_images(first_step, step_count, worker=(0, 1)):
        monkeypatch.setattr("zoo.training.engine.batches.shard", lambda: worker)
        blocks = list(TrainingBatchSource(split, Resize(16, 16, 3), config, device).iter_blocks(first_step))
        return [image.tobytes() for block in blocks[:step_count] for image in block.inputs["images"][0]]

    first_shard, second_shard = read_images(0, 6, (0, 2)), read_images(0, 6, (1, 2))
    assert len(first_shard) == len(second_shard) == 120 and len({*first_shard, *second_shard}) == 240
    assert read_images(0, 12)[160:] == read_images(4, 8) and read_images(0, 6) != read_images(6, 6)


@given(st.integers(2, 40), st.floats(0, 0.8), st.lists(st.sampled_from([0.5, 0.75, 1]), max_size=4), st.booleans())
def test_blocks_hold_the_same_batches_as_single_steps(npz, batch_size, skip, grow, is_resident):
    split = open_dataset(npz).splits["train"]
    config = Config(3, batch_size, 0.1, augment=Augment(flip=True, shift=1), grow=tuple(grow), skip=skip)
    memory = 2**26 if is_resident else 900_000
    device = Hardware(backends.current(), "gpu", "any", "float32", xla=False, memory=memory)

    def read_steps(is_stepwise):
        source = TrainingBatchSource(split, Resize(16, 16, 3), config, device, is_stepwise=is_stepwise)
        signatures, steps = {block.signature for block in source.make_sample_blocks()}, []
        for block in source.iter_blocks(0):
            assert block.signature in signatures and (block.dataset is not None) == is_resident
            inputs = {name: np.asarray(values) for name, values in block.inputs.items()}
            steps += [[values[index].tobytes() for values in inputs.values()] for index in range(len(block.steps))]
            if source.sampler.is_mining:
                source.sampler.observe(block.steps, inputs["rows"][..., 1] / 16)
        assert len(steps) == source.total_steps
        return steps

    assert read_steps(is_stepwise=False) == read_steps(is_stepwise=True)


def optimizer_for(model, **settings):
    recipe = Config(1, 2, **{"learning_rate": 0.1, "adam_rate": 0.01, "momentum": 0.9, "weight_decay": 0.0} | settings)
    return Optimizer(model, recipe, recipe.learning_rate)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_sgd_and_adamw_agree_with_keras_and_decay_only_kernels(name):
    ours, theirs = (zoo.models.simple_cnn_batchnorm((8, 8, 1), filters=(2,), dense=()) for _ in range(2))
    for model in (ours, theirs):
        model.set_weights([np.full(weight.shape, 0.5) for weight in model.weights])
    stock = {
        "sgd": keras.optimizers.SGD(0.1, 0.9, nesterov=True, weight_decay=0.3),
        "adamw": keras.optimizers.AdamW(0.1, 0.3, 0.9, 0.99, 1e-8),
    }[name]
    stock.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    optimizer, random = optimizer_for(ours, optimizer=name, weight_decay=0.3), np.random.default_rng(0)
    for _ in range(3):
        gradients = [tf.constant(random.normal(size=weight.shape), "float32") for weight in ours.trainable_weights]
        optimizer.apply(gradients, ours.trainable_weights)
        stock.apply(gradients, theirs.trainable_weights)
    for one, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


def test_muon_orthogonalises_convolution_kernels_and_nothing_else():
    model = zoo.models.simple_cnn((8, 8, 3), filters=(8,), dense=())
    optimizer = optimizer_for(model, optimizer="muon", learning_rate=0.01, first_layer_rate=0.5)
    assert [(rule.algorithm, rule.lr_multiplier) for rule in optimizer.rules] == [
        ("muon", 0.5),
        ("adamw", 0.5),
        ("adamw", 1),
        ("adamw", 1),
    ]
    before, random = model.get_weights()[0], np.random.default_rng(0)
    gradients = [random.normal(size=weight.shape).astype("float32") for weight in model.trainable_weights]
    gradients[0] *= np.geomspace(1, 10, 8, dtype="float32")
    optimizer.apply([tf.constant(each) for each in gradients], model.trainable_weights)
    after = model.get_weights()[0]
    singular_values = np.linalg.svd((after - before).reshape(-1, 8), compute_uv=False)
    assert singular_values.max() / singular_values.min() < 2
    assert np.linalg.norm(after) == pytest.approx(np.linalg.norm(before), rel=1e-5)
    assert ((after - before) * gradients[0]).sum() < 0


@pytest.mark.parametrize(
    ("shape", "rates"),
    [
        ("linear", [1, 0.75, 0.25, 0]),
        ("cosine", [1, 0.854, 0.146, 0]),
        ("step", [1, 1, 0.01, 0.01]),
        ("constant", [1] * 4),
    ],
)
def test_schedules(shape, rates):
    schedule = Schedule(Config(1, 2, learning_rate=1.0, schedule=shape, warmup=0.09, hold=0.11), 100)
    assert [float(schedule(step)) for step in (4, 20, 40, 80, 100)] == pytest.approx([0.5, *rates], abs=1e-3)


def assert_same_layer(stock, fast_class, shape, precision, copies=1):
    """Outputs, gradients and moving statistics agree with the stock layer's, in float32. It takes `copies` of x."""
    fast = fast_class.from_config(stock.get_config() | {"dtype": precision})
    random, results = np.random.default_rng(0), []
    x = tf.cast(random.normal(1, 2, shape), fast.compute_dtype)
    upstream = random.normal(size=stock.compute_output_shape(*[shape] * copies))
    for layer in (stock, fast):
        layer.build(*[shape] * copies)
    stock.set_weights([random.uniform(0.5, 1, w.shape) if copies == 1 else w / 2 + 0.01 for w in stock.get_weights()])
    fast.set_weights(stock.get_weights())
    assert type(stock) is keras.layers.Conv2D or fast_class.suits(stock)

    def step(layer):
        inputs = tf.cast(x, layer.compute_dtype)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = layer(*[inputs] * copies, training=True)
        weights = [w.value for w in layer.trainable_weights if "key/bias" not in w.path]  # it has no effect
        return y, *tape.gradient(y, [inputs, *weights], tf.cast(upstream, y.dtype))

    traced = tf.function(step, autograph=False) if fast_class.__name__.startswith("Fused") else step
    for layer, run in ((stock, step), (fast, traced)):
        results.append([np.asarray(each, "float32") for each in (*run(layer), *layer.get_weights())])
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(
            found, expected, atol=np.abs(expected).max() * (0.003 if precision == "float32" else 0.03)
        )


PRECISIONS = st.sampled_from(["float32", "mixed_bfloat16"])
CHANNELS = st.sampled_from([3, 16, 24, 64])


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    CHANNELS,
    st.sampled_from([3, 5]),
    st.integers(1, 2),
    st.booleans(),
    PRECISIONS,
)
def test_fast_depthwise(height, width, channels, kernel, stride, same, precision):
    margin = 0 if same else kernel - 1
    stock = keras.layers.DepthwiseConv2D(kernel, stride, "same" if same else "valid")
    assert_same_layer(stock, FastDepthwise, (32, height + margin, width + margin, channels), precision)


@given(
    st.integers(1, 4),
    st.integers(1, 4),
    CHANNELS,
    CHANNELS,
    st.sampled_from([2, 33, 256]),
    st.sampled_from([1, 3]),
    PRECISIONS,
)
def test_small_map_conv(height, width, channels, filters, batch, kernel, precision):
    stock = keras.layers.Conv2D(filters, kernel, padding="same", use_bias=False)
    assert_same_layer(stock, SmallMapConv, (batch, height, width, channels), precision)


@given(st.integers(1, 20), st.integers(1, 20), CHANNELS, CHANNELS, st.sampled_from([1, 5]), st.booleans())
def test_winograd_conv(height, width, channels, filters, batch, same):
    margin, stock = 0 if same else 2, keras.layers.Conv2D(filters, 3, padding="same" if same else "valid")
    assert_same_layer(stock, WinogradConv, (batch, height + margin, width + margin, channels), "float32")


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([2, 3, 5, (7, 1)]), st.integers(1, 2), PRECISIONS)
def test_padded_conv(height, width, kernel, stride, precision):
    assert_same_layer(keras.layers.Conv2D(8, kernel, stride, "same"), PaddedConv, (5, height, width, 16), precision)


@pytest.mark.parametrize(
    ("kind", "stride", "padding"), [(WinogradConv, 1, "same"), (WinogradConv, 1, "valid"), (PaddedConv, 2, "same")]
)
def test_a_convolution_is_within_rounding_at_every_size_of_a_growing_image(kind, stride, padding):
    layer, random = kind(8, 3, stride, padding, use_bias=False), np.random.default_rng(0)
    layer.build((None, None, None, 16))

    @tf.function(input_signature=[tf.TensorSpec((4, None, None, 16))], autograph=False)
    def both(x):
        ways = layer(x), tf.nn.conv2d(x, layer.kernel, stride, padding.upper())
        return [[y, *tf.gradients(y, [x, layer.kernel.value], tf.sin(ways[1]))] for y in ways]

    for side in range(3, 35):
        for found, expected in zip(*both(random.random((4, side, 37 - side, 16), np.float32)), strict=True):
            assert found.shape == expected.shape
            assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@given(CHANNELS, st.booleans(), st.booleans(), PRECISIONS)
def test_fused_batch_norm(channels, scale, trainable, precision):
    stock = keras.layers.BatchNormalization(momentum=0.7, scale=scale, trainable=trainable)
    assert_same_layer(stock, FusedBatchNorm, (32, 7, 5, channels), precision)


@given(st.integers(4, 9), st.integers(4, 9), CHANNELS, st.sampled_from([(2, 2), (4, 4), (1, 3)]), PRECISIONS)
def test_patch_conv(height, width, channels, patch, precision):
    stock, shape = keras.layers.Conv2D(8, patch, patch), (5, height, width, channels)
    assert PatchConv.suits(stock, Maps.of(np.empty(shape)))
    assert_same_layer(stock, PatchConv, shape, precision)


@pytest.mark.parametrize(
    ("shape", "precision"),
    [((4, 5, 24), "mixed_bfloat16"), ((64, 6, 6, 64), "mixed_bfloat16"), ((64, 6, 6, 64), "float32")],
    ids=["small", "compiled", "float32"],
)
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: keras.layers.Activation("gelu"), FusedActivation),
        (lambda: keras.layers.Activation("silu"), FusedActivation),
        (lambda: keras.layers.Activation("hard_swish"), FusedActivation),
        (lambda: keras.layers.Dense(64, "gelu"), FusedDense),
        (lambda: keras.layers.LayerNormalization(epsilon=0.5), FusedLayerNorm),
        (lambda: keras.layers.LayerNormalization(axis=(1, 2)), FusedLayerNorm),
    ],
)
def test_fused_layers(make, kind, shape, precision):
    assert_same_layer(make(), kind, shape, precision)


@pytest.mark.parametrize("shape", [(4, 5, 24), (4, 3, 2, 24)])
@pytest.mark.parametrize("options", [{}, {"use_bias": False, "value_dim": 5, "output_shape": (3, 2)}], ids=str)
def test_flat_attention(shape, options):
    assert_same_layer(keras.layers.MultiHeadAttention(2, 8, **options), FlatAttention, shape, "float32", copies=2)


def test_flat_attention_in_bfloat16():
    assert_same_layer(keras.layers.MultiHeadAttention(2, 8), FlatAttention, (4, 5, 24), "mixed_bfloat16", copies=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda layer, x, y: layer(x, y[:, :3]),
        lambda layer, x, y: layer(x, y, x),
        lambda layer, x, y: layer(x, y, key=x),
        lambda layer, x, y: layer(x, x, use_causal_mask=True),
        lambda layer, x, y: layer(x, y, attention_mask=y[..., :5] > 0),
        lambda layer, x, y: layer(x, keras.layers.Masking()(y * (y[..., :1] > 0))),
        lambda layer, x, y: layer(x, y, return_attention_scores=True)[1],
    ],
)
def test_flat_attention_however_it_is_called(call):
    x, y = np.random.default_rng(0).normal(size=(2, 4, 5, 24)).astype("float32")
    stock, fast = keras.layers.MultiHeadAttention(2, 8), FlatAttention(2, 8)
    for layer in (stock, fast):
        layer.build(x.shape, y.shape)
    fast.set_weights(stock.get_weights())
    np.testing.assert_allclose(call(fast, x, y), call(stock, x, y), atol=1e-5)


def test_a_strided_convolution_wider_than_its_input_stays_in_float32():
    model = zoo.models.strided_cnn((8, 3, 1), filters=(4, 4, 4))
    copy = make_training_clone(
        with_card(model), Config(1, 2, 0.1), Hardware(backends.current(), "cpu", "any", "bfloat16", xla=False)
    )
    dtypes = [copy.network.get_layer(f"conv{index}").compute_dtype for index in (1, 2, 3)]
    assert dtypes == ["bfloat16", "float32", "float32"]


def convolutions_in_the_copy(stack, precision, grow=(), declared=(12, 12, 3)):
    body = keras.Sequential([keras.Input(declared), *stack, keras.layers.GlobalAveragePooling2D()])
    model = keras.Sequential([keras.Input((12, 12, 3)), keras.layers.Rescaling(1 / 255), body, keras.layers.Dense(2)])
    device = Hardware(backends.current(), "cpu", "any", precision, xla=False)
    copy = make_training_clone(with_card(model), Config(1, 2, 0.1, grow=grow), device)
    return [type(layer) for layer in copy.network.layers if isinstance(layer, keras.layers.Conv2D)]


@pytest.mark.parametrize("declared", [(12, 12, 3), (None, None, 3)], ids=["fixed size", "open size"])
@pytest.mark.parametrize(("precision", "wide"), [("float32", WinogradConv), ("bfloat16", keras.layers.Conv2D)])
def test_each_convolution_gets_the_stand_in_that_suits_it(precision, wide, declared):
    windows = ((3, 1), (3, 1), (3, 4), (5, 1), (1, 1))
    stack = [keras.layers.Conv2D(64, size, stride, "same") for size, stride in windows]
    stack.append(keras.layers.Conv2D(8, 3, 3))
    expected = [keras.layers.Conv2D, wide, keras.layers.Conv2D, PaddedConv, SmallMapConv, PatchConv]
    assert convolutions_in_the_copy(stack, precision, declared=declared) == expected


@pytest.mark.parametrize(("grow", "kind"), [((0.5, 1), keras.layers.Conv2D), ((0.25, 1), PaddedConv)])
def test_a_map_is_padded_if_it_starts_smaller_than_its_kernel(grow, kind):
    assert convolutions_in_the_copy([keras.layers.Conv2D(4, 5, padding="same")], "float32", grow) == [kind]
