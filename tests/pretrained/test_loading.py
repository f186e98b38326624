import json
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import CLASSES, outputs, same_weights, stripes, zoo_command
from keras import layers
from safetensors.numpy import load_file, save_file

import zoo
from zoo.models.resampling import resample
from zoo.pretrained.heads import backbone_of
from zoo.pretrained.loading import with_card
from zoo.resize import Resize


def card_of(model):
    return with_card(model).card


@pytest.fixture
def checkpoint(tmp_path):
    """A ResNet-18 laid out as timm publishes it, and the Keras model that it should become."""
    settings = {
        "input_size": [3, 32, 32],
        "crop_pct": 0.9,
        "interpolation": "bicubic",
        "mean": [0.1] * 3,
        "std": [0.5] * 3,
    }
    model = zoo.models.resnet18((32, 32, 3), 2, output_stride=32, mean=settings["mean"], std=settings["std"])
    names = {
        "kernel": "weight",
        "gamma": "weight",
        "beta": "bias",
        "moving_mean": "running_mean",
        "moving_variance": "running_var",
    }
    tensors = {}
    for layer in model.layers:
        for weight in layer.weights:
            value = weight.numpy().transpose((3, 2, 0, 1) if weight.ndim == 4 else None)
            tensors[
                f"{layer.name.replace('predictions', 'fc').replace('-', '.')}.{names.get(weight.name, weight.name)}"
            ] = value.copy()
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "num_classes": 2, "label_names": ["no", "yes"], "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path, model


def test_a_local_checkpoint_is_loaded_whole_or_fails_by_name(checkpoint):
    folder, expected = checkpoint
    model, images = zoo.create("resnet18", weights=folder), stripes(2, (32, 32, 3))[0]
    np.testing.assert_allclose(outputs(model, images), outputs(expected, images), atol=1e-6)
    assert (card_of(model).class_names, card_of(model).resize) == (("no", "yes"), Resize(32, 32, 3, 0.9, "bicubic"))
    with pytest.raises(zoo.ZooError, match="holds a resnet18, but resnet50 needs"):
        zoo.create("resnet50", weights=folder)
    tensors = load_file(folder / "model.safetensors")
    for changed, message in (
        (tensors | {"extra.weight": np.zeros(1)}, "no place for.*extra.weight"),
        ({name: each for name, each in tensors.items() if name != "bn1.bias"}, "no tensor 'bn1.bias'"),
        (tensors | {"bn1.bias": np.zeros(3)}, "'bn1' has the wrong shape"),
    ):
        save_file(changed, folder / "model.safetensors")
        with pytest.raises(zoo.ZooError, match=message):
            zoo.create("resnet18", weights=folder, num_classes=5)


def test_label_names_may_map_positions_to_names(checkpoint):
    config = json.loads((checkpoint[0] / "config.json").read_text())
    (checkpoint[0] / "config.json").write_text(json.dumps(config | {"label_names": {"1": "yes", "0": "no"}}))
    assert card_of(zoo.create("resnet18", weights=checkpoint[0])).class_names == ("no", "yes")


def test_missing_weights_offline_fail_with_the_remedy(tmp_path):
    result = zoo_command("predict", "resnet18", "x.jpg", status=2, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "hf download timm/resnet18.a1_in1k --revision" in result.stderr


def test_a_new_head_keeps_the_body_and_leaves_the_original_alone(trained):
    before, images = trained.model.get_weights(), stripes(4)[0]
    for source in (trained.path, trained.model):
        model = zoo.load(source, num_classes=7)
        assert model.output_shape == (None, 7) and len(card_of(model).class_names) == 7
        np.testing.assert_allclose(
            *(outputs(backbone_of(each, (16, 16, 3)), images) for each in (model, trained.model)), atol=1e-5
        )
        model.set_weights([weight + 1 for weight in model.get_weights()])
    assert same_weights(before, trained.model.get_weights())


def test_grey_and_back_to_colour_keeps_the_answers(trained):
    grey_images, colour_images = stripes(4, (16, 16, 1))[0], stripes(4)[0]
    grey = zoo.load(trained.path, input_shape=(16, 16, 1))
    np.testing.assert_allclose(outputs(grey, grey_images), outputs(trained.model, grey_images.repeat(3, -1)), atol=1e-5)
    colour = zoo.load(grey, input_shape=(16, 16, 3))
    np.testing.assert_allclose(outputs(colour, colour_images), outputs(trained.model, colour_images), atol=1e-5)
    assert card_of(colour).class_names == CLASSES


def test_a_transformer_resized_equals_one_built_at_that_size():
    small, large = (zoo.models.dinov2_small(shape, 3, depth=1, patch_size=4) for shape in ((16, 16, 3), (24, 32, 3)))
    large.set_weights([resample(each, 6, 8) if each.shape == (4, 4, 384) else each for each in small.get_weights()])
    images = stripes(2, (24, 32, 3))[0]
    np.testing.assert_allclose(
        outputs(zoo.load(small, input_shape=(24, 32, 3)), images), outputs(large, images), atol=1e-5
    )


@pytest.mark.parametrize("name", ["mlp", "simple_cnn"])
def test_kernels_after_flatten_stretch_to_another_size(name, npz):
    model = zoo.train(npz, model=name, epochs=4, quiet=True).model
    larger = zoo.load(model, input_shape=(24, 32, 3))
    images, labels = stripes(30, (24, 32, 3))
    assert np.mean(outputs(larger, images).argmax(1) == labels) > 0.9


def test_anyones_classifier_gets_a_new_head():
    base = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.Conv2D(6, 3, name="conv")])
    top = [
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.Conv2D(4, 1, name="conv"),
        layers.Reshape((4,)),
        layers.Softmax(),
    ]
    keras.Sequential([keras.Input((8, 8, 3)), base, *top]).save("plain.keras")
    model = zoo.load("plain.keras", num_classes=2, input_shape=(12, 12, 1))
    assert model.layers[-1].kernel.shape == (6, 2)
    assert outputs(model, np.zeros((2, 12, 12, 1))).shape == (2, 2)


def test_what_a_file_without_a_card_cannot_say_is_asked_for(photos):
    plain = keras.Sequential([keras.Input((16, 16, 3)), layers.Flatten(), layers.Dense(3)])
    plain.save("plain.keras")
    images = stripes(3)[0]
    with pytest.raises(zoo.ZooError, match="--pixel-range"):
        zoo.predict("plain.keras", images)
    with pytest.raises(zoo.ZooError, match="--class-names"):
        zoo.evaluate(zoo.load("plain.keras", pixel_range=(0, 1)), photos)
    found = zoo.predict(zoo.load("plain.keras", pixel_range=(-1, 1), class_names=CLASSES), images)
    expected = np.asarray(keras.ops.softmax(outputs(plain, images / 127.5 - 1)))
    assert [each.label for each in found] == [CLASSES[index] for index in expected.argmax(1)]
    np.testing.assert_allclose([each.probability for each in found], expected.max(1), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [("cifar1O", "Did you mean cifar10"), ("sprintnet", "no trained weights"), (Path(), "not a Keras")],
)
def test_names_that_do_not_load(name, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.load(name)
