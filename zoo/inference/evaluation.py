"""`zoo.evaluate`: a model's score on a dataset."""

from __future__ import annotations

from typing import Unpack

from zoo.data.dataset import Dataset
from zoo.data.sources import Data, open_dataset
from zoo.data.sources.base import Keys
from zoo.data.unseen import scoring_split
from zoo.files import PathLike, as_path, is_path
from zoo.inference.opening import open_runtime
from zoo.inference.scoring import score
from zoo.pretrained.description import Described, Description
from zoo.pretrained.loading import ModelSource
from zoo.store.card import Card
from zoo.tasks import SINGLE_LABEL
from zoo.tasks.score import Score


def evaluate(
    model: ModelSource,
    data: Data | None = None,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    label_key: str | None = None,
    label_pattern: str | None = None,
    image_key: str | None = None,
    group_key: str | None = None,
    group_pattern: str | None = None,
    **described: Unpack[Described],
) -> Score:
    """Score a model or an export.

    Args:
        model: A name from `zoo list`, a Keras file, an export or a `keras.Model`.
        data: As for `train`.
        split: The default is the test split, else the images that the model did not train on.
        data_dir: Where TFDS keeps datasets.
        label_key, image_key: The table's columns or the TFDS features that hold the label and the image.
        label_pattern: A regular expression that extracts the class from each file's path.
        group_key: The column whose value pictures of one group share.
        group_pattern: A regular expression that finds the group in each file's path.
        **described: `zoo.load`'s keywords, for what the model's card does not say.

    Returns:
        A `Score`.
    """
    runtime = open_runtime(model, Description.of(described))
    keys = Keys(data_dir, label_key, image_key, group_key, group_pattern, label_pattern)
    dataset = labelled_for(runtime.card, data, keys)
    # A GPU would idle while the cache is filled.
    return score(runtime, scoring_split(dataset, split, runtime.card), keep=not runtime.gpu_memory)


def labelled_for(card: Card, data: Data | None, keys: Keys) -> Dataset:
    """The dataset, labelled as the model labels its outputs. The data that it trained on is read as it was then."""
    if is_path(data) and card.dataset.get("name") in (data, as_path("The data", data).resolve().name):
        keys = keys.with_defaults(card.recipe)
    dataset = open_dataset(data, keys)
    # Several sigmoids from elsewhere may as well have learned to name one class.
    task = SINGLE_LABEL if dataset.task == SINGLE_LABEL and not card.dataset else card.task
    return dataset.relabelled(card.class_names, card.named, task)
