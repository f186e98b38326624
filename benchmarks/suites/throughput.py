"""Training images a second, for each family, beside stock `fit` and PyTorch. All use AdamW."""

from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import PRECISION, ZOO, Case, Measurement, Results, peer
from benchmarks.tables import mean, table
from zoo.resize import Resize

BATCH, FULL_STRIDE = 64, {"output_stride": 32}
FAMILIES = {  # the image's side, the steps to time, and the options that give PyTorch's architecture
    "mlp": (32, 600, {}),
    "simple_cnn": (32, 300, {}),
    "simple_cnn_dropout": (32, 300, {}),
    "simple_cnn_batchnorm": (32, 300, {}),
    "strided_cnn": (32, 600, {}),
    "vgg_small": (32, 80, {}),
    "sprintnet": (32, 120, {}),
    "mobilenet_v1": (64, 25, FULL_STRIDE),
    "mobilenet_v2": (64, 20, FULL_STRIDE),
    "mobilenet_v3_large": (64, 25, FULL_STRIDE),
    "mobilenet_v4_small": (64, 25, FULL_STRIDE),
    "efficientnet_b0": (64, 15, FULL_STRIDE),
    "efficientnet_v2_b0": (64, 15, FULL_STRIDE),
    "resnet18": (64, 15, FULL_STRIDE),
    "convnext_tiny": (64, 10, FULL_STRIDE),
    "vit_tiny": (64, 20, {}),
    "dinov2_small": (56, 10, {}),
}


def files(name: str) -> tuple[Path, Path]:
    """The untrained model, and its data."""
    side, steps, options = FAMILIES[name]
    return inputs.untrained(name, side, options), inputs.first("cifar10", BATCH * steps, 16, Resize(side, side, 3))


def train_command(name: str) -> list[object]:
    model, data = files(name)
    flags = f"--epochs 1 --batch-size {BATCH} --optimizer adamw --validation 0 --json"
    return [ZOO, "train", data, "--model", model, *flags.split()]


def case(name: str, contender: str) -> Case:
    def command(_seed: int) -> list[object]:
        if contender == "zoo":
            return train_command(name)
        if contender == "stock":
            return peer("keras", "stock_fit.py", *files(name), BATCH, PRECISION)
        return peer("torch", "torch_fit.py", name, files(name)[1], BATCH, PRECISION)

    return Case(f"throughput/{name}/{contender}", command)


CONTENDERS = ("zoo", "stock", "torch")
CASES = [case(name, contender) for name in FAMILIES for contender in CONTENDERS]


def row(name: str, contenders: list[list[Measurement]]) -> tuple[str, ...]:
    """Ours comes first. A peer that ran in two precisions counts with the faster."""
    own, *others = (max(mean(runs, key) for key in runs[0] if key.endswith("images_per_second")) for runs in contenders)
    return f"`{name}`, {FAMILIES[name][0]} px", f"{own:,.0f}", *(f"{each:,.0f} ({own / each:.1f}×)" for each in others)


def tables(results: Results) -> dict[str, str]:
    rows = [row(name, [results[f"throughput/{name}/{each}"] for each in CONTENDERS]) for name in FAMILIES]
    return {"throughput": table(("Model", "`zoo train`", "Stock `fit`", "PyTorch"), rows)}
