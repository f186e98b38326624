import io
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, stripes, write_folder, write_npz
from PIL import Image

from zoo import ZooError
from zoo.data import cache
from zoo.data.sources import open_dataset, unpacking
from zoo.data.sources.base import Keys
from zoo.resize import Resize

X, Y = stripes(9)
pytestmark = pytest.mark.usefixtures("own_cache")


def contents(data):
    dataset = open_dataset(data)
    return {
        name: [
            (split.describe(at), dataset.class_names[split.labels[at]], split.digests[at]) for at in range(len(split))
        ]
        for name, split in dataset.splits.items()
    }


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


PICTURES = {f"{CLASSES[Y[row]]}/{row}.png": png(X[row]) for row in range(9)}


def write_zip(members=PICTURES, path="set.zip"):
    Path(path).write_bytes(zipped(members))
    return path


def write_tar(*extra):
    with tarfile.open("set.tar", "w") as archive:
        for name, content in PICTURES.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, kind, target in extra:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member, io.BytesIO())
    return "set.tar"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar", "zstdtar"])
def test_an_archive_is_read_as_its_folder(kind):
    root = Path("packed/wrapper/set")
    write_folder(root / "train", X, Y, ("café", "b", "c"))
    write_folder(root / "test", *stripes(3, seed=1), ("café", "b", "c"))
    write_folder(Path("packed/__MACOSX"), X, Y)
    assert contents(shutil.make_archive("set", kind, "packed")) == contents(root)


def test_archives_and_a_table_inside_an_archive():
    table = "id,label\n" + "".join(f"{row},{CLASSES[Y[row]]}\n" for row in range(9))
    inner = {
        "train.zip": zipped({f"train/{row}.png": png(X[row]) for row in range(9)}),
        "test.zip": zipped({f"{row}.png": png(255 - X[row]) for row in range(9)}),
        "labels.csv.zip": zipped({"labels.csv": table}),
        "sampleSubmission.csv": table,
    }
    assert [each[:2] for each in contents(write_zip(inner))["all"]] == [
        (f"train/{row}.png", CLASSES[Y[row]]) for row in range(9)
    ]


def test_an_archive_that_lies_among_class_folders_is_no_class():
    assert open_dataset(write_zip(PICTURES | {"old.zip": zipped({"1.png": png(X[0])})})).class_names == CLASSES


def test_an_npz_inside():
    path = write_zip({"data/a.npz": write_npz("a.npz").read_bytes(), "README": "hello"})
    assert contents(path) == contents("a.npz")


def test_a_pattern_sees_paths_from_below_the_wrapper():
    path = write_zip({"wrapper\\" + name.replace("/", "\\"): each for name, each in PICTURES.items()})
    groups = open_dataset(path, Keys(group_pattern="^[a-z]+")).splits["all"].images.stated_groups
    assert len(set(groups)) == 3


def test_nothing_is_written_outside(tmp_path, capsys):
    for name in ("../../../../out.png", "a\\..\\..\\..\\..\\..\\out.png"):
        with pytest.raises(ZooError, match="leads outside"):
            open_dataset(write_zip(PICTURES | {name: b"x"}))
    assert not cache.entries() and not list(cache.directory().glob("*.partial"))
    open_dataset(write_zip(PICTURES | {str(tmp_path / "out.png"): b"x"}))
    links = ("up", tarfile.SYMTYPE, str(tmp_path)), ("up/out.png", tarfile.REGTYPE, "")
    twin = ("down/twin.png", tarfile.LNKTYPE, "./down/2.png")
    assert len(open_dataset(write_tar(*links, twin)).splits["all"]) == 10
    assert "Left out 1 links in set.tar: up" in capsys.readouterr().err
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize(("write", "kept"), [(write_zip, 3000), (write_tar, 3000), (write_tar, 3072), (write_tar, 0)])
def test_a_cut_off_archive_is_refused(write, kept):
    path = Path(write())
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ZooError, match="Cannot unpack.*download it again"):
        open_dataset(path)


@pytest.mark.parametrize(
    ("name", "encoding", "expected_name"),
    [("猫", "utf-8", "猫"), ("Müller's café", "cp850", "Müller's café"), ("猫", "cp932", "öL")],
)
def test_zip_names_without_the_utf8_flag_are_utf8_or_reported_as_cp437(name, encoding, expected_name, capsys):
    written = name.encode(encoding)
    write_folder(Path("packed"), X, Y, ("q" * len(written), "b", "c"))
    path = Path(shutil.make_archive("set", "zip", "packed"))
    path.write_bytes(path.read_bytes().replace(b"q" * len(written) + b"/", written + b"/"))
    for _ in ("unpacked", "cached"):
        assert expected_name in open_dataset(path).class_names
        assert ("decoded as code page 437" in capsys.readouterr().err) == (encoding != "utf-8")


def test_zip_from_python_keeps_accented_names_without_a_warning(capsys):
    write_folder(Path("packed"), X, Y, ("café", "smørrebrød", "猫"))
    assert open_dataset(shutil.make_archive("set", "zip", "packed")).class_names == ("café", "smørrebrød", "猫")
    assert "code page" not in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gztar", "bztar", "xztar", "zstdtar"])
def test_a_damaged_archive_is_refused_whatever_compressed_it(kind):
    write_folder(Path("packed"), *stripes(300, noise=200))
    path = Path(shutil.make_archive("set", kind, "packed"))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + b"\xff" * len(content))
    with pytest.raises(ZooError, match="Cannot unpack"):
        open_dataset(path)


@pytest.mark.parametrize("write", [write_zip, write_tar])
def test_limits(write, monkeypatch):
    for limit in ("MAX_FILES", "MAX_UNPACKED_BYTES", "MAX_DEPTH"):
        with monkeypatch.context() as patch, pytest.raises(ZooError, match="the limit of"):
            patch.setattr(unpacking, limit, 1)
            open_dataset(write())
    monkeypatch.setenv("ZOO_CACHE_GB", "0.00001")
    with pytest.raises(ZooError, match="Raise ZOO_CACHE_GB"):
        open_dataset(write())


def test_archives_nest_only_so_far():
    with pytest.raises(ZooError, match="limit of 2 levels"):
        open_dataset(write_zip({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped(PICTURES)})})}))


def unpacked():
    return [path for path in cache.entries() if path.is_dir()]


def test_it_is_unpacked_once_counted_and_cleared(capsys):
    path = write_zip()
    assert contents(path) == contents(path) and capsys.readouterr().err.count("Unpacking") == 1
    assert cache.size(unpacked()) >= sum(map(len, PICTURES.values()))
    write_zip(PICTURES | {"down/new.png": png(255 - X[0])})
    assert len(contents(path)["all"]) == 10
    cache.clear()
    assert not cache.entries() and not list(cache.directory().rglob("*.png"))


def test_making_room_spares_the_files_that_a_run_reads(monkeypatch):
    split = open_dataset(write_zip()).splits["all"]
    monkeypatch.setenv("ZOO_CACHE_GB", str((cache.size(unpacked()) + X.size + 100) / 1e9))
    np.testing.assert_array_equal(split.reader(Resize(16, 16, 3))(np.array([0])), X[:1])
    assert any(path.name.startswith("images") for path in cache.entries())
    with pytest.raises(ZooError, match="Raise ZOO_CACHE_GB"):
        open_dataset(write_tar())


def test_a_size_past_the_limit_is_refused_before_anything_is_written():
    with zipfile.ZipFile("huge.zip", "w") as archive:
        archive.writestr("a/1.png", "x")
        archive.getinfo("a/1.png").file_size = 10**12
    member = tarfile.TarInfo("a/1.png")
    member.size = 10**12
    Path("huge.tar").write_bytes(member.tobuf())
    for path in ("huge.zip", "huge.tar"):
        with pytest.raises(ZooError, match="limit of 200 GB"):
            open_dataset(path)


def test_another_runs_files_go_only_once_it_has_ended(monkeypatch):
    code = f"from zoo.data.sources import open_dataset; open_dataset({write_zip()!r}); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        cache.clear()
        kept = unpacked()
        other.communicate(b"\n")
    monkeypatch.setenv("ZOO_CACHE_GB", "0.00001")
    cache.array(cache.name("next"), (9,), "B", lambda: [np.ones(9)])
    assert kept and not unpacked()
