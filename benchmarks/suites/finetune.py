"""Fine-tuning on the user's tasks beside the probe script, and what resizing and training the backbone add."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub

from benchmarks import inputs
from benchmarks.harness import PRECISION, ZOO, Case, Results, peer
from benchmarks.tables import accuracy, mean, seconds, table

EIGHT = ("pets37", "grocery", "trashnet", "clothing", "eurosat", "gtsrb", "malaria", "elpv")
CONTENDERS = {
    **{effort: f"`zoo finetune --effort {effort}`" for effort in ("fast", "default", "best")},
    "peer": "The probe script",
}
RESIZING = {
    "crop": ["--size", "160", "--resize", "crop"],
    "pad": ["--size", "160", "--resize", "pad"],
    "stretch": ["--size", "160"],
    "default": [],
}
BODY = {"frozen": [], "trained": ["--epochs", "4"]}
BODY_BASE = ["--base", "mobilenet_v4_small", "--size", "96"]


def ours(name, data, flags, runs=3) -> Case:
    return Case(name, lambda seed: [ZOO, "finetune", data(), *flags, "--seed", seed, "--json"], runs, cold_cache=True)


def on_task(name: str, path: Path, contender: str) -> Case:
    """Results are kept by the task's name, so those of different folders add up."""

    def command(_seed: int) -> list[object]:
        if contender != "peer":
            return [ZOO, "finetune", inputs.task(path), "--effort", contender, "--json"]
        for file in ("config.json", "model.safetensors"):
            if not huggingface_hub.try_to_load_from_cache("facebook/dinov2-small", file):
                huggingface_hub.hf_hub_download("facebook/dinov2-small", file)
        return peer("probe", "probe.py", inputs.task(path), PRECISION)

    # Like convzoo, the peer does not wait for the hub when it has the weights.
    environment = {"HF_HUB_OFFLINE": "1"} if contender == "peer" else {}
    return Case(f"finetune/tasks/{name}/{contender}", command, environment=environment, cold_cache=True, optional=True)


CASES = [
    *(on_task(name, path, contender) for name, path in inputs.tasks().items() for contender in CONTENDERS),
    *(ours(f"finetune/resizing/{name}", inputs.off_centre, flags, 1) for name, flags in RESIZING.items()),
    *(
        ours(f"finetune/body/{name}", lambda: inputs.first("fashion_mnist", 2000, 2000), BODY_BASE + flags, 1)
        for name, flags in BODY.items()
    ),
]


def over(results: Results, tasks: Sequence[str], contender: str, key: str) -> float | None:
    """The mean over the tasks, if every one of them is measured."""
    found = [results.get(f"finetune/tasks/{name}/{contender}") for name in tasks]
    return statistics.mean(mean(runs, key) for runs in found) if found and all(found) else None


def cell(value: float | None, form: str) -> str:
    return "" if value is None else form.format(value)


def by_task(results: Results, tasks: Sequence[str]) -> str:
    rows = [
        (
            label,
            *(cell(over(results, [name], contender, "accuracy"), "{:.1%}") for name in tasks),
            cell(over(results, tasks, contender, "accuracy"), "{:.2%}"),
            cell(over(results, tasks, contender, "process_seconds"), "{:.1f} s"),
        )
        for contender, label in CONTENDERS.items()
    ]
    return table(("Command", *(f"`{name}`" for name in tasks), "Mean", "Mean time"), rows)


def headline(results: Results) -> str:
    rows, other = [], over(results, EIGHT, "peer", "process_seconds")
    for contender, label in CONTENDERS.items():
        score, time = (over(results, EIGHT, contender, key) for key in ("accuracy", "process_seconds"))
        sooner = other / time if other and time and contender != "peer" else None
        rows.append((label, cell(score, "{:.2%}"), cell(time, "{:.1f} s"), cell(sooner, "{:.1f}×")))
    return table(("Command", "Mean accuracy", "Mean time", "Sooner by"), rows)


def tables(results: Results) -> dict[str, str]:
    measured = {name.split("/")[2] for name in results if name.startswith("finetune/tasks/")}
    body = [
        (f"`{' '.join(BODY_BASE + flags)}`", accuracy(runs), f"{mean(runs, 'calibration_error'):.1%}", seconds(runs))
        for name, flags in BODY.items()
        for runs in [results[f"finetune/body/{name}"]]
    ]
    resizing = [
        (f"`{' '.join(flags)}`" if flags else "none", accuracy(runs), seconds(runs))
        for name, flags in RESIZING.items()
        for runs in [results[f"finetune/resizing/{name}"]]
    ]
    return {
        "resizing": table(("Flags", "Test accuracy", "Time"), resizing),
        "finetune": headline(results),
        "finetune-tasks": by_task(results, EIGHT),
        "finetune-other": by_task(results, sorted(measured - set(EIGHT))),
        "backbone": table(("Flags", "Test accuracy", "Calibration error", "Time"), body),
    }
