"""The benchmarks' input files, made once in the work folder."""

import csv
import itertools
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import WORK, ZOO
from zoo.data.decode import decode
from zoo.data.sources import open_dataset
from zoo.data.walking import walk
from zoo.files import atomic
from zoo.resize import Resize

DATASETS = ("mnist", "fashion_mnist", "cifar10")
Arrays = dict[str, np.ndarray]


def made(name: str, make: Callable[[Path], object]) -> Path:
    path = WORK / "data" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as draft:
            make(draft)
    return path


def flowers() -> Path:
    if "ZOO_BENCHMARK_PHOTOS" not in os.environ:
        sys.exit("Set ZOO_BENCHMARK_PHOTOS to a folder with train/ and test/, each holding a folder per class.")
    return Path(os.environ["ZOO_BENCHMARK_PHOTOS"]).resolve()


def tasks() -> dict[str, Path]:
    """Each subfolder and zip of the folder that ZOO_BENCHMARK_TASKS names, if it is set."""
    if not os.environ.get("ZOO_BENCHMARK_TASKS"):
        return {}
    folder = Path(os.environ["ZOO_BENCHMARK_TASKS"]).resolve()
    if not folder.is_dir():
        sys.exit(f"ZOO_BENCHMARK_TASKS must name a folder with a subfolder or a zip for each task; got '{folder}'.")
    paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    return {path.name.removesuffix(".zip"): path for path in paths if path.is_dir() or path.suffix == ".zip"}


def task(path: Path) -> Path:
    """The folder that holds a task's train/ and test/. A zip is unpacked first, so that nobody is timed on that."""

    def unpack(folder: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)

    root = path if path.is_dir() else made(f"task-{path.stem}-{path.stat().st_mtime_ns}", unpack)
    for folder in (root, *sorted(root.iterdir())):
        if folder.name != "__MACOSX" and (folder / "train").is_dir() and (folder / "test").is_dir():
            return folder
    sys.exit(f"The task '{path}' has no train/ and test/, neither at its top nor one folder down.")


def posters() -> Path:
    """From a folder with Images/ and train.csv: 1,500 to test and the rest to train on, stretched to 126 px."""
    if "ZOO_BENCHMARK_POSTERS" not in os.environ:
        sys.exit("Set ZOO_BENCHMARK_POSTERS to a clone of the repository laxmimerit/Movies-Poster_Dataset.")
    folder, rule = (
        Path(os.environ["ZOO_BENCHMARK_POSTERS"]),
        Resize(126, 126, 3, interpolation="bicubic", mode="stretch"),
    )

    def make() -> Arrays:
        header, *rows = csv.reader((folder / "train.csv").read_text("utf-8").splitlines())
        rows = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]
        x = np.stack([decode(folder / "Images" / f"{row[0]}.jpg", rule) for row in rows])
        y, names = np.array([row[2:] for row in rows], int), np.array(header[2:])
        return {"x_train": x[1500:], "y_train": y[1500:], "x_test": x[:1500], "y_test": y[:1500], "class_names": names}

    return npz("posters", make)


def arrays(data: object, resize: Resize | None = None) -> Arrays:
    found = {}
    for name, split in open_dataset(data).splits.items():
        own_size = Resize(*split.images.shape, mode="stretch")  # as training asks for it, so that the cache is warm
        found[f"x_{name}"] = split.reader(resize or own_size)(np.arange(len(split)))
        found[f"y_{name}"] = split.labels
    return found


def npz(name: str, make: Callable[[], Arrays]) -> Path:
    return made(f"{name}.npz", lambda path: np.savez(path, **make()))


def anonymous(dataset: str) -> Path:
    """The dataset under a name that no recipe answers to."""
    return npz(f"anonymous-{DATASETS.index(dataset)}", lambda: arrays(dataset))


def first(dataset: str, train: int, test: int = 10_000, resize: Resize | None = None) -> Path:
    def make() -> Arrays:
        found = {}
        for name, count in (("train", train), ("test", test)):
            split = open_dataset(dataset).splits[name]
            rows = np.arange(count) % len(split)
            found[f"x_{name}"] = split.reader(resize or Resize(*split.images.shape), keep=resize is None)(rows)
            found[f"y_{name}"] = split.labels[rows]
        return found

    return npz(f"{dataset}-{train}-{test}-{resize.height if resize else 'native'}", make)


def unsplit(count: int) -> Path:
    """CIFAR-10's training images, and past those their negatives, with no test split."""

    def make() -> Arrays:
        cifar = arrays("cifar10")
        images = np.concatenate([cifar["x_train"], 255 - cifar["x_train"]])
        return {"x_train": images[:count], "y_train": np.tile(cifar["y_train"], 2)[:count]}

    return npz(f"unsplit-{count}", make)


def hundred_classes() -> Path:
    """A garment beside a digit: each of the 100 pairs is a class."""

    def make() -> Arrays:
        garments, digits, found = arrays("fashion_mnist"), arrays("mnist"), {}
        for name, count in (("train", 20_000), ("test", 10_000)):
            found[f"x_{name}"] = np.concatenate([each[f"x_{name}"][:count] for each in (garments, digits)], axis=2)
            found[f"y_{name}"] = 10 * garments[f"y_{name}"][:count] + digits[f"y_{name}"][:count]
        return found

    return npz("hundred-classes", make)


def skewed() -> Path:
    """CIFAR-10's automobiles and trucks, 95 to 5."""

    def make() -> Arrays:
        cifar, found = arrays("cifar10"), {}
        for name in ("train", "test"):
            cars, trucks = (np.flatnonzero(cifar[f"y_{name}"] == label) for label in (1, 9))
            rows = np.concatenate([cars, trucks[: len(cars) // 19]])
            found |= {f"{part}_{name}": cifar[f"{part}_{name}"][rows] for part in "xy"}
        return found

    return npz("skewed", make)


def as_files(name: str, train: dict[int, int], test: dict[int, int]) -> Path:
    """So many of CIFAR-10's images of each class, as PNG files in class folders."""

    def make(folder: Path) -> None:
        cifar = arrays("cifar10")
        for split, counts in (("train", train), ("test", test)):
            for label, count in counts.items():
                (folder / split / str(label)).mkdir(parents=True)
                for row in np.flatnonzero(cifar[f"y_{split}"] == label)[:count]:
                    Image.fromarray(cifar[f"x_{split}"][row]).save(folder / split / str(label) / f"{row}.png")

    return made(name, make)


def few_flowers() -> Path:
    """Five of each class to train on, and all of the test photos."""

    def make(folder: Path) -> None:
        shutil.copytree(flowers() / "test", folder / "test")
        for kind in sorted((flowers() / "train").glob("*/")):
            (folder / "train" / kind.name).mkdir(parents=True)
            for photo in sorted(kind.iterdir())[:5]:
                shutil.copy(photo, folder / "train" / kind.name)

    return made("few-flowers", make)


def photo_folder(count: int, distinct: bool = False) -> Path:
    """The flowers over and over, by class. `distinct` copies differ by a few bytes after the picture's end."""

    def make(folder: Path) -> None:
        photos = itertools.cycle(path for path in walk(flowers()) if path.suffix == ".jpg")
        for index, photo in zip(range(count), photos, strict=False):
            copy = folder / photo.parent.name / f"{index}.jpg"
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(photo.read_bytes() + str(index).encode() * distinct)

    return made(f"photos-{count}{'-distinct' * distinct}", make)


def phone_photos() -> Path:
    """100 of the flowers, enlarged to 12 megapixels."""

    def make(folder: Path) -> None:
        for photo in list(walk(flowers() / "train"))[::6]:
            (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
            Image.open(photo).resize((4000, 3000)).save(folder / photo.parent.name / photo.name, quality=92)

    return made("phone-photos", make)


def off_centre() -> Path:
    """Half of the flowers, each at one end of a busy 16:9 picture."""

    def make(folder: Path) -> None:
        random = np.random.default_rng(0)
        for photo in [path for path in walk(flowers()) if path.suffix == ".jpg"][::2]:
            picture = Image.fromarray(random.integers(0, 256, (9, 16, 3), np.uint8)).resize((480, 270))
            picture.paste(Image.open(photo).resize((135, 135)), (random.choice((0, 345)), random.integers(0, 135)))
            copy = folder / photo.relative_to(flowers())
            copy.parent.mkdir(parents=True, exist_ok=True)
            picture.save(copy, quality=92)

    return made("off-centre", make)


def poster_features() -> Path:
    """The posters as the last layer of a pretrained network sees them."""
    code = (
        "import sys, numpy, zoo; zoo.configure(); data = dict(numpy.load(sys.argv[1]))\n"
        "model = zoo.load('dinov2_small', input_shape=(126, 126, 3), resize='stretch')\n"
        "numpy.savez(sys.argv[2], **data | {name: zoo.embed(model, data[name]) for name in ('x_train', 'x_test')})"
    )
    return made(
        "poster-features.npz", lambda path: subprocess.run([sys.executable, "-c", code, posters(), path], check=True)
    )


def model_file(name: str, suffix: str = ".keras") -> Path:
    """A named model as a .keras file, or exported."""
    if suffix != ".keras":
        return made(
            name + suffix, lambda path: subprocess.run([ZOO, "export", name, path], check=True, stdout=sys.stderr)
        )
    code = "import sys, zoo; zoo.configure(); from zoo.pretrained import loading; from zoo.store import saving"
    code += "; saving.write(loading.with_card(sys.argv[1]), sys.argv[2])"
    return made(name + suffix, lambda path: subprocess.run([sys.executable, "-c", code, name, path], check=True))


def finetuned(base: str, data: Callable[[], Path] = flowers) -> Path:
    command = [ZOO, "finetune", data(), "--base", base, "--out"]
    return made(
        f"{data.__name__}-{base}.keras", lambda path: subprocess.run([*command, path], check=True, stdout=sys.stderr)
    )


def untrained(name: str, side: int, options: dict[str, object]) -> Path:
    code = (
        f"import sys, zoo; zoo.configure(); zoo.models.{name}(({side}, {side}, 3), 10, **{options}).save(sys.argv[1])"
    )
    return made(f"untrained-{name}.keras", lambda path: subprocess.run([sys.executable, "-c", code, path], check=True))
