import re
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from helpers import ROOT, outputs, python, stripes, write_npz

import zoo
from zoo.inference.formats import base
from zoo.inference.opening import open_runtime

FORMATS = ["model.tflite", "model.onnx", "saved"]
# One of each kind of block in the catalog.
FAMILIES = {
    "simple_cnn": {"downsample": "min", "activation": "tanh", "batch_norm": True},
    "mlp": {},
    "vgg_small": {"filters": (8,)},
    "resnet18": {"output_stride": 32},
    "mobilenet_v1": {"width": 0.25},
    "mobilenet_v3_small": {"width": 0.25},
    "efficientnet_b0": {"width": 0.1},
    "dinov2_small": {"depth": 1},
    "convnext_tiny": {"widths": (8, 8), "depths": (1, 1)},
    "vit_tiny": {"width": 24, "depth": 1},
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("b0" in name)) for name in FAMILIES])
def test_every_family_exports_with_a_free_batch_size(name):
    model = zoo.create(name, input_shape=(16, 20, 3), num_classes=3, **FAMILIES[name])
    images = stripes(7, (16, 20, 3))[0]
    for out in FORMATS:
        zoo.export(model, out)
        np.testing.assert_allclose(open_runtime(out)(images), outputs(model, images), atol=1e-4)
    assert b"Flex" not in Path("model.tflite").read_bytes()
    proto = onnx.load("model.onnx")
    onnx.checker.check_model(proto)
    assert [(each.domain, each.version) for each in proto.opset_import] == [("", 17)]
    assert [each.name for each in proto.graph.input] == ["images"]
    for path in ("model.tflite", "model.onnx", "saved/saved_model.pb"):
        assert not any(str(folder).encode() in Path(path).read_bytes() for folder in (ROOT, Path.cwd(), sys.prefix))


@pytest.mark.parametrize("out", FORMATS)
def test_an_export_carries_its_card_and_keeps_its_score(out, trained, npz, photos):
    zoo.export(trained.path, out)
    assert open_runtime(out).card.resize == trained.card.resize
    np.testing.assert_allclose(zoo.evaluate(out, npz).confidences, trained.score.confidences, atol=1e-4)
    with pytest.raises(zoo.ZooError, match="already exists"):
        zoo.export(trained.path, out)
    if out != "saved":
        given = (out, str(photos))
        expected = zoo.predict(trained.path, photos)[-1].label, zoo.evaluate(trained.path, photos).accuracy
        code = f"import zoo; print(zoo.predict{given}[-1].label, zoo.evaluate{given}.accuracy)"
        assert python(code, without=("tensorflow", "keras")).stdout.split() == list(map(str, expected))
        Path(out).write_bytes(Path(out).read_bytes()[:4000])
        with pytest.raises(zoo.ZooError, match="cut off"):
            zoo.predict(out, photos)


class OnlyInTensorFlow(keras.Layer):
    def call(self, x):
        return tf.math.bessel_i0e(x)


@pytest.mark.parametrize("out", FORMATS[:2])
def test_an_unsupported_operation_leaves_no_file(out):
    stack = [keras.layers.Rescaling(1 / 255), OnlyInTensorFlow(), keras.layers.Flatten(), keras.layers.Dense(2)]
    with pytest.raises(zoo.CheckFailed, match="cannot be exported"):
        zoo.export(keras.Sequential([keras.Input((4, 4, 1)), *stack]), out)
    assert not list(Path().iterdir())


def test_an_export_that_disagrees_is_not_kept(trained, monkeypatch):
    Path("model.onnx").write_text("the earlier export")
    other = zoo.models.perceptron((16, 16, 3), 3)
    monkeypatch.setattr(base, "portable", lambda *_: other)
    with pytest.raises(zoo.CheckFailed, match="differ from Keras's"):
        zoo.export(trained.path, "model.onnx", force=True)
    assert Path("model.onnx").read_text() == "the earlier export"


@pytest.mark.parametrize("out", FORMATS[:2])
def test_int8_is_smaller_and_its_loss_is_measured(out, npz):
    model = zoo.train(npz, model="simple_cnn", epochs=3, quiet=True).model
    done = zoo.export(model, out, int8=npz)
    assert done.bytes < done.float_bytes / 3 and (done.split, done.examples) == ("test", 61)
    assert done.accuracy == zoo.evaluate(out, npz).accuracy >= done.float_accuracy - 0.01


def test_int8_onnx_cannot_overflow_on_a_processor_without_vnni():
    images, labels = stripes(24, (32, 32, 3), noise=120)
    arrays = {"x_train": images[:12], "y_train": labels[:12], "x_test": images[12:], "y_test": labels[12:]}
    model, data = zoo.models.simple_cnn((32, 32, 3), 3), write_npz("data.npz", class_names=None, **arrays)
    assert zoo.export(model, "m.onnx", int8=data, tolerance=100).scheme == base.FULL
    stored = map(onnx.numpy_helper.to_array, onnx.load("m.onnx").graph.initializer)
    largest = max(np.abs(each.astype(int)).max() for each in stored if each.dtype == np.int8)
    assert 2**14 < 2 * 255 * largest < 2**15


@pytest.mark.parametrize("out", FORMATS[:2])
def test_int8_fails_when_it_loses_too_much(out):
    # The answer lies in small weights beside a huge one that sees only black, and 8 bits cannot hold both.
    images, labels = stripes(60, (32, 32, 1))
    images[:, 0, 0] = 0
    kernel = np.stack([images[labels == each].mean(0).ravel() - 125 for each in range(3)], 1) / 1000
    kernel[0] = 100
    model = keras.Sequential(
        [
            keras.Input((32, 32, 1)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Flatten(),
            keras.layers.Dense(3, use_bias=False),
        ]
    )
    model.set_weights([kernel])
    data = write_npz(
        "data.npz", x_train=images[:30], y_train=labels[:30], x_test=images[30:], y_test=labels[30:], class_names=None
    )
    with pytest.raises(zoo.CheckFailed, match="--float16 would pass, with 0.00 points lost") as failure:
        zoo.export(model, out, int8=data)
    assert not Path(out).exists()
    needed = min(map(float, re.findall(r"--tolerance (\S+) for int8", str(failure.value))))
    done = zoo.export(model, out, int8=data, tolerance=needed)
    assert 100 * (done.float_accuracy - done.accuracy) == pytest.approx(needed, abs=0.01)


@pytest.mark.parametrize("out", FORMATS[:2])
def test_int8_can_leave_a_delicate_head_in_float16(out):
    # As above, but for the head alone: its huge weights read a unit that is always 0.
    images, labels = stripes(60, (32, 32, 1))
    kernel, head = np.zeros((1024, 400)), np.eye(400, 3)
    kernel[:, :3] = np.stack([images[labels == each].mean(0).ravel() - 125 for each in range(3)], 1) / 1000
    head[3] = 1e4
    dense = [keras.layers.Dense(400, "relu", use_bias=False), keras.layers.Dense(3, use_bias=False)]
    model = keras.Sequential(
        [keras.Input((32, 32, 1)), keras.layers.Rescaling(1 / 64, -2), keras.layers.Flatten(), *dense]
    )
    model.set_weights([kernel, head])
    data = write_npz("data.npz", 30, (32, 32, 1), class_names=None)
    done = zoo.export(model, out, int8=data)
    assert (done.scheme, done.accuracy) == (base.MIXED, 1) and done.bytes < done.float_bytes / 3


@pytest.mark.parametrize("out", FORMATS[:2])
def test_float16_halves_the_file_and_is_checked(out):
    model, images = zoo.models.simple_cnn((16, 16, 3), 3), stripes(7)[0]
    done = zoo.export(model, out, float16=True)
    assert done.scheme == base.FLOAT16 and done.bytes < 0.55 * done.float_bytes
    np.testing.assert_allclose(open_runtime(out)(images), outputs(model, images), atol=2e-3)
    # The answer lies in the difference of two weights that 16 bits cannot tell apart.
    stack = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2, use_bias=False)]
    model = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    model.set_weights([np.tile([32, 32.015], (64, 1))])
    with pytest.raises(zoo.CheckFailed, match="may by 0.05"):
        zoo.export(model, f"other-{out}", float16=True)
    assert not Path(f"other-{out}").exists()


def test_float16_difference_covers_real_images():
    done = zoo.export("fashion_mnist", "default.onnx", float16=True)
    assert (done.examples, done.check_data) == (256, "the bundled Fashion-MNIST sample")
    # One weight is rounded by 0.015, and it reads a pixel that only the check data sets.
    stack = [keras.layers.Rescaling(1.0, -250.0), keras.layers.ReLU(), keras.layers.Flatten(), keras.layers.Dense(2)]
    model, kernel = keras.Sequential([keras.Input((16, 16, 3)), *stack]), np.zeros((768, 2))
    kernel[0] = 32, 32.015
    model.set_weights([kernel, np.zeros(2)])
    images, labels = stripes(30)
    images[:, 0, 0, 0] = 255
    done = zoo.export(model, "checked.onnx", float16=True, check_data=(images, labels), pixel_range=(0, 255))
    actual_difference = np.abs(open_runtime("checked.onnx")(images) - keras.ops.softmax(outputs(model, images))).max()
    assert (
        done.examples == 30 and done.difference == pytest.approx(actual_difference, abs=1e-4) and done.difference > 0.01
    )


def test_mistakes_are_named(trained):
    Path("folder").mkdir()
    Path("folder/precious.txt").touch()
    for out, message in {"model.h5": "Cannot export to .h5", "folder": "holds other files"}.items():
        with pytest.raises(zoo.ZooError, match=message):
            zoo.export(trained.path, out, force=True)
    for out, more, message in (("saved", {}, "not with a SavedModel"), ("m.onnx", {"int8": "data"}, "either")):
        with pytest.raises(zoo.ZooError, match=message):
            zoo.export(trained.path, out, float16=True, **more)
    code = f"from zoo.cli.main import main; main(arguments=['export', {str(trained.path)!r}, 'm.onnx'])"
    assert 'pip install "convzoo[export]"' in python(code, without=("onnxruntime",), status=2).stderr


def test_onnx_joins_hard_sigmoids_and_leaves_their_look_alikes():
    images = keras.Input((6, 5, 3))
    x = keras.layers.Rescaling([0.01, 0.02, 0.03], [-1.0, -3.0, -4.0])(images)
    shared = keras.ops.relu6(x + 3)
    parts = [keras.ops.hard_silu(x * 2), keras.ops.hard_sigmoid(x * 3), keras.ops.relu6(x + 2) / 6, shared / 6, shared]
    head = keras.layers.Dense(3, "softmax")
    model, pictures = keras.Model(images, head(keras.layers.Flatten()(sum(parts) / 4))), stripes(4, (6, 5, 3))[0]
    zoo.export(model, "model.onnx")
    np.testing.assert_allclose(open_runtime("model.onnx")(pictures), outputs(model, pictures), atol=1e-5)
    assert [node.op_type for node in onnx.load("model.onnx").graph.node].count("HardSigmoid") == 2
