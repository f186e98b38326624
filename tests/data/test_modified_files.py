"""Data that changes while it is in use."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import python, stripes, write_folder
from PIL import Image

from zoo import ZooError
from zoo.data import cache, file_images
from zoo.data.sources import open_dataset
from zoo.resize import Resize

IMAGES, LABELS = stripes(3)
pytestmark = pytest.mark.usefixtures("own_cache")


def read_pixels(dataset):
    return dataset.splits["all"].reader(Resize(16, 16, 3))(np.arange(len(IMAGES)))


def overwrite_image(path):
    Image.new("RGB", (16, 16)).save(path)


def test_file_rewritten_before_decoding_does_not_corrupt_the_cache_for_a_copy():
    shutil.copytree(write_folder(Path("original"), IMAGES, LABELS), "copy")
    dataset = open_dataset("original")
    overwrite_image("original/across/000.png")
    with pytest.raises(ZooError, match="000.png' was modified while it was in use"):
        read_pixels(dataset)
    np.testing.assert_array_equal(read_pixels(open_dataset("copy")), IMAGES)


def test_file_with_only_new_metadata_is_still_decoded():
    dataset = open_dataset(write_folder(Path("photos"), IMAGES, LABELS))
    Path("photos/across/000.png").touch()
    np.testing.assert_array_equal(read_pixels(dataset), IMAGES)


def test_file_rewritten_during_indexing_is_not_cached(monkeypatch):
    def examine_and_overwrite(path, examine=file_images.examine):
        info = examine(path)
        overwrite_image(path)
        return info

    monkeypatch.setattr(file_images, "examine", examine_and_overwrite)
    with pytest.raises(ZooError, match="modified while it was in use"):
        open_dataset(write_folder(Path("photos"), IMAGES, LABELS))
    assert not cache.entries()


def test_log_file_that_grows_during_indexing_is_ignored(monkeypatch):
    root = write_folder(Path("photos"), IMAGES, LABELS)
    (root / "train.log").touch()

    def log_and_examine(path, examine=file_images.examine):
        with (root / "train.log").open("a") as log:
            print(path, file=log)
        return examine(path)

    monkeypatch.setattr(file_images, "examine", log_and_examine)
    assert len(open_dataset(root).splits["all"]) == 3


def test_cached_rejection_is_not_used_after_the_pixel_limit_is_raised(monkeypatch):
    root = write_folder(Path("photos"), IMAGES, LABELS)
    Image.new("RGB", (64, 64), "white").save(root / "across/large.tif", compression="tiff_lzw")
    with monkeypatch.context() as patch:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
        assert len(open_dataset(root).splits["all"]) == 3
    for _ in ("rescanned", "cached"):
        images = open_dataset(root).splits["all"].images
        assert images.describe(1) == "across/large.tif" and images.thumbnails[1].min() == 255


def test_npz_overwritten_while_open_keeps_its_images():
    """In a subprocess, because the failure is a SIGBUS."""
    code = """
import os
import numpy as np
from zoo.data.sources import open_dataset
from zoo.resize import Resize

images = np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8)
for budget in ("1", "0"):
    os.environ["ZOO_CACHE_GB"] = budget
    np.savez("data.npz", x_train=images, y_train=np.arange(1000) % 2)
    read = open_dataset("data.npz").splits["train"].reader(Resize(32, 32, 3))
    np.savez("data.npz", x_train=images[:1])
    print(np.array_equal(read(np.arange(1000)), images))
"""
    assert python(code).stdout.split() == ["True", "True"]
