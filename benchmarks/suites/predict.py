"""Prediction beside stock Keras, and what exports do to accuracy."""

import sys

from benchmarks import inputs
from benchmarks.harness import ZOO, Case, Results, peer
from benchmarks.tables import accuracy, mean, seconds, table

MODELS, WAYS = ("mobilenet_v3_large", "cifar10"), ("stock", ".keras", ".tflite", ".onnx")
JOBS = ("first", "repeat", "1000", "10000")
# Stock Keras runs with oneDNN and without, and the quicker counts: on some processors oneDNN crawls over a lone image.
STOCK = {"stock": {}, "stock_no_onednn": {"TF_ENABLE_ONEDNN_OPTS": "0"}}
REPEAT = """
import json, sys, time, numpy as np, zoo
image = np.random.default_rng(0).integers(0, 256, (int(sys.argv[2]),) * 2 + (3,), np.uint8)
for _ in range(5):
    zoo.predict(sys.argv[1], image)
started = time.perf_counter()
for _ in range(30):
    zoo.predict(sys.argv[1], image)
print(json.dumps({"milliseconds": (time.perf_counter() - started) / 30 * 1000}))
"""


def case(model: str, way: str, job: str) -> Case:
    def command(_seed: int) -> list[object]:
        path = inputs.photo_folder(int(job)) if job.isdigit() else next(inputs.photo_folder(1000).rglob("0.jpg"))
        if way in STOCK:
            return peer("keras", "stock_predict.py", inputs.model_file(model), path, *["--repeat"] * (job == "repeat"))
        if job == "repeat":
            return [sys.executable, "-c", REPEAT, inputs.model_file(model, way), 32 if model == "cifar10" else 224]
        return [ZOO, "predict", inputs.model_file(model, way), path, "--json"]

    return Case(f"predict/{model}/{way}/{job}", command, 3 if job == "first" else 1, STOCK.get(way, {}))


def scored(way: str) -> Case:
    def command(_seed: int) -> list[object]:
        return [ZOO, "evaluate", inputs.model_file("cifar10", way), "cifar10", "--json"]

    return Case(f"predict/accuracy/{way or 'saved_model'}", command, warm="cifar10")


def quantized(model: str, suffix: str) -> Case:
    def command(_seed: int) -> list[object]:
        if model == "cifar10":
            return [ZOO, "export", model, f"m{suffix}", "--int8", "cifar10", "--json"]
        return [ZOO, "export", inputs.finetuned(model), f"m{suffix}", "--int8", inputs.flowers(), "--json"]

    return Case(f"predict/int8/{model}{suffix}", command)


QUANTIZED = [
    (model, suffix)
    for model in ("cifar10", "mobilenet_v3_large", "efficientnet_b0", "dinov2_small")
    for suffix in WAYS[2:]
]
CASES = [
    *(case(model, way, job) for model in MODELS for job in JOBS for way in (*STOCK, *WAYS[1:])),
    *map(scored, (*WAYS[1:], "")),
    *(quantized(*each) for each in QUANTIZED),
]


def tables(results: Results) -> dict[str, str]:
    def cell(model: str, way: str, job: str) -> str:
        key = "milliseconds" if job == "repeat" else "process_seconds"
        stock = min((results[f"predict/{model}/{each}/{job}"] for each in STOCK), key=lambda runs: mean(runs, key))
        runs = stock if way == "stock" else results[f"predict/{model}/{way}/{job}"]
        shown = f"{mean(runs, key):.1f} ms" if job == "repeat" else seconds(runs)
        shown += "" if way == "stock" else f" ({mean(stock, key) / mean(runs, key):.1f}×)"
        return shown + (f", {mean(runs, 'private_mb'):,.0f} MB" if job.isdigit() else "")

    rows = [
        (
            f"`{model}`",
            "stock Keras" if way == "stock" else f"`{way}`",
            *(cell(model, way, job) for job in JOBS),
        )
        for model in MODELS
        for way in WAYS
    ]
    formats = (*WAYS[1:], "saved_model")
    int8 = [
        (
            f"`{model}`",
            f"`{suffix}`",
            run["scheme"],
            f"{run['float_accuracy']:.2%} → {run['accuracy']:.2%}",
            f"{run['float_bytes'] / 1e6:.1f} → {run['bytes'] / 1e6:.1f}",
            f"{run['float_milliseconds']:.2f} → {run['milliseconds']:.2f}",
        )
        for model, suffix in QUANTIZED
        for run in results[f"predict/int8/{model}{suffix}"]
    ]
    return {
        "predict": table(
            ("Model", "Through", "First answer", "One image, warm", "1,000 photos", "10,000 photos"), rows
        ),
        "export-accuracy": table(
            [f"`{each}`" for each in formats], [[accuracy(results[f"predict/accuracy/{each}"]) for each in formats]]
        ),
        "int8": table(("Model", "Format", "Scheme kept", "Test accuracy", "MB", "ms an image"), int8),
    }
