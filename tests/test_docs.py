"""Every `sh` and `python` block of the docs runs, in order, on small stand-ins for the data it names."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
from helpers import ROOT, stripes, write_folder, write_npz
from PIL import Image

import zoo
from zoo import process
from zoo.cli.main import app
from zoo.models import registry
from zoo.pretrained.catalog import published_path
from zoo.store.model_file import read_card
from zoo.training.config.recipe_files import find_recipe

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "saved_models/README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_INS = ("mnist", "fashion_mnist", "cifar10")
NEED_THE_HUB = ("README.md", "docs/catalog.md", "docs/finetuning.md")


def cases():
    for page in PAGES:
        name = page.relative_to(ROOT).as_posix()
        if blocks := re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            yield pytest.param(blocks, id=name, marks=[pytest.mark.hub] * (name in NEED_THE_HUB))


@pytest.fixture(scope="module")
def tiny_tfds(tmp_path_factory):
    """Prepared datasets under the real names. A folder of that name would not select the recipe."""
    folder = tmp_path_factory.mktemp("tfds")
    for name in STAND_INS:
        card = read_card(published_path(name))
        splits = {
            split: [
                (row, {"image": image, "label": row % 10})
                for row, image in enumerate(stripes(count, card.resize.shape, seed=count)[0])
            ]
            for split, count in (("train", 100), ("test", 30))
        }
        features = {
            "image": tfds.features.Image(shape=card.resize.shape),
            "label": tfds.features.ClassLabel(names=card.class_names),
        }
        version = tfds.builder_cls(name).VERSION  # for any other, TFDS would download the real one
        tfds.dataset_builders.store_as_tfds_dataset(
            name, version, tfds.features.FeaturesDict(features), splits, data_dir=folder, disable_shuffling=True
        )
    return folder


@pytest.mark.parametrize("name", STAND_INS)
def test_a_stand_in_runs_the_recipe_of_its_name(name, tiny_tfds):
    ran, recipe = zoo.train(name, data_dir=tiny_tfds, quiet=True).card.recipe, find_recipe(name)[0]
    assert (ran["expected_accuracy"], ran["epochs"]) == (recipe.expected_accuracy, recipe.epochs)


@pytest.mark.parametrize("blocks", list(cases()))
def test_snippets_run(blocks, trained, tiny_tfds, own_cache, monkeypatch):
    monkeypatch.setattr(process, "_settings", process._Settings(hush=True))
    monkeypatch.setattr(registry, "_families", registry.catalog())
    monkeypatch.setenv("TFDS_DATA_DIR", str(tiny_tfds))
    write_folder(Path("photos"), *stripes(15))
    write_npz("data.npz")
    Image.fromarray(stripes(1, (40, 50, 3))[0][0]).save("cat.jpg")
    shutil.copy(trained.path, "model.keras")

    names = {"__name__": "snippet"}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            if "probabilities" in names:  # the export page's recipes for each runtime
                assert names["probabilities"].max() == pytest.approx(
                    zoo.predict("cifar10", "cat.jpg")[0].probability, abs=0.05
                )
        else:
            for command in map(shlex.split, code.splitlines()):
                assert command[0] == "zoo" and not app(command[1:], standalone_mode=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]+)(#([^)]+))?\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
