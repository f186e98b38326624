"""What only a GPU, Windows or a Mac would show, each played by a stand-in."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import python, stripes, write_npz

import zoo
from zoo import backends
from zoo.backends import hardware
from zoo.backends.base import Gpu
from zoo.data.sources import open_dataset
from zoo.training import training
from zoo.training.config.recipe_files import find_recipe

TWO_DEVICES = """import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""


def pretend(monkeypatch, *gpus):
    monkeypatch.setattr(backends.current(), "gpus", list(gpus))


def test_an_export_is_checked_against_true_float32(trained, monkeypatch):
    def like_tf32(layer, inputs, kernel):
        if tf.executing_eagerly() and tf.config.experimental.tensor_float_32_execution_enabled():
            inputs, kernel = (tf.cast(tf.cast(each, "bfloat16"), "float32") for each in (inputs, kernel))
        return convolve(layer, inputs, kernel)

    convolve, images = keras.layers.Conv2D.convolution_op, stripes(8, noise=200)[0].astype("float32")
    exact = trained.model(images)
    monkeypatch.setattr(keras.layers.Conv2D, "convolution_op", like_tf32)
    assert np.abs(trained.model(images) - exact).max() > 1e-3
    assert zoo.export(trained.path, "m.onnx").difference < 1e-5
    assert tf.config.experimental.tensor_float_32_execution_enabled()


def test_an_overflow_on_any_replica_skips_the_step_on_all_and_an_error_is_not_a_lost_worker(npz):
    code = f"""{TWO_DEVICES}
import keras, numpy as np, pytest, zoo
from zoo.training.config.resolving import Config
from zoo.training.engine.optimizers import LossScalingOptimizer
from zoo.backends import hardware
strategy = hardware.detect().distribution
@tf.function
def step(optimizer, values):
    each = strategy.experimental_distribute_values_from_function(lambda at: values[at.replica_id_in_sync_group])
    strategy.run(lambda value: optimizer.apply([value * tf.ones(w.shape) for w in weights], weights), args=(each,))
def state():
    return [copy.numpy() for each in (*weights, *optimizer.variables) if each.ndim for copy in each.value.values]
for name in ("sgd", "muon"):  # which leaves some weights to Adam
    with strategy.scope():
        weights = (model := zoo.models.simple_cnn((4, 4, 1), 2, filters=2, dense=())).trainable_weights
        optimizer = LossScalingOptimizer(model, Config(1, 2, 0.1, name, adam_rate=0.1), 0.1)
    states = []
    for values in ([1.0, 1.0], [1.0, np.inf], [1.0, 1.0]):
        step(optimizer, tf.constant(values))
        states.append(state())
    assert all(map(np.allclose, *states[:2])), name  # Muon rounds as it restores a kernel's norm
    assert not any(map(np.array_equal, *states[1:])), name
    assert optimizer.scale.numpy() == 512

failing = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: tf.debugging.check_numerics(np.nan, "the real one"))
with pytest.raises(tf.errors.InvalidArgumentError, match="the real one"):
    zoo.train({str(npz)!r}, model="perceptron", epochs=1, callbacks=[failing])
assert zoo.finetune({str(npz)!r}, base="mnist").card.hardware["replicas"] == 1
"""
    banners = [line for line in python(code).stderr.splitlines() if line.startswith("Device")]
    assert ["2 ×" in line for line in banners] == [True, False]  # a solved head uses one


def test_batches_for_a_frozen_model_are_sized_to_the_gpu_and_all_alike(trained, monkeypatch):
    pretend(monkeypatch, Gpu("Small", "bfloat16", 2**25))
    backend, sizes = backends.current(), []
    make = backend.compile

    def spying(*arguments):
        run = make(*arguments)
        return lambda images: sizes.append(len(images)) or run(images)

    monkeypatch.setattr(backend, "compile", spying)
    data = write_npz("data.npz")
    assert zoo.evaluate(zoo.load(trained.path), data).loss == pytest.approx(trained.score.loss, abs=1e-4)
    assert sizes == [32, 32]


@pytest.mark.parametrize(("gigabytes", "batch"), [(1, 16), (80, 256)])
def test_a_training_batch_is_sized_to_the_gpu(gigabytes, batch, monkeypatch):
    pretend(monkeypatch, Gpu("Any", "bfloat16", gigabytes * 10**9))
    monkeypatch.setattr("zoo.training.engine.loop.fit", lambda plan, job: sys.exit(plan.config.batch_size))
    with pytest.raises(SystemExit, match=f"^{batch}$"):
        zoo.train(
            stripes(12_000, (4, 4, 3)), model="simple_cnn", model_options={"dense": ()}, size=160, validation=0.01
        )


@pytest.mark.parametrize(
    ("card", "settings", "name"),
    [
        (Gpu("Large", "bfloat16", 24 * 10**9), {}, "cifar10_large"),
        (Gpu("Large", "bfloat16", 24 * 10**9), {"recipe": "cifar10"}, "cifar10"),
        (Gpu("Large", "bfloat16", 24 * 10**9), {"check": True}, "cifar10"),
        (Gpu("Large", "bfloat16", 24 * 10**9), {"data": "cifar10_90"}, "cifar10_90"),
        (Gpu("Small", "float16", 4 * 10**9), {}, "cifar10"),
        (Gpu("Apple silicon", "float32", 24 * 10**9), {}, "cifar10"),
    ],
)
def test_a_gpu_gets_the_recipe_that_it_can_afford(card, settings, name, npz, monkeypatch):
    pretend(monkeypatch, card)
    monkeypatch.setattr(training, "open_dataset", lambda *_: open_dataset(npz))
    monkeypatch.setattr(training, "train_model", lambda request, job: sys.exit(request.recipe))
    with pytest.raises(SystemExit) as stopped:
        zoo.train(quiet=True, **{"data": "cifar10"} | settings)
    chosen = stopped.value.code
    assert chosen == find_recipe(name)[0]


def test_jax_asks_xla_for_determinism_and_keeps_its_programs(own_cache, npz):
    code = f"""
import jax, zoo
from zoo import backends
from zoo.backends.base import Gpu
zoo.configure(deterministic=True)
backends.current().gpus = [Gpu("Stand-in", "float32", 2**24)]
events, options, jit = [], [], jax.jit
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
jax.jit = lambda *arguments, **more: options.append(more.get("compiler_options")) or jit(*arguments, **more)
zoo.train({str(npz)!r}, model="perceptron", epochs=1)
assert options.count({{"xla_gpu_deterministic_ops": True}}) == 2
print(events.count("/jax/compilation_cache/cache_misses"))
"""
    first, second = (int(python(code, KERAS_BACKEND="jax").stdout) for _ in range(2))
    assert first > 2 and second == 0 and zoo.cache().bytes > 10_000
    zoo.cache(clear=True)
    assert not list(own_cache.glob("compiled-*/"))


def test_tensorflow_keeps_its_programs_for_each_card(npz, tmp_path):
    tool = Path("nvidia-smi")
    tool.write_text("#!/bin/sh\necho GPU 0: Stand-in")
    tool.chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "ZOO_CACHE_DIR": str(tmp_path / "it's a cáche"),
    }
    code = f"""
import zoo
zoo.configure(lean_imports=True)
from zoo import backends
from zoo.backends.base import Gpu
backends.current().gpus = [Gpu("Simulated GPU", "float32", 2**24)]
settings = dict(model_options=dict(widths=4, depths=1), epochs=3, batch_size=8, grow=(0.75, 1), skip=0.3)
zoo.train({str(npz)!r}, seed=int(os.environ["SEED"]), **settings)
"""

    def train_and_list_programs(seed):
        python(f"import os\n{code}", SEED=str(seed), **environment)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/compiled-*/content/*")}

    programs = train_and_list_programs(seed=0)
    assert len(programs) == 3  # one for each image size, whatever a block's length, and one for scoring
    assert train_and_list_programs(seed=1) == programs


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [([6.1], "float32"), ([7.5], "float16"), ([9.0], "bfloat16"), ([8.6, 7.0], "float16"), ([8.6, 6.1], "float32")],
)
def test_precision_follows_the_oldest_gpu(capabilities, precision, monkeypatch):
    pretend(monkeypatch, *(Gpu.nvidia("Any", capability, 2**30) for capability in capabilities))
    assert hardware.detect(spread=False).precision == precision


def test_configure_makes_jax_and_tensorflow_allocate_on_demand(monkeypatch):
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    for name in variables:
        monkeypatch.delenv(name)
    zoo.configure()
    assert {name: os.environ[name] for name in variables} == variables


@pytest.mark.parametrize("task_type", ["master", "ps", "evaluator"])
def test_task_type_that_does_not_train_is_rejected(task_type, npz, monkeypatch):
    config = {"cluster": {task_type: ["localhost:1"]}, "task": {"type": task_type, "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    with pytest.raises(zoo.ZooError, match=f"task type '{task_type}'"):
        zoo.finetune(npz, base="cifar10", out="model.keras")


def test_a_windows_console_is_never_redirected_and_has_no_sigpipe():
    code = """
import io, os, signal, tempfile, zoo.cli.main, zoo.process
class Console(io.TextIOWrapper):
    def write(self, text):
        if os.path.samestat(os.fstat(2), os.stat(os.devnull)):
            raise OSError("[WinError 1] Incorrect function")
        return super().write(text)
zoo.process.configure()
sys.stderr, sys.platform = Console(sys.stderr.buffer), "win32"
del signal.SIGPIPE
with zoo.process.hushed():
    print("Downloading", file=sys.stderr)
def closed(*arguments, **options):
    raise BrokenPipeError
zoo.cli.main.app = closed
zoo.cli.main.main()
"""
    assert python(code, status=141).stderr == "Downloading\n"


@pytest.mark.parametrize(
    ("system", "advice"),
    [("linux", r"convzoo\[cuda\]"), ("darwin", r"=torch.*convzoo\[torch\]"), ("win32", "=torch.*--torch-backend=auto")],
)
def test_the_advice_suits_the_system(system, advice, monkeypatch):
    pretend(monkeypatch)
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(zoo.ZooError, match=f"finds no GPU.*{advice}"):
        hardware.check_request("gpu")


def test_tensorflow_describes_its_gpus(monkeypatch):
    cpu, listed = tf.config.list_physical_devices("CPU"), tf.compat.v1.Session.list_devices

    def as_gpus(session):
        return [
            SimpleNamespace(device_type="GPU", memory_limit_bytes=each.memory_limit_bytes) for each in listed(session)
        ]

    monkeypatch.setattr(tf.compat.v1.Session, "list_devices", as_gpus)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: cpu)
    details = {"device_name": "T4", "compute_capability": (7, 5)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: details)
    (found,) = type(backends.current())().gpus
    assert (found.name, found.precision) == ("T4", "float16") and found.memory > 10**8


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow can train without XLA")
def test_a_model_that_xla_cannot_compile_trains_and_predicts_without_it(npz, gpu):
    layers = keras.layers
    stack = [layers.Resizing(12, 12, "bicubic"), layers.RandomRotation(0.01), layers.Rescaling(1 / 255, -0.5)]
    model = keras.Sequential([keras.Input((16, 16, 3)), *stack, layers.Flatten(), layers.Dense(3)])
    run = zoo.train(npz, model=model, epochs=3, batch_size=8, out="m.keras", quiet=True)
    assert run.card.hardware["xla"] is False and zoo.evaluate("m.keras", npz).accuracy == run.accuracy > 0.9


def test_xla_on_a_cpu_computes_in_float32():
    assert hardware.detect("cpu", xla=True).precision == "float32"
