"""Writes format_2.zip: a model with a card of format 2, its exports, its dataset and its recorded results.

The fixture was written by commit fe84df8, the last with that format. Never regenerate it with later code.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import zoo
from zoo.store.card import FORMAT

CLASS_COUNTS = {"blue": 50, "green": 50, "red": 14}
FILE_NAMES = ("model.keras", "model.tflite", "model.onnx")


def write_images(directory):
    """Write distinct 20×24 images whose class is a faint tint, so that some predictions are wrong."""
    random = np.random.default_rng(0)
    for class_name, image_count in CLASS_COUNTS.items():
        (directory / class_name).mkdir(parents=True)
        for index in range(image_count):
            cells = random.integers(0, 200, (5, 6, 3), np.uint8)
            cells[..., ("red", "green", "blue").index(class_name)] += 30
            image = Image.fromarray(cells).resize((24, 20), Image.Resampling.NEAREST)
            image.save(directory / class_name / f"{index:02}.png", optimize=True)


def record_results(model_path, image_directory):
    score = zoo.evaluate(model_path, image_directory)
    predictions = zoo.predict(model_path, sorted(image_directory.glob("*/*.png")))
    return {
        "accuracy": score.accuracy,
        "labels": score.labels.tolist(),
        "likelihoods": score.likelihoods.tolist(),
        "predictions": [[prediction.label, round(prediction.probability, 6)] for prediction in predictions],
    }


def write_fixture():
    assert FORMAT == 2
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        write_images(root / "photos")
        options = {"widths": (8, 8)}
        zoo.train(
            root / "photos", model="sprintnet", model_options=options, size=8, epochs=20, out=root / "model.keras"
        )
        for name in FILE_NAMES[1:]:
            zoo.export(root / "model.keras", root / name)
        results = {name: record_results(root / name, root / "photos") for name in FILE_NAMES}
        (root / "results.json").write_text(json.dumps(results))
        shutil.make_archive(str(Path(__file__).with_name("format_2")), "zip", root)


if __name__ == "__main__":
    zoo.configure()
    write_fixture()
