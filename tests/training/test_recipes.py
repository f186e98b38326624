import dataclasses
import inspect
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run, write_npz, zoo_command, zoo_json

import zoo
from zoo import process
from zoo.cli import training_commands
from zoo.cli.main import app
from zoo.pretrained.catalog import PUBLISHED, published_path
from zoo.store.model_file import read_card
from zoo.training.config.command import FINETUNE_FLAGS
from zoo.training.config.recipe_files import choose_recipe, find_recipe, recipe_names
from zoo.training.config.request import Settings
from zoo.training.training import Arguments

LIKE_OTHERS = ("cifar10_simple_cnn", "cifar10_batchnorm", "cifar10_strided", "cifar100")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in LIKE_OTHERS))
        for name in recipe_names()
        if not find_recipe(name)[0].base
    ],
)
def test_every_recipe_trains(name):
    data = write_npz("small.npz", 48, (28, 28, 1) if "mnist" in name else (32, 32, 3))
    # A quarter turn would make one class of stripes into another.
    history = zoo.train(data, recipe=name, epochs=3, batch_size=12, quarter_turns=False, quiet=True).history
    assert history["accuracy"][-1] > 0.7


def test_a_name_chooses_its_recipe_and_flags_override_it():
    cifar = find_recipe("cifar10")[0]
    assert choose_recipe(None, "cifar10:3.0.2") == (cifar, "cifar10:3.0.2")
    assert choose_recipe(None, "cifar10_90")[1] == "cifar10"
    assert choose_recipe(None, "svhn_cropped")[0] == zoo.Recipe()
    changed = cifar.overridden({"epochs": 9, "cutout": 4})
    assert (changed.epochs, changed.augment.cutout, changed.augment.flip, changed.grow) == (9, 4, True, cifar.grow)
    other = cifar.overridden({"model": "mlp"})
    assert (other.model_options, other.learning_rate, other.grow, other.augment) == ({}, None, (), cifar.augment)


def test_a_recipe_script_takes_flags_and_the_cards_command_reproduces_it():
    write_npz("my data.npz", noise=200)
    script = "from zoo import *\nrecipe = Recipe('my data.npz', model='mlp', model_options={'dense': (8,)}, epochs=9,"
    Path("mine.py").write_text(script + " augment=Augment(cutout=2))\nif __name__ == '__main__': recipe.main()")
    first = json.loads(run(sys.executable, "mine.py", "--epochs", 2, "--json", "--deterministic").stdout)
    card = read_card(Path(first["model"]))
    again = zoo_json(*shlex.split(card.command)[1:], "--deterministic")
    assert card.recipe["epochs"] == 2 and read_card(Path(again["model"])).recipe == card.recipe
    assert again["loss"] == first["loss"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "must define `recipe"),
        ("import zoo\nrecipe = zoo.Recipe(epoch=1)", "line 2: TypeError"),
        ("def", "SyntaxError"),
        ("raise SystemExit", "line 1: SystemExit"),
        ("import zoo\nrecipe = zoo.Recipe(expected_accuracy=94)", "a share of 1"),
    ],
)
def test_a_broken_recipe_is_named(text, message):
    Path("broken.py").write_text(text)
    assert message in zoo_command("train", "--recipe", "broken.py", status=2).stderr


def test_a_recipe_file_that_prints_and_calls_main_unguarded_works(npz):
    Path("mine.py").write_text(
        "import zoo\nrecipe = zoo.Recipe(model='perceptron', epochs=2)\nprint(recipe)\nrecipe.main()"
    )
    assert zoo_json("train", npz, "--recipe", "mine.py")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("function", "settings", "start"),
    [
        (
            zoo.train,
            {"recipe": zoo.Recipe(model="vgg_small", grow=(0.5, 1), tta=True), "grow": (), "tta": False},
            "train",
        ),
        (zoo.train, {"recipe": "mnist", "base": "mnist", "flip": False}, "train"),
        (zoo.finetune, {"base": "mnist", "freeze_norm": False, "weight_decay": 0.5}, "train"),
        (zoo.finetune, {"base": "mnist", "seed": 4, "size": 20, "batch_size": 8, "learning_rate": 0.001}, "finetune"),
    ],
)
def test_the_cards_command_repeats_any_run(function, settings, start, monkeypatch):
    monkeypatch.setattr(process, "_settings", process._Settings(hush=True))
    card = function(write_npz("data.npz", 30), epochs=1, **settings).card
    assert all(card.recipe[name] == settings[name] for name in settings if name in card.recipe)
    assert card.command.startswith(f"zoo {start} data.npz")
    app([*shlex.split(card.command)[1:], "--out", "again.keras"], standalone_mode=False)
    assert read_card(Path("again.keras")).recipe == json.loads(json.dumps(card.recipe))


def test_an_editor_knows_every_setting_and_every_argument_is_documented():
    named = {each.name for kind in (zoo.Recipe, zoo.Augment) for each in dataclasses.fields(kind)}
    assert set(Settings.__annotations__) >= named - {"data", "model", "base"}
    own = set(inspect.signature(zoo.train).parameters) - {"data", "recipe", "model", "base", "settings"}
    assert set(Arguments.__annotations__) == set(Settings.__annotations__) | own
    for name in (
        "train",
        "finetune",
        "evaluate",
        "predict",
        "export",
        "report",
        "inspect",
        "compare",
        "lr_find",
        "load",
        "create",
    ):
        function = getattr(zoo, name)
        explained, _, result = function.__doc__.partition("Args:")[2].partition("Returns:")
        assert result and all(
            re.search(rf"\b{each}[,:]", explained) for each in inspect.signature(function).parameters
        ), name


def test_finetune_has_the_flags_that_cards_give_it():
    assert set(inspect.signature(training_commands.finetune).parameters) >= FINETUNE_FLAGS


def test_check_holds_for_a_fine_tuning_recipe_too(trained):
    data = write_npz("shuffled.npz", y_test=[0] * 61)
    with pytest.raises(zoo.CheckFailed, match="expected 90.00%"):
        zoo.train(data, recipe=zoo.Recipe(base=str(trained.path), expected_accuracy=0.9), check=True, out="m.keras")
    assert not Path("m.keras").exists()


def test_the_ablation_script_runs(npz):
    done = run(sys.executable, ROOT / "recipes/ablation.py", npz, "--seeds", 1, "--epochs", 1, "--out", "plot.png")
    assert "simple_cnn:activation=sigmoid" in done.stdout and Path("plot.png").exists()


def test_published_models_come_from_their_recipes_and_are_listed():
    table = (ROOT / "saved_models/README.md").read_text()
    for name in PUBLISHED:
        assert published_path(name).stat().st_size < 3 * 10**6
        card, recipe = read_card(published_path(name)), find_recipe(name)[0]
        stated = {key: value for key, value in json.loads(json.dumps(recipe.as_dict())).items() if value is not None}
        ran = card.recipe | {"augment": vars(zoo.Augment(**card.recipe["augment"]))}
        assert all(ran[key] == value for key, value in stated.items() if not key.startswith("expected"))
        assert f"{card.metrics['accuracy']:.2%}" in table and card.command in table
        assert zoo.load(name, num_classes=3).output_shape == (None, 3)
    assert zoo.evaluate("fashion_mnist").accuracy > 0.9


def test_a_misspelt_recipe_is_suggested():
    with pytest.raises(zoo.ZooError, match="Did you mean cifar10_dropout"):
        zoo.train("cifar10_droput")
