"""`pytest -m gpu`: the whole job on the GPU and the backend that are present, with no network."""

from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ON_THE_CPU, python, same_weights, stripes, write_npz

import zoo
from zoo.inference import keras_runtime
from zoo.models import probing
from zoo.training.engine import batches
from zoo.training.engine.callbacks import checkpointing
from zoo.training.engine.checkpoints import Checkpoint

pytestmark = pytest.mark.usefixtures("gpu")

SMALL = {"model": "simple_cnn_batchnorm", "model_options": {"filters": (8,), "dense": ()}, "quiet": True}
IMAGES, LABELS = stripes(12, (24, 24, 3), seed=9)


def test_a_trained_file_answers_on_the_cpu_as_it_was_scored(gpu):
    data = write_npz("noisy.npz", noise=60)
    changes = zoo.Augment("auto", 1, 0.1, 2, 0.1, "auto", "auto", 5, 0.1, 0.1, 0.1, 0.02)
    run = zoo.train(data, device="gpu", epochs=4, batch_size=16, augment=changes, out="m.keras", **SMALL)
    assert run.accuracy > 0.9 and run.history["loss"][-1] < run.history["loss"][0]
    assert [run.card.hardware[name] for name in ("device", "name", "precision")] == ["gpu", gpu.name, gpu.precision]
    assert zoo.evaluate("m.keras", data).loss == pytest.approx(run.score.loss, abs=1e-4)
    assert "mistakes" in zoo.report("m.keras", data).html

    np.save("images.npy", images := stripes(12, noise=200)[0])
    stock = "import keras, numpy as np; model = keras.saving.load_model('m.keras')\n"
    stock += "np.save('answers.npy', model.predict_on_batch(np.load('images.npy').astype('float32')))"
    python(stock, without=("zoo",), **ON_THE_CPU)
    found = [each.probability for each in (*zoo.predict("m.keras", images), *zoo.predict("m.keras", images[0]))]
    np.testing.assert_allclose(found, np.load("answers.npy").max(1)[[*range(12), 0]], atol=1e-4)


def test_a_deterministic_run_resumes_to_the_same_weights_wherever_its_images_lie(monkeypatch):
    data = write_npz("data.npz", 400)
    settings = {
        "model": "simple_cnn",
        "model_options": {"filters": (8,), "dense": (), "dropout": 0.2, "batch_norm": True},
    }
    settings |= {"epochs": 2, "batch_size": 8, "shift": 1, "skip": 0.4, "deterministic": True, "quiet": True}
    whole = zoo.train(data, **settings)
    assert whole.card.hardware["deterministic"] and "--deterministic" in whole.card.command
    assert whole.card.hardware["xla"] == (keras.backend.backend() == "jax")

    def save_and_crash(checkpoint, settings, state, variables):
        save(checkpoint, settings, state, variables)
        assert state.step < 70, "crash"  # within an epoch, and within a round of skip

    save = Checkpoint.save
    with monkeypatch.context() as patches, pytest.raises(AssertionError, match="crash"):
        patches.setattr(checkpointing, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patches.setattr(checkpointing, "_MAX_TIME_FRACTION", np.inf)
        patches.setattr(Checkpoint, "save", save_and_crash)
        zoo.train(data, out="m.keras", **settings)
    assert Path("m.keras.checkpoint").exists()
    monkeypatch.setattr(batches, "_MAX_DATASET_FRACTION", 0)  # so that they stream from the host
    resumed = zoo.train(data, out="m.keras", resume=True, **settings)
    assert same_weights(whole.model.get_weights(), resumed.model.get_weights())
    assert resumed.history["loss"] == pytest.approx(whole.history["loss"], abs=1e-4)


def test_fine_tuning_the_head_and_the_backbone(photos):
    run = zoo.finetune(photos, base="cifar10", epochs=1, out="m.keras", quiet=True)
    assert run.accuracy > 0.9 and run.card.hardware["device"] == "gpu" and len(run.history["loss"]) == 1
    assert [each.label for each in zoo.predict("m.keras", IMAGES[:3])] == list(run.card.class_names)
    assert zoo.embed("m.keras", IMAGES).shape[0] == len(IMAGES)


def test_features_are_made_in_the_gpu_s_precision(gpu):
    network, images = zoo.load("cifar10"), probing.pictures((32, 32, 3), 5)
    network = keras.Model(network.input, network.layers[-1].input)
    expected, found = (
        probing.answers(network, images),
        keras_runtime.frozen(network, (32, 32, 3), precision=gpu.precision),
    )
    error = np.linalg.norm(found(images) - expected) / np.linalg.norm(expected)
    least, most = (0, 1e-4) if gpu.precision == "float32" else (1e-4, 0.05)
    assert least <= error < most


def test_float16_trains_with_loss_scaling(npz):
    run = zoo.train(npz, model="mlp", precision="float16", deterministic=True, epochs=2, quiet=True)
    assert run.accuracy > 0.9 and run.card.hardware["precision"] == "float16"


def test_asking_for_the_cpu_keeps_off_the_gpu(npz):
    run = zoo.train(npz, model="perceptron", device="cpu", epochs=2, quiet=True)
    assert run.card.hardware["device"] == "cpu" and run.accuracy > 0.9
