"""Finding recipes: those that ship with convzoo, and a user's own file."""

import runpy
import sys
import traceback
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path

from zoo import console
from zoo.backends.base import Hardware
from zoo.data.sources import Data, find_source
from zoo.errors import ZooError, first_line, require_choice
from zoo.files import PathLike, as_path
from zoo.training.config.recipe import Recipe, being_read

_ON_A_GPU = {"cifar10": "cifar10_large"}
_LEAST_MEMORY = 6 * 10**9


def _shipped() -> dict[str, Path]:
    paths = sorted(Path(str(files("zoo.recipes"))).glob("*.py"))
    return {path.stem: path for path in paths if "\nrecipe = " in path.read_text("utf-8")}


def recipe_names() -> list[str]:
    return list(_shipped())


def choose_recipe(recipe: Recipe | PathLike | None, data: Data | None) -> tuple[Recipe, Data | None]:
    """The recipe that was asked for, or else the one named like the data, and the data to use with it."""
    if recipe is None and (source := find_source(data)).is_public and source.name in recipe_names():
        found = find_recipe(source.name)[0]
        return found, data if found.data == source.name else found.data
    found = recipe if isinstance(recipe, Recipe) else Recipe() if recipe is None else find_recipe(recipe)[0]
    return found, found.data if data is None else data


def for_a_gpu(recipe: Recipe, hardware: Hardware) -> Recipe:
    """A dataset's own recipe is sized for a CPU. A GPU that computes in 16 bits can afford a better one."""
    if hardware.precision != "float32" and hardware.memory >= _LEAST_MEMORY:
        for small, large in _ON_A_GPU.items():
            if recipe == find_recipe(small)[0]:
                console.note(f"Recipe  {large}, since there is a GPU. --recipe {small} is the smaller one.")
                return find_recipe(large)[0]
    return recipe


def find_recipe(name: PathLike) -> tuple[Recipe, str]:
    """The recipe of a name or a .py file, and the first line of its docstring."""
    path = as_path("The recipe", name)
    if path.suffix.lower() != ".py":
        require_choice("recipe", str(name), recipe_names())
        path = _shipped()[str(name)]
    if not path.is_file():
        raise ZooError(f"There is no recipe file '{path}'.")
    token = being_read.set(True)
    try:
        with redirect_stdout(sys.stderr):
            found = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:  # it is the user's code
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise ZooError(f"The recipe '{path}' fails{where}: {type(error).__name__}: {first_line(error)}") from error
    finally:
        being_read.reset(token)
    if not isinstance(found.get("recipe"), Recipe):
        raise ZooError(f"'{path}' must define `recipe = zoo.Recipe(...)`.")
    return found["recipe"], (found["__doc__"] or "").partition("\n")[0]
