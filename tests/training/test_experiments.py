import numpy as np
import pytest
from helpers import same_weights, write_npz

import zoo
from zoo.training.config.model_spec import parse_model
from zoo.tuning.comparison import within_noise


def test_compare_ranks_on_validation_data_alone():
    data = write_npz("data.npz", 600, noise=120, y_test=np.zeros(61, int))
    own = zoo.models.perceptron((16, 16, 3), 3)
    before = own.get_weights()
    found = zoo.compare(data, {"starved": "mlp:dense=(1,1)", "own": own}, seeds=2, epochs=6, quiet=True)
    best, worst = found.entries
    assert (best.model, best.parameters, best.multiply_adds) == ("own", 768 * 3 + 3, 768 * 3)
    assert best.accuracy > 0.9 and not worst.within_noise
    assert (found.split, found.examples) == ("validation", 60) and same_weights(before, own.get_weights())
    assert found.figure._repr_png_().startswith(b"\x89PNG")


def test_many_short_runs_log_no_warning(npz, caplog):
    zoo.compare(npz, ["perceptron", "mlp"], seeds=3, epochs=1, quiet=True)
    assert not caplog.text


def test_noise_is_told_from_a_difference():
    random = np.random.default_rng(0)

    def verdicts(gap):
        return np.mean(
            [within_noise(random.random((3, 1000)) < 0.9, random.random((3, 1000)) < 0.9 - gap) for _ in range(100)]
        )

    assert verdicts(0) > 0.93 and verdicts(0.05) < 0.05


def test_lr_find_suggests_a_rate_that_trains_and_leaves_the_model_alone():
    data = write_npz("data.npz", 600, noise=120)
    model = zoo.models.mlp((16, 16, 3), 3)
    before = model.get_weights()
    found = zoo.lr_find(data, model=model, optimizer="sgd", quiet=True)
    assert same_weights(before, model.get_weights())
    assert found.rates[0] < found.suggestion < found.rates[-1] and min(found.losses) < found.losses[0] / 2
    assert zoo.train(data, model=model, optimizer="sgd", learning_rate=found.suggestion, epochs=3).accuracy > 0.9


def test_the_rate_finder_leaves_the_default_only_for_a_better_rate():
    data, settings = write_npz("data.npz", 600, noise=120), {"model": "perceptron", "optimizer": "sgd", "steps": 40}
    poor = zoo.lr_find(data, learning_rate=1e-6, **settings)
    assert poor.default == 1e-6 and poor.suggestion > 1e-3
    assert zoo.lr_find(data, learning_rate=poor.suggestion, **settings).suggestion == poor.suggestion


def test_model_options_from_text():
    options = {"filters": (8, 16), "dense": (), "activation": "tanh", "batch_norm": True, "l2": 1e-4}
    assert parse_model("simple_cnn:filters=8,16,dense=(),activation=tanh,batch_norm=true,l2=1e-4") == (
        "simple_cnn",
        options,
    )
    assert parse_model(r"C:\models\a.keras") == (r"C:\models\a.keras", {})
    for text in ("mlp:dropout", "mlp:dense=print(1)"):
        with pytest.raises(zoo.ZooError, match="Cannot read the option"):
            parse_model(text)
