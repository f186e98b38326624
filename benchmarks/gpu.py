"""On one GPU: `cifar10_large` beside the CIFAR-10 speed records, and ImageNet-sized training beside timm.

    python benchmarks/gpu.py cifar10.npz --airbench airbench94_muon.py --hiverge cifar10_speedrun.py

The two peers are the scripts of those names from KellerJordan/cifar10-airbench and hiverge/cifar10-speedrun. They need
PyTorch and torchvision. Nothing needs a network. Each contender runs in its own process, with empty compilation caches:

- `process_seconds` lasts from the start of the process to the end of its first run, compilation included. For convzoo,
  that run also checks and saves the model. Each side starts from its own prepared copy of the decoded images.
- `warm_seconds` is the median of the later runs in that process: training, then scoring the test set with test-time
  augmentation. For convzoo it includes a validation pass after each epoch, which the peers do not count.

`--rehearse` makes a shortened run that also works on a CPU, without the two scripts.
"""

import argparse
import contextlib
import io
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RECIPE = "cifar10_large"
IMAGENET_MODELS = ("resnet50", "convnext_tiny")
# The shape of a throughput run: image size, batch size and steps per epoch. The first epoch is a warm-up.
THROUGHPUT_SHAPE, REHEARSAL_SHAPE, THROUGHPUT_EPOCHS = (224, 128, 32), (32, 4, 2), 3


def make_epoch_timer():
    """Return a list of timestamps, and a callback that appends to it when training starts and after each epoch."""
    import keras

    timestamps = []
    return timestamps, keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: timestamps.append(time.perf_counter()),
        on_epoch_end=lambda epoch, logs: timestamps.append(time.perf_counter()),
    )


def summarize_runs(process_seconds, runs):
    """`runs` holds the accuracy, the accuracy with test-time augmentation and the seconds of each run."""
    accuracies, tta_accuracies, seconds = zip(*runs, strict=True)
    return {
        "runs": len(runs),
        "accuracy": statistics.mean(accuracies),
        "accuracy_tta": statistics.mean(tta_accuracies),
        "accuracy_tta_stdev": statistics.stdev(tta_accuracies),
        "process_seconds": process_seconds,
        "warm_seconds": statistics.median(seconds[1:]),
    }


def measure_convzoo(arguments):
    import zoo
    from zoo.data.sources import open_dataset
    from zoo.inference.keras_runtime import KerasRuntime
    from zoo.inference.scoring import make_tta_views, score
    from zoo.models import graph
    from zoo.models.layer_table import layer_table
    from zoo.store.carded_model import CardedModel

    zoo.configure(lean_imports=True)
    settings = {"recipe": RECIPE, "quiet": True, "out": "model.keras", "force": True, "device": "gpu"}
    if arguments.rehearse:
        settings |= {"epochs": 2, "batch_size": 50, "model_options": {"widths": (8, 8, 8)}, "device": "auto"}
    runs, training_seconds, runtime = [], [], None
    for seed in range(arguments.seeds):
        timestamps, timer = make_epoch_timer()
        run = zoo.train(arguments.data, seed=seed, callbacks=[timer], **settings)
        if runtime is None:
            process_seconds = time.time() - arguments.start_time
            runtime = KerasRuntime(CardedModel(run.model, run.card), holds=True)
            test_split = open_dataset(arguments.data).with_role("test")
        start = time.perf_counter()
        score(runtime, test_split, make_tta_views(include_mirrored=True))
        scoring_seconds = time.perf_counter() - start
        training_seconds.append(timestamps[-1] - timestamps[0])
        runs.append((run.accuracy, run.card.metrics["accuracy_tta"], training_seconds[-1] + scoring_seconds))

    def count_multiply_adds(scale):
        size = round(32 * scale)
        model = zoo.create(recipe["model"], input_shape=(size, size, 3), **recipe["model_options"])
        return sum(row.multiply_adds for row in layer_table(graph.trace(model)))

    recipe = run.card.recipe
    image_count = run.card.metrics["steps"] * recipe["batch_size"]
    # As airbench counts: two operations for each multiply-add, and a backward pass of twice the forward one.
    flop = 6 * image_count * statistics.mean(map(count_multiply_adds, recipe["grow"] or (1,)))
    details = {"training_seconds": statistics.median(training_seconds[1:]), "pflop": flop / 1e15}
    return summarize_runs(process_seconds, runs) | details | {"device": run.card.hardware["name"]}


def measure_peer_script(arguments, script):
    """The script's own `main` runs unchanged. Its first run trains on the real labels, so it needs no warm-up run."""
    import torch

    namespace = runpy.run_path(script)
    model = namespace["CifarNet"]().cuda().to(memory_format=torch.channels_last)
    model.compile(mode="max-autotune")
    runs = []
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        with contextlib.redirect_stdout(io.StringIO()) as table:
            namespace["main"](seed, model)
        if not runs:
            process_seconds = time.time() - arguments.start_time
        last_row = [line for line in table.getvalue().splitlines() if line.startswith("|")][-1]
        runs.append([float(cell) for cell in last_row.strip("|").split("|")[-3:]])
    return summarize_runs(process_seconds, runs)


def measure_convzoo_throughput(arguments):
    """Return images per second for each model, with AdamW and flips, on random images that fit on the device."""
    import zoo

    zoo.configure(lean_imports=True)
    size, batch_size, steps_per_epoch = REHEARSAL_SHAPE if arguments.rehearse else THROUGHPUT_SHAPE
    image_count = batch_size * steps_per_epoch
    images = np.random.default_rng(0).integers(0, 256, (image_count + 8, size, size, 3), np.uint8)
    labels = np.arange(len(images)) % 2
    data = {"x_train": images[:-8], "y_train": labels[:-8], "x_test": images[-8:], "y_test": labels[-8:]}
    settings = {"size": size, "batch_size": batch_size, "epochs": THROUGHPUT_EPOCHS, "optimizer": "adamw"}
    settings |= {"augment": zoo.Augment(flip=True), "validation": 0, "quiet": True}
    results = {}
    for name in IMAGENET_MODELS:
        timestamps, timer = make_epoch_timer()
        zoo.train(data, model=name, callbacks=[timer], **settings)
        results[name] = image_count * (THROUGHPUT_EPOCHS - 1) / (timestamps[-1] - timestamps[1])
    return results


def measure_timm_throughput(arguments):
    """Return the same for timm: bfloat16 autocast, channels-last, fused AdamW, and one batch that is on the device."""
    import timm
    import torch

    torch.backends.cudnn.benchmark = True
    device = "cpu" if arguments.rehearse else "cuda"
    size, batch_size, steps_per_epoch = REHEARSAL_SHAPE if arguments.rehearse else THROUGHPUT_SHAPE
    images = torch.randn(batch_size, 3, size, size, device=device).to(memory_format=torch.channels_last)
    labels = torch.arange(batch_size, device=device) % 2
    results = {}
    for name in IMAGENET_MODELS:
        model = timm.create_model(name, num_classes=2).to(device, memory_format=torch.channels_last)
        model.compile()
        optimizer, timestamps = torch.optim.AdamW(model.parameters(), fused=True), []
        for _ in range(THROUGHPUT_EPOCHS):
            for _ in range(steps_per_epoch):
                with torch.autocast(device, torch.bfloat16):
                    loss = torch.nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            loss.item()  # waits for the device
            timestamps.append(time.perf_counter())
        results[name] = batch_size * steps_per_epoch * (THROUGHPUT_EPOCHS - 1) / (timestamps[-1] - timestamps[0])
    return results


EAGER = {"TORCH_COMPILE_DISABLE": "1"}
# For each contender: the function that measures it, and its environment variables.
CONTENDERS = {
    "convzoo-jax": (measure_convzoo, {"KERAS_BACKEND": "jax"}),
    "convzoo-torch": (measure_convzoo, {"KERAS_BACKEND": "torch"}),
    "convzoo-tensorflow": (measure_convzoo, {"KERAS_BACKEND": "tensorflow"}),
    "airbench": (lambda arguments: measure_peer_script(arguments, arguments.airbench), {}),
    "airbench-eager": (lambda arguments: measure_peer_script(arguments, arguments.airbench), EAGER),
    "hiverge": (lambda arguments: measure_peer_script(arguments, arguments.hiverge), {}),
    "hiverge-eager": (lambda arguments: measure_peer_script(arguments, arguments.hiverge), EAGER),
    "224px-jax": (measure_convzoo_throughput, {"KERAS_BACKEND": "jax"}),
    "224px-torch": (measure_convzoo_throughput, {"KERAS_BACKEND": "torch"}),
    "224px-tensorflow": (measure_convzoo_throughput, {"KERAS_BACKEND": "tensorflow"}),
    "224px-timm": (measure_timm_throughput, {}),
    "224px-timm-eager": (measure_timm_throughput, EAGER),
}


def prepare_data(data_path, directory):
    """Fill convzoo's data cache, and write the files that the peers would otherwise download."""
    import torch

    from zoo.data.sources import open_dataset
    from zoo.data.splits import partition

    partition(open_dataset(data_path), None)
    arrays = np.load(data_path)
    (directory / "cifar10").mkdir()
    for split in ("train", "test"):
        tensors = {"images": torch.tensor(arrays[f"x_{split}"]), "labels": torch.tensor(arrays[f"y_{split}"]).long()}
        torch.save(tensors | {"classes": list(map(str, range(10)))}, directory / "cifar10" / f"{split}.pt")


def run_contender(name, arguments, directory):
    """Measure a contender in a new process, whose working directory is `directory`, and return its results."""
    cache = directory / name
    environment = os.environ | CONTENDERS[name][1]
    for variable in ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"):
        environment[variable] = str(cache / variable)
    environment["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={cache / 'tensorflow'}"
    command = [sys.executable, Path(__file__).resolve(), arguments.data, f"--only={name}", f"--seeds={arguments.seeds}"]
    command += [f"--{peer}={path}" for peer in ("airbench", "hiverge") if (path := getattr(arguments, peer))]
    command += ["--rehearse"] * arguments.rehearse + [f"--start-time={time.time()}"]
    process = subprocess.run(command, env=environment, cwd=directory, stdout=subprocess.PIPE, text=True)
    return {"exit_status": process.returncode} if process.returncode else json.loads(process.stdout.splitlines()[-1])


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=os.path.abspath, help="CIFAR-10 as an .npz")
    parser.add_argument("--airbench", type=os.path.abspath, help="the peer's script; without it, the peer is left out")
    parser.add_argument("--hiverge", type=os.path.abspath, help="the same for the second peer")
    parser.add_argument("--seeds", type=int, default=6, help="the number of runs, at least 2")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--start-time", type=float, help=argparse.SUPPRESS)  # given to a contender's process
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if arguments.start_time:
        measure, _ = CONTENDERS[arguments.only[0]]
        print(json.dumps(measure(arguments)))
        return
    missing_peers = tuple(peer for peer in ("airbench", "hiverge") if not getattr(arguments, peer))
    with tempfile.TemporaryDirectory() as directory:
        prepare_data(arguments.data, Path(directory))
        for name in arguments.only:
            if not name.startswith(missing_peers):
                print(name, json.dumps(run_contender(name, arguments, Path(directory))), flush=True)


if __name__ == "__main__":
    main()
