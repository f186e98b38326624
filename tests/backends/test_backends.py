"""The other backends, each in processes of its own. PyTorch's tests run where it is installed."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import ON_THE_CPU, ROOT, outputs, python, run, stripes, write_npz

import zoo

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
OTHERS = ["jax", pytest.param("torch", marks=pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch"))]


@pytest.mark.parametrize("backend", OTHERS)
def test_gpu_code_path_passes_on_the_cpu(backend):
    output = run(*PYTEST, "-m", "simulated_gpu", ROOT / "tests/backends", KERAS_BACKEND=backend, **ON_THE_CPU).stdout
    assert f", {backend}, " in output


def test_gpu_marker_fails_without_a_gpu():
    output = run(*PYTEST, "-m", "gpu", ROOT / "tests/backends/test_gpu.py", status=1, **ON_THE_CPU).stdout
    assert "finds no GPU" in output and " passed" not in output


@pytest.mark.parametrize("backend", OTHERS)
def test_a_backend_from_keras_json_needs_no_tensorflow_and_its_files_move_freely(backend, trained, photos):
    Path("keras.json").write_text(json.dumps({"backend": backend}))
    np.save("images.npy", images := stripes(4, noise=200)[0])
    code = f"""
import numpy as np, zoo
zoo.configure(lean_imports=True)
run = zoo.train({str(write_npz("data.npz"))!r}, model="simple_cnn_batchnorm", epochs=2, out="other.keras")
assert run.accuracy > 0.9 and run.card.hardware["backend"] == {backend!r}
assert zoo.finetune({str(photos)!r}, base={str(trained.path)!r}).accuracy == 1
assert zoo.evaluate("other.keras", "data.npz").accuracy == run.accuracy and zoo.report("other.keras", "data.npz").html
paths, images = ("other.keras", {str(trained.path)!r}), np.load("images.npy")
np.save("answers.npy", [[each.probability for each in zoo.predict(path, images)] for path in paths])
import glob, keras, os, zipfile
zipfile.ZipFile({str(ROOT / "tests/store/release_0_2_0.zip")!r}).extractall("old")
for path in glob.glob("old/**/*.keras", recursive=True):  # their layers have dots in their names
    zoo.save(zoo.load(path), "again.keras", force=True)
    keras.saving.load_model("again.keras")
assert os.path.exists("again.keras") and "tensorflow" not in sys.modules
"""
    python(code, KERAS_HOME=".", KERAS_BACKEND="")
    here = [outputs(zoo.load(path), images).max(1) for path in ("other.keras", trained.path)]
    np.testing.assert_allclose(np.load("answers.npy"), here, atol=1e-5)
