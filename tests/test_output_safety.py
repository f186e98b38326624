"""Writing an output loses nothing: not the user's other files, not a finished model, not a process that serves it."""

import errno
import os
import re
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ROOT, outputs, python, stripes

import zoo
from zoo.files import delivered
from zoo.inference.opening import open_runtime


@contextmanager
def limit_file_size(byte_count):
    """Make writes past `byte_count` fail, as on a full disk. Python ignores SIGXFSZ."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_forced_saved_model_export_replaces_only_its_own_files():
    zoo.export(zoo.models.perceptron((16, 16, 3), 2), "served")
    model = zoo.models.perceptron((16, 16, 3), 3)
    zoo.save(model, "served/source.keras")
    user_paths = [Path("served", name) for name in ("NOTES.md", "assets.extra/warmup_requests", "variables/notes.txt")]
    obsolete_paths = [Path("served/keras_metadata.pb"), Path("served/variables/variables.data-00001-of-00002")]
    for path in user_paths + obsolete_paths:
        path.write_text(path.name)

    assert zoo.export("served/source.keras", "served", force=True).path == Path("served")

    assert all(path.read_text() == path.name for path in user_paths)
    assert not any(path.exists() for path in obsolete_paths)
    assert not list(Path().rglob("*.partial"))
    images = stripes(4)[0]
    for name in ("served", "served/source.keras"):
        np.testing.assert_allclose(open_runtime(name)(images), outputs(model, images), atol=1e-4)


def test_failed_directory_write_leaves_the_existing_directory_unchanged():
    Path("served").mkdir()
    Path("served/saved_model.pb").write_text("earlier")
    with pytest.raises(RuntimeError), delivered(Path("served"), force=True) as delivery:
        delivery.draft.mkdir()
        (delivery.draft / "saved_model.pb").write_text("later")
        raise RuntimeError
    assert {path.name: path.read_text() for path in Path("served").iterdir()} == {"saved_model.pb": "earlier"}


def test_insufficient_space_is_rejected_before_training():
    started_runs = []
    callback = keras.callbacks.LambdaCallback(on_train_begin=started_runs.append)
    message = r"Cannot write 'out/model.keras'.*Free at least 3\.1 MB"
    with limit_file_size(10**6), pytest.raises(zoo.ZooError, match=message):
        options = {"model": "mlp", "model_options": {"dense": 1000}, "callbacks": [callback]}
        zoo.train(stripes(30), out="out/model.keras", quiet=True, **options)
    assert not started_runs


def test_url_output_is_rejected_and_creates_no_directory():
    with pytest.raises(zoo.ZooError, match="only local paths"):
        zoo.train(stripes(30), out="gs://bucket/model.keras")
    with pytest.raises(zoo.ZooError, match="only local paths"):
        zoo.export("mnist", "s3://bucket/model.onnx")
    assert not list(Path().iterdir())


def test_write_error_names_the_output_path():
    with (
        limit_file_size(10**6),
        pytest.raises(OSError, match=os.strerror(errno.EFBIG) + ": 'large.bin'"),
        delivered(Path("large.bin"), force=False) as delivery,
    ):
        delivery.draft.write_bytes(bytes(2 * 10**6))


def test_finished_model_is_recovered_when_its_directory_is_lost(own_cache):
    model, data = zoo.models.perceptron((16, 16, 3), 3), stripes(30)
    callback = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: shutil.rmtree("out"))
    with pytest.raises(OSError, match="Cannot write 'out/model.keras'") as failure:
        zoo.train(data, model=model, epochs=2, out="out/model.keras", callbacks=[callback], quiet=True)
    recovery_path = Path(re.search("saved at '(.+)'", str(failure.value))[1])
    assert recovery_path.is_relative_to(own_cache)
    zoo.cache(clear=True)
    np.testing.assert_allclose(outputs(zoo.load(recovery_path), data[0]), outputs(model, data[0]), atol=1e-5)


def test_overwriting_a_tflite_file_in_use_does_not_kill_the_process():
    code = f"""
import zipfile, numpy as np, pytest, zoo
from pathlib import Path
from zoo.inference.opening import open_runtime

path = Path(zipfile.ZipFile({str(ROOT / "tests/store/format_2.zip")!r}).extract("model.tflite"))
content, runtime = path.read_bytes(), open_runtime(path)
images = np.random.default_rng(0).integers(0, 256, (600, 8, 8, 3), np.uint8)
expected = runtime(images[:2])
for length in (0, 100, len(content) // 2):
    path.write_bytes(content[:length])  # as cp does, it truncates the same inode
    np.testing.assert_allclose(runtime(images)[:2], expected, atol=1e-6)
    with pytest.raises(zoo.ZooError, match="cut off"):
        zoo.predict(path, images)
"""
    python(code)
