import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import ZOO, python, write_npz

import zoo

SETTINGS = {"model": "simple_cnn_batchnorm", "epochs": 4, "batch_size": 20, "validation": 0.1, "precision": "float32"}
SETTINGS["skip"] = 0.3
TRAIN = """
import json, numpy as np, zoo
{before}
run = zoo.train("hard.npz", **{settings!r})
np.savez({name!r}, *run.model.get_weights())
print(json.dumps(run.card.metrics | run.card.hardware))
"""
SIMULATE_GPUS = """
from zoo import backends
from zoo.backends.base import Gpu
backends.current().gpus = [Gpu("Simulated GPU", "float32", 2**26)]
"""


@pytest.fixture
def alone():
    """What one device makes of a task that is hard enough to tell."""
    return zoo.train(write_npz("hard.npz", 600, noise=200), quiet=True, **SETTINGS)


def assert_matches(result, alone):
    assert (result["replicas"], result["examples"], result["steps"]) == (2, 61, alone.card.metrics["steps"])
    assert result["accuracy"] == pytest.approx(alone.accuracy, abs=0.05)
    assert result["loss"] == pytest.approx(alone.score.loss, abs=0.05)


@pytest.fixture
def start_workers():
    started = []

    def start(command_of):
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = os.environ | {"TF_CONFIG": config, "no_proxy": "127.0.0.1"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen(command_of(index), env=environment, **pipes))
        return started[-2:]

    yield start
    for process in started:
        process.kill()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
def test_two_logical_devices(alone, device):
    before = """import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)"""
    if device == "gpu":
        before += "\ncpus = tf.config.list_logical_devices('CPU')\ntf.config.list_logical_devices = lambda *_: cpus"
        before += SIMULATE_GPUS
    result = json.loads(python(TRAIN.format(before=before, settings=SETTINGS, name="weights")).stdout)
    assert result["device"] == device
    assert_matches(result, alone)


@pytest.mark.parametrize("before", [pytest.param("", marks=pytest.mark.slow), SIMULATE_GPUS], ids=["cpu", "gpu"])
def test_two_workers_agree(alone, start_workers, before):
    workers = start_workers(
        lambda index: [sys.executable, "-c", TRAIN.format(before=before, settings=SETTINGS, name=f"w{index}")]
    )
    for worker in workers:
        stdout, stderr = worker.communicate(timeout=200)
        assert worker.returncode == 0, stderr
        assert_matches(json.loads(stdout), alone)
    first, second = np.load("w0.npz"), np.load("w1.npz")
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.slow
def test_when_a_worker_dies_the_other_exits_and_the_job_resumes(start_workers):
    write_npz("data.npz", 1200)
    flags = "--model perceptron --epochs 8 --batch-size 8 --out m.keras --json"
    command = [*ZOO, "train", "data.npz", *flags.split()]
    chief, other = start_workers(lambda index: command)
    while chief.poll() is None and not Path("m.keras.checkpoint").exists():
        time.sleep(0.01)
    other.kill()
    message = chief.communicate(timeout=200)[1]
    assert chief.returncode == 1 and "Lost contact with another worker" in message and "Traceback" not in message

    (stdout, stderr), silent = (
        each.communicate(timeout=200) for each in start_workers(lambda index: [*command, "--resume"])
    )
    assert "Resuming at step" in stderr and json.loads(stdout)["steps"] == 8 * (1080 // 8)
    assert silent == ("", "")


def test_two_devices_on_jax(alone):
    two = {"KERAS_BACKEND": "jax", "XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    result = json.loads(python(TRAIN.format(before=SIMULATE_GPUS, settings=SETTINGS, name="weights"), **two).stdout)
    assert (result["backend"], result["device"]) == ("jax", "gpu")
    assert_matches(result, alone)
