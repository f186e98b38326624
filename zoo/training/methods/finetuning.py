"""Fine-tuning: solve for a head on a frozen backbone, then, if asked, train the backbone too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from zoo import console
from zoo.errors import listing
from zoo.inference.keras_runtime import KerasRuntime
from zoo.inference.scoring import score
from zoo.tasks.score import Score
from zoo.training.config.request import Request
from zoo.training.config.resolving import resolve
from zoo.training.engine import loop
from zoo.training.job import Job
from zoo.training.methods import solved_head
from zoo.training.methods.calibration import calibrate_and_evaluate
from zoo.training.run import Run

_FOR_THE_BACKBONE = ("batch_size", "optimizer", "learning_rate", "schedule", "weight_decay", "patience")
_WIDE_GAP = 0.1


def finetune_model(request: Request, job: Job) -> Run:
    recipe, test = request.recipe, job.data.test
    if not recipe.epochs and (idle := [name for name in _FOR_THE_BACKBONE if getattr(recipe, name) is not None]):
        console.note(f"Without --epochs only the head is solved for, so these have no effect: {listing(idle)}.")
    distinct = job.data.train.subset(np.sort(np.unique(job.data.train.digests, return_index=True)[1]))
    solved = solved_head.solve(
        request, distinct, job.data.dataset.class_names, job.hardware, check_backbone=job.require_output_space
    )
    model = solved.model
    if not recipe.epochs:
        result = solved.score(test)
        if not solved.includes_seen_images:  # which would explain a gap by themselves
            _explain_gap(solved.cross_validated, result)
        return Run(model.network, result, model.card)
    validation, frozen_weights = job.data.require_validation("Training the backbone"), model.network.get_weights()
    before = solved.score(validation).value
    plan = loop.Plan(model, KerasRuntime(model), resolve(recipe, model, job.data.train, job.hardware, trained=True))
    card = loop.fit(plan, job)
    after = score(plan.runtime, validation).value
    verdict = "kept" if after > before else "no better, so the frozen one is kept"
    console.note(f"Training the backbone took {validation.name} from {before:.1%} to {after:.1%}: {verdict}.")
    if after <= before:
        model.network.set_weights(frozen_weights)
        return Run(model.network, solved.score(test), replace(card, metrics=model.card.metrics))
    return calibrate_and_evaluate(plan, replace(card, metrics=card.metrics | {"body_trained": True}), job, recipe)


def _explain_gap(cross_validated: Score | None, result: Score) -> None:
    if (
        cross_validated
        and cross_validated.value - result.value > _WIDE_GAP
        and cross_validated.interval[0] > result.interval[1]
    ):
        console.note(
            f"Split '{result.split}' scores {result.value:.1%}, far below cross-validation. Either its pictures were "
            "taken in other conditions, or the training pictures come in series that were not recognised: "
            "state those with --group-key or --group-pattern. Believe the lower figure."
        )
