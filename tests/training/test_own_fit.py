"""From `zoo.dataset` through stock Keras's `fit` to `zoo.save`."""

import gc
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import CLASSES, outputs, python, same_weights, stripes, write_folder, write_npz

import zoo
from zoo.store.model_file import read_card

X, Y = stripes(30)
SHAPE = (16, 16, 3)
LOSS = "sparse_categorical_crossentropy"


def small(**options):
    return zoo.models.simple_cnn(SHAPE, 3, filters=4, dense=(), **options)


def sureness(model, images=X[:4]):
    return pytest.approx([each.probability for each in zoo.predict(model, images)], abs=1e-4)


def test_the_splits_are_those_of_train_and_share_no_image(photos):
    parts = [zoo.dataset(photos, split, shuffle=False) for split in ("train", "validation", "test")]
    names = [name for part in parts for name in part.names]
    assert len(names) == len(set(names)) == 60 and parts[0].class_names == list(CLASSES)
    card = zoo.train(photos, model="perceptron", epochs=1, quiet=True).card
    assert [len(part.names) for part in parts] == list(card.dataset["splits"].values())
    saved = zoo.save(zoo.models.perceptron((24, 24, 3), 3), "m.keras", data=parts[0])
    assert read_card(saved).trained_on.load_cached_records() == card.trained_on.load_cached_records()


def test_a_validation_folder_keeps_its_name():
    write_folder(Path("data/train"), X, Y)
    write_folder(Path("data/val"), *stripes(9, seed=1))
    assert [len(zoo.dataset("data", split).labels) for split in ("validation", "holdout")] == [9, 3]
    with pytest.raises(zoo.ZooError, match="Did you mean test"):
        zoo.dataset("data", "tset")


def test_only_training_batches_are_shuffled_and_labels_follow(npz):
    def epoch(batches):
        return [np.concatenate(each) for each in zip(*batches, strict=True)]

    train, test = zoo.dataset(npz, batch_size=50, validation=0), zoo.dataset(npz, "test", pixel_range=(-1, 1))
    (first, labels), (second, _) = epoch(train), epoch(train)
    images, truth = stripes(240)
    assert not np.array_equal(first, second)
    assert sorted(zip(first.sum((1, 2, 3)), labels, strict=True)) == sorted(
        zip(images.sum((1, 2, 3)), truth, strict=True)
    )
    for _ in range(2):
        np.testing.assert_allclose(epoch(test)[0], stripes(61, seed=1)[0] / 127.5 - 1, atol=1e-6)
    with pytest.raises(zoo.ZooError, match="shuffle=False"):
        _ = train.labels
    assert zoo.dataset(npz, size=(8, 12, 1))[0][0].shape == (32, 8, 12, 1)


def test_a_fitted_model_keeps_its_names_its_preprocessing_and_its_honesty(photos):
    train, test = (zoo.dataset(photos, each, size=16, resize="pad", pixel_range=(0, 1)) for each in ("train", "test"))
    model = keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), keras.layers.Dense(3)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = train[0][0]
    model.fit(train, epochs=2, verbose=0)
    assert not np.array_equal(before, train[0][0])
    card = read_card(zoo.save(model, "m.keras", data=train))
    assert (card.class_names, card.resize.mode) == (CLASSES, "pad")
    score = zoo.evaluate("m.keras", photos)
    assert score.examples == 12 and score.loss == pytest.approx(model.evaluate(test, verbose=0), abs=1e-4)
    for described, message in [
        ({}, "--pixel-range"),
        ({"data": train, "class_names": CLASSES[::-1]}, "another order"),
        ({"data": train, "pixel_range": (0, 255)}, "the data's is"),
        ({"data": zoo.dataset(photos, size=8)}, "that it was fitted on"),
    ]:
        with pytest.raises(zoo.ZooError, match=message):
            zoo.save(model, "other.keras", **described)
    with pytest.raises(zoo.ZooError, match="was built for pixels from 0 to 1"):
        zoo.save(small(pixel_range=(0, 1)), "other.keras", data=zoo.dataset(photos, size=16))
    with pytest.raises(zoo.ZooError, match="already exists"):
        zoo.save(model, "m.keras", data=train)


def test_several_labels_an_image():
    tags = np.stack([Y != 0, Y != 1], 1).astype(int)
    train = zoo.dataset((X, tags))
    model = zoo.models.perceptron(SHAPE, 2, classifier_activation=None)
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(train, verbose=0)
    assert zoo.predict(zoo.save(model, "m.keras", data=train), X[0])[0].labels is not None


def test_fit_on_jax(npz):
    python(
        f"import zoo; batches = zoo.dataset({str(npz)!r}); model = zoo.models.perceptron((16, 16, 3), 3)\n"
        f"model.compile('adam', {LOSS!r}); model.fit(batches, epochs=2, verbose=0)\n"
        "assert model.evaluate(batches, verbose=0) < 0.5",
        KERAS_BACKEND="jax",
    )


@pytest.mark.parametrize(("pixel_range", "nested"), [((0, 1), False), ((-1, 1), True)])
def test_a_model_built_for_other_pixels_is_right_everywhere(pixel_range, nested):
    model = small(pixel_range=pixel_range)
    if nested:
        model = keras.Sequential([keras.Input(SHAPE), keras.layers.RandomFlip(), model])
    expected = outputs(model, np.interp(X[:4], (0, 255), pixel_range)).max(1).tolist()
    model.save("plain.keras")
    zoo.export(model, "m.onnx")
    for each in (model, "plain.keras", zoo.save(model, "m.keras", class_names=CLASSES), "m.onnx"):
        assert expected == sureness(each)
    assert outputs(zoo.load("plain.keras"), X[:4]).max(1) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(zoo.ZooError, match="was built for"):
        zoo.predict(model, X[0], pixel_range=(0, 255))


def test_scaling_in_front_of_such_a_model_makes_it_take_raw_pixels():
    model = keras.Sequential([keras.Input(SHAPE), keras.layers.Rescaling(1 / 255), small(pixel_range=(0, 1))])
    assert outputs(model, X[:4]).max(1).tolist() == sureness(model)


def test_such_a_model_trains_in_place_and_is_not_kept_alive(npz):
    model = small(pixel_range=(0, 1))
    run = zoo.train(npz, model=model, epochs=3, quiet=True)
    assert run.accuracy > 0.9 and outputs(model, X[:4] / 255).max(1).tolist() == sureness(run.model)
    assert zoo.predict(model, X[0])[0].label == CLASSES[0]
    zoo.embed(model, X[0])
    reference = weakref.ref(model)
    del model, run
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("many_layers", [False, True])
def test_freeze_then_unfreeze(many_layers, trained, npz):
    base = zoo.finetune(npz, base=trained.path, quiet=True).model if many_layers else trained.path
    model, batches = zoo.load(base, num_classes=3), zoo.dataset(npz)
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    assert many_layers == ("features-norm" in [layer.name for layer in norms])

    def changed_by_fit():
        before = {layer.name: layer.get_weights() for layer in model.layers}
        model.fit(batches, verbose=0)
        return {layer.name for layer in model.layers if not same_weights(before[layer.name], layer.get_weights())}

    model.compile(keras.optimizers.Adam(0.01), LOSS, metrics=["accuracy"])
    zoo.freeze(model)
    assert changed_by_fit() == {"predictions"}
    loss, _ = model.evaluate(batches, verbose=0)
    zoo.unfreeze(model)
    changed = changed_by_fit()
    assert "group1-conv1" in changed and changed.isdisjoint(["whiten", *(layer.name for layer in norms)])
    assert model.evaluate(batches, verbose=0)[0] < loss and float(model.optimizer.learning_rate) == pytest.approx(1e-5)


def test_freeze_leaves_new_layers_and_never_a_stale_step(trained):
    stack = [zoo.load(trained.path), keras.layers.Dense(5, name="new"), keras.layers.Dense(2, name="head")]
    model = keras.Sequential([keras.Input(SHAPE), *stack])
    model.compile("adam", lambda labels, logits: logits**2)
    zoo.freeze(model)
    assert {weight.path.split("/")[-2] for weight in model.trainable_weights} == {"new", "head"}
    with pytest.raises(ValueError, match="compile"):
        model.fit(X, Y, verbose=0)


def test_deterministic_is_a_keyword_that_ends_with_the_run():
    data = write_npz("data.npz", 60)
    runs = [
        zoo.train(data, model="perceptron", epochs=1, deterministic=each, quiet=True) for each in (True, True, False)
    ]
    assert ["--deterministic" in run.card.command for run in runs] == [True, True, False]
    assert same_weights(*(run.model.get_weights() for run in runs[:2]))
