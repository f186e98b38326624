"""`zoo.train` and `zoo.finetune`: from a dataset to a scored, saved model."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from zoo import console
from zoo.backends import hardware
from zoo.backends.cluster import is_chief
from zoo.data.dataset import Dataset
from zoo.data.sources import Data, find_source, open_dataset
from zoo.data.sources.tfds_builders import UnknownDataset, unknown_dataset
from zoo.data.splits import Partition, partition
from zoo.errors import CheckFailed, ZooError, require_switch
from zoo.files import PathLike, is_path
from zoo.models.registry import require_class_count
from zoo.pretrained.loading import ModelSource
from zoo.store.card import Card
from zoo.training.config import derived
from zoo.training.config.command import command
from zoo.training.config.recipe import Recipe
from zoo.training.config.recipe_files import choose_recipe, for_a_gpu, recipe_names
from zoo.training.config.request import Request, Settings
from zoo.training.destination import claim, is_folder
from zoo.training.job import Job, watchers
from zoo.training.methods.finetuning import finetune_model
from zoo.training.methods.scratch import train_model
from zoo.training.run import Run, deliver, finish
from zoo.training.score_warnings import warn_about_unscored_classes, warn_if_at_baseline

_FEW_PHOTOS_PER_CLASS = 1000
MOST_IMAGES_TO_VALIDATE, _MOST_IMAGES_TO_CALIBRATE = 2000, 500


def train(
    data: Data | None = None,
    *,
    recipe: Recipe | PathLike | None = None,
    model: ModelSource | None = None,
    base: ModelSource | None = None,
    out: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    restart: bool = False,
    check: bool = False,
    data_dir: PathLike | None = None,
    device: str = "auto",
    precision: str = "auto",
    xla: bool | None = None,
    deterministic: bool = False,
    tensorboard: PathLike | None = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> Run:
    """Train a model, score it on images that it never saw and, with `out`, save it.

    Args:
        data: A TFDS name, a folder, an .npz, a dictionary of arrays or (images, labels). None is the bundled sample.
        recipe: A `Recipe`, its name or its file. The default is the one named like the data, else a derived one.
        model: A catalog name, a saved model, or your own `keras.Model`, which is trained in place.
        base: A model to fine-tune instead: see `finetune`.
        out: A .keras file, or a folder to make one in. The run keeps a checkpoint beside it.
        force: Replace a file at `out`.
        resume: Go on from the checkpoint of an unfinished run.
        restart: Discard that checkpoint.
        check: Fail, and save nothing, if the run misses the recipe's expected accuracy.
        data_dir: Where TFDS keeps datasets.
        device: "auto", "cpu" or "gpu".
        precision: "auto", "float32", "bfloat16" or "float16". The model itself stays as it is.
        xla: On TensorFlow, compile the step. The default is on for a GPU and off for a CPU.
        deterministic: Make one seed give the same weights every time.
        tensorboard: A folder to log the run in.
        callbacks: Keras callbacks.
        quiet: Show no progress.
        **settings: Fields of `Recipe` and `Augment`, which override the recipe's. For a model without a card, also
            `zoo.load`'s `input_shape`, `pixel_range` and `outputs`.

    Returns:
        A `Run`, with the model, its score and its card.
    """
    started = time.perf_counter()
    found, data = choose_recipe(recipe, data)
    request = Request.of(found, settings, model, base)
    require_switch("check", check)
    if check and request.recipe.expected_accuracy is None:
        raise ZooError("--check needs a recipe that states its expected accuracy for this model, and has none.")
    hardware.check_request(device, precision, xla, deterministic)
    callbacks = watchers(callbacks, tensorboard)
    with (
        console.quiet(not is_chief() or quiet),
        claim(
            out, f"{find_source(data).name}-{request.name}", force=force, resume=resume, restart=restart
        ) as checkpoint,
    ):
        if checkpoint and request.recipe.epochs == 0:  # it never reaches the loop, which refuses another run's
            checkpoint.restore({"epochs": 0})
        try:
            dataset = open_dataset(data, request.recipe.data_keys(data_dir))
        except UnknownDataset:
            raise unknown_dataset(str(data), recipe_names()) from None
        if is_path(request.model) and not request.recipe.fine_tunes:
            _suggest_finetuning(dataset)
        device_used = hardware.detect(device, precision, xla, deterministic, spread=request.recipe.epochs != 0)
        if device_used.on_gpu and recipe is None and not check and request.recipe.model == found.model:
            found = for_a_gpu(found, device_used)
            request = Request.of(found, settings, model, base)
        if found.augment is None and settings.get("augment") is None:
            request = replace(request, recipe=derived.with_augmentation(request.recipe, dataset, settings))
        job = Job(_partition(dataset, request.recipe, request.earlier_cards), device_used, checkpoint, callbacks)
        job.announce()
        flags = {"model": model, "base": base, **settings, "xla": xla, "device": device, "precision": precision}
        flags |= {"deterministic": device_used.deterministic or None}
        nameable = is_path(request.model) and (data is None or is_path(data))  # unlike what is only in memory
        with job.hardware.selected():
            run = (finetune_model if request.recipe.fine_tunes else train_model)(request, job)
            run = finish(
                run, request.recipe, job, command(dataset.name, recipe, found, flags) if nameable else "", started
            )
            if is_chief():
                warn_about_unscored_classes(run.score, job.data.train)
                warn_if_at_baseline(run, is_finetuned=request.recipe.fine_tunes)
            passed = not check or run.score.value >= request.recipe.lowest_accuracy
            if checkpoint and out and passed:
                deliver(run, checkpoint.model_path, force and not is_folder(out))  # force applies to a named file only
        if check:
            expected, lowest = request.recipe.expected_accuracy, request.recipe.lowest_accuracy
            verdict = f"{run.score.value:.2%} against an expected {expected:.2%}, and at least {lowest:.2%}"
            if passed:
                console.note(f"The check passed: {verdict}.")
    if not passed:  # the run is finished, so its checkpoint has gone
        raise CheckFailed(f"The check failed, so no model is saved: {verdict}.")
    return run


class Arguments(Settings, total=False):
    """The keywords of `train` that `finetune` passes on."""

    out: PathLike | None
    force: bool
    resume: bool
    restart: bool
    check: bool
    data_dir: PathLike | None
    device: str
    precision: str
    xla: bool | None
    deterministic: bool
    tensorboard: PathLike | None
    callbacks: Sequence[Any]
    quiet: bool


def finetune(
    data: Data,
    *,
    base: ModelSource | None = None,
    recipe: Recipe | PathLike | None = None,
    **arguments: Unpack[Arguments],
) -> Run:
    """Give a trained model a head for `data`. With `epochs`, its backbone then trains too, if validation improves.

    Args:
        data: As for `train`.
        base: A pretrained or published model's name, a Keras file, or a `keras.Model`, which is left unchanged.
            By default, `effort` chooses: "fast", "default" or "best".
        recipe: As for `train`, but never the one named like the data.
        **arguments: The others of `train`.

    Returns:
        A `Run`, with the new model, its score and its card.
    """
    found, _ = choose_recipe(Recipe() if recipe is None else recipe, data)
    if base is None and not found.fine_tunes and arguments.get("effort") is None:
        arguments["effort"] = "default"
    return train(data, recipe=found, base=base, **arguments)


def _partition(dataset: Dataset, recipe: Recipe, bases: list[Card]) -> Partition:
    require_class_count(len(dataset.class_names))  # a solved head would meet the limit only after all its work
    dataset.task.boosts(np.ones(1), recipe.class_weight)  # a task may refuse it
    if recipe.goal:
        dataset.task.require_goal(recipe.goal, dataset.class_names)
    if recipe.fine_tunes and not recipe.epochs:  # solving for a head cross-validates on the training images
        return partition(dataset, recipe.validation, bases=bases)
    most = (
        MOST_IMAGES_TO_VALIDATE
        if recipe.uses_validation or recipe.fine_tunes or dataset.task.has_thresholds
        else _MOST_IMAGES_TO_CALIBRATE
    )
    data = partition(dataset, recipe.validation, most_validation=most, bases=bases)
    if recipe.patience or recipe.fine_tunes:
        data.require_validation("Training the backbone" if recipe.fine_tunes else "Early stopping")
    if recipe.goal and recipe.goal.aim != "fixed":
        data.require_validation("Choosing a threshold")
    return data


def _suggest_finetuning(dataset: Dataset) -> None:
    train_split = dataset.with_role("train")
    if (
        dataset.kind in ("folder", "table")
        and train_split
        and len(train_split) < _FEW_PHOTOS_PER_CLASS * len(dataset.class_names)
    ):
        console.note("With this few photos, `zoo finetune` will very likely do much better than training from scratch.")
