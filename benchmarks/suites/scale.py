"""Every command on a small and a large input."""

from benchmarks import inputs
from benchmarks.harness import ZOO, Case, Results
from benchmarks.tables import mean, seconds, table

QUICK_BASE = ["--base", "mobilenet_v3_small"]
COMMANDS = {  # the label, the arguments, and whether the cache starts cold
    "list": ("`zoo list`", lambda: ["list"], False),
    "train-60k": (
        "`zoo train --recipe mnist`, 60,000 images",
        lambda: ["train", inputs.first("mnist", 60_000), "--recipe", "mnist"],
        True,
    ),
    "train-600k": (
        "the same, 600,000 images",
        lambda: ["train", inputs.first("mnist", 600_000), "--recipe", "mnist"],
        True,
    ),
    "finetune-1k": (
        "`zoo finetune --base mobilenet_v3_small`, 1,000 photos",
        lambda: ["finetune", inputs.photo_folder(1000, True), *QUICK_BASE],
        True,
    ),
    "finetune-10k": (
        "the same, 10,000 photos",
        lambda: ["finetune", inputs.photo_folder(10_000, True), *QUICK_BASE],
        True,
    ),
    "finetune-phone": (
        "the same, 100 photos of 12 megapixels",
        lambda: ["finetune", inputs.phone_photos(), *QUICK_BASE],
        True,
    ),
    "evaluate": ("`zoo evaluate cifar10 cifar10`", lambda: ["evaluate", "cifar10", "cifar10"], False),
    "report": ("`zoo report cifar10 cifar10`", lambda: ["report", "cifar10", "cifar10"], False),
    "export-small": ("`zoo export cifar10 m.tflite`", lambda: ["export", "cifar10", "m.tflite"], False),
    "export-large-litert": ("`zoo export resnet50 m.tflite`", lambda: ["export", "resnet50", "m.tflite"], False),
    "export-large": ("`zoo export resnet50 m.onnx`", lambda: ["export", "resnet50", "m.onnx"], False),
    "inspect": ("`zoo inspect resnet50`", lambda: ["inspect", "resnet50"], False),
    "lr-find": ("`zoo lr-find cifar10`", lambda: ["lr-find", "cifar10"], False),
}
CASES = [
    Case(
        f"scale/{name}",
        lambda _seed, arguments=arguments: [ZOO, *arguments(), "--json"],
        cold_cache=cold,
        warm=None if cold else "cifar10",
    )
    for name, (_, arguments, cold) in COMMANDS.items()
]


def tables(results: Results) -> dict[str, str]:
    rows = [
        (label, seconds(runs), f"{mean(runs, 'private_mb'):,.0f} MB")
        for name, (label, *_) in COMMANDS.items()
        for runs in [results[f"scale/{name}"]]
    ]
    return {"scale": table(("Command", "Time", "Peak private memory"), rows)}
