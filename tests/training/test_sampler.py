import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zoo.training.engine.sampler import Sampler


def collect_rounds(sampler, likelihoods, batch_size, step_count):
    """Return the image indices of each pass or round. Reading one step ahead must not change them."""
    rounds, prefetched = {}, sampler.get_indices(0)[0]
    for step in range(step_count):
        indices, round_index = sampler.get_indices(step)
        assert len(indices) == batch_size and np.array_equal(indices, prefetched)
        prefetched = sampler.get_indices(step + 1)[0]
        rounds.setdefault(round_index, []).extend(indices)
        if sampler.is_mining:
            sampler.observe(range(step, step + 1), likelihoods[None, indices])
    return list(rounds.values())


@given(st.integers(8, 600), st.integers(2, 8), st.floats(0, 0.9), st.integers(0, 9))
def test_no_image_comes_twice_in_a_pass_or_a_round(count, size, skip, seed):
    likelihoods = np.random.default_rng(seed).random(count)
    rounds = collect_rounds(Sampler(count, size, seed, skip), likelihoods, size, 3 * (count // size))
    assert len(rounds[0]) == count // size * size and all(len(set(each)) == len(each) for each in rounds)


def test_rounds_favour_hard_images_but_not_hopeless_ones_and_forget_none():
    likelihoods = np.linspace(0, 1, 1000)
    _, *rounds = collect_rounds(Sampler(1000, 4, 0, 0.5), likelihoods, 4, 250 + 125 * 80)
    share = np.bincount(np.concatenate(rounds), minlength=1000) / len(rounds)
    assert len(rounds) == 80 and share[30:410].min() > 0.95
    assert share.min() > 0 and share[:20].mean() < 0.25 and share[450:].mean() < 0.25
