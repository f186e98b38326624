"""Training images a second on Keras's PyTorch backend, beside stock `fit` on it. PyTorch must be installed."""

import sys

from benchmarks.harness import HERE, PRECISION, Case, Results
from benchmarks.suites.throughput import BATCH, files, row, train_command
from benchmarks.tables import table

NAMES = ("mlp", "simple_cnn", "sprintnet", "mobilenet_v2", "resnet18", "dinov2_small")
CONTENDERS = {
    "zoo": train_command,
    "stock": lambda name: [sys.executable, HERE / "peers/stock_fit.py", *files(name), BATCH, PRECISION],
}
CASES = [
    Case(
        f"backends/torch/{name}/{contender}",
        lambda seed, command=command, name=name: command(name),
        environment={"KERAS_BACKEND": "torch"},
    )
    for name in NAMES
    for contender, command in CONTENDERS.items()
]


def tables(results: Results) -> dict[str, str]:
    rows = [row(name, [results[f"backends/torch/{name}/{each}"] for each in CONTENDERS]) for name in NAMES]
    return {"backends": table(("Model", "`zoo train`", "Stock `fit`"), rows)}
