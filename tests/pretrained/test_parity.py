import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import outputs, zoo_json

import zoo
from zoo.data.decode import decode
from zoo.pretrained.catalog import checkpoints
from zoo.pretrained.heads import backbone_of
from zoo.pretrained.loading import with_card

pytestmark = pytest.mark.hub
MAKER = runpy.run_path(str(Path(__file__).with_name("make_references.py")))
REFERENCES = dict(np.load(Path(__file__).with_name("references.npz")))


def both(model, network):
    resize = with_card(model).card.resize
    return outputs(network, [MAKER["pattern"](resize.height, resize.width), decode(MAKER["PHOTO"], resize)])


@pytest.mark.parametrize("name", MAKER["TIMM"])
def test_logits_match_timm(name):
    model = zoo.create(name, weights="imagenet", classifier_activation=None)
    on_pattern, on_photo = both(model, model)
    np.testing.assert_allclose(on_pattern, REFERENCES[f"{name}/pattern"], atol=1e-3)
    assert on_photo.argmax() == REFERENCES[f"{name}/photo"].argmax()
    assert np.corrcoef(on_photo, REFERENCES[f"{name}/photo"])[0, 1] > 0.99


@pytest.mark.parametrize(("name", "size"), MAKER["OBLONG"].items())
def test_a_repository_matches_timm_at_another_size(name, size):
    repository = f"timm/{MAKER['TIMM'][name]}"
    model = zoo.create(repository, input_shape=(*size, 3), classifier_activation=None)
    np.testing.assert_allclose(outputs(model, [MAKER["pattern"](*size)])[0], REFERENCES[f"{name}/oblong"], atol=1e-3)
    revision = checkpoints()[name].revision
    expected_base = {"model": name, "weights": repository, "revision": revision, "licence": "Apache-2.0"}
    assert with_card(model).card.base == expected_base


@pytest.mark.parametrize("name", MAKER["DINOV2"])
def test_features_match_transformers(name):
    model = zoo.load(name)
    on_pattern, on_photo = both(model, backbone_of(model, (224, 224, 3)))
    np.testing.assert_allclose(on_pattern, REFERENCES[f"{name}/pattern"], atol=1e-3)
    assert np.corrcoef(on_photo, REFERENCES[f"{name}/photo"])[0, 1] > 0.99
    oblong = zoo.load(MAKER["DINOV2"][name], input_shape=(126, 168, 3))
    np.testing.assert_allclose(
        both(oblong, backbone_of(oblong, (126, 168, 3)))[0], REFERENCES[f"{name}/oblong"], atol=1e-3
    )


def test_cached_weights_answer_offline_with_imagenet_names():
    zoo.load("resnet50")
    assert zoo_json("predict", "resnet50", MAKER["PHOTO"], HF_HUB_OFFLINE="1")["label"] == "military uniform"


@pytest.mark.slow
def test_the_default_fine_tunes_and_can_be_fine_tuned_again(photos):
    first = zoo_json("finetune", photos)
    assert first["accuracy"] == zoo.evaluate(first["model"], photos).accuracy == 1
    assert zoo.finetune(photos, base=first["model"], size=70).accuracy == 1
