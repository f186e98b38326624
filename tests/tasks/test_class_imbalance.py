"""Rare classes get true probabilities, and the card's thresholds favor them."""

import keras
import numpy as np
import pytest
from helpers import outputs, zoo_command
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.tasks import SINGLE_LABEL
from zoo.tasks.class_imbalance import ClassImbalance
from zoo.tasks.examples import Examples
from zoo.tasks.numpy_ops import softmax

SHAPE = (8, 8, 3)


def make_features(class_counts, seed, distance=2.2):
    """Return unit Gaussians that are `distance` from the origin, each along its class's axis, and their labels."""
    labels = np.arange(len(class_counts)).repeat(class_counts)
    features = np.random.default_rng(seed).normal(size=(len(labels), 10))
    features[np.arange(len(labels)), labels] += distance
    return features.astype(np.float32), labels


def make_images(class_counts, seed):
    """Return noisy images whose brightness in one channel gives their class with some error, and their labels."""
    features, labels = make_features(class_counts, seed)
    noise = np.random.default_rng(seed).normal(0, 10, (len(labels), *SHAPE))
    return (110 + 15 * features[:, None, None, :3] + noise).clip(0, 255).astype(np.uint8), labels


def make_custom_model(output_count, activation, use_bias=True):
    layers = [keras.layers.Rescaling(1 / 30, -110 / 30), keras.layers.GlobalAveragePooling2D()]
    layers += [keras.layers.Dense(16, "relu"), keras.layers.Dense(output_count, activation, use_bias=use_bias)]
    return keras.Sequential([keras.Input(SHAPE), *layers])


@pytest.mark.parametrize("held_out_counts", [(2000, 2000, 80), (700, 700, 700)], ids=["stratified", "balanced"])
def test_calibration_recovers_the_posterior_of_the_training_frequencies(held_out_counts):
    class_counts = np.array([5000, 5000, 200])
    imbalance = ClassImbalance(SINGLE_LABEL.boosts(class_counts, None), class_counts)
    features, labels = make_features(held_out_counts, seed=0)
    true_logits = 2.2 * features[:, :3] + np.log(class_counts)
    logits = 0.8 * true_logits + [0, 0, 0.5]

    calibration = imbalance.calibrate(logits, labels)
    probabilities = softmax(logits * calibration.scale + calibration.shift)
    assert np.abs(probabilities - softmax(true_logits)).mean() < 0.015
    expected_predictions = (logits + np.log(imbalance.weights)).argmax(1)
    assert ((probabilities / calibration.thresholds).argmax(1) == expected_predictions).all()


def test_no_class_is_favored_beyond_the_inverse_of_its_frequency():
    class_counts = np.array([4000, 80])
    features, labels = make_features(class_counts, seed=0)
    underconfident_logits = 0.5 * (2.2 * features[:, :2] + np.log(class_counts))
    imbalance = ClassImbalance(SINGLE_LABEL.boosts(class_counts, "balanced"), class_counts)
    thresholds = imbalance.calibrate(underconfident_logits, labels).thresholds
    assert thresholds == pytest.approx(class_counts / class_counts.sum())


@given(st.floats(0.001, 0.999))
def test_a_threshold_of_two_classes_is_a_minimum_probability(threshold):
    for probability, expected_class in ((threshold * 0.999, 0), (threshold * 1.001, 1)):
        order, _ = SINGLE_LABEL.answer(np.array([1 - probability, probability]), (1 - threshold, threshold))
        assert order[0] == expected_class


@pytest.mark.parametrize("class_weight", [None, "balanced", "none"])
def test_a_linear_probe_gives_a_class_of_2_percent_its_true_probability(class_weight):
    class_counts = np.array([2940, 60])
    features, labels = make_features(class_counts, seed=0, distance=1.5)
    class_weights = SINGLE_LABEL.boosts(class_counts, class_weight)
    head = SINGLE_LABEL.solve_head(Examples(features, labels, 2, np.arange(len(labels)), class_weights))

    test_features, test_labels = make_features(10 * class_counts, seed=1, distance=1.5)
    probabilities = softmax(test_features @ head.kernel + head.bias)[:, 1]
    assert probabilities.mean() == pytest.approx(0.02, abs=0.005)
    is_likely = probabilities > 0.2
    assert probabilities[is_likely].mean() == pytest.approx(test_labels[is_likely].mean(), abs=0.1)


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: make_custom_model(2, "softmax"),
        lambda: make_custom_model(1, "sigmoid"),
        lambda: make_custom_model(2, "softmax", use_bias=False),
        lambda: make_custom_model(2, "sigmoid"),
    ],
    ids=["softmax", "one_unit", "no_bias", "two_sigmoids"],
)
def test_training_gives_true_probabilities_and_finds_the_rare_class_with_any_head(make_model):
    test_images, test_labels = make_images((1960, 40), seed=1)
    data = make_images((2940, 60), seed=0), (test_images, test_labels)
    run = zoo.train(data, model=make_model(), epochs=4, learning_rate=0.03, flip=False, quiet=True)
    assert outputs(run.model, test_images)[:, -1].mean() == pytest.approx(0.02, abs=0.01)
    assert run.score.recall[0] > 0.93
    assert run.score.recall[1] > 0.75


def test_label_smoothing_does_not_make_a_very_rare_class_win_everywhere():
    data = make_images((3980, 20), seed=0), make_images((500, 500), seed=1)
    run = zoo.train(data, model=make_custom_model(2, "softmax"), epochs=4, learning_rate=0.03, flip=False, quiet=True)
    assert run.score.recall.min() > 0.75


def test_the_model_file_exports_and_predict_share_the_decision_rule():
    (images, labels), (test_images, test_labels) = make_images((600, 600, 24), 0), make_images((100, 100, 100), 1)
    np.savez("data.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels)
    result = zoo_command("train", "data.npz", "--model", "mlp", "--epochs", "10", "--out", "model.keras")
    assert "Thresholds: 0 " in result.stdout

    probabilities = outputs(keras.models.load_model("model.keras"), test_images)
    expected = (probabilities / zoo.inspect("model.keras").card.thresholds).argmax(1)
    assert np.sum(expected == 2) > np.sum(probabilities.argmax(1) == 2) + 10
    for model in ("model.keras", zoo.export("model.keras", "model.onnx").path):
        assert (zoo.evaluate(model, "data.npz").predictions == expected).all()
        predictions = zoo.predict(model, test_images)
        assert [int(prediction.label) for prediction in predictions] == expected.tolist()
        actual_probabilities = [prediction.probability for prediction in predictions]
        np.testing.assert_allclose(actual_probabilities, probabilities[np.arange(len(expected)), expected], atol=1e-4)


@pytest.mark.parametrize("epochs", [0, 1])
def test_finetuning_gives_true_probabilities_and_finds_the_rare_class(epochs):
    test_images, test_labels = make_images((1960, 40), seed=1)
    data = make_images((2940, 60), seed=0), (test_images, test_labels)
    base = zoo.models.vgg_small(SHAPE, 2, filters=(8,), depth=1)
    run = zoo.finetune(data, base=base, pixel_range=(0, 255), epochs=epochs, flip=False, quiet=True)
    probabilities = outputs(run.model, test_images)
    assert probabilities[:, 1].mean() == pytest.approx(0.02, abs=0.01)
    assert ((probabilities / run.card.thresholds).argmax(1) == run.score.predictions).all()
    assert run.score.recall[0] > 0.93
    assert run.score.recall[1] > 0.7
