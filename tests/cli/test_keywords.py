"""Whatever the shell can ask for, Python can."""

import inspect
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer.main

import zoo
from zoo.cli.main import app

COMMANDS = typer.main.get_command(app).commands
OUTPUT_FORMATS = {"--json", "--csv", "--verbose"}
# A flag that is repeated gives a list or a dictionary, whose name is a plural.
PLURALS = {"model": "models", "base": "bases", "option": "model_options"}


def keywords(function):
    named = inspect.signature(function).parameters
    names = {name for name, each in named.items() if each.kind != each.VAR_KEYWORD}
    for each in named.values():
        if each.kind == each.VAR_KEYWORD:
            for typed_dict in get_args(eval(each.annotation, inspect.unwrap(function).__globals__)):
                names |= set(get_type_hints(typed_dict))
    return names


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_a_keyword_of_its_function(name):
    function = zoo.list_models if name == "list" else getattr(zoo, name.replace("-", "_"))
    flags = [each for each in COMMANDS[name].params if each.opts[0].startswith("--")]
    wanted = {
        PLURALS[each.name] if each.multiple else each.opts[0][2:].replace("-", "_")
        for each in flags
        if each.opts[0] not in OUTPUT_FORMATS
    }
    assert not wanted - keywords(function)


def test_functions_write_their_plots(trained, npz, photos):
    zoo.inspect(trained.path, image=next(photos.glob("*/*")), out="maps.png")
    zoo.lr_find(npz, model="perceptron", steps=20, out="rates.png", quiet=True)
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("maps.png", "rates.png"))
    with pytest.raises(zoo.ZooError, match="already exists"):
        zoo.compare(npz, ["mlp", "perceptron"], out="maps.png")
    assert zoo.inspect("mlp", model_options={"dense": 5}).parameters == 3072 * 5 + 5 + 60
