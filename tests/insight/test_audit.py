import csv
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import scene, zoo_json
from PIL import Image, ImageOps

import zoo
from zoo.data.sources import open_dataset
from zoo.resize import Resize
from zoo.tasks import MULTI_LABEL, SINGLE_LABEL, examples


def test_swapped_labels_head_the_list(monkeypatch):
    monkeypatch.setattr(examples, "_MOST_LOGITS", 1000)  # a third of these images, as with a very large dataset
    sample = open_dataset(None).splits["train"]
    rows = np.flatnonzero(np.isin(sample.labels, (1, 7, 8)))[:300]
    images, labels = sample.reader(Resize(28, 28, 1))(rows), sample.labels[rows]
    swapped = np.arange(0, 300, 20)
    labels[swapped] = np.where(labels[swapped] == 1, 7, 1)
    found = zoo.audit((images, labels), base="mnist", quiet=True)
    first = {each.image for each in found.wrong_labels[:15]}
    assert len(first & {f"x_train[{row}]" for row in swapped}) >= 13 and found.labels_checked == 300


def test_copies_and_leaks_are_listed_and_names_stay_text():
    names = ("=1+1", "<b>é")
    for index in range(40):
        folder = Path("set", "train" if index < 30 else "test", names[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        scene(index).save(folder / f"{index}.png")
    ImageOps.mirror(scene(0)).save(f"set/test/{names[0]}/mirrored.jpg")
    scene(2).resize((50, 50), Image.LANCZOS).save(f"set/train/{names[0]}/small.jpg")
    scene(4).save(f"set/train/{names[1]}/same.png")
    found = zoo_json("audit", "set", "--base", "cifar10", "--out", "a.html")

    def stems(kind):
        return [{Path(each["image"]).stem, Path(each["other_image"]).stem} for each in found[kind]]

    assert stems("leaks") == [{"mirrored", "0"}] and stems("duplicates") == [{"same", "4"}, {"small", "2"}]
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["kind"] for row in rows[:4]] == ["leak", "duplicate", "duplicate", "wrong label"]
    assert rows[0]["label"] == "'=1+1" and "<b>é" not in Path("a.html").read_text("utf-8")


@pytest.mark.parametrize("task", [SINGLE_LABEL, MULTI_LABEL])
def test_batched_predictions_cover_every_image_and_match_the_sample(task, monkeypatch):
    monkeypatch.setattr(examples, "_MOST_LOGITS", 400)
    rng = np.random.default_rng(0)
    group_ids = rng.integers(0, 200, 500)
    classes = group_ids % 4
    features = (np.eye(4, 12)[classes] + rng.normal(0, 0.7, (500, 12))).astype(np.float32)
    labels = classes if task == SINGLE_LABEL else np.eye(4, dtype=np.int32)[classes]
    head = task.solve_head(examples.Examples(features, labels, 4, group_ids), predict_all=True)
    probabilities = np.full((500, 4), np.nan)
    probabilities[head.all_left_out.indices] = np.concatenate(list(head.all_left_out.batches))
    assert len(head.left_out_rows) < 120 and not np.isnan(probabilities).any()
    np.testing.assert_allclose(probabilities[head.left_out_rows], head.left_out, atol=0.005)


def test_predictions_for_100_000_images_take_bounded_memory():
    image_count, class_count = 100_000, 200
    rng = np.random.default_rng(0)
    labels = np.arange(image_count) % class_count
    features = (rng.normal(size=(class_count, 16))[labels] + rng.normal(0, 0.1, (image_count, 16))).astype(np.float32)
    labeled_features = examples.Examples(features, labels, class_count, np.arange(image_count))
    predictions = SINGLE_LABEL.solve_head(labeled_features, predict_all=True).all_left_out
    tracemalloc.start()
    predicted_labels = np.concatenate([batch.argmax(1) for batch in predictions.batches])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(predicted_labels) == image_count and np.mean(predicted_labels == labels[predictions.indices]) > 0.9
    assert peak_bytes < image_count * class_count * 4 / 2
