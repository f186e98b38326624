"""`zoo.lr_find`: the learning-rate range test (Smith 2015, arXiv 1506.01186)."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from zoo import console
from zoo.backends import hardware
from zoo.data.sources import Data, open_dataset
from zoo.data.splits import partition
from zoo.errors import CheckFailed, ZooError, require_whole
from zoo.files import PathLike, is_path, optional_output
from zoo.lazy import keras
from zoo.pretrained.loading import ModelSource
from zoo.training.config.recipe import Augment, Recipe
from zoo.training.config.request import Request, Settings
from zoo.training.engine import loop
from zoo.training.job import Job
from zoo.training.methods.preparing import prepare

if TYPE_CHECKING:
    from zoo.plots import Figure

_RANGES = {"muon": (1e-4, 10.0), "adamw": (1e-6, 1.0), "sgd": (1e-5, 10.0)}
_BACK_OFF = (1, 3)  # the loss is lowest at the best rate, or a little after it
_JUDGED_SHARE = 0.3  # of a trial's steps, at its end
_LEAST_GAIN = 0.02  # of the loss: less does not carry over to a longer run
_DIVERGED = 1e9


@dataclass(frozen=True)
class RangeTest:
    model: str
    optimizer: str
    suggestion: float
    rates: list[float] = field(repr=False)
    losses: list[float] = field(repr=False)  # smoothed
    figure: Figure = field(repr=False)
    default: float  # the rate that `train` would use

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "figure"}


def lr_find(
    data: Data | None = None,
    *,
    model: ModelSource | None = None,
    steps: int = 100,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> RangeTest:
    """Raise the rate step by step and watch the loss. Suggest the default, unless short runs show a better rate.

    Args:
        data, model, data_dir, device, quiet, **settings: As for `train`, but a model in memory is left unchanged.
        steps: How many rates to try, and the length of each short run.
        out: A .png file to write the figure to.
        force: Replace a file at `out`.

    Returns:
        The `suggestion` and the `default`, with the `rates`, their `losses` and a `figure`.
    """
    require_whole("steps", steps, 20)
    target = optional_output(out, suffix=".png", force=force)
    request = Request.of(Recipe(augment=Augment()), settings, model)
    if request.recipe.fine_tunes:
        raise ZooError("A base is for fine-tuning. Give a model here.")
    given = None if is_path(request.model) else request.model
    hardware.check_request(device)
    with console.quiet(quiet):
        splits = partition(open_dataset(data, request.recipe.data_keys(data_dir)))
        # Nothing is scored, so no other split need be decoded.
        job = Job(replace(splits, validation=None, test=splits.train), hardware.detect(device))
        original = given.get_weights() if given and given.built else None
        try:
            with job.hardware.selected():
                plan = prepare(request, job)
                rates, losses = _sweep(plan, job, steps)
                suggestion = _best(plan, job, steps, rates[losses.argmin()])
        finally:
            if given and original:
                given.set_weights(original)
    figure = _figure(rates, losses, suggestion, plan.config.learning_rate)
    if target:
        figure.write(target, force=force)
    name, config = plan.model.network.name, plan.config
    return RangeTest(name, config.optimizer, suggestion, rates.tolist(), losses.tolist(), figure, config.learning_rate)


def _sweep(plan: loop.Plan, job: Job, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The rates that were reached, and the smoothed loss at each."""
    rates = np.geomspace(*_RANGES[plan.config.optimizer], steps)
    rising = keras.optimizers.schedules.ExponentialDecay(float(rates[0]), 1, float(rates[1] / rates[0]))
    losses, width = _losses(plan, job, rising, steps), max(1, steps // 25)
    if len(losses) < 5:
        raise CheckFailed("The loss diverged at the lowest rates, so there is no rate to suggest.")
    window = np.ones(2 * width + 1) / (2 * width + 1)
    return rates[: len(losses)], np.convolve(np.pad(losses, width, "edge"), window, "valid")


def _best(plan: loop.Plan, job: Job, steps: int, lowest: float) -> float:
    """A sweep shows only where to look. Short runs on the same batches decide, and a tie goes to the default."""
    from zoo.training.engine.optimizers import Schedule

    def last_losses(rate: float) -> np.ndarray:
        config = replace(plan.config, learning_rate=rate)
        losses = _losses(replace(plan, config=config), job, Schedule(config, steps), steps, explodes_at=math.inf)
        return np.array(losses if len(losses) == steps else [_DIVERGED] * steps)[-int(_JUDGED_SHARE * steps) :]

    default = plan.config.learning_rate
    usual, gains = last_losses(default), {default: 0.0}
    for rate in (float(f"{lowest / each:.2g}") for each in _BACK_OFF):
        if abs(math.log2(rate / default)) > 0.5:
            gain = usual - last_losses(rate)
            gains[rate] = gain.mean() - max(2 * gain.std() / len(gain) ** 0.5, _LEAST_GAIN * usual.mean())
    return max(gains, key=gains.__getitem__)


def _losses(plan: loop.Plan, job: Job, schedule: Any, steps: int, explodes_at: float = 4) -> list[float]:
    """Each step's loss, until they run out or it grows to that multiple of the first. The model stays as it was."""
    losses: list[float] = []

    class Watcher(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            # Keras logs the mean over the epoch so far.
            losses.append((batch + 1) * float(logs["loss"]) - sum(losses[len(losses) - batch :]))
            if len(losses) == steps or losses[-1] > explodes_at * losses[0]:
                self.model.stop_training = True

    epochs = math.ceil(steps / max(1, len(job.data.train) // plan.config.batch_size))
    config, weights = replace(plan.config, epochs=epochs, patience=0), plan.model.network.get_weights()
    with suppress(CheckFailed), console.quiet():  # diverging is one way for it to end
        loop.fit(replace(plan, config=config), replace(job, callbacks=[Watcher()]), schedule)
    plan.model.network.set_weights(weights)
    return losses


def _figure(rates: np.ndarray, losses: np.ndarray, suggestion: float, default: float) -> Figure:
    from zoo.plots import BLUE, GREY, ORANGE, Figure

    figure = Figure()
    axes = figure.chart(xscale="log", xlabel="Learning rate", ylabel="Training loss, smoothed")
    axes.plot(rates, losses, color=BLUE)
    axes.axvline(default, color=GREY, label=f"default: {default:g}")
    axes.axvline(suggestion, color=ORANGE, linestyle="--", label=f"suggested: {suggestion:g}")
    axes.set_ylim(0.9 * losses.min(), min(1.05 * losses.max(), 1.5 * losses[0]))
    axes.legend(frameon=False)
    return figure
