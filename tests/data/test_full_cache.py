"""A cache whose disk is full is bypassed."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import stripes, write_folder

from zoo import ZooError
from zoo.data import cache
from zoo.data.sources import open_dataset
from zoo.data.splits import partition
from zoo.resize import Resize

IMAGES, LABELS = stripes(30)
FULL_DEVICE = Path("/dev/full")  # each write to it fails with ENOSPC
pytestmark = pytest.mark.skipif(not FULL_DEVICE.exists(), reason="needs /dev/full")


@pytest.fixture(params=["no_blocks", "no_inodes"])
def full_disk(request, own_cache, monkeypatch):
    """Make writes to the cache and to temporary files fail while the disk reports free space, as under a quota."""
    open_path = Path.open

    def open_full_device(**_):
        if request.param == "no_inodes":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_path(FULL_DEVICE, "wb")

    def redirect_cache_writes(path, mode="r", *arguments, **options):
        if mode == "wb" and path.is_relative_to(own_cache):
            return open_full_device()
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", redirect_cache_writes)
    monkeypatch.setattr(tempfile, "TemporaryFile", open_full_device)


def test_image_directory_is_split_and_decoded(full_disk):
    train = partition(open_dataset(write_folder(Path("photos"), IMAGES, LABELS))).train
    image_indices = [int(Path(train.describe(index)).stem) for index in range(len(train))]
    np.testing.assert_array_equal(train.reader(Resize(16, 16, 3))(np.arange(len(train))), IMAGES[image_indices])
    assert not cache.entries() and not list(cache.directory().glob("*.partial"))


def test_npz_is_read_into_memory_up_to_a_limit(full_disk, monkeypatch):
    images, labels = stripes(400, (32, 32, 3))
    np.savez("data.npz", x_train=images, y_train=labels)
    split = open_dataset("data.npz").splits["train"]
    np.testing.assert_array_equal(split.reader(Resize(32, 32, 3))(np.arange(400)), images)
    monkeypatch.setattr(cache, "_MAX_IN_MEMORY_BYTES", images.nbytes - 1)
    with pytest.raises(ZooError, match="ZOO_CACHE_DIR"):
        open_dataset("data.npz")


def test_archive_error_names_the_cache(full_disk, own_cache):
    archive = shutil.make_archive("photos", "zip", write_folder(Path("photos"), IMAGES, LABELS))
    with pytest.raises(ZooError, match=f"{own_cache}.*No space left.*ZOO_CACHE_DIR"):
        open_dataset(archive)
