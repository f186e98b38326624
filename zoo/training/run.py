"""The result of training or fine-tuning."""

from __future__ import annotations

import platform
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from zoo.backends.cluster import is_chief
from zoo.data import cache
from zoo.data_format import use_channels_last
from zoo.files import PathLike, as_path, check_output, delivered
from zoo.inference.keras_runtime import KerasRuntime
from zoo.inference.scoring import make_tta_views, score
from zoo.lazy import keras
from zoo.pretrained.catalog import short_name
from zoo.store import saving
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel, attach, attached_card
from zoo.tasks.score import Score
from zoo.training.config.recipe import Recipe
from zoo.training.job import Job
from zoo.version import VERSION


@dataclass
class Run:
    """A trained `model`, its `score` on images that it never saw, its `card`, and the `path` that it was saved at."""

    model: keras.Model
    score: Score
    card: Card = field(repr=False)
    path: Path | None = None

    @property
    def accuracy(self) -> float:
        return self.score.accuracy

    @property
    def history(self) -> dict[str, list[float]]:
        return self.card.history

    def _repr_html_(self) -> str:
        from zoo.tasks import display  # it imports Matplotlib

        facts = [self.model.name, f"{self.model.count_params():,} parameters"]
        facts += [f"trained on {self.card.dataset['name']}"] if "name" in self.card.dataset else []
        facts += [f"saved as {self.path}"] if self.path else []
        return display.as_html(self.score, ", ".join(facts), self.history)

    @use_channels_last()
    def save(self, path: PathLike, *, force: bool = False) -> Path:
        """Write one .keras file with its card. An existing file is replaced only with `force`."""
        target = check_output(path, suffix=".keras", force=force) if is_chief() else as_path("The output", path)
        return _write_model(self, target, force)

    def as_dict(self) -> dict[str, Any]:
        return {"model": str(self.path or self.model.name), **self.card.metrics}


def deliver(run: Run, target: Path, force: bool) -> Path:
    """Save the model of a run that has just finished, and return its path.

    If `target` cannot be written, the model is saved in the cache's directory or the system's temporary directory,
    and an OSError names both paths.
    """
    try:
        return _write_model(run, target, force)
    except OSError as error:
        if recovery_path := _write_recovery_copy(run, target.name):
            message = f"Cannot write '{target}': {error.strerror}. The model is saved at '{recovery_path}' instead."
            raise OSError(error.errno, message) from error
        raise


def _write_recovery_copy(run: Run, file_name: str) -> Path | None:
    """Return the path of the copy, or None if no directory can hold it."""
    for parent in (cache.directory(), Path(tempfile.gettempdir())):
        with suppress(OSError):
            directory = Path(tempfile.mkdtemp(prefix="recovered_model_", dir=parent))
            try:
                return _write_model(run, directory / file_name, force=False)
            except OSError:
                directory.rmdir()
    return None


def _write_model(run: Run, target: Path, force: bool) -> Path:
    """Write the run's model at `target`, or beside it if that has been taken since it was checked."""
    if is_chief():
        with delivered(target, force=force) as delivery:  # the user may have trained the model further
            saving.write(CardedModel(run.model, attached_card(run.model) or run.card), delivery.draft)
        target = delivery.path
    run.path = target
    return target


def finish(run: Run, recipe: Recipe, job: Job, command: str, started: float) -> Run:
    """Complete the card of a model that has its final weights and score."""
    metrics = run.score.as_dict() | run.card.metrics
    if recipe.tta:
        views = make_tta_views(include_mirrored=metrics.get("flipped", False))
        averaged = score(KerasRuntime(CardedModel(run.model, run.card)), job.data.test, views)
        metrics |= {f"{averaged.metric}_tta": averaged.value, "views": len(views)}
    versions = {"convzoo": VERSION, "python": platform.python_version()}
    versions |= {name: import_module(name).__version__ for name in ("keras", job.hardware.backend.name, "numpy")}
    names = {name: short_name(value) for name in ("model", "base") if (value := getattr(recipe, name))}
    card = replace(
        run.card,
        recipe=recipe.as_dict() | run.card.recipe | names | {"data": job.data.dataset.name},
        seed=recipe.seed,
        command=command,
        dataset=job.data.record(),
        trained_on=run.card.trained_on | job.data.trained_on(),
        metrics=metrics | {"seconds": round(time.perf_counter() - started, 1)},
        hardware=job.hardware.record() | run.card.hardware,
        versions=versions,
    )
    return Run(attach(run.model, card), run.score, card)
