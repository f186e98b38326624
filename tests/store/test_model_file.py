import getpass
import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import CLASSES, outputs, python, stripes, with_card
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.resize import Resize
from zoo.store.card import Card
from zoo.store.model_file import read_card

HERE = Path(__file__).parent


def test_opens_in_stock_keras_without_this_package(trained):
    code = f"""
import keras, numpy as np
model = keras.saving.load_model({str(trained.path)!r})
assert not model.compiled
assert all(layer.trainable and layer.dtype_policy.name == "float32" for layer in model.layers)
print(np.asarray(model(np.full((2, 16, 16, 3), 99.0)))[0].tolist())
"""
    answers = json.loads(python(code, without=("zoo",)).stdout)
    np.testing.assert_allclose(answers, outputs(trained.model, np.full((2, 16, 16, 3), 99))[0], atol=1e-5)


def test_the_card_is_complete_and_says_nothing_of_this_machine(trained, npz):
    text = zipfile.ZipFile(trained.path).read("zoo.json").decode()
    card = json.loads(text)
    assert (card["format"], card["class_names"], card["seed"]) == (3, list(CLASSES), 0)
    assert card["dataset"]["splits"] == {"train": 216, "validation": 24, "test": 61}
    assert card["metrics"]["accuracy"] == trained.accuracy and len(card["history"]["val_accuracy"]) == 2
    assert card["recipe"]["optimizer"] == "muon" and card["versions"]["keras"] == keras.__version__
    assert str(npz.parent) not in text and getpass.getuser() not in text


def test_a_format_1_file_opens_whole():
    """The fixture was saved by release 0.1.0. Never make it again."""
    card = read_card(HERE / "format_1.keras")
    assert (card.class_names, card.recipe["model"]) == (CLASSES, "sprintnet")
    assert card.resize == Resize(16, 16, 3, value_range="divided", decoder_version=1)
    images, labels = stripes(61, seed=1)
    assert [each.label for each in zoo.predict(HERE / "format_1.keras", images)] == [CLASSES[label] for label in labels]


def assert_held_out_score(model_path, expected):
    score = zoo.evaluate(model_path, "photos")
    assert (score.accuracy, score.labels.tolist()) == (expected["accuracy"], expected["labels"])
    np.testing.assert_allclose(score.likelihoods, expected["likelihoods"], atol=1e-4)


@pytest.mark.parametrize("name", ["model.keras", "model.tflite", "model.onnx"])
def test_format_1_gives_the_answers_and_the_held_out_score_that_it_gave(name):
    """The files and their scores are from release 0.2.0. Never make them again."""
    zipfile.ZipFile(HERE / "release_0_2_0.zip").extractall()
    assert_held_out_score(name, json.loads(Path("scores.json").read_text())[name])


def test_migrating_a_card_loses_nothing():
    stored = json.loads(zipfile.ZipFile(HERE / "format_1.keras").read("zoo.json"))
    migrated = json.loads(read_card(HERE / "format_1.keras").to_json())
    added = {
        "format": 3,
        "task": "single_label",
        "thresholds": [],
        "named": True,
        "outputs": "logits",
        "trained_on": {},
    }
    added_to_resize = {"mode": "crop", "value_range": "divided", "antialias": True, "decoder_version": 1}
    assert migrated == stored | added | {"resize": stored["resize"] | added_to_resize}


@pytest.mark.parametrize("name", ["model.keras", "model.tflite", "model.onnx"])
def test_format_2_keeps_its_predictions_and_held_out_score(name):
    zipfile.ZipFile(HERE / "format_2.zip").extractall()
    expected = json.loads(Path("results.json").read_text())[name]
    assert_held_out_score(name, expected)
    expected_labels, expected_probabilities = zip(*expected["predictions"], strict=True)
    predictions = zoo.predict(name, sorted(Path("photos").glob("*/*.png")))
    assert tuple(prediction.label for prediction in predictions) == expected_labels
    np.testing.assert_allclose(
        [prediction.probability for prediction in predictions], expected_probabilities, atol=1e-4
    )


def test_format_2_migration_keeps_every_field_but_the_signatures():
    path = Path(zipfile.ZipFile(HERE / "format_2.zip").extract("model.keras"))
    stored = json.loads(zipfile.ZipFile(path).read("zoo.json"))
    assert stored["format"] == 2
    expected = stored | {"format": 3, "resize": stored["resize"] | {"antialias": True, "decoder_version": 1}}
    assert expected["trained_on"].pop("signatures")
    assert json.loads(read_card(path).to_json()) == expected


@given(
    st.lists(st.text(), max_size=5), st.tuples(*[st.integers(1, 999)] * 3), st.dictionaries(st.text(), st.integers())
)
def test_cards_round_trip(names, shape, recipe):
    card = Card(tuple(names), Resize(*shape), recipe=recipe)
    assert Card.from_json(card.to_json(), "test") == card


@given(
    st.sampled_from(["format", "class_names", "resize", "metrics", "history", "task"]),
    st.one_of(st.none(), st.text(), st.floats(), st.lists(st.integers(), min_size=1)),
)
def test_a_damaged_card_is_a_clear_error(field, value):
    with pytest.raises(zoo.ZooError, match="damaged"):
        Card.from_json(json.dumps(Card(("a",), Resize(1, 1, 1)).as_dict() | {field: value}), "test")


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["cut", "content", "x"]), inner),
)


@given(JSON)
def test_a_damaged_record_of_held_out_images_is_a_clear_error(held_out):
    stored = Card(("a", "b", "c", "d"), Resize(1, 1, 1), dataset={"held_out": held_out}).to_json()
    with pytest.raises(zoo.ZooError, match="damaged"):
        Card.from_json(stored, "test")


def test_nothing_that_a_card_names_is_run_or_fetched(trained, npz):
    Path("trap.py").write_text("open('sprung', 'w')")
    names = {"command": "python trap.py", "base": {"weights": "trap.py"}, "recipe": {"recipe": "trap.py"}}
    path = with_card(trained.path, json.dumps(trained.card.as_dict() | names))
    assert zoo.report(path, npz).score.accuracy == zoo.finetune(npz, base=path).accuracy == 1
    assert not Path("sprung").exists()


def test_missing_cut_off_foreign_and_newer_files_get_different_messages(trained):
    Path("cut.keras").write_bytes(trained.path.read_bytes()[:3000])
    Path("text.keras").write_text("not a model")
    card = trained.card.as_dict()
    for path, message in {
        "gone.keras": "There is no file",
        "cut.keras": "cut off",
        "text.keras": "not a Keras model file",
        with_card(trained.path, '{"format": 4}', "newer.keras"): "format 4.*Upgrade",
        with_card(trained.path, json.dumps(card | {"class_names": ["one"]})): "does not fit",
    }.items():
        with pytest.raises(zoo.ZooError, match=message):
            zoo.load(path)


def test_safe_mode_stays_on():
    keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Lambda(lambda x: x * 2)]).save("lambda.keras")
    with pytest.raises(zoo.ZooError, match="safe mode"):
        zoo.load("lambda.keras")


def test_a_full_disk_leaves_the_last_good_file(trained):
    Path("model.keras").write_bytes(trained.path.read_bytes())
    code = """
import resource, signal, zoo
import numpy as np
run = zoo.train((np.zeros((9, 64, 64, 3), "uint8") + np.arange(9).reshape(9, 1, 1, 1), np.arange(9) % 3), epochs=1)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
run.save("model.keras", force=True)
"""
    assert "too large" in python(code, status=1).stderr
    assert Path("model.keras").read_bytes() == trained.path.read_bytes()
    assert [path.name for path in Path().iterdir()] == ["model.keras"]
