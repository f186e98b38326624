"""The networks of `keras.applications`, most of which leave their `preprocess_input` to the caller."""

from __future__ import annotations

from zoo import console
from zoo.lazy import keras
from zoo.models import inputs
from zoo.pretrained import keras_hub
from zoo.pretrained.description import Description
from zoo.pretrained.preprocessing import find_preprocessing
from zoo.resize import Resize
from zoo.store.card import Card
from zoo.store.carded_model import attach, attached_card

# From how Keras begins a model's name to its module. The first that fits is taken.
_MODULES = {
    **{f"resnet{depth}v2": "resnet_v2" for depth in (50, 101, 152)},
    **{f"resnet{depth}": "resnet" for depth in (50, 101, 152)},
    **{name: name for name in ("vgg16", "vgg19", "densenet", "xception", "inception_v3", "inception_resnet_v2")},
    "mobilenetv2_": "mobilenet_v2",
    "mobilenet_0.": "mobilenet",
    "mobilenet_1.": "mobilenet",
    "nasnet": "nasnet",
}
_USUAL_SIDE = 224


def for_raw_pixels(model: object, said: Description, size: int | None) -> keras.Model | None:
    """Such a network behind its own preprocessing, unless `said` states another. The weights are shared."""
    if not isinstance(model, keras.Model) or said.has_pixel_rule or attached_card(model, results=False):
        return None
    if keras_hub.get_image_converter(model):
        return None
    module = next((module for start, module in _MODULES.items() if model.name.startswith(start)), None)
    if module is None or any(isinstance(layer, keras.layers.Rescaling) for layer in model.layers[:3]):
        return None
    shape = inputs.input_shape(model, said.input_shape or (size or _USUAL_SIDE, size or _USUAL_SIDE, 3))
    if shape[2] != 3:
        return None
    network = find_preprocessing(module).prepend_to(model, shape)
    console.note(
        f"Pixels  go through keras.applications.{module}.preprocess_input. For another rule, give pixel_range."
    )
    return attach(network, Card((), Resize(*shape, mode="stretch"), named=False))
