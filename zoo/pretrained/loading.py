"""One way in for every model: catalog names, pretrained and published weights, files, and models in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from zoo import backends, console
from zoo.errors import ZooError, unknown
from zoo.files import PathLike, as_path, is_path
from zoo.lazy import keras
from zoo.models import evidence, graph, inputs, outputs, registry
from zoo.models.copying import Unfaithful
from zoo.models.portable import clone
from zoo.names import numbered_classes
from zoo.pretrained import heads, hub, keras_hub, reshaping, tensors
from zoo.pretrained.catalog import PUBLISHED, checkpoints, is_checkpoint, is_pretrained, published_path
from zoo.pretrained.description import NOTHING, RAW, Description, blank_card, unknown_pixel_range
from zoo.resize import Range, Shape, image_shape
from zoo.store import model_file
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel, attach, attached_card, standing_for
from zoo.tasks import TASKS, Task

type ModelSource = PathLike | keras.Model


def create(
    name: PathLike,
    *,
    weights: PathLike | None = None,
    input_shape: Shape | None = None,
    num_classes: int | None = None,
    **options: Any,
) -> keras.Model:
    """Build a catalog model, or the model of a checkpoint.

    Args:
        name: One of `list_models()`. Or a repository, such as "timm/resnet101.a1h_in1k", or a folder that holds a
            checkpoint: these bring their weights.
        weights: "imagenet", a repository or a folder. None starts from scratch.
        input_shape: (height, width, channels).
        num_classes: With weights, a count other than the checkpoint's gives a new head.
        **options: `pixel_range`, `include_top` and the family's own: see `help(zoo.models.NAME)`.

    Returns:
        An uncompiled `keras.Model` that takes pixels from 0 to 255, or those of `pixel_range`.
    """
    if weights is None and not is_checkpoint(name):
        return registry.family(name)(input_shape, num_classes, **options)
    shape = None if input_shape is None else image_shape(input_shape)
    found = hub.find(name, weights)
    build, checkpoint = found.family, found.config
    build.check(options)
    shape = shape or checkpoint.resize.shape
    count = len(checkpoint.class_names)
    with_head = bool(count) and num_classes in (None, count) and options.get("include_top", True)
    classes = (count or build.num_classes) if num_classes is None else num_classes
    path = found.tensors()
    with backends.current().without_random_values():
        model = build((*shape[:2], checkpoint.resize.channels), classes, **checkpoint.options | options)
    tensors.fill(model, path, found.pretrained, with_head=with_head)
    if shape[2] != checkpoint.resize.channels:
        model = reshaping.reshaped(model, inputs.input_shape(model), shape)
    names = checkpoint.class_names if with_head else numbered_classes(classes)
    named = names != numbered_classes(classes)
    return attach(model, Card(names, checkpoint.resize.with_shape(shape), named=named, base=found.credit()))


def load(
    model: ModelSource,
    *,
    num_classes: int | None = None,
    input_shape: Shape | None = None,
    pixel_range: tuple[float, float] | None = None,
    preprocessing: str | None = None,
    class_names: Sequence[str] | None = None,
    outputs: Literal["logits", "probabilities"] | None = None,
    resize: Literal["crop", "pad", "stretch"] | None = None,
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None,
    antialias: bool | None = None,
    task: str | None = None,
    threshold: float | str | None = None,
) -> keras.Model:
    """Open a model, to use it or to train it further.

    Args:
        model: A name from `zoo list`, a checkpoint's repository or folder, a .keras or .h5 file, or a `keras.Model`,
            which is left unchanged.
        num_classes: Gives it a new head with that many outputs.
        input_shape: Gives it another (height, width, channels), or fixes one that the model leaves open.
        pixel_range: The pixels that a model without a card was trained on, such as (0, 1), if it is not shown.
        preprocessing: Instead of `pixel_range`, the `keras.applications` module, such as "resnet50", whose
            `preprocess_input` was applied to its training images.
        class_names: The names of its outputs, in order.
        outputs: What it gives, if it ends in neither a softmax, a sigmoid nor plain logits.
        resize: How pictures are made to fit. The default is the card's rule, and without a card "stretch".
        interpolation: The resampling filter. The default is the card's, and without a card "bilinear".
        antialias: Whether downscaling is antialiased. The default is the card's, and without a card False, as in
            `keras.utils.image_dataset_from_directory`.
        task: "single_label" or "multi_label", for a new head or for a model that ends in logits.
        threshold: The probability from which a class is named, for two classes or several labels an image.

    Returns:
        A `keras.Model` that takes pixels from 0 to 255. The other functions of `zoo` remember what was said of it.
    """
    description = Description.of(
        {
            "input_shape": input_shape,
            "pixel_range": pixel_range,
            "preprocessing": preprocessing,
            "class_names": class_names,
            "outputs": outputs,
            "resize": resize,
            "interpolation": interpolation,
            "antialias": antialias,
            "task": task,
            "threshold": threshold,
        }
    )
    if is_pretrained(model) and task is None:
        network = create(model, weights="pretrained", input_shape=description.input_shape, num_classes=num_classes)
        return attach(network, with_card(network, replace(description, input_shape=None)).card)
    original, card = _open(create(model, weights="pretrained") if is_pretrained(model) else model)
    built_for = evidence.built_pixel_range(original, description.input_shape)
    if built_for:
        console.note(f"'{original.name}' was built for other pixels. The loaded model takes them from 0 to 255.")
    elif not (description or keras_hub.get_image_converter(original)) and num_classes is None:
        return original if card is None or original is model else attach(original, card)
    network, card, shape = _adapted(original, card, description)
    if num_classes is not None:
        known = card or blank_card(0, shape)
        renewed = with_new_head(
            CardedModel(network, replace(known, outputs=outputs or known.outputs)),
            num_classes,
            TASKS.get(str(task), known.task),
        )
        network, card = renewed.network, card and renewed.card
        description = replace(description, outputs=None)
    elif network is model or _shares_weights(network, original):
        try:
            network = clone(network, shape)
        except Unfaithful:  # then a new model is built around the same weights
            if network is model or built_for:  # any other is such a new model already
                network = reshaping.for_raw_pixels(original, shape, built_for or RAW)
    if card or replace(description, input_shape=None):
        attach(network, description.applied_to(card or _proved_card(network, shape)))
    return network


def with_card(
    source: ModelSource, description: Description = NOTHING, *, results: bool = True, suggested: Shape | None = None
) -> CardedModel:
    """The model and all that is needed to use it. What is not known, proved or described is asked for.

    A model in memory is not copied unless its size changes. For `results`, see `attached_card`.
    `suggested` fills in the sizes that the model leaves open.
    """
    if is_pretrained(source):
        source = create(source, weights="pretrained", input_shape=description.input_shape)
    original, stored_card = _open(source, results)
    network, card, shape = _adapted(original, stored_card, description, suggested)
    card = description.applied_to(card or _proved_card(network, shape))
    if not (stored_card or keras_hub.get_image_converter(original)):
        description.log_default_resize(original.name)
    return CardedModel(network, card)


def backbone_of(model: CardedModel, shape: Shape, *, plain: bool = False) -> keras.Model:
    """A copy of the model up to its features, for images of `shape`."""
    copy = reshaping.reshaped(model.network, model.shape, shape, plain=plain)
    return heads.backbone_of(copy, shape, classifies=bool(model.card.outputs))


def with_new_head(model: CardedModel, num_classes: int, task: Task) -> CardedModel:
    network, card = heads.with_head(backbone_of(model, model.shape), num_classes, task), model.card
    return CardedModel(
        network,
        Card(
            numbered_classes(max(2, num_classes)),
            card.resize,
            task,
            named=False,
            base=card.base,
            trained_on=card.trained_on,
        ),
    )


def _open(source: ModelSource, results: bool = True) -> tuple[keras.Model, Card | None]:
    if not is_path(source):
        return require_model(source), attached_card(source, results=results)
    path = _keras_path(source)
    network, card = model_file.read(path)
    if card and graph.is_graph(network):
        shape = card.resize.shape
        if inputs.input_shape(network, shape) != shape or outputs.class_count(network, shape) != len(card.class_names):
            raise ZooError(f"The card in '{path}' does not fit the model's input or outputs. Save the model again.")
    return network, card


def _adapted(
    network: keras.Model, card: Card | None, said: Description, suggested: Shape | None = None
) -> tuple[keras.Model, Card | None, Shape]:
    """The network for raw pixels of the described shape, its card if its pixel range is known, and that shape."""
    if not card and keras_hub.get_image_converter(network):
        said.require_raw_pixels(f"'{network.name}' has a KerasHub preprocessor")
        network, resize = keras_hub.apply_image_converter(network, said.input_shape or suggested)
        card = replace(_card_of_outputs(network, resize.shape), resize=resize)
    shape = card.resize.shape if card else inputs.input_shape(network, said.input_shape or suggested)
    if built_for := evidence.built_pixel_range(network, shape):
        if said.preprocessing:
            raise ZooError(f"'{network.name}' was built with a pixel_range, which is applied. Leave out preprocessing.")
        if said.pixel_range and not np.allclose(said.pixel_range, built_for):
            raise ZooError(
                f"'{network.name}' was built for pixels from {built_for[0]:g} to {built_for[1]:g}, not from "
                f"{said.pixel_range[0]:g} to {said.pixel_range[1]:g}. Give the model and its data the same pixel_range."
            )
        network = standing_for(network, _without_its_range(network, shape, built_for))
        card = card or _card_of_outputs(network, shape)
    elif card:
        said.require_raw_pixels("This model has a card")
    elif said.preprocessing:
        card = _card_of_outputs(network, shape)
        if said.scales_pixels:
            network = said.preprocessing.prepend_to(network, shape)
    elif said.pixel_range:
        card = _card_of_outputs(network, shape)
        if said.scales_pixels:
            if evidence.takes_raw_pixels(network, shape, graph.trace(network, shape, unfold=True)):
                said.require_raw_pixels(f"'{network.name}' scales its own input")
            network = reshaping.for_raw_pixels(network, shape, said.pixel_range)
    wanted = said.input_shape or shape
    if wanted != shape:
        card = card and replace(card.without_results(), resize=card.resize.with_shape(wanted))
    if wanted != shape or (said.input_shape and None in (inputs.declared_shape(network) or ())):
        network = reshaping.reshaped(network, shape, wanted)
    return network, card, wanted


def _without_its_range(network: keras.Model, shape: Shape, built_for: Range) -> keras.Model:
    """The same weights, for raw pixels: where it can be, the very model that the builder makes by default."""
    first, *rest = graph.trace(network, shape)
    is_plain = graph.is_flat(network) and all(node.training is None for node in rest)
    is_bypassed = any(each is first.inputs[0] for node in rest for each in node.inputs)
    if first.layer.name != inputs.TO_RAW_PIXELS or is_bypassed or not is_plain:
        return reshaping.for_raw_pixels(network, shape, built_for)
    images = keras.Input(shape, name="images")
    output = graph.run(rest, images, lambda node, *args, **kwargs: node.layer(*args, **kwargs))
    return keras.Model(images, output, name=network.name)


def _shares_weights(network: keras.Model, original: keras.Model) -> bool:
    return network is not original and not set(map(id, original.weights)).isdisjoint(map(id, network.weights))


def _proved_card(network: keras.Model, shape: Shape) -> Card:
    card = _card_of_outputs(network, shape)
    if not evidence.takes_raw_pixels(network, shape, graph.trace(network, shape, unfold=True)):
        raise unknown_pixel_range(network.name)
    return card


def _card_of_outputs(network: keras.Model, shape: Shape) -> Card:
    """A backbone that ends in a feature map has no classes."""
    if not outputs.is_row(sizes := outputs.output_shape(network, shape)):
        return blank_card(0, shape)
    count = outputs.count_in_row(network.name, sizes)
    sigmoids = outputs.proved_kind(network, shape, graph.trace(network, shape, unfold=True)) == "sigmoid"
    return blank_card(max(2, count), shape, sigmoids and count > 1)


def require_model(model: object) -> keras.Model:
    if not isinstance(model, keras.Model):
        raise ZooError(f"The model must be a name, a file or a keras.Model; got a {type(model).__name__}.")
    return model


def model_path(model: PathLike) -> Path:
    """The file of a published model's name or of a path."""
    if isinstance(model, str) and model in PUBLISHED:
        return published_path(model)
    path = as_path("The model", model)
    if not path.exists() and not path.suffix and len(path.parts) <= 1:
        if str(model) in registry.catalog():
            raise ZooError(f"{model} has no trained weights. Train it first: zoo train DATA --model {model}")
        raise unknown("model or file", str(model), [*PUBLISHED, *checkpoints()])
    return path


def check_source(model: PathLike) -> None:
    """Refuse a misspelt name, an unknown architecture or a damaged file at once, without importing Keras."""
    if model in checkpoints():
        return
    if is_checkpoint(model):
        hub.find(model)
    else:
        model_file.read_card(_keras_path(model))


def card_of(model: ModelSource) -> Card | None:
    """Without opening its network."""
    if not is_path(model):
        return attached_card(model, results=False)
    return None if is_pretrained(model) else model_file.read_card(_keras_path(model))


def _keras_path(model: PathLike) -> Path:
    path = model_path(model)
    if path.suffix.lower() in (".tflite", ".onnx") or (path / "saved_model.pb").exists():
        raise ZooError(f"'{path}' is an export, which only predict and evaluate take. Give its .keras or .h5 file.")
    return path


def require_classifier(model: ModelSource) -> None:
    if not is_pretrained(model):
        return
    listed = checkpoints().get(model) if isinstance(model, str) else None
    if not (listed.classifier if listed else hub.find(model).config.class_names):
        raise ZooError(f"{model} is published without a classifier. Give it one: zoo finetune DATA --base {model}")
