"""The one training loop. What needs Keras to be defined is imported when it is used."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from zoo import console
from zoo.backends.base import Hardware
from zoo.backends.cluster import is_chief
from zoo.backends.step_block import StepBlock, TrainFunction
from zoo.data import cache
from zoo.errors import CheckFailed, ZooError, first_line, is_out_of_memory
from zoo.inference.keras_runtime import KerasRuntime
from zoo.lazy import keras
from zoo.store import saving
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel
from zoo.training.config.resolving import Config
from zoo.training.engine.batches import TrainingBatchSource
from zoo.training.engine.checkpoints import TrainingState
from zoo.training.engine.sampler import Sampler
from zoo.training.engine.training_clone import configure_batch_norm, make_training_clone
from zoo.training.job import Job


@dataclass(frozen=True)
class Start:
    trained: bool = True
    boosts: Sequence[tuple[int, float]] = ()  # for new layers, by position: the multiple of the rate


@dataclass(frozen=True)
class Plan:
    model: CardedModel
    runtime: KerasRuntime  # it runs `model`
    config: Config
    start: Start = Start()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras seeds each new initializer and dropout layer from Python's generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def fit(plan: Plan, job: Job, schedule: Any = None) -> Card:
    """Train the plan's model in place, and give its card with the run added. `schedule` replaces the config's."""
    try:
        return _fit(plan, job, schedule)
    except Exception as error:
        if not (job.hardware.xla and job.hardware.backend.is_beyond_xla(error)):
            raise
    console.note("XLA cannot compile one of the model's layers, so it trains without.")  # no step was taken
    card = _fit(plan, replace(job, hardware=replace(job.hardware, xla=False)), schedule)
    return replace(card, hardware={"xla": False})


def _fit(plan: Plan, job: Job, schedule: Any) -> Card:
    from zoo.training.engine.trainer import build_trainer

    model, config, hardware = plan.model, plan.config, job.hardware
    if not model.network.trainable_weights:
        raise ZooError(f"Every layer of '{model.network.name}' is frozen, so there is nothing to train.")
    for split in job.data.named.values():  # images that cannot be scored must fail now, not after training
        split.reader(model.card.resize)(np.arange(1))
    if job.checkpoint:
        saving.rehearse(model)
    is_stepwise = any(map(_has_batch_hooks, job.callbacks))
    batches = TrainingBatchSource(job.data.train, model.card.resize, config, hardware, is_stepwise=is_stepwise)
    with _translate_errors(batches.batch_size, hardware):
        with hardware.scope(), seeded(config.seed):
            clone = make_training_clone(model, config, hardware)
        with configure_batch_norm(clone.network, batches.total_steps, config.freeze_norm):
            trainer = build_trainer(model, clone, config, hardware, batches, schedule, plan.start.boosts)
            state, images_per_second = _run_training(trainer, plan, job, batches)
    trainer.write_back()
    trainer.require_finite_weights()
    if state.best_weights:
        model.network.set_weights(state.best_weights)
        console.note(f"Kept the weights of epoch {len(state.history['loss']) - state.epochs_since_best}, the best.")

    step_count = int(keras.ops.convert_to_numpy(trainer.optimizer.iterations))
    enabled_symmetries = keras.ops.convert_to_numpy(trainer.enabled_symmetries).astype(bool).tolist()
    metrics = model.card.metrics | {"steps": step_count, "images_per_second": round(images_per_second)}
    metrics |= dict(zip(("flipped", "flipped_vertically", "turned"), enabled_symmetries, strict=True))
    return replace(model.card, recipe=model.card.recipe | config.as_dict(), history=state.history, metrics=metrics)


def _run_training(trainer: Any, plan: Plan, job: Job, batches: TrainingBatchSource) -> tuple[TrainingState, float]:
    """Train from the start or from the checkpoint. Return the final state and the images per second."""
    from zoo.training.engine.callbacks import checkpointing, invariance, progress, steps, validation

    config, sampler = plan.config, batches.sampler
    variables = [*trainer.trainable_variables, *trainer.non_trainable_variables, *trainer.optimizer.variables]
    settings = _get_resume_settings(plan, job, [*variables, *sampler.get_state()])
    state = job.checkpoint.restore(settings, variables, sampler.get_state()) if job.checkpoint else None
    state = state or TrainingState(batches.steps_per_epoch, batches.total_steps)

    callbacks = [steps.StepCounterCallback(state), steps.NanCheckCallback(state), validation.WriteBackCallback()]
    scorer = validation.ValidationCallback(plan.runtime, job.data.validation) if job.data.validation else None
    if scorer:
        callbacks.append(scorer)
        if config.patience:
            callbacks.append(validation.EarlyStoppingCallback(state, scorer, plan.model.network, config))
        if config.augment.on_trial:
            callbacks.append(invariance.InvarianceTestCallback(state, scorer, job.data.train, config.augment))
    meter = progress.ProgressCallback(state, batches.batch_size, scorer)
    callbacks += [steps.HistoryCallback(state), meter]

    with ExitStack() as scopes:
        scopes.enter_context(meter.bar)
        train_function = job.hardware.backend.make_train_function(trainer, job.hardware, batches.make_sample_blocks())
        if (checkpoint := job.checkpoint) and is_chief():

            def save_checkpoint() -> None:
                trainer.require_finite_weights()
                checkpoint.save(settings, state, [*variables, *sampler.get_state()])

            saver = checkpointing.CheckpointCallback(state, save_checkpoint)
            callbacks.append(saver)
            scopes.enter_context(saver.handle_signals())
        blocks = scopes.enter_context(closing(batches.iter_blocks(state.step)))
        callback_list = keras.callbacks.CallbackList(
            [*callbacks, *job.callbacks],
            True,
            model=trainer,
            epochs=config.epochs,
            steps=state.steps_per_epoch,
            verbose=0,
        )
        _run_epochs(trainer, train_function, blocks, sampler, state, callback_list)
    return state, meter.images_per_second


def _get_resume_settings(plan: Plan, job: Job, saved_arrays: list[Any]) -> dict[str, Any]:
    """Return everything that must be equal in a run and in the checkpoint that it resumes."""
    train = job.data.train
    return {
        **plan.model.card.recipe,
        **plan.config.as_dict(),
        "data": cache.key(train.images.fingerprint, train.rows.tobytes(), train.labels.tobytes()),
        "resize": plan.model.card.resize.mode,
        "class_weight": cache.key(plan.config.boosts),
        "precision": job.hardware.precision,
        "start": asdict(plan.start),
        "architecture": cache.key([tuple(array.shape) for array in saved_arrays]),
    }


def _run_epochs(
    trainer: Any,
    train_function: TrainFunction,
    blocks: Iterator[StepBlock],
    sampler: Sampler,
    state: TrainingState,
    callbacks: keras.callbacks.CallbackList,
) -> None:
    """Train and call `callbacks` as Keras's `fit` does, but from any step. The callbacks advance `state.step`."""
    from zoo.training.engine.trainer import LIKELIHOODS

    epoch_logs: dict[str, Any] = {}
    callbacks.on_train_begin()
    while state.step < state.total_steps and not (state.stopped_early or trainer.stop_training):
        epoch = state.step // state.steps_per_epoch
        epoch_start = epoch * state.steps_per_epoch
        trainer.reset_metrics()
        callbacks.on_epoch_begin(epoch)
        for block in blocks:
            callbacks.on_train_batch_begin(block.steps[0] - epoch_start)
            block_logs = train_function(block)
            if sampler.is_mining:
                sampler.observe(block.steps, block_logs.pop(LIKELIHOODS))
            last_logs = {
                name: float(keras.ops.convert_to_numpy(values)[len(block.steps) - 1])
                for name, values in block_logs.items()
            }
            callbacks.on_train_batch_end(block.steps[-1] - epoch_start, last_logs)
            if trainer.stop_training or block.steps.stop % state.steps_per_epoch == 0:
                break
        epoch_logs, state.epoch_logs = state.epoch_logs, {}
        callbacks.on_epoch_end(epoch, epoch_logs)
    callbacks.on_train_end(epoch_logs)


def _has_batch_hooks(callback: Any) -> bool:
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    stock = keras.callbacks.Callback
    return any(getattr(getattr(callback, name), "__func__", None) is not getattr(stock, name) for name in hooks)


@contextmanager
def _translate_errors(batch_size: int, hardware: Hardware) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            smaller = max(2, batch_size // 2)
            raise ZooError(f"Out of memory with a batch of {batch_size}. Try --batch-size {smaller}.") from error
        if hardware.backend.has_lost_a_worker(error):
            raise CheckFailed(
                f"Lost contact with another worker ({first_line(error)}). Start every worker again with --resume."
            ) from error
        raise
