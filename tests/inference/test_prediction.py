import gc
import shutil
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import CLASSES, outputs, stripes, write_npz
from PIL import Image

import zoo
from zoo.backends import hardware
from zoo.inference.folding import folded
from zoo.inference.opening import open_runtime
from zoo.inference.runtime import padded
from zoo.tasks.single_label.score import wilson_interval


def test_paths_pictures_and_arrays_one_or_many_agree(trained):
    images, labels = stripes(3, (20, 26, 3))
    pictures = [Image.fromarray(image) for image in images]
    for index, picture in enumerate(pictures):
        picture.save(f"{index}.png")
    expected = zoo.predict(trained.model, ["0.png", Path("1.png"), "2.png"], top=2)
    assert [(each.label, len(each.top)) for each in expected] == [(CLASSES[label], 2) for label in labels]
    for given in (
        ".",
        pictures,
        images,
        list(images),
        images.astype(float),
        images.transpose(0, 3, 1, 2),
        "0.png",
        images[0],
    ):
        found = [each.probability for each in zoo.predict(trained.path, given)]
        assert found and found == pytest.approx([each.probability for each in expected[: len(found)]], abs=1e-5)
    assert [len(zoo.predict(trained.path, grey)) for grey in (images[0, ..., 0], stripes(5)[0][..., 0])] == [1, 5]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (stripes(2)[0] / 255, "floats from 0 to 1"),
        (np.full((16, 16, 3), np.nan), "NaN"),
        (stripes(2, (16, 16, 7))[0], "7 channels"),
        (5, "Cannot predict"),
    ],
)
def test_wrong_arrays_are_refused(trained, images, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.predict(trained.path, images)


def test_one_bad_file_loses_no_other_answer(trained, photos, capsys):
    shutil.copytree(photos, "copy")
    Path("copy/checks/cut.png").write_bytes(Path("copy/across/000.png").read_bytes()[:200])
    Path("empty").mkdir()
    Path("copy/notes.txt").write_text("hello")
    found = zoo.predict(trained.path, ["copy", "gone.jpg", "empty"])
    assert [Path(each.path).name for each in found if each.error] == ["cut.png", "gone.jpg", "empty"]
    assert [each.label for each in found if each.label] == [each.label for each in zoo.predict(trained.path, photos)]
    assert "notes.txt" in capsys.readouterr().err


def test_a_damaged_picture_or_an_impossible_path_loses_no_other_answer(trained, photos):
    Path("cut.png").write_bytes((photos / "across/000.png").read_bytes()[:200])
    found = zoo.predict(trained.path, [Image.open("cut.png"), "x" * 300, "", photos / "across/000.png"])
    assert [each.label for each in found] == [None, None, None, "across"] and "damaged" in found[0].error


def test_a_diverged_model_gives_no_answers():
    model = zoo.models.perceptron((16, 16, 3), 3)
    model.set_weights([weight * np.nan for weight in model.get_weights()])
    with pytest.raises(zoo.CheckFailed, match="NaN"):
        zoo.predict(model, stripes(1)[0])


def test_runtimes_are_reused_until_the_model_changes(trained, npz):
    shutil.copy(trained.path, "model.keras")
    runtime = open_runtime("model.keras")
    assert open_runtime("model.keras") is runtime
    zoo.train(npz, model="perceptron", epochs=1, out="model.keras", force=True, quiet=True)
    assert open_runtime("model.keras").card.recipe["model"] == "perceptron"

    model, image = zoo.models.perceptron((16, 16, 3), 4), stripes(1)[0]
    assert open_runtime(model) is open_runtime(model)
    model.set_weights([weight * 0 for weight in model.get_weights()])
    assert zoo.predict(model, image)[0].probability == 0.25
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_evaluation_is_one_ordered_pass_and_shows_imbalance(trained):
    images, labels = stripes(601, seed=3)
    wrong = np.where(np.arange(601) < 20, 2, np.minimum(labels, 1))
    kept = (labels < 2) | (np.arange(601) < 20)
    score = zoo.evaluate(trained.path, write_npz("skewed.npz", x_test=images[kept], y_test=wrong[kept]))
    assert score.predictions.tolist() == outputs(trained.model, images[kept]).argmax(1).tolist()
    assert np.trace(score.confusion) / kept.sum() == score.accuracy > 0.95
    assert score.recall.tolist() == [1, 1, 0.3] and score.balanced_accuracy == pytest.approx(2.3 / 3)


def test_wilson_interval():
    assert wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson_interval(1.0, 10) == pytest.approx((0.7225, 1), abs=1e-4)


def test_the_backend_never_gets_a_batch_of_one():
    assert padded(lambda batch: np.full((len(batch), 1), len(batch)), np.zeros((1, 4))).tolist() == [[2]]


def test_folding_batch_norm_changes_no_answer():
    model, random = (
        zoo.models.mobilenet_v2((16, 16, 3), 3, width=0.25, classifier_activation=None),
        np.random.default_rng(0),
    )
    model.set_weights(
        [weight if weight.ndim > 1 else random.uniform(0.5, 1, weight.shape) for weight in model.get_weights()]
    )
    copy, images = folded(model, (16, 16, 3)), stripes(2)[0]
    assert not any("BatchNorm" in type(layer).__name__ for layer in copy.layers)
    np.testing.assert_allclose(outputs(copy, images), outputs(model, images), rtol=1e-3, atol=1e-3)


def test_the_backends_own_kernels_scale_each_channel_as_keras_does():
    scaling = keras.layers.Rescaling([0.01, 0.02, 0.03], [-1.0, 2.0, 0.5])
    model, images = keras.Sequential([keras.Input((6, 5, 3)), scaling]), stripes(4, (6, 5, 3))[0]
    device = hardware.current()
    run = device.backend.frozen(model, (6, 5, 3), lambda values: values, device, "float32")
    np.testing.assert_allclose(run(images), outputs(model, images), atol=1e-5)
