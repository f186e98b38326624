"""Fine-tuning on very few photos and on very many, and a rare class beside weighted logistic regression."""

import sys

from benchmarks import inputs
from benchmarks.harness import PRECISION, ZOO, Case, Results, peer
from benchmarks.tables import accuracy, mean, seconds, table

RARE = """
import json, sys, zoo
zoo.configure()
verb, data, weight, seed = sys.argv[1:]
score = getattr(zoo, verb)(data, class_weight=None if weight == "default" else weight, seed=int(seed)).score
print(json.dumps({"accuracy": score.accuracy, "last_recall": float(score.recall[-1])}))
"""
WAYS = {f"{verb}/{weight}": (verb, weight) for verb in ("finetune", "train") for weight in ("default", "none")}


def rare():
    """Aeroplanes, automobiles and ten trucks."""
    return inputs.as_files("rare", {0: 300, 1: 300, 9: 10}, dict.fromkeys((0, 1, 9), 150))


def many():
    return inputs.as_files("cifar10-files", dict.fromkeys(range(10), 5000), dict.fromkeys(range(10), 1000))


SIZES = {
    "few": ("5 flower photos a class", inputs.few_flowers, "default"),
    "many": ("CIFAR-10, as 50,000 and 10,000 files", many, "fast"),
}
CASES = [
    *(
        Case(
            f"extremes/size/{name}",
            lambda seed, data=data, effort=effort: [ZOO, "finetune", data(), "--effort", effort, "--json"],
            cold_cache=True,
        )
        for name, (_, data, effort) in SIZES.items()
    ),
    *(
        Case(
            f"extremes/rare/{name}",
            lambda seed, verb=verb, weight=weight: [sys.executable, "-c", RARE, verb, rare(), weight, seed],
            runs=3 if verb == "train" else 1,
        )
        for name, (verb, weight) in WAYS.items()
    ),
    Case("extremes/rare/peer", lambda seed: peer("probe", "probe.py", rare(), PRECISION, "balanced")),
]


def tables(results: Results) -> dict[str, str]:
    sizes = [
        (label, f"`{effort}`", accuracy(runs), seconds(runs), f"{mean(runs, 'private_mb'):,.0f} MB")
        for name, (label, _, effort) in SIZES.items()
        for runs in [results[f"extremes/size/{name}"]]
    ]
    labels = {
        name: f"`zoo {verb}{' --class-weight none' * (weight == 'none')}`" for name, (verb, weight) in WAYS.items()
    }
    rarities = [
        (label, accuracy(runs, "last_recall"), accuracy(runs))
        for name, label in (labels | {"peer": "The probe script, with balanced class weights"}).items()
        for runs in [results[f"extremes/rare/{name}"]]
    ]
    return {
        "extremes": table(("Data", "Effort", "Test accuracy", "Time", "Peak private memory"), sizes),
        "rare": table(("Command", "Recall of the rare class", "Test accuracy"), rarities),
    }
