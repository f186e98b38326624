import os
import random
import shutil
import tempfile

import pytest
from helpers import stripes, write_folder, write_npz
from hypothesis import settings

import zoo
from zoo import backends
from zoo.backends import hardware
from zoo.backends.base import Gpu

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
zoo.configure()


def pytest_addoption(parser):
    parser.addoption("--models", default="0:8", metavar="FIRST:END", help="seeds of the models to compare with Keras")


def pytest_report_header(config):
    is_gpu_run = config.getoption("markexpr") in ("gpu", "simulated_gpu")
    return f"device: {hardware.current()}" if is_gpu_run else None


def pytest_configure(config):
    scratch = tempfile.mkdtemp(prefix="zoo-tests-")
    os.environ.update(ZOO_CACHE_DIR=f"{scratch}/cache", TFDS_DATA_DIR=f"{scratch}/tfds")
    if config.getoption("numprocesses", None):  # each worker's idle threads would spin on the others' cores
        os.environ.update(OPENBLAS_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling is most of its tests' time
    config.add_cleanup(lambda: shutil.rmtree(scratch))


@pytest.fixture(autouse=True)
def _seeded_and_in_a_scratch_folder(tmp_path, monkeypatch):
    random.seed(0)  # Keras seeds its initializers from it
    monkeypatch.chdir(tmp_path)


@pytest.fixture(
    params=[pytest.param("real", marks=pytest.mark.gpu), pytest.param("simulated", marks=pytest.mark.simulated_gpu)]
)
def gpu(request, monkeypatch):
    """The backend's GPU or, in the simulated case, the CPU reported as one, which forces the same code path."""
    backend = backends.current()
    if request.param == "real":
        if not backend.gpus:
            pytest.fail(f"The backend {backend.name} finds no GPU. See docs/gpus.md.", pytrace=False)
    elif backend.gpus:
        pytest.skip("a real GPU is present: run with -m gpu")
    else:
        precision = "float16" if backend.name == "tensorflow" else "bfloat16"  # its XLA is wrong in bfloat16 on a CPU
        monkeypatch.setattr(backend, "gpus", [Gpu("Simulated GPU", precision, 2**26)])
    return backend.gpus[0]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def npz(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "stripes.npz")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder per class, with no splits, in a size that the models must resize."""
    return write_folder(tmp_path_factory.mktemp("data") / "photos", *stripes(60, (24, 24, 3), seed=5))


@pytest.fixture(scope="session")
def trained(npz, tmp_path_factory):
    """A small finished run, saved. Tests must not change it."""
    out = tmp_path_factory.mktemp("model") / "stripes.keras"
    options = {"widths": (16, 16)}
    return zoo.train(npz, model="sprintnet", model_options=options, epochs=2, validation=0.1, out=out, quiet=True)
