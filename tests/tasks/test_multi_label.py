import csv
import io
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import outputs, stripes, write_folder, zoo_command, zoo_json
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import zoo
from zoo.data.sources import open_dataset
from zoo.data.splits import partition
from zoo.tasks import MULTI_LABEL
from zoo.tasks.examples import Examples
from zoo.tasks.multi_label.score import average_precision
from zoo.tasks.numpy_ops import sigmoid

NAMES = ["red", "green", "blue"]


def coloured(count, seed=0, noise=40):
    """Each class brightens one channel. Blue is rare, and some images have no class."""
    random = np.random.default_rng(seed)
    labels = (random.random((count, 3)) < [0.5, 0.4, 0.12]).astype(int)
    shades = 80 + 90 * labels + random.normal(0, noise / 4, (count, 3))
    return (shades[:, None, None] + random.normal(0, noise, (count, 16, 16, 3))).clip(0, 255).astype(np.uint8), labels


def arrays(noise=40, **changes):
    (x, y), (x_test, y_test) = coloured(600, 0, noise), coloured(200, 1, noise)
    return {"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test, "class_names": NAMES} | changes


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    np.savez(folder / "data.npz", **arrays())
    return zoo.train(folder / "data.npz", epochs=6, out=folder / "m.keras", quiet=True), folder / "data.npz"


def test_it_trains_sigmoids_and_the_file_gives_the_same_score(tagged):
    run, data = tagged
    assert run.score.mean_average_precision > 0.98 and run.score.f1 > 0.9 and len(run.card.thresholds) == 3
    assert run.history["val_mean_average_precision"][-1] > 0.95
    stock = outputs(keras.saving.load_model(run.path), arrays()["x_test"])
    np.testing.assert_allclose(stock, run.score.probabilities, atol=1e-4)
    printed = zoo_json("evaluate", run.path, data)
    assert (printed["mean_average_precision"], printed["f1"]) == pytest.approx(
        (run.score.value, run.score.f1), abs=1e-4
    )
    assert "Mean average precision" in zoo_command("evaluate", run.path, data).stdout


def test_predictions_list_the_labels_that_are_present(tagged):
    run, (images, labels) = tagged[0], coloured(12, 5)
    expected = [{name for name, bit in zip(NAMES, row, strict=True) if bit} for row in labels]
    assert set() in expected and [set(each.labels) for each in zoo.predict(run.path, images)] == expected
    folder = write_folder(Path("new"), images, [0] * 12)
    lines = zoo_command("predict", run.path, folder, "--json").stdout.splitlines()
    assert [set(json.loads(line)["labels"]) for line in lines] == expected
    rows = csv.DictReader(io.StringIO(zoo_command("predict", run.path, "gone.png", folder, "--csv", status=1).stdout))
    assert [set(row["labels"].split("; ")) - {""} for row in rows] == [set(), *expected]


@pytest.mark.parametrize("out", ["m.tflite", "m.onnx", "saved"])
def test_exports_keep_the_task_and_the_thresholds(tagged, out):
    run, data = tagged
    found = zoo.evaluate(zoo.export(run.path, out).path, data)
    np.testing.assert_allclose(found.probabilities, run.score.probabilities, atol=1e-4)
    assert found.f1 == pytest.approx(run.score.f1)
    if out != "saved":
        small = zoo.export(run.path, f"small{out}", int8=data)
        assert small.metric == "mean_average_precision" and small.float_accuracy == pytest.approx(run.score.value)


def test_report_and_compare(tagged):
    run, _ = tagged
    data = arrays()
    first_red = int(data["y_test"][:, 0].argmax())
    data["y_test"][first_red, 0] = 0
    report = zoo.report(run.model, data)
    assert (
        "Mean average precision" in report.html and "Confusion" not in report.html and "activation map" in report.html
    )
    assert report.score.correct[first_red] == 0 and report.shift_accuracies[0] > 0.9
    found = zoo.compare(arrays(), ["perceptron", "simple_cnn"], seeds=1, epochs=3, batch_size=32, quiet=True)
    assert found.metric == "mean_average_precision" and found.entries[0].accuracy > 0.9


@pytest.mark.parametrize("settings", [{}, {"epochs": 1}], ids=str)
def test_fine_tuning_goes_from_one_task_to_the_other(settings, trained, tagged, npz):
    images, labels = coloured(600, 2)  # new to the base, or none could cross-validate it
    data = arrays(x_train=images, y_train=labels)
    run = zoo.finetune(data, base=tagged[0].path, out="m.keras", quiet=True, **settings)
    assert run.score.value > 0.98 and run.card.metrics["cross_validated_mean_average_precision"] > 0.98
    assert zoo.evaluate("m.keras", arrays()).f1 == pytest.approx(run.score.f1)
    assert zoo.finetune(arrays(), base=trained.path, quiet=True).score.value > 0.8
    assert zoo.train(arrays(), model=trained.path, epochs=3, quiet=True).score.value > 0.8
    assert zoo.train(npz, model=tagged[0].path, epochs=3, quiet=True).model.layers[-1].activation.__name__ == "softmax"


def test_thresholds_never_depend_on_the_test_split(tagged):
    data = arrays(noise=160)
    one, other = (
        zoo.finetune(data | {"y_test": labels}, base=tagged[0].path, quiet=True)
        for labels in (data["y_test"], 1 - data["y_test"])
    )
    assert one.card.thresholds == other.card.thresholds and len(set(one.card.thresholds)) == 3
    assert one.score.value > other.score.value and one.score.calibration_error < 0.05


def test_held_out_images_cover_every_class_and_are_found_again():
    images, labels = coloured(400)
    data = partition(open_dataset((images, labels)))
    assert not set(data.train.rows) & set(data.test.rows)
    np.testing.assert_allclose(data.test.labels.sum(0) / labels.sum(0), 0.2, atol=0.05)
    run = zoo.train((images, labels), model="perceptron", epochs=2, skip=0.2, mixup=0.2, quiet=True)
    assert np.array_equal(zoo.evaluate(run.model, (images, labels)).labels, data.test.labels)


@pytest.mark.parametrize("mirror_changes_class", [True, False])
def test_flips_come_on_only_where_they_are_safe(mirror_changes_class):
    random = np.random.default_rng(0)
    labels, images = random.integers(0, 2, (600, 2)), random.integers(0, 60, (600, 16, 16, 3), np.uint8)
    images[labels[:, 0] == 1, :8] += 150
    images[labels[:, 1] == 1, 8:] += 150
    data = images.transpose(0, 2, 1, 3) if mirror_changes_class else images, labels
    run = zoo.train(data, model="simple_cnn", epochs=5, quiet=True)
    assert run.card.metrics["flipped"] != mirror_changes_class and run.score.value > 0.98


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_a_users_own_model(activation):
    def build():
        return zoo.models.perceptron((16, 16, 3), 3, classifier_activation=activation)

    assert zoo.train(arrays(), model=build(), epochs=4, quiet=True).score.value > 0.95
    model, data = build(), arrays()
    said = {"class_names": NAMES} | ({} if activation else {"task": "multi_label"})
    values = outputs(model, data["x_test"])
    np.testing.assert_allclose(
        zoo.evaluate(model, data, **said).probabilities, values if activation else sigmoid(values), atol=1e-5
    )


def test_mistakes_are_named(trained):
    data = arrays()
    for work, message in (
        (lambda: zoo.train(data, model=zoo.models.mlp((16, 16, 3), 3)), "ends in a softmax"),
        (lambda: zoo.evaluate(trained.path, data | {"class_names": trained.card.class_names}), "several labels"),
        (lambda: zoo.train(data | {"y_test": stripes(200)[1]}), "y_test must have a 0 or a 1 for each of 3"),
        (lambda: zoo.train(data | {"class_names": NAMES[:2]}), "3 different names"),
        (lambda: zoo.predict(trained.path, data["x_test"], task="multi_label"), "was trained as single_label"),
    ):
        with pytest.raises(zoo.ZooError, match=message):
            work()


class Tagged(tfds.core.GeneratorBasedBuilder):
    """With labels in each of the forms of TFDS's voc, coco and celeb_a, and a test split whose labels are secret."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features, label = tfds.features, lambda: tfds.features.ClassLabel(names=NAMES)
        parts = {
            "labels": features.Sequence(label()),
            "objects": features.Sequence({"label": label(), "area": np.int64}),
        }
        parts |= {"image": features.Image(), "attributes": dict.fromkeys(NAMES, np.bool_)}
        return tfds.core.DatasetInfo(builder=self, features=features.FeaturesDict(parts))

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(seed) for seed, split in enumerate(("train", "validation", "test"))}

    def _generate_examples(self, seed):
        for index, (image, row) in enumerate(zip(*coloured(150, seed), strict=True)):
            present = np.flatnonzero(row).tolist() if seed < 2 else []
            flags = {name: position in present for position, name in enumerate(NAMES)}
            objects = [{"label": each, "area": 1} for each in present * 2]
            yield index, {"image": image, "labels": present, "objects": objects, "attributes": flags}


@pytest.mark.parametrize("label_key", [None, "objects/label", "attributes"])
def test_tfds_datasets_with_several_labels(label_key):
    run = zoo.train("tagged", label_key=label_key, model="perceptron", epochs=15, quiet=True)
    assert run.score.split == "validation" and run.score.value > 0.9
    assert dict(zip(run.card.class_names, run.score.counts, strict=True)) == dict(
        zip(NAMES, coloured(150, 1)[1].sum(0), strict=True)
    )
    image = Image.new("RGB", (16, 16), (170, 80, 80))
    assert (
        zoo.predict(run.model, image)[0].label == "red" and zoo.evaluate(run.model, "tagged").value == run.score.value
    )


@given(
    st.lists(st.tuples(st.sampled_from([0.1, 0.4, 0.5, 0.9]), st.booleans()), min_size=1).filter(
        lambda rows: any(b for _, b in rows)
    )
)
def test_average_precision_is_the_area_under_the_steps_of_precision(rows):
    probabilities, present = map(np.array, zip(*rows, strict=True))
    steps = [present[probabilities >= cut].mean() * present[probabilities == cut].sum() for cut in set(probabilities)]
    assert average_precision(probabilities, present) == pytest.approx(sum(steps) / present.sum())


def test_the_interval_covers_what_new_images_give():
    def score(seed, count):
        random = np.random.default_rng(seed)
        labels = (random.random((count, 4)) < 0.3).astype(int)
        return MULTI_LABEL.score_type.of(
            "", tuple("abcd"), labels, [sigmoid(labels + random.normal(size=labels.shape))], ()
        )

    truth, intervals = score(0, 100_000).value, np.array([score(seed, 300).interval for seed in range(1, 61)])
    assert np.mean((intervals[:, 0] < truth) & (truth < intervals[:, 1])) > 0.85 and np.diff(intervals).mean() < 0.15


def test_the_solved_head_is_as_good_as_a_logistic_regression_for_each_label():
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 60)).astype("float32")
    labels = (random.random((3000, 5)) < sigmoid(features @ random.normal(0, 0.25, (60, 5)) - [0, 1, 2, 3, 4])).astype(
        int
    )
    head = MULTI_LABEL.solve_head(Examples(features[:600], labels[:600], 5, np.arange(600)))
    peer = keras.Sequential([keras.layers.Dense(5, "sigmoid", kernel_regularizer=keras.regularizers.L2(1e-3))])
    peer.compile(keras.optimizers.Adam(0.03), "binary_crossentropy", steps_per_execution=1)
    peer.fit(features[:600], labels[:600], batch_size=600, epochs=120, verbose=0)
    ours, theirs = (
        MULTI_LABEL.score_type.of("", tuple("abcde"), labels[600:], [found], ())
        for found in (sigmoid(features[600:] @ head.kernel + head.bias), outputs(peer, features[600:]))
    )
    assert ours.value > theirs.value - 0.015 and ours.calibration_error < 0.03
