"""From a request to a model that is ready for the loop."""

from __future__ import annotations

from dataclasses import replace

from zoo import console
from zoo.batching import evenly_spaced
from zoo.errors import ZooError
from zoo.files import is_path
from zoo.inference.keras_runtime import KerasRuntime
from zoo.lazy import keras
from zoo.models import evidence, graph, inputs, outputs, registry
from zoo.pretrained import loading
from zoo.pretrained.description import RAW, Description
from zoo.resize import Resize, Shape
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel, attached_card
from zoo.training.config import derived
from zoo.training.config.request import Request
from zoo.training.config.resolving import affordable_epochs, resolve
from zoo.training.engine.loop import Plan, Start, seeded
from zoo.training.job import Job
from zoo.training.methods.head_reuse import rate_boosts


def prepare(request: Request, job: Job) -> Plan:
    recipe, train, dataset = request.recipe, job.data.train, job.data.dataset
    with seeded(recipe.seed):
        earlier = _model_for(request, job)
    names, known = dataset.class_names, earlier.card
    if (count := outputs.class_count(earlier.network, earlier.shape)) != len(names):
        raise ZooError(
            f"The model has {count} outputs, but {dataset.name} has {len(names)} classes. "
            f"Build it with num_classes={len(names)}, or get a new head with zoo.load(model, num_classes={len(names)})."
        )
    job.require_output_space(earlier.network)
    # Once a run has trained a model in place, only its checkpoint knows how that model began.
    recorded = job.checkpoint.recorded() if job.checkpoint else {}
    resize = known.resize.with_mode(recipe.resize or recorded.get("resize"))
    resize = resize.for_training(train.images.value_range(train.rows))
    options = {"model": recipe.model} | (known.recipe if request.family else {})
    model = CardedModel(
        earlier.network,
        Card(
            names,
            resize,
            dataset.task,
            outputs=known.outputs,
            recipe=options,
            base=known.base,
            trained_on=known.trained_on,
        ),
    )
    trained = evidence.is_trained(model.network, model.nodes)
    if model.proved_kind is None and not (known.outputs or trained) and count > 2:
        model = CardedModel(model.network, replace(model.card, outputs="logits"))  # which training makes of them
    runtime = KerasRuntime(model)
    if "start" in recorded:
        start = Start(**recorded["start"])
    else:
        start = Start(trained, list(rate_boosts(model, runtime, known.class_names, train).items()) if trained else [])
    if not start.trained and (adapt := registry.training_defaults(model.network).adapt):
        adapt(model.network, train.reader(resize)(evenly_spaced(len(train), max(2, 2**18 // resize.area))))
    config = resolve(recipe, model, train, job.hardware, start.trained)
    is_budgeted = request.family and recipe.epochs is None and not job.hardware.on_gpu
    if is_budgeted and (fewer := affordable_epochs(model, len(train))) < config.epochs:
        console.note(f"Epochs  {fewer}, to suit a CPU. --epochs {config.epochs} would train this model better.")
        config = replace(config, epochs=fewer)
    console.note(
        f"Model   {model.network.name}, {model.network.count_params():,} parameters, "
        f"{'×'.join(map(str, model.shape))} input; "
        f"{config.optimizer}, rate {config.learning_rate:g}, batch {min(config.batch_size, len(train))}"
    )
    return Plan(model, runtime, config, start)


def _model_for(request: Request, job: Job) -> CardedModel:
    recipe, names, task = request.recipe, job.data.dataset.class_names, job.data.dataset.task
    shape = derived.input_shape(job.data, recipe, job.hardware)
    if family := request.family:
        options = family.options_for(shape, len(names), job.hardware.device, recipe.model_options)
        network = family(shape, len(names), classifier_activation=task.activation, **options)
        return CardedModel(network, Card(names, Resize(*shape, mode="stretch"), recipe={"model_options": options}))
    if is_path(request.model):
        said = replace(request.description, input_shape=shape) if recipe.size else request.description
        model = loading.with_card(request.model, said)
        fits = len(model.card.class_names) == len(names) and (model.card.task == task or not model.card.dataset)
        fits = fits and not (model.proved_kind == "softmax" != task.activation)
        return model if fits else loading.with_new_head(model, len(names), task)
    model = _in_memory(request.model, request.description, shape)
    if recipe.size and model.shape[:2] != shape[:2]:
        raise ZooError(f"size is {recipe.size}, but the model takes {model.shape[0]}×{model.shape[1]} images.")
    return model


def _in_memory(network: keras.Model, description: Description, suggested: Shape) -> CardedModel:
    """The user's own model. One that has learned nothing yet takes whatever pictures it is given."""
    if attached_card(network, results=False):
        return loading.with_card(network, description)
    shape = inputs.input_shape(network, description.input_shape or suggested)
    outputs.output_shape(network, shape)  # builds it
    if not any(map(evidence.has_learned, graph.all_layers(network))):
        built_for = evidence.built_pixel_range(network, shape) or RAW
        if not description.has_pixel_rule:
            description = replace(description, pixel_range=built_for)
        if description.antialias is None:
            description = replace(description, antialias=True)
    return loading.with_card(network, replace(description, input_shape=None), suggested=shape)
