"""Checkpoints that are not in the catalog, by folder and by repository."""

import gzip
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import outputs

import zoo
from zoo.pretrained.catalog import is_pretrained
from zoo.pretrained.loading import with_card

MAKER = runpy.run_path(str(Path(__file__).with_name("make_relatives.py")))
CASES = json.loads(gzip.decompress(MAKER["REFERENCES"].read_bytes()))


def checkpoint(architecture, folder="weights", /, **changes):
    case = CASES[architecture]
    files = case["files"] | {"config.json": case["files"]["config.json"] | changes}
    return MAKER["write_checkpoint"](Path(folder), case | {"files": files})


@pytest.mark.parametrize("architecture", CASES)
def test_other_sizes_match_their_own_library(architecture):
    model = zoo.create(checkpoint(architecture), input_shape=MAKER["SHAPE"][1:], classifier_activation=None)
    assert model.name == architecture
    np.testing.assert_allclose(outputs(model, MAKER["images"]()), CASES[architecture]["logits"], atol=1e-4)


def test_a_path_wins_over_a_repository():
    model = zoo.load(str(checkpoint("convnext_atto", "timm/resnet18.a1_in1k")))
    assert with_card(model).card.base == {"model": "convnext_atto", "weights": "resnet18.a1_in1k"}
    Path("runs").mkdir()
    Path("timm/notes").touch()
    assert is_pretrained("timm/resnet101.a1h_in1k") and is_pretrained("someone/model")
    assert not any(map(is_pretrained, ["timm/notes", "runs/mistyped", "gone/model.keras", "a/b/c", Path("timm/x")]))


def test_a_new_head_starts_as_it_would_from_scratch():
    model = zoo.load(checkpoint("convnext_atto"), num_classes=64)
    assert model.layers[-1].get_weights()[0].std() == pytest.approx((2 / (32 + 64)) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "swin_tiny"}, "holds a swin_tiny.*ConvNeXt, DINOv2, EfficientNet, .*ResNet, ViT"),
        ({"model_args": {"act_layer": "silu"}}, "changes timm's act_layer"),
        ({"global_pool": "max"}, "global_pool is 'max'"),
        ({"pretrained_cfg": {"input_size": [3]}}, "damaged or incomplete"),
    ],
)
def test_what_cannot_be_built_is_refused_before_the_data_is_read(changes, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.finetune("no such data", base=checkpoint("convnext_atto", **changes))


def test_other_mistakes_are_named():
    with pytest.raises(zoo.ZooError, match="brings its own weights"):
        zoo.create(checkpoint("convnext_atto"), weights="elsewhere")
    with pytest.raises(zoo.ZooError, match="without a classifier"):
        zoo.predict(checkpoint("convnext_atto", num_classes=0), MAKER["images"]())
