"""`zoo.compare`: several designs on the same data and budget, ranked on validation data."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from zoo import console
from zoo.backends import hardware
from zoo.batching import evenly_spaced
from zoo.data.dataset import Dataset, Split
from zoo.data.sources import Data, open_dataset
from zoo.data.splits import VALIDATION_SHARE, Partition, partition
from zoo.data.unseen import unseen_part
from zoo.errors import ZooError, as_list, require_whole
from zoo.files import PathLike, is_path, optional_output
from zoo.inference.scoring import probabilities, score_of
from zoo.lazy import keras
from zoo.models import inputs
from zoo.models.layer_table import layer_table
from zoo.models.portable import clone
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel, attach, attached_card
from zoo.tasks.score import Score
from zoo.training.config import derived
from zoo.training.config.efforts import EFFORTS
from zoo.training.config.model_spec import parse_model
from zoo.training.config.recipe import Augment, Recipe
from zoo.training.config.request import Request, Settings
from zoo.training.engine import loop
from zoo.training.job import Job
from zoo.training.methods import solved_head
from zoo.training.methods.calibration import calibrate_model
from zoo.training.methods.preparing import prepare

if TYPE_CHECKING:
    from zoo.plots import Figure

_EPOCHS = 5


@dataclass(frozen=True)
class Entry:
    model: str
    accuracy: float  # on validation data, the mean over seeds
    spread: float | None  # the standard deviation over seeds
    gap: float  # accuracy on training images minus accuracy on validation images
    parameters: int
    multiply_adds: int
    seconds: float
    within_noise: bool = False  # of the best entry


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]  # the best first
    split: str
    examples: int
    seeds: int
    epochs: int
    metric: str  # what the entries' accuracy is: the task's main figure
    figure: Figure = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("split", "examples", "seeds", "epochs", "metric")}
        return facts | {"entries": [asdict(entry) for entry in self.entries]}


def compare(
    data: Data | None,
    models: Sequence[str | keras.Model] | Mapping[str, str | keras.Model] = (),
    *,
    bases: Sequence[str | keras.Model] | Mapping[str, str | keras.Model] = (),
    seeds: int = 3,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> Comparison:
    """Train each model once per seed, and rank them on validation data. The test split is not used.

    Args:
        data, data_dir, device, quiet, **settings: As for `train`. They apply to all.
        models: Names with options, such as "simple_cnn:dropout=0.3", files, or `keras.Model`s, which are left
            unchanged. A mapping gives them labels.
        bases: Models to fine-tune, or the efforts "fast", "default" and "best". Each gets a solved head, once.
        seeds: How many runs of each model that is trained.
        out: A .png file to write the figure to.
        force: Replace a file at `out`.

    Returns:
        The `entries`, best first, and a `figure`.
    """
    require_whole("seeds", seeds)
    target = optional_output(out, suffix=".png", force=force)
    listed, listed_bases = _labelled("models", models), _labelled("bases", bases)
    if len(listed) + len(listed_bases) < 2:
        raise ZooError("Give at least two models to compare, each with --model or --base.")
    shared = Recipe(epochs=_EPOCHS, batch_size=128, augment=Augment()).overridden(settings)
    if shared.model or shared.fine_tunes or shared.model_options:
        raise ZooError("Name each model, with its options, in the list of models to compare.")
    chosen = []
    for label, model in listed:
        source, options = parse_model(model) if isinstance(model, str) else (model, {})
        chosen.append((str(label), Request.of(shared, {"model_options": options}, source)))
    for label, base in listed_bases:
        choice = {"effort": base} if isinstance(base, str) and base in EFFORTS else {}
        chosen.append((str(label), Request.of(shared, choice, base=None if choice else base)))
    hardware.check_request(device)
    with console.quiet(quiet):
        dataset = open_dataset(data, shared.data_keys(data_dir))
        job = Job(
            _partition(dataset, shared, [card for _, each in chosen for card in each.earlier_cards]),
            hardware.detect(device),
        )
        job.announce()
        with job.hardware.selected():
            with console.quiet():
                for _, request in chosen[1:]:  # a mistake in the last must not wait for the others to train
                    if not request.recipe.fine_tunes:
                        prepare(_own(request, request.recipe.seed, job), job)
            results = sorted((_measure(*each, job, seeds) for each in chosen), key=lambda each: -each[0].accuracy)
    (best, best_right), *others = results
    entries = [best, *(replace(entry, within_noise=within_noise(best_right, right)) for entry, right in others)]
    kind, epochs = job.data.test.task.score_type, settings.get("epochs") or _EPOCHS
    metric, title = kind.metric, kind.titles[kind.metric]
    figure = _figure(entries, title)
    if target:
        figure.write(target, force=force)
    return Comparison(entries, job.data.test.name, len(job.data.test), seeds, epochs, metric, figure)


def _labelled(name: str, models: Any) -> list[tuple[Any, Any]]:
    if isinstance(models, Mapping):
        return list(models.items())
    return [(getattr(each, "name", each), each) for each in as_list(name, models, "['resnet18', 'resnet50']")]


def _partition(dataset: Dataset, recipe: Recipe, bases: list[Card]) -> Partition:
    """The part that `train` would score on is left out, and its validation part is scored in its place."""
    share = VALIDATION_SHARE if recipe.validation is None else recipe.validation
    data = partition(dataset, bases=bases).with_validation(share, unseen=True)
    if not data.validation and data.train.seen.any():
        raise ZooError("A model has learned from the training images, which leaves none to compare on. Add new ones.")
    data = replace(data, validation=None, test=unseen_part(data.require_validation("Comparing")))
    return data.with_validation(VALIDATION_SHARE) if recipe.uses_validation else data


def _measure(label: str, request: Request, job: Job, seeds: int) -> tuple[Entry, np.ndarray]:
    """The model's entry, and its score's `shares` for each seed."""
    seen = job.data.train.subset(evenly_spaced(len(job.data.train), len(job.data.test)))
    right, on_seen, seconds = [], [], []
    for seed in range(request.recipe.seed, request.recipe.seed + (1 if request.recipe.fine_tunes else seeds)):
        started = time.perf_counter()
        with console.quiet():
            model, scored = _trained(request, seed, job)
        seconds.append(time.perf_counter() - started)
        right.append(scored(job.data.test).shares)
        on_seen.append(scored(seen).value)
        console.note(f"{Path(label).name}, seed {seed}: {right[-1].mean():.2%} in {seconds[-1]:.0f} s")
    accuracies = np.mean(right, axis=1)
    entry = Entry(
        label,
        accuracy=float(accuracies.mean()),
        spread=float(accuracies.std(ddof=1)) if len(right) > 1 else None,
        gap=float(np.mean(on_seen) - accuracies.mean()),
        parameters=model.network.count_params(),
        multiply_adds=sum(row.multiply_adds for row in layer_table(model.nodes)),
        seconds=float(np.median(seconds)),
    )
    return entry, np.array(right)


def _trained(request: Request, seed: int, job: Job) -> tuple[CardedModel, Callable[[Split], Score]]:
    if request.recipe.fine_tunes:
        solved = solved_head.solve(request, job.data.train, job.data.dataset.class_names, job.hardware)
        return solved.model, solved.score
    plan = prepare(_own(request, seed, job), job)
    card = calibrate_model(plan, loop.fit(plan, job), job, request.recipe)
    return plan.model, lambda split: score_of(card, split, probabilities(plan.runtime, split))


def _own(request: Request, seed: int, job: Job) -> Request:
    """For one run, with its own copy of a model in memory."""
    model = request.model
    if not is_path(model):
        card = attached_card(model)
        suggested = card.resize.shape if card else derived.input_shape(job.data, request.recipe, job.hardware)
        copy = clone(model, inputs.input_shape(model, suggested))
        model = attach(copy, card) if card else copy
    return replace(request, recipe=replace(request.recipe, seed=seed), model=model)


def within_noise(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two (seed, image) tables of right answers differ by under two standard errors.

    The error counts both the choice of validation images, which the models share, and the seeds.
    """
    per_image = one.mean(0) - other.mean(0)
    variance = per_image.var() / len(per_image)
    variance += sum(table.mean(1).var(ddof=1) / len(table) for table in (one, other) if len(table) > 1)
    return bool(abs(per_image.mean()) <= 2 * variance**0.5)


def _figure(entries: list[Entry], title: str) -> Figure:
    from zoo.plots import BLUE, GREY, Figure, literal

    figure = Figure(8.4, 1.4 + 0.34 * len(entries))
    accuracy = figure.chart(1, 2, 1, xlabel=f"Validation {title}, % ± one deviation")
    seconds = figure.chart(1, 2, 2, xlabel="Seconds to train", sharey=accuracy)
    for row, entry in enumerate(entries):
        colour = BLUE if row == 0 or entry.within_noise else GREY
        accuracy.errorbar(100 * entry.accuracy, row, xerr=100 * (entry.spread or 0), fmt="o", color=colour, capsize=3)
        seconds.barh(row, entry.seconds, 0.55, color=colour)
    accuracy.set_yticks(range(len(entries)), [literal(entry.model) for entry in entries])
    accuracy.invert_yaxis()
    seconds.tick_params(labelleft=False)
    figure.suptitle("Blue: the best, and those within the noise of it", fontsize=10)
    return figure
