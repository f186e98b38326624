"""A model from elsewhere gets the resizing and the preprocessing that it was trained with."""

import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import outputs, python, stripes
from PIL import Image

import zoo
from zoo.data.decode import decode, fit_array
from zoo.inference.opening import open_runtime
from zoo.pretrained.preprocessing import find_preprocessing
from zoo.resize import Resize
from zoo.store.model_file import read_card


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def make_linear_classifier(*first_layers):
    """Return a classifier of 8×8 RGB images in which every pixel and channel affects the output."""
    head = keras.layers.Dense(3, "softmax", kernel_initializer=keras.initializers.RandomNormal(stddev=1e-3, seed=0))
    return keras.Sequential([keras.Input((8, 8, 3)), *first_layers, keras.layers.Flatten(), head])


def predict_probabilities(model, images, **options):
    """Return an array of shape (images, classes), for a model whose classes are numbered."""
    predictions = zoo.predict(model, images, **options)
    return np.array([[probability for _, probability in sorted(prediction.top)] for prediction in predictions])


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("shape", [(97, 131, 3), (5, 7, 1)])
def test_resizing_without_antialiasing_matches_tensorflow(interpolation, shape):
    image = make_noise(shape)
    resize = Resize(12, 16, shape[2], interpolation=interpolation, mode="stretch", antialias=False)
    expected = tf.image.resize(image, (12, 16), interpolation.replace("lanczos", "lanczos3")).numpy().clip(0, 255)
    np.testing.assert_allclose(fit_array(image, resize), expected, atol=0.8)  # its bicubic weights are tabulated


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_nearest_neighbor_matches_load_img(suffix, tmp_path):
    path = tmp_path / f"image{suffix}"
    Image.fromarray(make_noise((200, 300, 3))).save(path)
    resize = open_runtime(zoo.load(make_linear_classifier(), pixel_range=(0, 255), interpolation="nearest")).card.resize
    np.testing.assert_array_equal(decode(path, resize), keras.utils.load_img(path, target_size=(8, 8)))


def test_model_without_a_card_gets_the_rule_of_image_dataset_from_directory(tmp_path, capsys):
    for index in range(4):
        Image.fromarray(make_noise((100, 150, 3), index)).save(f"{index}.png")
    model = make_linear_classifier()
    batches = keras.utils.image_dataset_from_directory(".", None, image_size=(8, 8), shuffle=False, verbose=False)
    expected, paths = outputs(model, next(iter(batches))), sorted(tmp_path.glob("*.png"))

    zoo.save(model, "default.keras", pixel_range=(0, 255))
    assert "--antialias" in capsys.readouterr().err
    np.testing.assert_allclose(predict_probabilities("default.keras", paths), expected, atol=3e-3)

    zoo.save(model, "antialiased.keras", pixel_range=(0, 255), antialias=True)
    assert np.abs(predict_probabilities("antialiased.keras", paths) - expected).max() > 0.1
    assert read_card(tmp_path / "antialiased.keras").resize.antialias


def test_new_model_trained_by_convzoo_is_antialiased():
    run = zoo.train(stripes(30), model=zoo.models.perceptron((8, 8, 3), 3), epochs=1, quiet=True)
    assert run.card.resize.antialias


def test_every_applications_module_is_reproduced():
    images = make_noise((2, 4, 4, 3))
    names = [name for name, module in vars(keras.applications).items() if hasattr(module, "preprocess_input")]
    assert {"resnet50", "vgg16", "densenet", "mobilenet_v2", "efficientnet"} <= set(names)
    for name in names:
        expected = getattr(keras.applications, name).preprocess_input(images.astype(np.float32))
        preprocessing = find_preprocessing(name)
        np.testing.assert_allclose(preprocessing.apply_to_array(images), expected, atol=1e-4)
        np.testing.assert_allclose(preprocessing.apply_layers(tf.constant(images, "float32")), expected, atol=1e-4)


def test_preprocessing_applies_to_keras_files_and_foreign_exports(tmp_path):
    model, images = make_linear_classifier(), make_noise((5, 8, 8, 3))
    expected = outputs(model, keras.applications.resnet50.preprocess_input(images.astype(np.float32)))
    model.save("foreign.keras")
    (tmp_path / "foreign.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    for name in ("foreign.keras", "foreign.tflite"):
        np.testing.assert_allclose(predict_probabilities(name, images, preprocessing="resnet50"), expected, atol=1e-4)
    zoo.save("foreign.keras", "carded.keras", preprocessing="resnet50")
    np.testing.assert_allclose(outputs(keras.saving.load_model("carded.keras"), images), expected, atol=1e-4)
    for name, options, message in (
        ("carded.keras", {"preprocessing": "resnet50"}, "has a card.*Leave out the preprocessing"),
        ("foreign.keras", {"preprocessing": "resnet5"}, "Did you mean resnet50"),
        ("foreign.keras", {"preprocessing": "vgg16", "pixel_range": (0, 1)}, "either"),
        ("foreign.keras", {}, "--preprocessing"),
    ):
        with pytest.raises(zoo.ZooError, match=message):
            zoo.predict(name, images, **options)


def make_keras_hub_classifier():
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter(image_size=(8, 8), scale=[0.01, 0.02, 0.03], offset=-2.0)
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    return keras_hub.models.ResNetImageClassifier(backbone, 3, preprocessor, activation="softmax")


def test_keras_hub_preprocessor_is_applied():
    model, images = make_keras_hub_classifier(), make_noise((4, 40, 60, 3))
    expected = outputs(model, model.preprocessor(images.astype(np.float32)))
    model.save("hub.keras")

    np.testing.assert_allclose(predict_probabilities("hub.keras", images), expected, atol=2e-3)
    zoo.save(model, "stock.keras")
    assert read_card(Path("stock.keras")).resize == Resize(8, 8, 3, mode="crop", antialias=False)
    assert b"keras_hub" not in zipfile.ZipFile("stock.keras").read("config.json")


@pytest.mark.slow
def test_missing_keras_hub_package_is_named():
    make_keras_hub_classifier().save("hub.keras")
    code = """
import pytest, zoo
with pytest.raises(zoo.ZooError, match="pip install --upgrade keras-hub"):
    zoo.load("hub.keras")
"""
    python(code, without=("keras_hub",))
