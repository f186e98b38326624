"""What a catalog model gets when it is named, and nothing else is said."""

import keras
import numpy as np
import pytest
from helpers import write_npz

import zoo
from zoo.models import registry
from zoo.models.near_linear import start_near_linear
from zoo.pretrained.loading import with_card
from zoo.training.config import resolving
from zoo.training.engine.muon import find_kernels


@pytest.mark.parametrize(
    ("side", "device", "given", "expected"),
    [
        (32, "cpu", {}, {"output_stride": 16}),
        (64, "cpu", {"width": 0.5}, {"output_stride": 32, "width": 0.5}),
        (32, "cpu", {"output_stride": 8}, {"output_stride": 8}),
        (128, "cpu", {}, {}),
        (32, "gpu", {}, {}),
    ],
)
def test_a_cpu_gets_the_coarser_stride_unless_one_is_given(side, device, given, expected):
    assert registry.family("mobilenet_v1").options_for((side, side, 3), 10, device, given) == expected


def test_a_heavy_model_gets_fewer_epochs_and_says_so(monkeypatch, capsys):
    light, heavy = (with_card(zoo.create(name, input_shape=(32, 32, 3))) for name in ("sprintnet", "resnet18"))
    assert resolving.affordable_epochs(light, 50_000) > 5 and resolving.affordable_epochs(heavy, 50_000) == 1
    monkeypatch.setattr(resolving, "_WORK_ON_A_CPU", 1)
    data = write_npz("data.npz", 60)
    assert zoo.train(data, model="perceptron").card.recipe["epochs"] == 1
    assert "to suit a CPU" in capsys.readouterr().err
    assert zoo.train(data, model="perceptron", epochs=2).card.recipe["epochs"] == 2


def test_a_near_linear_start_tames_a_mobilenet():
    def sensitivity():
        one, other = (np.array(model(each, training=True)) for each in (images, images + nudge))
        return np.abs(one - other).mean() / one.std()

    random = np.random.default_rng(0)
    images, nudge = random.uniform(0, 255, (16, 32, 32, 3)), random.normal(0, 1, (16, 32, 32, 3))
    model = zoo.models.mobilenet_v1((32, 32, 3), include_top=False, width=0.25, output_stride=16)
    before = sensitivity()
    start_near_linear(model, images)
    assert sensitivity() < before / 3


def test_learned_filters_between_frozen_norms_are_kept_and_trained_gently():
    model = zoo.models.mobilenet_v1((16, 16, 3), 3, width=0.25)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.beta.assign(layer.beta + 0.1)
            layer.trainable = False
    filters = next(layer for layer in model.layers if isinstance(layer, keras.layers.DepthwiseConv2D))
    before = filters.get_weights()[0]
    run = zoo.train(write_npz("data.npz", 60), model=model, epochs=1, quiet=True)
    assert run.card.recipe["optimizer"] == "adamw" and 0 < np.abs(filters.get_weights()[0] - before).max() < 0.01


def test_muon_takes_a_transformers_blocks_but_not_its_head():
    options = {"depth": 1, "width": 64}
    model = zoo.models.vit_tiny((16, 16, 3), 3, **options)
    kernels = {id(weight) for weight in model.weights if weight.name == "kernel"} - {id(model.layers[-1].kernel)}
    assert set(map(id, find_kernels(model))) == kernels and len(kernels) == 7
    run = zoo.train(write_npz("data.npz"), model="vit_tiny", model_options=options, epochs=4, quiet=True)
    assert run.card.recipe["optimizer"] == "muon" and run.history["loss"][-1] < run.history["loss"][0]


@pytest.mark.parametrize(("muon_dense", "keeps_its_norm"), [(True, True), (None, False)])
def test_muon_can_take_the_hidden_layers_but_never_the_head(muon_dense, keeps_its_norm):
    model = zoo.models.strided_cnn((16, 16, 3), 3, filters=(4,), dense=(8,))
    before = model.get_weights()[2::2]
    zoo.train(write_npz("data.npz", 60), model=model, muon_dense=muon_dense, epochs=3, batch_size=8, quiet=True)
    for old, new, kept in zip(before, model.get_weights()[2::2], (keeps_its_norm, False), strict=True):
        assert not np.allclose(new, old) and np.isclose(np.linalg.norm(new), np.linalg.norm(old), rtol=1e-5) == kept


def test_xla_in_bfloat16_is_refused_on_a_cpu(npz):
    with pytest.raises(zoo.ZooError, match="wrong results in bfloat16"):
        zoo.train(npz, device="cpu", xla=True, precision="bfloat16")
