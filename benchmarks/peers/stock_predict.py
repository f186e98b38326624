"""Prediction as Keras's guides do it: `load_model`, `load_img`, then `predict`, or `predict_on_batch` for one image.

Usage: stock_predict.py MODEL.keras PATH, or with `--repeat` to time one image at a time.
"""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np

model, path = keras.saving.load_model(sys.argv[1]), Path(sys.argv[2])
files = sorted(path.rglob("*.jpg")) if path.is_dir() else [path]


def pixels(file):
    return keras.utils.img_to_array(keras.utils.load_img(file, target_size=model.input_shape[1:3]))


if "--repeat" in sys.argv:
    image = pixels(files[0])[None]
    for _ in range(5):
        model.predict_on_batch(image)
    started = time.perf_counter()
    for _ in range(30):
        model.predict_on_batch(image)
    print(json.dumps({"milliseconds": (time.perf_counter() - started) / 30 * 1000}))
else:
    for start in range(0, len(files), 500):  # few calls of predict, in bounded memory
        batch = files[start : start + 500]
        images = np.stack([pixels(file) for file in batch])
        answers = model.predict(images, verbose=0) if path.is_dir() else model.predict_on_batch(images)
        for file, answer in zip(batch, answers, strict=True):
            print(json.dumps({"path": str(file), "label": str(answer.argmax())}))
