"""The derived recipe, on the tuned datasets without their names and on other kinds of data."""

from functools import partial

from benchmarks import inputs
from benchmarks.harness import ZOO, Case, Results
from benchmarks.tables import accuracy, seconds, table

DATA = {
    **{name: (f"`{name}` as an .npz", partial(inputs.anonymous, name)) for name in inputs.DATASETS},
    "500": ("500 images of CIFAR-10", partial(inputs.first, "cifar10", 500)),
    "photos": ("600 flower photos, at about 64 px", inputs.flowers),
    "100": ("100 classes: 20,000 pairs of a garment and a digit", inputs.hundred_classes),
    "skewed": ("95:5 classes: CIFAR-10's automobiles and trucks", inputs.skewed),
}
CASES = [
    Case(f"derived/{name}", lambda seed, data=data: [ZOO, "train", data(), "--seed", seed, "--json"], runs=2)
    for name, (_, data) in DATA.items()
]


def tables(results: Results) -> dict[str, str]:
    rows = []
    for name, (label, _) in DATA.items():
        runs, tuned = results[f"derived/{name}"], results.get(f"train/float32/{name}")
        beside = accuracy(tuned) if tuned else ""
        rows.append((label, accuracy(runs), accuracy(runs, "balanced_accuracy"), seconds(runs), beside))
    return {"derived": table(("Data", "Test accuracy", "Balanced", "Time", "Tuned recipe"), rows)}
