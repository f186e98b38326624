import re

import keras
import numpy as np
import pytest
from helpers import outputs, stripes
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.models.copying import has_own_code

# Narrower or shallower, where a family allows it, to keep the sweep quick.
SMALLER = {name: {"width": 0.25} for name in zoo.list_models() if name.startswith(("mobilenet", "efficientnet"))}
SMALLER |= {name: {"width": 64, "depth": 2} for name in ("dinov2_small", "dinov2_base", "vit_tiny")}
SMALLER["convnext_tiny"] = {"widths": (16, 16), "depths": (1, 1)}


QUICK = ("mobilenet_v1", "convnext_tiny", "vit_tiny", "dinov2_small")
LARGE = [name for name in zoo.list_models() if name not in QUICK and (name in SMALLER or name.startswith("resnet"))]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE)) for name in zoo.list_models()]
)
def test_learns_in_a_users_own_fit_then_saves_and_reloads(name):
    keras.utils.set_random_seed(0)
    images, labels = stripes(1600, (12, 16, 3))
    options = SMALLER.get(name, {}) | ({"output_stride": 32} if name.startswith(("resnet", "convnext")) else {})
    model = zoo.create(name, input_shape=(12, 16, 3), num_classes=3, **options)
    assert isinstance(model, keras.Function) and not model.compiled and not has_own_code(model)
    model.compile(keras.optimizers.Adam(1e-3), "sparse_categorical_crossentropy")
    model.fit(images, labels, batch_size=16, verbose=0)  # 100 steps

    fresh, truth = stripes(90, (12, 16, 3), seed=1)
    answers = outputs(model, fresh)
    in_training_mode = np.asarray(model(fresh.astype("float32"), training=True))
    accuracy = np.mean(answers.argmax(1) == truth)
    assert accuracy >= 0.9
    assert accuracy >= np.mean(in_training_mode.argmax(1) == truth) - 0.05
    np.testing.assert_allclose(answers.sum(1), 1, atol=1e-5)

    plain = keras.Model(model.input, model.output)  # without the optimizer, which triples the file
    plain.save("model.keras")
    np.testing.assert_allclose(outputs(keras.saving.load_model("model.keras"), fresh), outputs(model, fresh), atol=1e-5)


@given(
    st.sampled_from(zoo.list_models()),
    st.tuples(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3, 5])),
    st.integers(1, 300),
)
def test_any_shape_builds_or_is_refused_with_a_size_that_works(name, shape, classes):
    try:
        model = zoo.create(name, input_shape=shape, num_classes=classes, **SMALLER.get(name, {}))
    except zoo.ZooError as error:
        side = int(re.search(r"options is (\d+)×", str(error))[1])
        assert side > min(shape[:2])
        shape = (side, side, shape[2])
        model = zoo.create(name, input_shape=shape, num_classes=classes, **SMALLER.get(name, {}))
    assert outputs(model, np.zeros((2, *shape))).shape == (2, classes)


def test_refusal_names_the_layer_and_the_smallest_input():
    options = {"filters": (4, 4, 4), "kernel_size": 5, "padding": "valid"}
    with pytest.raises(zoo.ZooError, match=r"layer 'conv3'.*36×36"):
        zoo.models.simple_cnn((28, 28, 1), **options)
    with pytest.raises(zoo.ZooError, match="'pool3'"):
        zoo.models.simple_cnn((35, 35, 1), **options)
    assert zoo.models.simple_cnn((36, 36, 1), include_top=False, **options).output_shape == (None, 1, 1, 4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("simple_cn", {}, "Did you mean simple_cnn"),
        ("simple_cnn", {"dropuot": 0.1}, "Did you mean dropout"),
        ("simple_cnn", {"activation": "rellu"}, "Did you mean relu"),
        ("simple_cnn", {"downsample": "avg"}, "average"),
        ("simple_cnn", {"filters": (8, 0)}, "filters"),
        ("simple_cnn", {"dropout": 1.5}, "dropout"),
        ("mlp", {"input_shape": (28, 28)}, "height, width, channels"),
        ("mlp", {"num_classes": 0}, "num_classes"),
        ("mlp", {"num_classes": 10**7}, "limit"),
        ("mobilenet_v1", {"width": -1}, "width"),
        ("vit_tiny", {"heads": 5}, "does not divide"),
        ("convnext_tiny", {"depths": (1, 1)}, "one number for each stage"),
        ("mlp", {"weights": "imagenet"}, "no pretrained weights"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.create(name, **options)


def test_mobilenet_v1_matches_the_paper_and_strides_less_on_small_images():
    model = zoo.models.mobilenet_v1((224, 224, 3), 1000)
    assert model.count_params() == 4_253_864
    assert not any(isinstance(layer, keras.layers.MaxPooling2D) for layer in model.layers)
    for side in (28, 32):
        assert zoo.models.mobilenet_v1((side, side, 3), width=0.25, include_top=False).output_shape[1:3] == (4, 4)


@pytest.mark.parametrize("name", ["convnext_tiny", "efficientnet_v2_b0", "mobilenet_v4_small", "vit_tiny"])
def test_small_images_keep_a_map_of_four_by_four(name):
    assert zoo.create(name, input_shape=(32, 32, 1), include_top=False).output_shape[1:3] == (4, 4)


def test_logits_are_what_the_softmax_sees():
    images = stripes(2)[0]
    soft, raw = (zoo.models.simple_cnn((16, 16, 3), classifier_activation=kind) for kind in ("softmax", None))
    raw.set_weights(soft.get_weights())
    np.testing.assert_allclose(keras.ops.softmax(outputs(raw, images)), outputs(soft, images), atol=1e-6)


def test_a_sprintnets_head_width_is_that_of_its_features():
    assert zoo.models.sprintnet(widths=(8,), head_width=40, include_top=False).output_shape == (None, 15, 15, 40)
    assert zoo.models.sprintnet(widths=(8,), head_width=40).layers[-1].kernel.shape == (40, 10)
    with pytest.raises(zoo.ZooError, match="head_width"):
        zoo.models.sprintnet(head_width=-1)
