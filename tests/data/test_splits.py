from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import ZooError
from zoo.data.dataset import Dataset, Split
from zoo.data.sources import open_dataset
from zoo.data.sources.arrays import ArrayImages
from zoo.data.splits import partition
from zoo.data.unseen import scoring_split
from zoo.resize import Resize
from zoo.store.card import Card
from zoo.tasks import SINGLE_LABEL


def dataset_of(contents, labels, names=None):
    """Images are equal where `contents` are, and have nothing in common elsewhere."""
    pixels = np.stack([np.random.default_rng(each).integers(0, 256, (32, 32, 1), np.uint8) for each in contents])
    split = Split.whole("all", ArrayImages(pixels, "x"), np.array(labels))
    return Dataset("set", names or tuple(map(str, range(max(labels) + 1))), {"all": split}, "folder")


def card_of(splits):
    return Card(("0", "1"), Resize(32, 32, 1), dataset=splits.record(), trained_on=splits.trained_on())


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.floats(0.05, 0.6), st.randoms(use_true_random=False))
def test_hold_out_is_stratified_disjoint_and_independent_of_order(counts, share, random):
    counts = [5, *counts]
    labels = np.repeat(np.arange(len(counts)), counts)
    contents = [*range(len(labels)), *random.choices(range(len(labels)), k=10)]  # ten copies
    chosen = []
    for _ in range(2):
        random.shuffle(contents)
        splits = partition(dataset_of(contents, labels[contents]), share)
        kept, held = ({contents[row] for row in split.rows} for split in (splits.train, splits.test))
        assert not kept & held and len(splits.train) + len(splits.test) == len(contents)
        counted = np.bincount(splits.test.labels, minlength=len(counts))
        sizes = np.bincount(labels[contents])
        assert set(splits.train.labels) == set(labels) and (counted[np.array(counts) > 1] > 0).all()
        assert (np.abs(counted - share * sizes) <= np.bincount(contents).max()).all()
        chosen.append(held)
    assert chosen[0] == chosen[1]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.sets(st.sampled_from(["validation", "test"])))
def test_nothing_that_validates_is_scored_or_trained_on(counts, given_splits):
    labels = np.repeat(np.arange(len(counts)), [counts[0] + 2, *counts[1:]])
    dataset = dataset_of(range(len(labels)), labels)
    for number, name in enumerate(given_splits, 1):
        dataset.splits[name] = dataset_of(range(1000 * number, 1000 * number + len(labels)), labels).splits["all"]
    dataset.splits["train"] = dataset.splits.pop("all")
    splits = partition(dataset, most_validation=500)
    digests = np.concatenate([each.digests for each in (splits.train, splits.validation, splits.test)])
    assert len(set(digests)) == len(digests) == len(labels) * (1 + len(given_splits))
    assert set(splits.train.labels) == set(labels)


def test_a_card_of_format_1_knows_its_held_out_images_by_their_content_and_not_by_a_name():
    dataset = open_dataset((np.arange(80, dtype=np.uint8).reshape(20, 2, 2, 1), np.arange(20) % 2))
    recorded = {"cut": ["1c6f5960764c06d2", "3cbfe85b66fcb80b"], "content": "2bf0692a4abc5314d23d1fb8"}
    assert partition(dataset).record()["held_out"]["content"] == recorded["content"]
    record = {
        "name": "set",
        "held_out": recorded,
        "splits": {"train": 16, "validation": 4},
        "train_class_counts": [8, 8],
    }
    card = Card(("0", "1"), Resize(2, 2, 1), dataset=record)
    assert len(scoring_split(dataset, None, card)) == 4
    assert len(scoring_split(dataset_of(range(30), np.arange(30) % 2), None, card)) == 30
    with pytest.raises(ZooError, match="has learned from all 20"):  # its own photos, saved again
        scoring_split(dataset_of(range(20), np.arange(20) % 2), None, card)


def test_an_image_under_two_labels_is_never_held_out():
    splits = partition(dataset_of([*range(20), *range(15, 40)], [0] * 20 + [1] * 25), 0.5)
    assert not np.isin(splits.test.digests, splits.train.digests).any()


def test_scoring_never_includes_a_training_image_even_after_photos_are_added():
    splits = partition(dataset_of(range(100), np.arange(100) % 2))
    grown = scoring_split(dataset_of(range(200), np.arange(200) % 2), None, card_of(splits))
    assert np.isin(splits.test.digests, grown.digests).all()
    assert not np.isin(splits.train.digests, grown.digests).any()


def test_data_is_known_again_under_another_name_and_new_data_is_scored_whole():
    record = card_of(partition(replace(dataset_of(range(100), np.arange(100) % 2), name="another")))
    assert scoring_split(dataset_of(range(200), np.arange(200) % 2), None, record).name == "validation"
    assert len(scoring_split(dataset_of(range(100, 200), np.arange(100) % 2), None, record)) == 100


def test_copies_across_given_splits_are_not_trained_on(capsys):
    def given_splits(**contents):
        splits = {name: dataset_of(each, np.array(each) % 2).splits["all"] for name, each in contents.items()}
        return partition(Dataset("set", ("0", "1"), splits, "folder"), most_validation=500)

    splits = given_splits(train=range(50), val=range(40, 70), test=range(60, 80))
    assert [len(each) for each in (splits.train, splits.validation, splits.test)] == [40, 20, 20]
    assert "10 images with a copy or their group in" in capsys.readouterr().err
    splits = given_splits(train=range(40), val=range(40, 60), test=range(40, 60))
    assert [len(each) for each in (splits.train, splits.validation, splits.test)] == [36, 4, 20]
    with pytest.raises(ZooError, match="Keep them apart"):
        given_splits(train=range(40), test=range(40))


def test_labels_follow_the_models_names():
    def relabelled(own, models):
        return dataset_of([0, 1], [0, 1], own).relabelled(models, True, SINGLE_LABEL).splits["all"].labels.tolist()

    assert relabelled(("cat", "dog"), ("dog", "ant", "cat")) == [2, 0]
    assert relabelled(("0", "2"), ("dog", "ant", "cat")) == [0, 2]
    with pytest.raises(ZooError, match="does not know: cow"):
        relabelled(("cat", "cow"), ("cat", "dog"))
    with pytest.raises(ZooError, match="does not know: 0"):  # not by position: these numbers are names
        relabelled(("0", "1"), ("1", "2"))


def test_a_rare_class_does_not_make_unrelated_pictures_seem_a_series_in_any_order():
    labels = np.repeat([0, 1], [5, 42])
    for seed in range(12):
        random = np.random.default_rng(seed)
        contents = random.permutation([*range(47), *random.choice(47, 10)])
        assert "series" not in partition(dataset_of(contents, labels[contents])).dataset.grouping
