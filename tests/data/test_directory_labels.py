"""Which class and split each file of a directory gets."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import scene
from PIL import Image

from zoo import ZooError
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys

FILE_NAME_PATTERN = r"([a-z]+)\.\d+\.jpg"


def write_photos(*names):
    for seed, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        scene(seed, 24).save(Path("data", name))


def write_binary_images(*names):
    for seed, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        bars = np.random.default_rng(seed).integers(0, 2, 16, np.uint8) * 255
        Image.fromarray(np.tile(bars.repeat(3), (48, 1))).save(Path("data", name))


def read_labels(data="data", **options):
    """Return {path: (split, class name)}, with None as the class of an unlabeled image."""
    dataset = open_dataset(data, Keys(**options))
    return {
        split.describe(index): (split.name, dataset.class_names[label] if label >= 0 else None)
        for split in dataset.splits.values()
        for index, label in enumerate(split.labels)
    }


def find_suggested_pattern(message):
    return re.search(r"--label-pattern '(.+?)'", str(message))[1]


def test_flat_directory_error_suggests_a_working_pattern():
    write_photos("cat.0.jpg", "dog.1.jpg")
    with pytest.raises(ZooError, match="cat.0.jpg, dog.1.jpg") as error:
        read_labels()
    expected = {"cat.0.jpg": ("all", "cat"), "dog.1.jpg": ("all", "dog")}
    assert read_labels(label_pattern=find_suggested_pattern(error.value)) == expected
    assert read_labels(shutil.make_archive("pets", "zip", "data"), label_pattern="cat|dog") == expected


@pytest.mark.parametrize("test_directory", ["test", "test1"])
def test_label_pattern_keeps_flat_split_directories(test_directory):
    write_photos("train/cat.0.jpg", "train/dog.0.jpg", f"{test_directory}/1.jpg")
    with pytest.raises(ZooError, match="--label-pattern"):
        read_labels()
    assert read_labels(label_pattern=FILE_NAME_PATTERN) == {
        "train/cat.0.jpg": ("train", "cat"),
        "train/dog.0.jpg": ("train", "dog"),
        f"{test_directory}/1.jpg": ("test", None),
    }


def test_label_pattern_does_not_merge_splits_beside_another_directory(capsys):
    write_photos("train/cat.0.jpg", "train/dog.0.jpg", "test/cat.1.jpg", "extra/cat.2.jpg")
    assert read_labels(label_pattern=FILE_NAME_PATTERN)["test/cat.1.jpg"] == ("test", "cat")
    assert "beside the split folders: extra" in capsys.readouterr().err


def test_label_pattern_overrides_directories_and_tables_and_lists_unmatched_images(capsys):
    write_photos("a/cat.0.jpg", "a/dog.0.jpg", "b/cat.1.jpg", "b/logo.png")
    Path("data/labels.csv").write_text("file,label\na/cat.0.jpg,x\na/dog.0.jpg,y\nb/cat.1.jpg,y\n")
    labels = read_labels(label_pattern=FILE_NAME_PATTERN)
    assert [label for _, label in labels.values()] == ["cat", "dog", "cat"]
    assert "logo.png (no match for --label-pattern)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_pattern": "bird"}, "matches no training image.*cat.0.jpg"),
        ({"label_pattern": "("}, "--label-pattern .* not a regular expression"),
        ({"label_pattern": "cat", "label_key": "label"}, "--label-key or --label-pattern, not both"),
        ({"label_pattern": "cat", "group_key": "patient"}, "--group-key .* reads no table"),
    ],
)
def test_invalid_label_pattern_is_rejected(options, message):
    write_photos("cat.0.jpg")
    with pytest.raises(ZooError, match=message):
        read_labels(**options)


def test_explicit_key_replaces_its_alternative_in_the_defaults():
    defaults = {"label_pattern": "cat|dog", "group_pattern": r"\d+"}
    assert Keys(label_key="breed").with_defaults(defaults) == Keys(label_key="breed", group_pattern=r"\d+")


def test_nested_classes_note_suggests_a_working_pattern(capsys):
    leaf_directories = ["north/a", "north/b", "south/a"]
    write_photos(*(f"{split}/{leaf}/0.png" for split in ("train", "test") for leaf in leaf_directories))
    assert open_dataset("data").class_names == ("north", "south")
    note = capsys.readouterr().err
    assert "2 top-level directories" in note and "3 subdirectories" in note
    labels = read_labels(label_pattern=find_suggested_pattern(note))
    assert len(labels) == 6 and all(path == f"{split}/{label}/0.png" for path, (split, label) in labels.items())


@pytest.mark.parametrize("wrapper", ["", "vehicles/"])
def test_train_beside_other_image_directories_is_a_question_with_working_answers(wrapper):
    write_photos(*(f"{wrapper}{leaf}/0.png" for leaf in ("train/freight", "train/metro", "bus/city", "car/suv")))
    with pytest.raises(ZooError, match="'train' may be a split, or a class like bus, car") as error:
        read_labels()
    labels = read_labels(label_pattern=find_suggested_pattern(error.value))
    assert list(labels.values()) == [("all", name) for name in ("bus", "car", "train", "train")]
    split_directory = re.search(r"pass (\S+) as the data", str(error.value))[1]
    assert open_dataset(split_directory).class_names == ("freight", "metro")


def test_train_beside_a_directory_without_images_is_a_split():
    write_photos("train/cat/0.png", "train/dog/0.png")
    Path("data/docs").mkdir()
    Path("data/docs/notes.md").write_text("Collected in 2020.")
    assert list(read_labels().values()) == [("train", "cat"), ("train", "dog")]


def test_split_names_that_the_pattern_captures_are_classes():
    write_photos("train/long/0.png", "test/short/0.png", "bus/city/0.png")
    assert set(read_labels(label_pattern="^([^/]+)/").values()) == {("all", "bus"), ("all", "test"), ("all", "train")}


@pytest.mark.parametrize("name", ["shipping_label/{}.png", "labels/{}.png", "scans/{}_label.png", "scans/gt/{}.png"])
def test_binary_images_without_a_paired_photo_are_a_class(name):
    write_photos("parcel/0.png", "parcel/1.png", "parcel/2.png", "pallet/0.png")
    write_binary_images(*map(name.format, range(3)))
    assert len(read_labels()) == 7


@pytest.mark.parametrize("name", ["masks/{1}.png", "{0} GT/{1}.png", "{0}/mask_{1}.png", "{0}/masks/{1}.png"])
def test_binary_images_with_a_paired_photo_are_masks(name):
    photos = [("cat", 0), ("cat", 1), ("no_mask", 2)]
    write_photos(*(f"{label}/{number}.jpg" for label, number in photos))
    write_binary_images(*(name.format(*photo) for photo in photos))
    assert list(read_labels()) == ["cat/0.jpg", "cat/1.jpg", "no_mask/2.jpg"]


def test_label_pattern_keeps_a_class_named_masks_but_excludes_masks_within_a_class():
    write_photos("images/cat_1.jpg", "images/dog_1.jpg")
    write_binary_images("masks/cat_1.png", "masks/dog_1.png")
    assert len(read_labels(label_pattern="^([^/]+)/")) == 4
    assert list(read_labels(label_pattern=r"([^/]+)_\d+\.")) == ["images/cat_1.jpg", "images/dog_1.jpg"]
