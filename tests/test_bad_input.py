"""Every command and function, crossed with every kind of bad input: a short message, at once, and nothing lost."""

import dataclasses
import inspect
import json
import shlex
import shutil
import zipfile
from pathlib import Path
from typing import get_args, get_type_hints

import keras
import numpy as np
import pytest
from helpers import CLASSES, stripes, with_card, write_folder, write_npz
from PIL import Image

import zoo
from zoo import process
from zoo.cli.main import app
from zoo.data.sources.base import NAMING

X, Y = stripes(240, seed=4)  # unlike those that the good model trained on
READ_DATA = {
    "train": "train {} --model perceptron --epochs 2",
    "finetune": "finetune {} --base good.keras",
    "compare": "compare {} --model perceptron --model mlp --seeds 1 --epochs 1",
    "lr-find": "lr-find {} --model perceptron --steps 20",
    "evaluate": "evaluate good.keras {} --split train",
    "report": "report good.keras {} --split train",
    "export": "export good.keras out.onnx --int8 {}",
}
READ_MODELS = [
    "train good.npz --model {}",
    "finetune good.npz --base {}",
    "compare other.npz --model mlp --model {}",
    "lr-find good.npz --model {}",
    "evaluate {} good.npz",
    "predict {} good.png",
    "predict {} good.png --explain why",
    "embed {} good.png --out out.npz",
    "export {} out.tflite",
    "inspect {}",
    "report {} good.npz",
]
WRITE = [
    "train good.npz --out {}.keras",
    "finetune good.npz --base good.keras --out {}.keras",
    "compare good.npz --model mlp --model perceptron --out {}.png",
    "lr-find good.npz --out {}.png",
    "embed good.keras good.png --out {}.npz",
    "export good.keras {}.onnx",
    "inspect good.keras --image good.png --out {}.png",
    "report good.keras good.npz --out {}.html",
]


@pytest.fixture(autouse=True)
def _good_files(_seeded_and_in_a_scratch_folder, trained, npz, monkeypatch):
    monkeypatch.setattr(process, "_settings", process._Settings(hush=True))
    shutil.copy(trained.path, "good.keras")
    shutil.copy(npz, "good.npz")
    np.savez("other.npz", x_train=X[:30], y_train=Y[:30])
    Image.fromarray(X[0]).save("good.png")


@pytest.fixture
def refused(capsys):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def check(command, message):
        before = files()
        with pytest.raises(zoo.ZooError, match=message) as caught:
            app(shlex.split(command), standalone_mode=False)
        printed = capsys.readouterr()
        assert len(str(caught.value)) < 500 and files() == before and not printed.out, command
        assert "Epoch" not in printed.err and "seed 0" not in printed.err, command

    return check


def arrays(**changes):
    return lambda: write_npz("bad.npz", **changes)


def folder(*classes):
    def make():
        for name in ("", *classes):
            Path("bad", name).mkdir()
        return "bad"

    return make


def flat_splits():
    return write_folder(Path("bad"), X[:8], np.arange(8) % 2, ("train", "test"))


def file(name, content):
    def make():
        Path(name).write_bytes(content)
        return name

    return make


def archive(members):
    def make():
        with zipfile.ZipFile("bad.zip", "w") as opened:
            for name, content in members.items():
                opened.writestr(name, content)
        return "bad.zip"

    return make


def table_in_an_archive():
    write_folder(Path("listed"), X, Y * 0, ["images"])
    Path("listed/train.csv").write_text("Id;Label\n" + "".join(f"{row:03};{CLASSES[Y[row]]}\n" for row in range(240)))
    return shutil.make_archive("listed", "gztar", "listed")


BAD_DATA = {
    "an empty table": (file("bad.csv", b""), "is empty"),
    "a table of other files": (file("bad.csv", b"file,label\ngone.png,a\n"), "names no image"),
    "a table without labels": (file("bad.csv", b"file\ngood.png\n"), "no column of labels"),
    "a table of several labels": (
        file("bad.tsv", b"file\tx\ty\n" + b"good.png\ta\tc\ngood.png\tb\tc\ngood.png\tb\td\n"),
        "--label-key",
    ),
    "a table in Latin-1": (file("bad.csv", b"file,label\ngood.png,caf\xe9\n"), "not UTF-8"),
    "a spreadsheet": (file("bad.xlsx", b"PK"), "Save a spreadsheet as CSV"),
    "not Parquet": (file("bad.parquet", b"version 1"), "not a whole Parquet"),
    "not a zip": (file("bad.zip", b"<html>"), "Cannot unpack"),
    "not a tar": (file("bad.tar.gz", b"<html>"), "Cannot unpack"),
    "an empty archive": (archive({}), "'bad.zip' holds no images"),
    "an archive that climbs": (archive({"../a.png": "x"}), "leads outside"),
    "misspelt": (lambda: "god.npz", "no file or folder"),
    "empty folder": (folder(), "holds no images"),
    "empty classes": (folder(*CLASSES), "holds no images"),
    "splits without classes": (flat_splits, "no class folders"),
    "a photo": (lambda: "good.png", "not an .npz"),
    "cut off": (lambda: Path("bad.npz").write_bytes(Path("good.npz").read_bytes()[:9000]) and "bad.npz", "not a whole"),
    "other keys": (lambda: np.savez("bad.npz", X, Y) or "bad.npz", "x_train.*it holds arr_0, arr_1"),
    "no images": (arrays(x_train=X[:0], y_train=Y[:0]), "must hold images"),
    "negative labels": (arrays(y_train=Y - 1), "unlabelled"),
    "soft labels": (arrays(y_train=np.eye(3)[Y] * 0.7 + 0.1), "not one-hot"),
    "blank labels": (arrays(y_train=np.array(["a", "", "b"])[Y], x_test=None), "blank"),
    "floats to 1": (arrays(x_train=X / 255), "floats from 0 to 1"),
    "floats a little past 1": (arrays(x_train=X / 250), "floats from 0 to 1"),
    "standardised": (arrays(x_train=X / 64 - 2), "raw pixels"),
    "NaN": (arrays(x_train=np.where(X == 70, np.nan, X)), "NaN"),
    "paths for pixels": (arrays(x_train=np.array(["a.jpg"] * 240)), "must hold pixels"),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data(case, refused):
    make, message = BAD_DATA[case]
    data = make()
    for command in READ_DATA.values():
        refused(command.format(data), message)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("good.npz --label-key kind", "--label-key .* cannot be used"),
        ("good.npz --group-pattern a", "--group-pattern .* cannot be used"),
        ("photos --group-key who", "--group-key .* no table"),
        ("photos --image-key file", "--image-key .* no table"),
        ("photos --group-pattern '('", "not a regular expression"),
        ("photos --group-pattern jpg", "none of the images, such as across/000.png"),
        ("t.csv --label-key lable", "Did you mean label"),
        ("t.csv --image-key fil", "Did you mean file"),
        ("t.csv --group-key who", "--group-key names no column"),
        ("t.csv --group-key label --group-pattern a", "not both"),
    ],
)
def test_keys_that_the_data_cannot_use(data, message, refused):
    write_folder(Path("photos"), X[:3], Y[:3])
    Path("t.csv").write_text("file,label\ngood.png,a\n")
    for command in READ_DATA.values():
        refused(command.format(data), message)


def test_one_class_can_be_scored_but_not_learned(refused):
    write_npz("bad.npz", y_train=Y * 0)
    for name in ("train", "finetune", "compare", "lr-find"):
        refused(READ_DATA[name].format("bad.npz"), "only one class, 'across'")
    assert zoo.evaluate("good.keras", "bad.npz", split="train").accuracy == pytest.approx(1 / 3)


def test_the_wrong_channel_count(refused):
    write_npz("seven.npz", shape=(16, 16, 7))
    for name in ("evaluate", "report", "export"):
        refused(READ_DATA[name].format("seven.npz"), "7 channels, but the model takes 3")
    write_npz("mixed.npz", x_test=stripes(61, (16, 16, 7))[0])
    refused(READ_DATA["train"].format("mixed.npz"), "7 channels, but the model takes 3")


ONE = (Y > 0) | (np.arange(240) == 0)
UNUSUAL_DATA = {
    "one-hot, 16-bit": arrays(y_train=np.eye(3, dtype=bool)[Y], x_train=(X.astype("u2") * 257).astype(">u2")),
    "names, channels first": arrays(y_train=np.array(CLASSES)[Y], x_train=np.moveaxis(X, 3, 1) * 1.0, x_test=None),
    "grey, with a gap": arrays(x_train=X[Y != 1].mean(-1), y_train=Y[Y != 1], x_test=None, class_names=None),
    "a class of one photo": lambda: write_folder(Path("few/train"), X[ONE], Y[ONE]).parent,
    "a table in an archive": table_in_an_archive,
}


@pytest.mark.parametrize("case", UNUSUAL_DATA)
def test_unusual_data_works_as_meant(case, capsys):
    data = UNUSUAL_DATA[case]()
    for name, command in READ_DATA.items():
        app([*shlex.split(command.format(data)), "--json"], standalone_mode=False)
        result = json.loads(capsys.readouterr().out)
        if name == "lr-find":
            assert min(result["losses"]) < result["losses"][0]
        else:
            assert result.get("entries", [result])[0]["accuracy"] > 0.9, name


def cut_off():
    Path("bad.keras").write_bytes(Path("good.keras").read_bytes()[:9000])


def without_weights():
    with zipfile.ZipFile("good.keras") as whole, zipfile.ZipFile("bad.keras", "w") as part:
        for name in ("config.json", "metadata.json", "zoo.json"):
            part.writestr(name, whole.read(name))


def saved(shape, *stack):
    return lambda: keras.Sequential([keras.Input(shape), *(make() for make in stack)]).save("bad.keras")


BAD_MODELS = {
    "missing": (lambda: None, "There is no file"),
    "empty": (lambda: Path("bad.keras").touch(), "cut off"),
    "cut off": (cut_off, "cut off"),
    "a folder": (lambda: Path("bad.keras").mkdir(), "not a Keras model file"),
    "another archive": (lambda: shutil.copy("good.npz", "bad.keras"), "not a Keras model file"),
    "a link to itself": (lambda: Path("bad.keras").symlink_to("bad.keras"), "symbolic links"),
    "no weights": (without_weights, "Keras cannot open"),
    "newer": (lambda: with_card("good.keras", '{"format": 99}', "bad.keras"), "format 99.*Upgrade"),
    "damaged card": (lambda: with_card("good.keras", '{"format": 1', "bad.keras"), "card .* is damaged"),
    "code": (saved((4, 4, 1), lambda: keras.layers.Lambda(lambda x: x)), "safe mode"),
    "for tables": (saved((5,), lambda: keras.layers.Dense(3)), "not an image classifier"),
}


@pytest.mark.parametrize("case", BAD_MODELS)
def test_bad_models(case, refused):
    make, message = BAD_MODELS[case]
    make()
    for command in READ_MODELS:
        refused(command.format("bad.keras"), message)


def test_a_misspelt_model(refused):
    for command in READ_MODELS:
        refused(command.format("cifar1O"), "Did you mean cifar10")


def test_what_a_foreign_model_cannot_say_is_asked_for_with_flags_that_exist(refused, capsys):
    stack = [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(3)]
    keras.Sequential([keras.Input((None, None, 3)), *stack]).save("plain.keras")
    for command in [each for each in READ_MODELS if not each.startswith(("compare", "lr-find"))]:
        command = command.format("plain.keras")
        refused(command, "--input-shape")
        if not command.startswith("inspect"):
            refused(f"{command} --input-shape 16,16,3", "--pixel-range")
        more = ["--class-names", ",".join(CLASSES)] * command.startswith(("evaluate", "report"))
        more += ["--epochs", "1"] * command.startswith("train")
        app([*shlex.split(command), "--input-shape", "16,16,3", "--pixel-range", "0,1", *more], standalone_mode=False)
        assert capsys.readouterr().out


@pytest.mark.parametrize("command", WRITE)
def test_bad_outputs(command, refused):
    suffix = command.rpartition(".")[2]
    Path(f"taken.{suffix}").write_text("mine")
    Path(f"folder.{suffix}").mkdir()
    refused(command.format("taken"), "already exists.*--force")
    refused(command.format("folder") + " --force", "is a folder")
    refused(command.format("good.png/inside"), "Cannot write")
    refused(command.format("x" * 300), "too long")
    refused(command.rpartition(" ")[0] + " ''", "must be a name or a path")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train good.npz --cutout 16", "leaves nothing of a 16×16"),
        ("train good.npz --shift 99", "leaves nothing of a 16×16"),
        ("train good.npz --precision half", "Unknown precision"),
        ("train good.npz --flip maybe", "Unknown --flip"),
        ("train good.npz --model simple_cnn -o batch_norm=nope", "True or False"),
        ("train good.npz --model mlp --base mnist", "either a model"),
        ("train good.npz --pixel-range 0,1", "Name one with --model"),
        ("train good.npz --tensorboard good.png", "Cannot write"),
        ("train good.npz --recipe mnist --model mlp --check", "expected accuracy"),
        ("finetune good.npz --base good.keras --epochs 1 --validation 0", "needs validation data"),
        ("compare good.npz --model mlp --model mlp:dropout=2", "dropout must be"),
        ("evaluate good.keras good.npz --split tset", "Did you mean test"),
        ("evaluate good.keras good.npz --class-names a,b", "needs 3 different class names"),
        ("predict good.keras good.png --pixel-range 0,nan", "pixel_range must be"),
        ("predict good.keras good.png --explain good.npz", "takes a folder"),
        ("predict good.keras good.png --id-key id", "is for a table"),
        ("embed good.keras good.npz --out out.npz", "not an image"),
        ("export good.keras .", "Name a new directory"),
    ],
)
def test_settings_that_make_no_sense(command, message, refused):
    refused(command, message)


def test_no_number_may_be_negative(refused):
    starts = {command.split()[0]: command.format("good.keras") for command in READ_MODELS}
    commands = {each.name: each.callback for each in app.registered_commands}
    for name, start in starts.items():
        parameters = get_type_hints(commands[name]).items()
        numbers = [flag for flag, kind in parameters if {int, float} & {kind, *get_args(kind)}]
        for flag in numbers:
            refused(f"{start} --{flag.replace('_', '-')} -1", f"{flag} must be")
        assert numbers or name in ("evaluate", "embed", "inspect", "report")


JUNK = [-1, 1.5, float("nan"), "", "no", b"x", [], (0, -1), {"a": 1}, object(), "a\0b", "x" * 300]
SENSIBLE = {  # junk that means something to these arguments
    **dict.fromkeys(("learning_rate", "adam_rate", "first_layer_rate", "weight_decay", "mixup", "rotate"), (1.5,)),
    **dict.fromkeys(("tolerance", "l1", "l2"), (1.5,)),
    **dict.fromkeys(("callbacks", "grow", "images", "dense", "bases"), ([],)),
    **dict.fromkeys(("tensorboard", "data_dir"), ("no",)),
    "explain": ("no",),
    **dict.fromkeys(NAMING, ("no", "a\0b", "x" * 300)),  # only the data can tell
}
SETTINGS = [each.name for kind in (zoo.Recipe, zoo.Augment) for each in dataclasses.fields(kind)]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (zoo.train, {"data": "gone.npz"}),
        (zoo.finetune, {"data": "gone.npz", "base": "good.keras"}),
        (zoo.compare, {"data": "gone.npz", "models": ["mlp", "perceptron"]}),
        (zoo.lr_find, {"data": "gone.npz"}),
        (zoo.evaluate, {"model": "good.keras", "data": "good.npz"}),
        (zoo.predict, {"model": "good.keras", "images": "good.png"}),
        (zoo.export, {"model": "good.keras", "out": "out.onnx", "int8": "gone.npz"}),
        (zoo.report, {"model": "good.keras", "data": "good.npz", "out": "out.html"}),
        (zoo.audit, {"data": "gone.npz", "base": "good.keras", "out": "out.html"}),
        (zoo.inspect, {"model": "good.keras"}),
        (zoo.load, {"model": "good.keras"}),
        (zoo.embed, {"model": "good.keras", "images": "good.png"}),
        (zoo.explain, {"model": "good.keras", "image": "good.png"}),
        (zoo.dataset, {"data": "good.npz"}),
        (zoo.save, {"model": "good.keras", "out": "out.keras"}),
        (zoo.freeze, {}),
        (zoo.unfreeze, {"model": keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])}),
        (zoo.cache, {}),
        (zoo.create, {"name": "mlp"}),
        (zoo.models.filter_layer, {}),
        (zoo.models.simple_cnn, {}),
        (zoo.models.sprintnet, {}),
        (zoo.models.dinov2_small, {"input_shape": (8, 8, 3), "depth": 1}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_any_wrong_argument_is_a_zoo_error(function, arguments):
    """Missing data stops the slow ones once their arguments have been checked, which is no refusal of those."""

    def is_refused(name, value):
        try:
            result = function(**arguments | {name: value})
        except zoo.ZooError as error:
            return "gone.npz" not in str(error)
        return function is zoo.predict and any(each.error for each in result)

    parameters = inspect.signature(function).parameters
    names = [name for name, each in parameters.items() if each.kind != each.VAR_KEYWORD]
    accepted = [
        (name, value)
        for name in names + SETTINGS * ("settings" in parameters)
        for value in JUNK
        if not (name == "split" and function is zoo.export and isinstance(value, str))  # only the data can tell
        if value not in SENSIBLE.get(name, ()) and not is_refused(name, value)
    ]
    assert not accepted
