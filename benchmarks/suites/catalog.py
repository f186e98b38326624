"""A recipe for each kind of network."""

from benchmarks.harness import Results
from benchmarks.suites.train import ours
from benchmarks.tables import accuracy, seconds, table
from zoo.training.config.recipe_files import find_recipe

SEEDS = {  # for each command
    "cifar10_strided": 3,
    "cifar10_simple_cnn": 3,
    "cifar10_dropout": 3,
    "cifar10_batchnorm": 3,
    "cifar10_mobilenet": 3,
    "cifar100": 2,
    "eurosat": 3,
    "eurosat --epochs 5": 2,
    "cifar10_large": 1,
}
RECIPES = {command: find_recipe(command.split()[0])[0] for command in SEEDS}
CASES = [
    ours(f"recipe/{command.replace(' ', '')}", command.split(), runs=runs, warm=RECIPES[command].data)
    for command, runs in SEEDS.items()
]


def tables(results: Results) -> dict[str, str]:
    rows = [
        (f"`zoo train {command}`", f"`{recipe.model}`", accuracy(runs), seconds(runs), len(runs))
        for (command, recipe), case in zip(RECIPES.items(), CASES, strict=True)
        for runs in [results[case.name]]
    ]
    return {"catalog": table(("Command", "Builder", "Test accuracy", "Time", "Seeds"), rows)}
