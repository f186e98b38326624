"""`image_data_format: channels_first` in keras.json changes nothing."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import outputs, python, stripes

import zoo


@pytest.fixture
def set_channels_first():
    yield lambda: keras.config.set_image_data_format("channels_first")
    keras.config.set_image_data_format("channels_last")


@pytest.mark.parametrize("name", ["simple_cnn", "resnet18"])
def test_built_model_ignores_the_global_data_format(name, set_channels_first):
    options = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)} if name == "resnet18" else {}
    images, reference = stripes(2)[0], getattr(zoo.models, name)((16, 16, 3), 3, **options)
    expected = outputs(reference, images)
    set_channels_first()
    model = getattr(zoo.models, name)((16, 16, 3), 3, **options)
    model.set_weights(reference.get_weights())
    np.testing.assert_allclose(outputs(model, images), expected, atol=1e-6)
    assert keras.config.image_data_format() == "channels_first"


def test_user_setting_is_restored_between_predictions_and_after_errors(trained, set_channels_first):
    set_channels_first()
    formats = [keras.config.image_data_format() for _ in zoo.iter_predictions(trained.path, stripes(2)[0])]
    assert formats == ["channels_first"] * 2
    with pytest.raises(zoo.ZooError):
        zoo.load("missing.keras")
    assert keras.config.image_data_format() == "channels_first"


def test_finetuning_ignores_keras_json_when_it_first_imports_keras(trained, npz):
    Path("keras.json").write_text('{"image_data_format": "channels_first"}')
    code = f"""
import zoo
run = zoo.finetune({str(npz)!r}, base={str(trained.path)!r}, quiet=True)
import keras
print(run.accuracy, keras.config.image_data_format())
"""
    assert python(code, KERAS_HOME=str(Path.cwd())).stdout.split() == ["1.0", "channels_first"]


def test_public_functions_can_be_pickled_for_worker_processes():
    assert pickle.loads(pickle.dumps(zoo.predict)) is zoo.predict
