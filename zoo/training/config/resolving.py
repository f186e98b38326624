"""From a recipe with gaps to every setting that the training loop needs."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from zoo.backends.base import Hardware
from zoo.data.dataset import Split
from zoo.lazy import keras
from zoo.models import graph, registry
from zoo.models.layer_table import layer_table
from zoo.store.carded_model import CardedModel
from zoo.training.config.derived import usual_epochs
from zoo.training.config.recipe import Augment, Recipe

GENTLE = 0.2  # the share of the usual rates that trained weights get
_VALUES_PER_PIXEL = 256
# Label smoothing gives every class a target of smoothing / class_count on every image. Times the class's weight, that
# must stay well below 1, or a rare class is predicted for every image.
_MAX_WEIGHTED_SMOOTHING = 0.25
_WORK_ON_A_CPU, _WORK_PER_VALUE = 2.5e13, 50  # in multiply-adds: moving a value through memory costs many


@dataclass(frozen=True)
class Config:
    """The fields of `Recipe` that shape the loop, none left open."""

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: str = "adamw"
    adam_rate: float = 0.0  # only Muon has one
    momentum: float = 0.9
    schedule: str = "linear"
    warmup: float = 0.1
    hold: float = 0.0
    weight_decay: float = 0.05
    label_smoothing: float = 0.0
    first_layer_rate: float = 1.0
    freeze_norm: bool = False
    muon_dense: bool = False
    augment: Augment = Augment()  # noqa: RUF009  (it is frozen)
    grow: tuple[float, ...] = ()
    skip: float = 0.0
    patience: int = 0  # never stop early, and keep the last epoch
    seed: int = 0
    boosts: tuple[float, ...] = ()  # class weights, whose logarithms the loss subtracts from the logits

    def as_dict(self) -> dict[str, Any]:
        """In a recipe's terms."""
        settings = {name: value for name, value in asdict(self).items() if name != "boosts"}
        return settings | {"adam_rate": self.adam_rate or None, "patience": self.patience or None}


def resolve(recipe: Recipe, model: CardedModel, train: Split, hardware: Hardware, trained: bool) -> Config:
    """`trained` says that the model's weights are worth keeping, so it gets gentler rates."""
    stated = {each.name: value for each in fields(Config) if (value := getattr(recipe, each.name, None)) is not None}
    images, boosts = len(train), train.task.boosts(train.counts(len(model.card.class_names)), recipe.class_weight)
    # Calibration removes the class weights from the head's bias again. A trained head would have to learn them first.
    head = model.scalable_head
    if boosts is not None and head and head.use_bias and not trained:
        stated["boosts"] = tuple(boosts.tolist())
    attends = any(isinstance(each, keras.layers.MultiHeadAttention) for each in graph.all_layers(model.network))
    if recipe.fine_tunes:
        return Config(**_for_a_backbone(model, attends, stated["epochs"], hardware) | stated)
    family = registry.training_defaults(model.network)
    suits_muon = _has_filters_to_train(model.network) and not trained and (family.attention_suits_muon or not attends)
    usual: dict[str, Any] = {
        "epochs": usual_epochs(images, model.shape[2]),
        "batch_size": _batch_size(model, images, hardware),
        "optimizer": "muon" if suits_muon else "adamw",
        "label_smoothing": _get_default_label_smoothing(model, boosts),
    } | stated
    share, delicate = GENTLE if trained else 1.0, attends and model.network.count_params() > 10**6  # a transformer
    rates: dict[str, Any] = {"learning_rate": (3e-4 if delicate else 2e-3) * share}
    if usual["optimizer"] == "sgd":
        rates = {"learning_rate": 0.05 * share, "weight_decay": 0.005}
    elif usual["optimizer"] == "muon":
        rates = dict(family.muon)
        rate = rates["learning_rate"] * math.sqrt(min(usual["batch_size"], images) / 256) * share
        rates |= {"learning_rate": round(rate, 3), "adam_rate": rates["adam_rate"] * share}
    return Config(**rates | usual)


def _get_default_label_smoothing(model: CardedModel, class_weights: np.ndarray | None) -> float:
    """Return the task's label smoothing, reduced for very rare classes, or 0 if calibration could not undo it."""
    if not model.scalable_head:
        return 0.0
    if class_weights is None:
        return model.card.task.label_smoothing
    max_smoothing = _MAX_WEIGHTED_SMOOTHING * len(class_weights) / float(class_weights.max())
    return min(model.card.task.label_smoothing, round(max_smoothing, 4))


def _batch_size(model: CardedModel, images: int, hardware: Hardware) -> int:
    size = 256 if images >= 40_000 else 128 if images >= 4000 else 64 if images >= 1000 else 32
    if not hardware.on_gpu:
        return max(2 * hardware.replicas, min(size, 2**22 // model.card.resize.area))
    # As large as still leaves 40 steps an epoch.
    return min(max(size, min(1024, 2 ** int(math.log2(max(2, images / 40))))), _most_on_gpus(model, hardware))


def _most_on_gpus(model: CardedModel, hardware: Hardware) -> int:
    """The images whose activations, which the backward pass needs, leave room for the weights and the dataset."""
    values = max(_values(model), _VALUES_PER_PIXEL * model.card.resize.area)  # for layers that cannot be looked into
    per_image = values * (8 if hardware.precision == "float32" else 4)  # twice their size, for the gradients
    return hardware.replicas * 2 ** int(math.log2(max(2, 0.6 * hardware.memory / per_image)))


def _values(model: CardedModel) -> int:
    """How many the layers give for one image."""
    return sum(math.prod(side or 1 for side in each.shape[1:]) for node in model.nodes for each in node.outputs)


def affordable_epochs(model: CardedModel, images: int) -> int:
    """As many as two cores get through in about five minutes. They are counted, not timed, so a run repeats."""
    work = sum(row.multiply_adds for row in layer_table(model.nodes)) + _WORK_PER_VALUE * _values(model)
    return max(1, round(_WORK_ON_A_CPU / (work * images)))


def _has_filters_to_train(network: keras.Model) -> bool:
    return any(isinstance(layer, keras.layers.Conv2D) and layer.trainable for layer in graph.all_layers(network))


def _for_a_backbone(model: CardedModel, attends: bool, epochs: int, hardware: Hardware) -> dict[str, Any]:
    """Small steps, with layer-wise decay, and with batch norm's statistics left as they were learned."""
    # Past the usual sizes, memory per image grows with the area, and for attention with its square.
    growth = max(1, model.card.resize.area / 256**2) ** (2 if attends else 1)
    return {
        "batch_size": min(32, _most_on_gpus(model, hardware)) if hardware.on_gpu else max(2, int(32 / growth)),
        "learning_rate": 3e-5 if attends else 5e-4,
        "adam_rate": 2e-4,
        "schedule": "cosine",
        "weight_decay": 0.01,
        "first_layer_rate": 0.2,
        "freeze_norm": True,
        "patience": epochs,  # never stops early, but keeps the best epoch
    }
