"""A task, a pretrained family, a source of data or a backend takes its own code and a registration, and no more."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import CLASSES, outputs, stripes
from safetensors.numpy import save_file

import zoo
from zoo import backends, tasks
from zoo.backends.base import Backend
from zoo.backends.step_block import assemble_batch
from zoo.data import sources
from zoo.data.sources.arrays import from_arrays
from zoo.data.sources.base import Source
from zoo.models import registry
from zoo.models.blocks import conv, normalize, pooled
from zoo.models.pretrained import Pretrained
from zoo.tasks.single_label import SingleLabel

X, Y = stripes(120)


class Soft(SingleLabel):
    name = "soft"

    def takes(self, arrays):
        return all(array.ndim == 2 and array.max() < 1 for array in arrays.values())

    def encode(self, arrays, names):
        return super().encode({role: array.argmax(1) for role, array in arrays.items()}, names)


@pytest.fixture
def soft_task():
    """Registered first. Their order matters, which monkeypatch would not put back."""
    with mock.patch.dict(tasks.TASKS, {"soft": Soft()} | tasks.TASKS, clear=True):
        yield


def test_a_task(soft_task):
    data = X, np.eye(3)[Y] * 0.7 + 0.1
    zoo.train(data, model="perceptron", epochs=5, out="m.keras", quiet=True)
    assert zoo.inspect("m.keras").card.task == Soft() and zoo.report("m.keras", data).score.accuracy > 0.9


def test_a_pretrained_family(monkeypatch):
    monkeypatch.setattr(registry, "_families", registry.catalog())

    @registry.register(registry.SMALL_IMAGES, pretrained=Pretrained("weights", "tiny", 1, 1, 0.5, classifier="out"))
    def tiny(images, *, mean=None, std=None, output_stride=None):
        return pooled(conv(normalize(images, mean, std), 4, 1, name="stem"))

    Path("weights").mkdir()
    tensors = {"stem.weight": np.ones((4, 3, 1, 1)), "out.weight": np.zeros((2, 4)), "out.bias": np.log([1.0, 3.0])}
    save_file(tensors, "weights/model.safetensors")
    wanted = {"input_size": [3, 8, 8], "crop_pct": 1, "interpolation": "bilinear", "mean": [0] * 3, "std": [1] * 3}
    Path("weights/config.json").write_text(
        json.dumps({"architecture": "tiny", "num_classes": 2, "pretrained_cfg": wanted})
    )
    np.testing.assert_allclose(outputs(zoo.load("tiny"), X[:1, :8, :8]), [[0.25, 0.75]], atol=1e-6)
    assert zoo.finetune((X // (1 + Y[:, None, None, None] % 2), Y % 2), base="tiny", quiet=True).accuracy > 0.9


def test_a_source(monkeypatch):
    def find(data):
        arrays = {"x_train": X, "y_train": Y, "class_names": CLASSES}
        return Source("ranged", lambda keys: from_arrays("ranged", arrays)) if isinstance(data, range) else None

    monkeypatch.setattr(sources, "FINDERS", [find, *sources.FINDERS])
    run = zoo.train(range(3), model="perceptron", epochs=5, out="models/", quiet=True)
    assert run.path.name == "ranged-perceptron.keras" and zoo.evaluate(run.path, range(3)).accuracy > 0.9


class Plain(Backend):
    """All that a backend must have. The rest is stock Keras."""

    name, gpu_extra = "tensorflow", "cuda"
    gpus = ()

    def make_train_function(self, trainer, hardware, sample_blocks):
        def train(block):  # on a CPU, a block has one step
            step_inputs = {name: self.to_device(values[0]) for name, values in block.inputs.items()}
            logs = trainer.train_step(assemble_batch(step_inputs, None, None))
            return {name: value[None] for name, value in logs.items()}

        return train

    def gradient(self, function, x):
        raise AssertionError("only a report needs it")


def test_a_backend(monkeypatch):
    monkeypatch.setattr("zoo.backends.tensorflow.BACKEND", Plain())
    run = zoo.train((X, Y), model="simple_cnn_batchnorm", epochs=4, out="m.keras", quiet=True)
    assert isinstance(backends.current(), Plain) and run.card.hardware["precision"] == "float32"
    assert run.accuracy > 0.9 and zoo.finetune((X, Y), base="m.keras", quiet=True).accuracy > 0.9
