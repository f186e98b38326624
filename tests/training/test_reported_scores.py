"""What a run says about its scores: the images behind the cross-validated figure, and failure to beat the baseline."""

import re

import numpy as np
import pytest
from helpers import stripes

import zoo
from zoo.tasks import MULTI_LABEL


def make_noise(image_count, seed):
    return np.random.default_rng(seed).integers(0, 256, (image_count, 16, 16, 3), np.uint8)


@pytest.fixture(scope="module")
def base_and_its_data():
    """A model of three classes, and the noisy images that it was trained on."""
    images, labels = stripes(300, seed=11, noise=300)
    return zoo.train((images, labels), model="strided_cnn", epochs=1, flip=False, quiet=True).model, images, labels


def test_the_cross_validated_figure_covers_old_classes_beside_a_new_one(base_and_its_data, capsys):
    base, images, labels = base_and_its_data
    red_images = make_noise(100, seed=0) * np.array([1, 0, 0], np.uint8)
    run = zoo.finetune((np.concatenate([images, red_images]), np.append(labels, [3] * 100)), base=base)
    assert run.score.counts.all() and run.score.recall[3] == 1
    assert run.card.metrics["cross_validated_accuracy"] < 0.97
    assert "may be optimistic: the base was trained on 240 of these" in capsys.readouterr().err


def test_a_final_score_without_the_old_classes_says_so(base_and_its_data, capsys):
    base, _, _ = base_and_its_data
    images, labels = stripes(30, seed=13)
    base = zoo.finetune(((images, labels), stripes(30, seed=14)), base=base, quiet=True).model
    red_images = make_noise(10, seed=0) * np.array([1, 0, 0], np.uint8)
    zoo.finetune((np.concatenate([images, red_images]), np.append(labels, [3] * 10)), base=base, quiet=True)
    warning = capsys.readouterr().err
    assert "the score leaves out 3 of 4 classes, which have no image in split 'validation': 0, 1, 2." in warning
    assert "that the base was not trained on" in warning


def test_the_cross_validated_figure_excludes_seen_images_if_every_class_has_new_ones(base_and_its_data, capsys):
    base, images, labels = base_and_its_data
    new_images, new_labels = stripes(300, seed=12, noise=300)
    zoo.finetune((np.concatenate([images, new_images]), np.append(labels, new_labels)), base=base)
    assert re.search(r"% cross-validated$", capsys.readouterr().err, re.MULTILINE)


def test_classes_that_cannot_be_cross_validated_are_counted(trained, capsys):
    images, labels = stripes(30, seed=3)
    is_selected = (labels < 2) | (np.arange(30) == 2)
    zoo.finetune((images[is_selected], labels[is_selected]), base=trained.model)
    assert "cross-validated on 2 of 3 classes" in capsys.readouterr().err


def test_a_run_that_beats_the_baseline_prints_no_warning(trained, capsys):
    run = zoo.finetune(stripes(60, seed=3), base=trained.model, quiet=True)
    assert run.card.metrics["baseline"] == pytest.approx(1 / 3)
    assert capsys.readouterr().err == ""


def test_labels_unrelated_to_the_images_are_named_as_the_cause(trained, capsys):
    data = (make_noise(200, seed=0), np.arange(200) % 2), (make_noise(100, seed=1), (np.arange(100) < 10).astype(int))
    zoo.finetune(data, base=trained.model, class_weight="none", quiet=True)
    warning = capsys.readouterr().err
    assert "no better than the majority-class rate of 90.0%" in warning
    assert "nothing in the training images that predicts their labels" in warning


def test_a_test_split_with_other_labels_is_named_as_the_cause(trained, capsys):
    test_images, test_labels = stripes(60, seed=4)
    zoo.finetune((stripes(60, seed=3), (test_images, (test_labels + 1) % 3)), base=trained.model, quiet=True)
    assert "100.0% on the training images, but does not generalize" in capsys.readouterr().err


def test_too_few_steps_are_named_as_the_cause(capsys):
    test_images, test_labels = stripes(90, seed=4)
    is_selected = (test_labels == 0) | (np.arange(90) < 6)
    data = stripes(90, seed=3), (test_images[is_selected], test_labels[is_selected])
    zoo.train(data, model="perceptron", epochs=1, learning_rate=1e-9, quiet=True)
    assert re.search(r"training took only \d steps. Raise --epochs", capsys.readouterr().err)


def test_a_threshold_that_favors_a_class_is_named_as_the_cause(trained, capsys):
    images, labels = stripes(900, seed=3, noise=400)
    is_selected = (labels > 0) | (np.arange(900) < 90)
    data = images[is_selected], (labels[is_selected] == 0).astype(int)
    zoo.finetune(data, base=trained.model, threshold="recall=0.9", quiet=True)
    assert "the thresholds trade accuracy for recall" in capsys.readouterr().err


def test_the_multi_label_baseline_is_the_score_of_a_constant_output():
    labels = (np.random.default_rng(0).random((200, 3)) < [0.1, 0.3, 0.6]).astype(np.int32)
    score = MULTI_LABEL.score_type.of("test", ("a", "b", "c"), labels, [np.full(labels.shape, 0.5)], ())
    assert score.baseline == pytest.approx(score.value)
