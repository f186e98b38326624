"""The networks and settings of keras.io's MNIST convnet and TensorFlow's CIFAR-10 CNN tutorial.

Usage: official_examples.py DATA.npz SEED. An .npz is what `keras.datasets` would hand them.
Each epoch is scored with the clock stopped, to find how early the run could have ended with as good a model.
"""

import json
import sys
import time

import keras
import numpy as np
from keras import layers

data = np.load(sys.argv[1])
keras.utils.set_random_seed(int(sys.argv[2]))
x_train, x_test = data["x_train"].astype("float32") / 255, data["x_test"].astype("float32") / 255
y_train, y_test = data["y_train"], data["y_test"]

stack = [keras.Input(x_train.shape[1:])]
for filters in (32, 64):
    stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
if x_train.shape[-1] == 1:
    stack += [layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, activation="softmax")]
    loss = keras.losses.SparseCategoricalCrossentropy()
    settings = {"batch_size": 128, "epochs": 15, "validation_split": 0.1}
else:
    stack += [layers.Conv2D(64, 3, activation="relu"), layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10)]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    settings = {"batch_size": 32, "epochs": 10}

model = keras.Sequential(stack)
model.compile("adam", loss, metrics=["accuracy"])
scores, pauses, ends = [], [], []


def score(epoch, logs):
    started = time.perf_counter()
    ends.append(started - sum(pauses))
    scores.append(model.evaluate(x_test, y_test, batch_size=500, verbose=0)[1])
    pauses.append(time.perf_counter() - started)


model.fit(x_train, y_train, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=score)], **settings)
model.save("peer.keras")
enough = next(end for end, each in zip(ends, scores, strict=True) if each >= scores[-1])
print(json.dumps({"accuracy": scores[-1], "untimed_seconds": sum(pauses[:-1]), "needless_seconds": ends[-1] - enough}))
