"""The shell command that repeats a run, for its card."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from zoo.data.sources.base import NAMING
from zoo.files import PathLike, is_path
from zoo.pretrained.catalog import short_name
from zoo.training.config.recipe import SYMMETRIES, Recipe
from zoo.training.config.recipe_files import find_recipe, recipe_names

FINETUNE_FLAGS = {"base", "epochs", "seed", "size", "batch_size", "learning_rate", "flip", "validation", *NAMING}
FINETUNE_FLAGS |= {
    "effort",
    "class_weight",
    "resize",
    "threshold",
    "input_shape",
    "pixel_range",
    "preprocessing",
    "interpolation",
    "antialias",
    "outputs",
    "device",
    "precision",
    "deterministic",
}
FINETUNE_FLAGS |= {*SYMMETRIES, "rotate", "brightness", "contrast", "saturation", "hue"}
_WITHOUT_FLAGS = ("data", "augment", "expected_accuracy", "expected_spread")


def command(data: str, asked_for: Recipe | PathLike | None, recipe: Recipe, settings: Mapping[str, Any]) -> str:
    """`recipe` is what `asked_for` led to, and `settings` override it. Files go by their names alone."""
    flags: dict[str, Any] = {}
    for each in (_recipe_flags(asked_for, recipe), settings):
        flags |= asdict(each["augment"]) if each.get("augment") else {}
        flags |= {name: value for name, value in each.items() if value is not None and name not in _WITHOUT_FLAGS}
    flags = {name: value for name, value in flags.items() if name in SYMMETRIES or value != "auto"}
    verb = "finetune" if flags.keys() & {"base", "effort"} and set(flags) <= FINETUNE_FLAGS else "train"
    return shlex.join(["zoo", verb, data, *(word for name, value in flags.items() for word in _words(name, value))])


def _recipe_flags(asked_for: Recipe | PathLike | None, recipe: Recipe) -> dict[str, Any]:
    """The recipe's name or, if it has none, its settings, so that the command stands alone."""
    if is_path(asked_for):
        return {"recipe": asked_for}
    defaults = vars(Recipe())
    own = {name: value for name, value in vars(recipe).items() if value != defaults[name]}
    return own and next(({"recipe": name} for name in recipe_names() if find_recipe(name)[0] == recipe), own)


def _words(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if name == "model_options":
        return [word for option, each in value.items() for word in ("--option", f"{option}={each!r}")]
    if name in SYMMETRIES:
        return [f"--{flag}", {True: "yes", False: "no"}.get(value, value)]
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if name in ("grow", "input_shape", "pixel_range"):
        return [f"--{flag}={','.join(f'{each:g}' if name == 'pixel_range' else str(each) for each in value)}"]
    return [f"--{flag}", short_name(value) if name in ("recipe", "model", "base") else str(value)]
