"""Small datasets that any model can learn, and ways to run real processes."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
CLASSES = ("across", "checks", "down")
ZOO = [sys.executable, "-m", "zoo"]
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}


def stripes(count, shape=(16, 16, 3), seed=0, noise=30):
    random = np.random.default_rng(seed)
    rows, columns = (np.indices(shape[:2]) * 4 // np.reshape(shape[:2], (2, 1, 1))) % 2
    labels = np.arange(count) % 3
    patterns = np.stack([rows, rows ^ columns, columns])[labels, ..., None]
    return (70 + 110 * patterns + random.normal(0, noise, (count, *shape))).clip(0, 255).astype(np.uint8), labels


def scene(seed, side=72):
    """A picture with coarse shapes, finer detail and a tint of its own, like no other."""
    random = np.random.default_rng(seed)
    layers = (Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)) for cells in (4, 9))
    coarse, fine = (np.asarray(each.resize((side, side), Image.BICUBIC)) for each in layers)
    return Image.fromarray((0.45 * coarse + 0.3 * fine + random.integers(0, 64, 3)).astype(np.uint8))


def write_pictures(root, pictures, labels, suffix=".jpg"):
    """Their names say nothing of their order."""
    paths = [Path(root, "abc"[label], f"{index * 7919 % 10007}{suffix}") for index, label in enumerate(labels)]
    for path, picture in zip(paths, pictures, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
    return paths


def write_npz(path, count=240, shape=(16, 16, 3), noise=30, **changes):
    (x_train, y_train), (x_test, y_test) = stripes(count, shape, 0, noise), stripes(61, shape, 1, noise)
    arrays = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test, "class_names": CLASSES}
    np.savez(path, **{name: array for name, array in (arrays | changes).items() if array is not None})
    return Path(path)


def write_folder(root, images, labels, names=CLASSES):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{index:03}.png")
    return root


def with_card(source, text, name="changed.keras"):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(name, "w") as new:
        for member in old.namelist():
            new.writestr(member, text if member == "zoo.json" else old.read(member))
    return name


def run(*command, status=0, **environment):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, env=os.environ | environment, timeout=280
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def zoo_command(*arguments, **options):
    return run(*ZOO, *arguments, **options)


def zoo_json(*arguments, **options):
    return json.loads(zoo_command(*arguments, "--json", **options).stdout)


def python(code, without=(), **options):
    """Run code in a new process that cannot import the modules in `without`."""
    return run(sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({without!r}))\n{code}", **options)


def outputs(model, images):
    import keras

    return keras.ops.convert_to_numpy(model(np.asarray(images, np.float32), training=False))


def same_weights(one, other):
    return all(np.array_equal(a, b) for a, b in zip(one, other, strict=True))
