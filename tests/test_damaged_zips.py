"""Model files and arrays are zips, which people pack again with whatever their tools offer."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import stripes

import zoo
from zoo.data.sources import open_dataset
from zoo.resize import Resize

METHODS = ("STORED", "DEFLATED", "BZIP2", "LZMA", "ZSTANDARD")


def weights(path):
    return np.concatenate([each.ravel() for each in zoo.load(path).get_weights()])


def pixels(path):
    split = open_dataset(path).splits["train"]
    return split.reader(Resize(*split.images.shape))(np.arange(len(split)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("suffix", "read"), [(".keras", weights), (".npz", pixels)])
def test_a_damaged_file_is_refused_or_reads_as_the_whole_one(trained, suffix, read, method):
    np.savez("whole.npz", **dict(zip(("x_train", "y_train"), stripes(60), strict=True)))
    source = trained.path if suffix == ".keras" else Path("whole.npz")
    with zipfile.ZipFile(source) as given, zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in given.namelist():
            archive.writestr(name, given.read(name), getattr(zipfile, f"ZIP_{method}"))
    content, expected = packed.getvalue(), read(source)
    Path(f"packed{suffix}").write_bytes(content)
    np.testing.assert_array_equal(read(f"packed{suffix}"), expected)

    starts = [each.header_offset + 30 + len(each.filename) for each in archive.infolist()]
    places = [*starts, *(start + 20 for start in starts), len(content) // 2, *range(len(content) - 90, len(content), 9)]
    refused = 0
    for place in places:
        (path := Path(f"{place}{suffix}")).write_bytes(content[:place] + b"\xff" * 4 + content[place + 4 :])
        try:
            np.testing.assert_array_equal(read(path), expected)
        except zoo.ZooError as error:
            assert str(error).count(path.name) == 1
            refused += 1
    assert refused > len(starts)
