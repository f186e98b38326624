"""Training every weight of a new model, or going on with a given one."""

from __future__ import annotations

from zoo.pretrained.hub import log_license
from zoo.training.config.request import Request
from zoo.training.engine import loop
from zoo.training.job import Job
from zoo.training.methods.calibration import calibrate_and_evaluate
from zoo.training.methods.preparing import prepare
from zoo.training.run import Run


def train_model(request: Request, job: Job) -> Run:
    plan = prepare(request, job)
    log_license(plan.model.card.base)
    return calibrate_and_evaluate(plan, loop.fit(plan, job), job, request.recipe)
