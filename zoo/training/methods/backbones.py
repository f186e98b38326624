"""The frozen backbone that a fine-tuning run asks for, sized for its pictures."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from zoo.backends import hardware
from zoo.data.dataset import Split
from zoo.errors import ZooError
from zoo.lazy import keras
from zoo.models import copying, graph
from zoo.pretrained import applications, heads, hub, loading, many_layers, reshaping
from zoo.pretrained.catalog import is_pretrained
from zoo.pretrained.loading import ModelSource
from zoo.resize import OWN, Resize, Shape
from zoo.store.card import Card
from zoo.training.config import derived
from zoo.training.config.request import Request

_RGB_CHANNELS = 3


@dataclass(frozen=True)
class Backbone:
    network: keras.Model  # flat, and ending in a row of features
    card: Card  # the base's, with the rule by which this run resizes


def backbone_for(request: Request, train: Split) -> Backbone:
    sources = request.effort.bases if request.effort else (request.model,)
    band_count = _count_bands(train)
    first, *others = (_backbone(source, request, train, band_count) for source in sources)
    if band_count:
        for backbone in (first, *others):
            reshaping.spread_input_channels(backbone.network)
    card, network = first.card, first.network
    if others:
        network = _side_by_side([each.network for each in (first, *others)], card.resize.shape)
        card = replace(card, base=card.base | {"with": [each.card.base for each in others]})
    # Cropping, and ImageNet's extra zoom, would cut the edges off people's subjects.
    is_deliberate = card.resize.mode != "crop" or card.recipe.get("resize") == "crop"
    mode = request.recipe.resize or (card.resize.mode if is_deliberate else "stretch")
    resize = replace(card.resize, crop_fraction=1.0, mode=mode).for_training(train.images.value_range(train.rows))
    return Backbone(network, replace(card, resize=resize))


def _backbone(source: ModelSource, request: Request, train: Split, band_count: int | None) -> Backbone:
    said, size = request.description, request.recipe.size
    if is_pretrained(source):
        channels = said.input_shape[2] if said.input_shape else band_count or _RGB_CHANNELS
        sides = (size, size) if size else said.input_shape or _usual_shape(source, request, train.images.shape)
        base = loading.with_card(source, replace(said, input_shape=(sides[0], sides[1], channels)))
        return Backbone(heads.backbone_of(base.network, base.shape), base.card)
    suggested = (size, size, train.images.shape[2]) if size else None
    if preprocessed := applications.for_raw_pixels(source, said, size):
        source = preprocessed
    base = loading.with_card(source, said, results=False, suggested=suggested)
    resize = base.card.resize.with_shape((size or base.shape[0], size or base.shape[1], band_count or base.shape[2]))
    return Backbone(loading.backbone_of(base, resize.shape, plain=True), replace(base.card, resize=resize))


def _count_bands(train: Split) -> int | None:
    """Return the channel count of images that the decoder cannot convert to RGB, and None for all others."""
    try:
        train.images.load(int(train.rows[0]), Resize(1, 1, _RGB_CHANNELS, value_range=OWN))
    except ZooError:
        return train.images.shape[2]
    return None


def _usual_shape(source: ModelSource, request: Request, pictures: Shape) -> Shape:
    if request.effort:
        side = request.effort.size_for(round(math.sqrt(pictures[0] * pictures[1])), hardware.current().on_gpu)
    else:
        side = hub.find(source).config.resize.height
    return derived.shape_for_a_base(pictures, side, _RGB_CHANNELS)


def _side_by_side(networks: list[keras.Model], shape: Shape) -> keras.Model:
    """One flat model that shares the layers, but for those without weights, whose names may clash."""
    images = keras.Input(shape, name="images")
    copier = copying.Copier(
        lambda node, config: node.layer if node.layer.weights else copying.rebuilt(node.layer, config)
    )
    ends = [
        many_layers.marked_last(graph.run(graph.trace(each), images, copier), f"base_{number}")
        for number, each in enumerate(networks)
    ]
    joined = keras.layers.Concatenate(name="side_by_side")(ends)
    return keras.Model(images, joined, name="_and_".join(each.name for each in networks))
