"""Images a second in Keras's own `fit`, after the first step, in float32 and, if that is the PRECISION, in bfloat16.

Usage: stock_fit.py MODEL.keras DATA.npz BATCH PRECISION
"""

import json
import sys
import time

import keras
import numpy as np

MOST_SECONDS = 3


def speed(policy):
    model, ticks = keras.saving.load_model(sys.argv[1]), []
    for layer in model.layers[1:-1]:
        layer.dtype_policy = policy
    model = keras.models.clone_model(model)  # so that layers within layers get the policy too
    model.compile("adamw", "sparse_categorical_crossentropy", metrics=["accuracy"])

    def tick(step, logs):
        ticks.append(time.perf_counter())
        model.stop_training = ticks[-1] - ticks[0] > MOST_SECONDS

    clock = keras.callbacks.LambdaCallback(on_train_batch_end=tick)
    model.fit(images, labels, batch_size=batch, callbacks=[clock], verbose=0)
    return batch * (len(ticks) - 1) / (ticks[-1] - ticks[0])


data, batch = np.load(sys.argv[2]), int(sys.argv[3])
images, labels = data["x_train"], data["y_train"]
mixed = {"bfloat16_images_per_second": speed("mixed_bfloat16")} if sys.argv[4] == "bfloat16" else {}
print(json.dumps({"images_per_second": speed("float32")} | mixed))
