"""Datasets of TFDS's catalog that are out of the ordinary. Its own builders prepare them, from made-up files."""

import inspect
import io
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
import tifffile
from helpers import CLASSES, stripes
from PIL import Image

import zoo
from zoo.data.array_images import ArrayImages
from zoo.data.images import digest
from zoo.data.sources import open_dataset, tfds_quirks
from zoo.data.sources.base import Keys
from zoo.data.untrained_classes import require_trained_classes
from zoo.resize import Resize

Manager = tfds.download.DownloadManager
DOWNLOAD = Manager.download
X, Y = stripes(12)


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """Says what every download gives. Until then, a download fails the test."""

    def give(method):
        for name in ("download", "download_and_extract"):
            monkeypatch.setattr(Manager, name, lambda self, urls: method(urls))

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    give(lambda urls: pytest.fail(f"It began to download {urls}"))
    return give


def put(path, content):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def pixels(split, resize=None):
    return split.reader(resize or Resize(*split.images.shape))(np.arange(len(split)))


def briefly_trained(data):
    return zoo.train(data, model="perceptron", size=8, epochs=1, validation=0.3, quiet=True)


@pytest.mark.parametrize(
    ("config", "stored", "names", "count"),
    [("letters", [1, 12, 26], "ALZ", 26), ("balanced", [9, 10, 46], "9At", 47), ("digits", [0, 1, 9], "019", 10)],
)
def test_emnist_is_upright_and_has_the_classes_that_exist(config, stored, names, count, downloads, monkeypatch):
    upright = np.zeros((3, 28, 28), np.uint8)
    upright[:, 4:24, 6:9] = upright[:, 21:24, 6:20] = np.reshape([100, 150, 200], (3, 1, 1))  # an L
    for part in ("train", "test"):
        put(f"gzip/emnist-{config}-{part}-images-idx3-ubyte.gz", bytes(16) + upright.swapaxes(1, 2).tobytes())
        put(f"gzip/emnist-{config}-{part}-labels-idx1-ubyte.gz", bytes(8) + bytes(stored))
        monkeypatch.setattr(tfds.builder_cls("emnist").builder_configs[config], f"{part}_examples", 3)
    downloads(lambda url: Path.cwd())
    monkeypatch.setattr(Manager, "extract", lambda self, paths: paths)
    for data in (f"emnist/{config}", f"tfds/emnist/{config}"):
        dataset = open_dataset(data)
        train = dataset.splits["train"]
        train = train.subset(np.argsort(train.labels))
        assert len(dataset.class_names) == count and "".join(dataset.class_names[y] for y in train.labels) == names
        np.testing.assert_array_equal(pixels(train)[..., 0], upright)
    assert pixels(train, Resize(14, 20, 1)).shape == (3, 14, 20, 1)
    assert np.abs(train.images.thumbnails[train.rows] - ArrayImages(upright, "x").thumbnails.astype(int)).max() <= 2


def test_omniglot_has_test_classes_that_training_lacks(downloads, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.image_classification.omniglot._NUM_CLASSES", 4)
    monkeypatch.setattr("tensorflow_datasets.image_classification.omniglot._NUM_ALPHABETS", 2)
    for row, image in enumerate(stripes(8, (105, 105, 3))[0]):
        folder = ("train/all/Greek", "eval/all/Tibetan")[row // 4]
        put(f"{folder}/character{row // 2 % 2 + 1:02}/{row // 2 + 1:04}_{row:02}.png", image)
    downloads(lambda urls: {key: Path("eval" if key == "eval" else "train").absolute() for key in urls})
    dataset = open_dataset("omniglot", Keys(group_key="alphabet"))
    train, test = dataset.splits["train"], dataset.splits["test"]
    assert [set(each.images.stated_groups.tolist()) for each in (train, test)] == [{digest(b"0")}, {digest(b"1")}]
    with pytest.raises(zoo.ZooError, match="100% of the labels in 'test'.*Tibetan_0.*only the training split"):
        require_trained_classes(train, test, dataset.class_names)


def test_a_rare_class_that_training_lacks_is_only_named(capsys):
    images, labels = stripes(30)
    test = {"x_test": images, "y_test": np.append(labels[1:], 3), "class_names": [*CLASSES, "rare"]}
    dataset = open_dataset({"x_train": images, "y_train": labels} | test)
    require_trained_classes(dataset.splits["test"], dataset.splits["train"], dataset.class_names)
    assert not capsys.readouterr().err
    require_trained_classes(dataset.splits["train"], dataset.splits["test"], dataset.class_names)
    assert "3% of the labels in 'test' are of classes that 'train' lacks: rare." in capsys.readouterr().err


def test_eurosat_trains_on_all_its_bands(downloads):
    images, labels = stripes(9, (64, 64, 13))
    for row, image in enumerate(images):
        name, stream = ("Forest", "River", "Highway")[labels[row]], io.BytesIO()
        tifffile.imwrite(stream, image * np.uint16(10) + 500, photometric="minisblack", planarconfig="contig")
        put(f"ds/images/remote_sensing/otherDatasets/sentinel_2/tif/{name}/{name}_{row}.tif", stream.getvalue())
    downloads(lambda url: Path.cwd())
    found = pixels(open_dataset("eurosat/all").splits["train"], Resize(64, 64, 13, value_range=(500, 3050)))
    assert sorted(map(np.ndarray.tobytes, found)) == sorted(map(np.ndarray.tobytes, images))
    run = briefly_trained("eurosat/all")
    assert run.card.resize.shape == (8, 8, 13) and run.card.resize.value_range == (500, 3050)
    assert zoo.predict(run.model, next(Path("ds").rglob("*.tif")))[0].label


def test_celeb_a_trains_on_its_attributes(downloads):
    features, names = tfds.builder("celeb_a").info.features, [f"{row}.jpg" for row in range(12)]
    for name, image in zip(names, stripes(12, (218, 178, 3))[0], strict=True):
        put(f"faces/{name}", image)

    def table(name, values, headings=()):
        head = f"12\n{' '.join(headings)}\n" if headings else ""
        return put(name, head + "".join(f"{file} {values(row)}\n" for row, file in enumerate(names)))

    flags = sorted(features["attributes"].keys())
    files = {
        "img_align_celeba": Path(shutil.make_archive("faces", "zip", "faces")),
        "list_eval_partition": table("split", lambda row: max(0, row // 2 - 3)),
        "list_attr_celeba": table("flags", lambda row: ("1 -1 ", "-1 1 ")[row % 2] * 20, flags),
        "landmarks_celeba": table("marks", lambda row: "1 " * 10, list(features["landmarks"].keys())),
        "identity_celeba": table("people", lambda row: 70 + row % 2),
    }
    downloads(lambda urls: files)
    train = open_dataset("celeb_a", Keys(group_key="identity/Identity_No")).splits["train"]
    assert train.images.stated_groups.tolist() == [digest(b"70" if first else b"71") for first in train.labels[:, 0]]
    card = briefly_trained("celeb_a").card
    assert (card.task.name, list(card.class_names)) == ("multi_label", flags)


def test_voc_trains_on_its_labels(downloads):
    root, box = Path("VOCdevkit/VOC2012"), "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    details = f"<pose>left</pose><truncated>0</truncated><difficult>0</difficult>{box}"
    for row, image in enumerate(X):
        things = "".join(f"<object><name>{name}</name>{details}</object>" for name in ("cat", ("dog", "sofa")[row % 2]))
        put(root / f"JPEGImages/{row}.jpg", image)
        put(root / f"Annotations/{row}.xml", f"<a><size><width>16</width><height>16</height></size>{things}</a>")
    for split, rows in {"train": range(8), "val": (8, 9), "test": (10, 11)}.items():
        put(root / f"ImageSets/Main/{split}.txt", "".join(f"{row}\n" for row in rows))
    downloads(lambda urls: dict.fromkeys(urls, Path.cwd()))
    dataset = open_dataset("voc/2012")
    counts = dict(zip(dataset.class_names, dataset.splits["train"].counts(20).tolist(), strict=True))
    assert {name: count for name, count in counts.items() if count} == {"cat": 8, "dog": 4, "sofa": 4}
    assert briefly_trained("voc/2012").score.split == "validation"  # the test split's labels are secret


@pytest.mark.parametrize("name", ["imagenet2012", "resisc45"])
@pytest.mark.parametrize("stray_file", [False, True])
def test_instructions_for_a_download_by_hand_are_given_whole(name, stray_file, tmp_path):
    if stray_file:
        put("tfds/downloads/manual/other.zip", "")
    with pytest.raises(zoo.ZooError) as refusal:
        open_dataset(name)
    message = str(refusal.value)
    assert all(line.strip() in message for line in tfds.builder_cls(name).MANUAL_DOWNLOAD_INSTRUCTIONS.splitlines())
    assert str(tmp_path / "tfds/downloads/manual") in message and "network" not in message
    assert ("there now" in message) == stray_file


def test_files_that_were_put_there_by_hand_are_used():
    put("tfds/downloads/manual/NWPU-RESISC45/beach/1.jpg", np.zeros((256, 256, 3), np.uint8))
    assert len(open_dataset("resisc45").splits["train"]) == 1


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("beans", 403, "answers HTTP 403, so the link is dead"),
        ("cars196", 404, "answers HTTP 404, so the link is dead"),
        ("beans", 429, "server is busy"),
        ("beans", 503, "is failing .*503"),
        ("beans", 200, "another file than TFDS expects"),
    ],
)
def test_a_failed_download_names_its_cause(name, status, cause, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>Moved</html>")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url, builder = f"http://127.0.0.1:{server.server_port}/train.zip", tfds.builder_cls(name)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(builder, "url_infos", {url: next(iter(builder.url_infos.values()))})
        for method in ("download", "download_and_extract"):
            monkeypatch.setattr(Manager, method, lambda self, urls: DOWNLOAD(self, url))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(zoo.ZooError, match=f"{url} .*{cause}") as refusal:
            open_dataset(name)
        server.shutdown()
    assert "network" not in str(refusal.value)


@pytest.mark.parametrize("name", ["sun397", "caltech_birds2011"])
def test_opencv_is_asked_for_before_the_download(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(zoo.ZooError, match="pip install opencv-python-headless"):
        open_dataset(name)


def test_each_builder_that_is_said_to_need_a_package_imports_it():
    for module, datasets in tfds_quirks._NEEDS.items():
        for name, _, config in (each.partition("/") for each in datasets):
            builder = tfds.builder_cls(name)
            assert f"lazy_imports.{module}" in inspect.getsource(sys.modules[builder.__module__]), name
            assert not config or config in builder.builder_configs


COUNTS = X[..., :1].astype(np.uint16) + 300
STORED = {
    "image": (tfds.features.Image(), 255 - X),
    "deep_png": (tfds.features.Image(shape=(16, 16, 1), dtype=np.uint16), COUNTS),
    "float_png": (tfds.features.Image(shape=(16, 16, 1), dtype=np.float32), COUNTS.astype(np.float32)),
    "integers": (tfds.features.Tensor(shape=(16, 16), dtype=np.int32), COUNTS[..., 0].astype(np.int32)),
    "packed": (tfds.features.Tensor(shape=(1, 16, 16), dtype=np.uint16, encoding="zlib"), np.moveaxis(COUNTS, 3, 1)),
    "writer": (tfds.features.Text(), [("Zoë", "Al", "")[label] for label in Y]),
    "label": (tfds.features.ClassLabel(names=CLASSES), Y),
}


class ManyImages(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({key: feature for key, (feature, _) in STORED.items()})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for row in range(len(Y)):
            yield row, {key: values[row] for key, (_, values) in STORED.items()}


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_keys_choose_the_image_and_the_group(file_format, tmp_path):
    ManyImages(data_dir=tmp_path / "tfds", file_format=file_format).download_and_prepare()
    plain = open_dataset("many_images").splits["train"]
    assert plain.images.stated_groups is plain.images.value_range(plain.rows) is None
    np.testing.assert_array_equal(pixels(plain), 255 - X)
    for key in ("deep_png", "float_png", "integers", "packed"):
        train = open_dataset("many_images", Keys(image_key=key)).splits["train"]
        assert train.images.value_range(train.rows) == ArrayImages(COUNTS, "x").value_range(train.rows)
        np.testing.assert_array_equal(pixels(train, Resize(16, 16, 1, value_range=(300, 555))), X[..., :1])
    groups = open_dataset("many_images", Keys(group_key="writer")).splits["train"].images.stated_groups
    assert groups.dtype == np.int64 and groups.tolist() == [digest("Zoë".encode()), digest(b"Al"), -1] * 4


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("many_images", Keys(image_key="deep_pgn"), "Did you mean deep_png"),
        ("many_images", Keys(group_key="image"), "Unknown group.*label, writer"),
        ("many_images", Keys(group_pattern=".*"), "no file paths.*--group-key"),
        ("many_images", Keys(label_pattern=".*"), "no file paths.*--label-key"),
        ("chexpert", Keys(), "status .* for each of 14 findings.*train.csv"),
        ("so2sat/all", Keys(), "sentinel1, sentinel2. Choose one with --image-key"),
    ],
)
def test_wrong_keys_are_refused_before_the_download(name, keys, message):
    with pytest.raises(zoo.ZooError, match=message):
        open_dataset(name, keys)
    assert not Path("tfds", name).exists()
