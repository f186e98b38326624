from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.tasks import MULTI_LABEL, SINGLE_LABEL, ridge
from zoo.tasks.emphasis import Block, _slope, emphasis
from zoo.tasks.examples import Examples, floored
from zoo.tasks.numpy_ops import softmax


def blobs(counts, width, apart, seed=0):
    labels = np.arange(len(counts)).repeat(counts)
    centres = np.random.default_rng(99).normal(0, apart, (len(counts), width))
    return (centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), width))).astype(np.float32), labels


def ridge_of(examples):
    return ridge.Ridge(examples, lambda rows, labels: np.eye(examples.classes)[labels].T @ rows)


@given(st.sampled_from([5, 80]), st.integers(1, 6), st.sampled_from([0.01, 1.0]))
def test_left_out_scores_are_those_of_a_ridge_without_the_group(width, size, strength):
    features, labels = blobs([15, 15], width, 0.5)
    examples, targets = Examples(features, labels, 2, np.arange(30) // size), np.eye(2)[labels]
    found = ridge_of(examples).leaving_out(np.arange(30), targets)(strength)
    x = features.astype(np.float64) / floored(features.std(0))
    kept = x[size:] - x[size:].mean(0)
    kernel = np.linalg.solve(kept.T @ kept + strength * x.var(0).sum() * np.eye(width), kept.T @ targets[size:])
    assert found[:size] == pytest.approx((x[:size] - x[size:].mean(0)) @ kernel + targets[size:].mean(0), abs=2e-3)


def test_frames_of_objects_with_random_labels_cross_validate_at_chance():
    random, objects = np.random.default_rng(0), np.arange(80).repeat(5)
    features = (random.normal(size=(80, 200))[objects] + random.normal(0, 0.1, (400, 200))).astype(np.float32)

    def accuracy(groups):
        head = SINGLE_LABEL.solve_head(Examples(features, objects % 2, 2, groups))
        return (head.left_out.argmax(1) == objects[head.left_out_rows] % 2).mean()

    assert accuracy(np.arange(400)) == 1 and accuracy(objects) < 0.65


def test_many_images_with_many_features_are_solved_within_a_span(monkeypatch):
    monkeypatch.setattr(ridge, "_MOST_DIRECTIONS", 100)
    features, labels = blobs([200] * 3, 300, 0.3)
    head = SINGLE_LABEL.solve_head(Examples(features, labels, 3, np.arange(600)))
    new, truth = blobs([100] * 3, 300, 0.3, seed=1)
    assert ((new @ head.kernel + head.bias).argmax(1) == truth).mean() > 0.95


def test_the_block_that_tells_the_classes_apart_gets_the_emphasis():
    useful, labels = blobs([100] * 3, 20, 0.5)
    noise = 50 * np.random.default_rng(1).normal(size=(300, 600)).astype(np.float32)
    blocks = [Block("0", "mean", 20), *(Block(str(depth), "maximum", 200) for depth in (1, 2, 3))]
    found = emphasis(Examples(np.hstack([useful, noise]), labels, 3, np.arange(300)), blocks, SINGLE_LABEL)
    assert (found[:20] ** 2).sum() > 0.7 * (found**2).sum()


def test_a_rare_class_is_found_unless_class_weight_says_none():
    features, labels = blobs([300, 300, 10], 300, 0.17)
    examples, (new, truth) = Examples(features, labels, 3, np.arange(610)), blobs([200] * 3, 300, 0.17, seed=1)

    def recalls(class_weight):
        head = SINGLE_LABEL.solve_head(replace(examples, boosts=SINGLE_LABEL.boosts(np.bincount(labels), class_weight)))
        predictions = (softmax(new @ head.kernel + head.bias) / (head.thresholds or 1)).argmax(1)
        return (predictions == truth).reshape(3, -1).mean(1)

    none, usual, balanced = map(recalls, ("none", None, "balanced"))
    assert none[2] + 0.15 < usual[2] and 0.4 < usual[2] <= balanced[2] and usual[:2].min() > 0.88


def test_the_slope_of_the_left_out_loss_holds_for_features_that_are_much_alike():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 400)) * 0.97 ** np.arange(400) / 4
    labels, groups = (x[:, :3] > 0).astype(np.int32), np.arange(300) // 3

    def loss(kernel):
        total = 0
        for group in range(100):
            out, full = groups == group, kernel + 0.02
            found = full[out][:, ~out] @ np.linalg.solve(full[~out][:, ~out] + 0.003 * np.eye(297), labels[~out])
            total += ((found - labels[out]) ** 2).sum() / 2
        return total

    kernel, change = x @ x.T, 1e-5 * x[:, :3] @ x[:, :3].T + 1e-5 * x[:, 50:] @ x[:, 50:].T
    slope = _slope(kernel.astype(np.float32), 0.003, Examples(x, labels, 3, groups), np.ones(300, bool), MULTI_LABEL)
    assert (slope * change).sum() == pytest.approx(loss(kernel + change) - loss(kernel), rel=0.05)
