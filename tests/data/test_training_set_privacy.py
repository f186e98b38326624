"""What model files hold about their training images, and which scores that protects."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import scene, write_pictures
from PIL import Image

import zoo
from zoo.data.likeness import grouping
from zoo.data.likeness.trained_on import TrainedOn
from zoo.data.sources import open_dataset
from zoo.data.splits import partition
from zoo.data.unseen import scoring_split
from zoo.resize import Resize
from zoo.store.card import Card
from zoo.store.model_file import read_card

IMAGE_COUNT, HELD_OUT_COUNT = 60, 12


def read_stored_record(path):
    """Return the JSON value of `trained_on` as it is in the file."""
    path = Path(path)
    if path.suffix == ".onnx":
        text = {entry.key: entry.value for entry in onnx.load(path).metadata_props}["zoo.json"]
    elif path.is_dir():
        text = (path / "assets.extra" / "zoo.json").read_text()
    else:
        text = zipfile.ZipFile(path).read("zoo.json")
    return json.loads(text)["trained_on"]


def save_copies(source_directory, output_directory, suffix, size=None):
    for path in Path(source_directory).glob("*/*"):
        output_path = Path(output_directory, path.parent.name, path.stem + suffix)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(path)
        image.resize(size or image.size).save(output_path, quality=92)
    return output_directory


def count_scored_images(card, data):
    return len(scoring_split(open_dataset(data), None, card))


def make_card(dataset):
    splits = partition(dataset)
    return Card(dataset.class_names, Resize(8, 8, 3), dataset=splits.record(), trained_on=splits.trained_on())


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A directory with `photos` and the `model.keras` that was trained on them."""
    directory = tmp_path_factory.mktemp("privacy")
    write_pictures(directory / "photos", map(scene, range(IMAGE_COUNT)), np.arange(IMAGE_COUNT) % 2, ".png")
    zoo.train(directory / "photos", model="perceptron", size=8, epochs=1, out=directory / "model.keras", quiet=True)
    return directory


def test_a_keras_file_holds_only_digests(run_directory):
    assert set(read_stored_record(run_directory / "model.keras")) == {"digests", "pixel_digests", "record_ids"}


@pytest.mark.parametrize("name", ["model.tflite", "model.onnx", "saved_model"])
def test_an_export_holds_nothing_per_image_and_is_scored_on_held_out_images(run_directory, name):
    zoo.export(run_directory / "model.keras", name)
    record = read_stored_record(name)
    assert set(record) == {"record_ids"} and len(json.dumps(record)) < 100
    resized_directory = save_copies(run_directory / "photos", "resized", ".jpg", (60, 60))
    assert zoo.evaluate(name, resized_directory).examples == HELD_OUT_COUNT


def test_digests_recognize_unchanged_pixels_without_the_cache(run_directory, own_cache, capsys):
    card = read_card(run_directory / "model.keras")
    assert count_scored_images(card, save_copies(run_directory / "photos", "bitmaps", ".bmp")) == HELD_OUT_COUNT
    assert "not in this machine's cache" in capsys.readouterr().err


def test_an_export_without_its_record_rejects_its_own_training_set(run_directory, own_cache, capsys):
    card = read_card(run_directory / "model.keras")
    export_card = Card(
        card.class_names, card.resize, dataset=card.dataset, trained_on=card.trained_on.prepare_for_export()
    )
    zoo.cache(clear=True)
    with pytest.raises(zoo.ZooError, match="has learned from all 60"):
        count_scored_images(export_card, run_directory / "photos")
    assert "Use the original .keras file" in capsys.readouterr().err


def test_files_made_from_format_2_drop_its_signatures_and_keep_its_hold_out(own_cache):
    zipfile.ZipFile(Path(__file__).parents[1] / "store" / "format_2.zip").extractall()
    assert "signatures" in read_stored_record("model.keras")
    expected_count = count_scored_images(read_card(Path("model.keras")), "photos")
    assert expected_count < len(list(Path("photos").glob("*/*")))
    zoo.save("model.keras", "saved.keras")
    zoo.export("model.keras", "exported.onnx")
    zoo.finetune("photos", base="model.keras", out="finetuned.keras", quiet=True)
    for name in ("saved.keras", "exported.onnx", "finetuned.keras"):
        assert "signatures" not in read_stored_record(name)
    assert count_scored_images(read_card(Path("saved.keras")), "photos") == expected_count


def test_an_unwritable_cache_only_warns(run_directory, monkeypatch, capsys):
    record = make_card(open_dataset(run_directory / "photos")).trained_on
    Path("file").touch()
    monkeypatch.setenv("ZOO_CACHE_DIR", "file/cache")
    assert record.prepare_for_model_file().digests == record.digests
    assert "Cannot write the record" in capsys.readouterr().err


def test_a_record_id_cannot_be_a_path():
    with pytest.raises(ValueError, match="invalid record id"):
        TrainedOn.from_dict({"record_ids": ["../photos"]})


def test_a_run_keeps_its_hold_out_when_the_search_later_finds_other_groups(run_directory, monkeypatch):
    def link_adjacent_images(dataset, pool):
        pairs = np.stack([np.arange(len(pool) - 1), np.arange(1, len(pool))], 1)
        return grouping.Links(pairs[:0], pairs[:0], series=pairs[::2])

    monkeypatch.setattr(grouping, "find_links", link_adjacent_images)
    assert count_scored_images(read_card(run_directory / "model.keras"), run_directory / "photos") == HELD_OUT_COUNT


def read_arrays(split, count):
    return split.reader(Resize(28, 28, 1), keep=False)(np.arange(count)), split.labels[:count]


def test_training_images_of_a_tfds_dataset_are_recognized_as_arrays():
    dataset = open_dataset(None)
    card = Card.from_json(make_card(dataset).to_json(), "test")
    train_arrays, test_arrays = read_arrays(dataset.splits["train"], 70), read_arrays(dataset.splits["test"], 30)
    with pytest.raises(zoo.ZooError, match="has learned from all 70"):
        count_scored_images(card, train_arrays)
    assert count_scored_images(card, test_arrays) == 30
    assert count_scored_images(card, None) == len(dataset.splits["test"])


def test_array_training_images_are_recognized_in_a_tfds_test_split():
    test_split = open_dataset(None).splits["test"]
    card = make_card(open_dataset(read_arrays(test_split, 100)))
    assert count_scored_images(card, None) == len(test_split) - card.dataset["splits"]["train"]


def test_a_tfds_card_without_digests_recognizes_its_whole_training_split_as_arrays():
    dataset = open_dataset(None)
    card = Card(dataset.class_names, Resize(8, 8, 3), dataset=partition(dataset).record())
    with pytest.raises(zoo.ZooError, match="has learned from all"):
        count_scored_images(card, read_arrays(dataset.splits["train"], len(dataset.splits["train"])))
