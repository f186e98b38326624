import io

import numpy as np
from helpers import scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from zoo.data.likeness import signature_search
from zoo.data.likeness.grouping import Pool, grouped
from zoo.data.likeness.trained_on import TrainedOn
from zoo.data.sources import open_dataset


def recompressed(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=90)
    return np.asarray(Image.open(file))


def test_every_training_picture_is_known_again_in_a_deep_search_even_as_a_jpeg(monkeypatch):
    monkeypatch.setattr(signature_search, "_FEW_PAIRS", 200)  # as deep as a very large dataset goes
    images, labels = np.stack([scene(seed, 64) for seed in range(300)]), np.arange(300) % 3
    dataset, trained = grouped(open_dataset((images, labels))), np.arange(300) < 200
    record = TrainedOn.of(dataset, [dataset.with_role("train").subset(trained)])
    assert len(record.signatures) > 100 * 16
    for copies in (images, np.stack([recompressed(image[:, ::-1]) for image in images])):
        other = open_dataset((copies, labels))
        assert record.matches(other, Pool(other)).tolist() == trained.tolist()


@given(st.integers(0, 1000))
def test_the_search_finds_what_comparing_every_pair_does(seed):
    random = np.random.default_rng(seed)
    waves = random.normal(size=(1500, 128)).astype(np.float32)
    bits = random.permutation(waves + random.uniform(0, 0.7, (1500, 1)) * random.normal(size=waves.shape) > 0)
    waves /= np.abs(waves).sum(1, keepdims=True)
    own, other = random.integers(0, 5, (2, 1500))
    close = (waves @ (2 * bits.astype(np.float32) - 1).T > 0.94) & (own[:, None] != other)
    asked, offered = signature_search.agreeing(waves, bits, 0.03, sure=0.03, unlike=(own, other))
    assert 300 < asked.sum() < 1000 and (asked == close.any(1)).all() and (offered == close.any(0)).all()


def test_copies_are_found_in_a_crowd_that_shares_most_bands():
    random = np.random.default_rng(0)
    waves = random.normal(size=(3 * signature_search._CROWD, 128)).astype(np.float32)
    shared = np.arange(128) % 8 < 6
    waves[:, shared] = waves[0, shared]
    waves /= np.abs(waves).sum(1, keepdims=True)
    asked, offered = signature_search.agreeing(waves, waves > 0, 0.001, sure=0.001)
    assert asked.all() and offered.all()
