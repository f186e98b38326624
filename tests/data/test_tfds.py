import shutil
import socket
import sys
from importlib.resources import files

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import CLASSES, python, stripes, write_folder

from zoo import ZooError
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys
from zoo.data.splits import partition
from zoo.resize import Resize

IMAGES, LABELS = stripes(30)


class Stripes(tfds.core.GeneratorBasedBuilder):
    """Each subclass is a real builder with one of the quirks found in TFDS's catalog."""

    VERSION = tfds.core.Version("1.0.0")
    SPLITS, SUPERVISED, LABEL_KEYS = ("train", "test"), ("image", "label"), ("label",)

    def _info(self):
        labels = {key: tfds.features.ClassLabel(num_classes=3) for key in self.LABEL_KEYS}
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), **labels})
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=self.SUPERVISED)

    def _split_generators(self, dl_manager):
        for key in self.LABEL_KEYS:
            self.info.features[key].names = CLASSES  # known only once the data is there
        return {split: self._generate_examples(split) for split in self.SPLITS}

    def _generate_examples(self, split):
        for index, (image, label) in enumerate(zip(*stripes(30, seed=self.SPLITS.index(split)), strict=True)):
            labels = {key: self.label(split, (label + shift) % 3) for shift, key in enumerate(self.LABEL_KEYS)}
            yield index, {"image": self.image(index, image), **labels}

    def label(self, split, label):
        return label

    def image(self, index, image):
        return image


class OnlyTrain(Stripes):
    SPLITS, SUPERVISED = ("train",), None


class HiddenTest(Stripes):
    SPLITS = ("train", "validation", "test")

    def label(self, split, label):
        return -1 if split == "test" else label


class TwoLabels(Stripes):
    SUPERVISED, LABEL_KEYS = None, ("coarse", "fine")


class MixedSizes(Stripes):
    def image(self, index, image):
        return np.full((10 + index, 40 - index, 3), 200, np.uint8)


class NeedsPackage(Stripes):
    def _split_generators(self, dl_manager):
        return tfds.core.lazy_imports.cv2


class DeadLink(Stripes):
    def _split_generators(self, dl_manager):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            dl_manager.download(f"http://127.0.0.1:{closed.getsockname()[1]}/data.zip")


def contents(dataset):
    split = dataset.splits["train"]
    images = split.reader(Resize(16, 16, 3))(np.arange(len(split)))
    return sorted(zip((image.tobytes() for image in images), split.labels.tolist(), strict=True))


EXPECTED = sorted(zip((image.tobytes() for image in IMAGES), LABELS.tolist(), strict=True))


@pytest.mark.parametrize("budget", ["1", "0"])
@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_both_formats_by_name_or_folder_cached_or_streamed(file_format, budget, tmp_path, own_cache, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_GB", budget)
    Stripes(data_dir=tmp_path / "tfds", file_format=file_format).download_and_prepare()
    for data in ("stripes", "stripes:1.0.0", tmp_path / "tfds/stripes", tmp_path / "tfds/stripes/1.0.0"):
        dataset = open_dataset(data, Keys(tmp_path / "tfds"))
        assert (dataset.class_names, contents(dataset)) == (CLASSES, EXPECTED)
    assert any(own_cache.glob("images-*.npy")) == (budget == "1")


def test_an_indexed_dataset_needs_no_tfds():
    open_dataset("stripes")
    code = "from zoo.data.sources import open_dataset; print(open_dataset('stripes').class_names)"
    assert python(code, without=("tensorflow", "tensorflow_datasets")).stdout.strip() == str(CLASSES)


def test_splits_are_resolved():
    assert {name: len(split) for name, split in partition(open_dataset("only_train")).named.items()} == {
        "train": 24,
        "validation": 6,
    }
    hidden = open_dataset("hidden_test")
    assert partition(hidden).test is hidden.splits["validation"]
    steered = partition(hidden, most_validation=3)
    assert (steered.validation.name, steered.test.name) == ("holdout", "validation")
    with pytest.raises(ZooError, match="unlabelled"):
        hidden.split("test")


def test_several_labels_need_a_choice():
    with pytest.raises(ZooError, match="coarse, fine. Choose one with --label-key"):
        open_dataset("two_labels")
    assert contents(open_dataset("two_labels", Keys(label_key="coarse"))) == EXPECTED
    assert contents(open_dataset("two_labels", Keys(label_key="fine"))) == [(x, (y + 1) % 3) for x, y in EXPECTED]


def test_mixed_sizes_are_resized_not_padded():
    assert {image for image, _ in contents(open_dataset("mixed_sizes"))} == {bytes([200]) * 16 * 16 * 3}


@pytest.mark.parametrize("damage", ["info", "shard", "cut", "empty"])
def test_a_half_prepared_folder_is_noticed(damage, tmp_path):
    open_dataset("stripes", Keys(tmp_path / "tfds"))
    folder = tmp_path / "tfds/stripes/1.0.0"
    shard = next(folder.glob("*train.tfrecord*"))
    if damage == "cut":
        shard.write_bytes(shard.read_bytes()[:-100])
    elif damage == "empty":
        shutil.rmtree(folder)
        folder.mkdir()
    else:
        (shard if damage == "shard" else folder / "dataset_info.json").unlink()
    with pytest.raises(ZooError, match="half-prepared") as error:
        open_dataset("stripes", Keys(tmp_path / "tfds"))
    assert "delete" not in str(error.value).lower()


@pytest.mark.parametrize("name", ["dataset_info.json", "1.0.0/dataset_info.json", "train.tfrecord-00000-of-00001"])
def test_image_directory_with_tfds_file_names_is_read_as_images(name, tmp_path):
    root = write_folder(tmp_path / "photos", IMAGES, LABELS)
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text('{"author": "lab"}')
    (root / "features.json").write_text('["width", "height"]')
    dataset = open_dataset(root)
    assert (dataset.class_names, len(dataset.splits["all"])) == (CLASSES, len(IMAGES))


def test_shard_rewritten_after_indexing_is_not_cached(tmp_path, own_cache):
    dataset = open_dataset("stripes", Keys(tmp_path / "tfds"))
    shard = next(tmp_path.glob("tfds/stripes/1.0.0/*train.tfrecord*"))
    shard.write_bytes(next(shard.parent.glob("*test.tfrecord*")).read_bytes())
    with pytest.raises(ZooError, match="modified while it was in use"):
        contents(dataset)
    assert not list(own_cache.glob("images-*.npy"))


def test_url_is_rejected_and_creates_no_local_directory(tmp_path, monkeypatch):
    url = "unregistered://bucket/x"  # no library can resolve this scheme, so a regression contacts no host
    monkeypatch.setenv("TFDS_DATA_DIR", url)
    for name, data, data_dir in (
        ("TFDS_DATA_DIR", "stripes", None),
        ("--data-dir", "stripes", url),
        ("data", url, None),
    ):
        with pytest.raises(ZooError, match=f"{name} is the URL '{url}'.*local path"):
            open_dataset(data, Keys(data_dir))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dead_link", r"(?s)Could not prepare dead_link in '.*tfds'.*/data.zip failed .*refused.*--data-dir"),
        ("needs_package", "pip install opencv-python"),
        ("huggingface:mnist", "run its author's code"),
        ("cifar1O", "Did you mean cifar10"),
        ("imdb_reviews", "not an image-classification dataset"),
    ],
)
def test_failures_name_the_remedy(name, message, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ZooError, match=message):
        open_dataset(name)


def test_the_bundled_sample():
    sample = open_dataset(None)
    assert sample.class_names[::9] == ("T-shirt/top", "Ankle boot")
    train, test = sample.splits["train"], sample.splits["test"]
    assert (np.bincount(train.labels).tolist(), np.bincount(test.labels).tolist()) == ([600] * 10, [100] * 10)
    assert not np.isin(test.digests, train.digests).any()
    assert "MIT" in (files("zoo.data.sample") / "LICENSE").read_text()
