"""Turns a family's body function into a public builder, and finds builders by name."""

from __future__ import annotations

import bisect
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.data_format import use_channels_last
from zoo.errors import ZooError, require_choice, require_switch, require_whole
from zoo.lazy import keras
from zoo.models.blocks import Body, ShrunkToNothing, activation_name, usual_stride
from zoo.models.inputs import RAW, as_raw_pixels, checked_pixel_range
from zoo.models.near_linear import start_near_linear
from zoo.models.pretrained import Pretrained
from zoo.resize import MAX_INPUT_SIDE, Range, Shape, image_shape

HEAD = "predictions"
MAX_CLASSES = 100_000
SMALL_IMAGES = ((32, 32, 3), 10)
IMAGENET = ((224, 224, 3), 1000)

_families: dict[str, Family] = {}


@dataclass(frozen=True)
class Training:
    """What suits a family's models, where a recipe does not say."""

    options: Callable[[Shape, int, str], dict[str, Any]] = lambda shape, classes, device: {}
    adapt: Callable[[Any, np.ndarray], None] | None = None  # fits a new model to a batch of its training images
    muon: Mapping[str, float] = field(  # the rate is for a batch of 256
        default_factory=lambda: {"learning_rate": 0.055, "adam_rate": 0.002, "momentum": 0.8, "warmup": 0.05}
    )
    attention_suits_muon: bool = False


# After batch norm, the weights that Adam has are of the order of 1, and need large steps.
NORMED = Training(muon={"learning_rate": 0.08, "adam_rate": 0.02, "momentum": 0.8, "warmup": 0.05})
MOBILE = replace(NORMED, adapt=start_near_linear)
TRANSFORMER = Training(
    muon={"learning_rate": 0.02, "adam_rate": 0.001, "momentum": 0.9, "warmup": 0.1}, attention_suits_muon=True
)


class Family:
    """A design, its published weights and its training defaults. Calling it builds a model, with input and head."""

    def __init__(
        self,
        defaults: tuple[Shape, int],
        name: str,
        doc: str,
        body: Callable[..., Body],
        pretrained: Pretrained | None = None,
        training: Training | None = None,
    ) -> None:
        self.body, self.name, self.pretrained, self.training = body, name, pretrained, training or Training()
        self.input_shape, self.num_classes = defaults
        self.summary = doc.partition("\n")[0]
        options = list(inspect.signature(body).parameters.values())[1:]
        self.options = {option.name: option.default for option in options}
        shared = list(inspect.signature(self.__call__).parameters.values())[:-1]
        self.__doc__, self.__name__, self.__signature__ = doc, name, inspect.Signature(shared + options)

    @use_channels_last()
    def __call__(
        self,
        input_shape: Shape | None = None,
        num_classes: int | None = None,
        *,
        include_top: bool = True,
        classifier_activation: str | None = "softmax",
        pixel_range: Range = RAW,
        **options: Any,
    ) -> keras.Model:
        shape = self.input_shape if input_shape is None else image_shape(input_shape)
        if "weights" in options:
            raise ZooError(f"Pretrained weights come through zoo.create({self.name!r}, weights=...).")
        self.check(options | {"include_top": include_top})
        images = keras.Input(shape, name="images")
        try:
            body = self.body(as_raw_pixels(images, checked_pixel_range(pixel_range)), **options)
        except ShrunkToNothing as error:
            side = self._smallest_side(shape, options)
            raise ZooError(
                f"{self.name} would shrink a {shape[0]}×{shape[1]} image to nothing at layer '{error}'. "
                f"The smallest input that works with these options is {side}×{side}."
            ) from None
        if not include_top:
            return keras.Model(images, body.feature_map, name=self.name)
        classes = self.num_classes if num_classes is None else num_classes
        outputs = head(classes, classifier_activation, **body.head_options)(body.features)
        return keras.Model(images, outputs, name=self.name)

    def check(self, options: dict[str, Any], *, shared: bool = True) -> None:
        """`shared` also allows the arguments that every builder takes."""
        parameters = self.__signature__.parameters
        for option, value in options.items():
            require_choice(f"{self.name} option", option, parameters if shared else self.options)
            if isinstance(parameters[option].default, bool):
                require_switch(option, value)

    def options_for(self, shape: Shape, classes: int, device: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those to train it with. On a CPU, small images get twice their usual stride, for a quarter of the work."""
        options = dict(given) or self.training.options(shape, classes, device)
        if device == "cpu" and "output_stride" in self.options and usual_stride(shape) < 32:
            return {"output_stride": 2 * usual_stride(shape)} | options
        return options

    def _smallest_side(self, shape: Shape, options: dict[str, Any]) -> int:
        def works(side: int) -> bool:
            try:
                self.body(keras.Input((side, side, shape[2])), **options)
            except ShrunkToNothing:
                return False
            return True

        failing = min(shape[:2])
        while failing < MAX_INPUT_SIDE and not works(2 * failing):
            failing *= 2
        return failing + bisect.bisect_left(range(failing, 2 * failing), True, key=works)


def require_class_count(num_classes: int) -> None:
    require_whole("num_classes", num_classes)
    if num_classes > MAX_CLASSES:
        raise ZooError(f"{num_classes:,} classes is past the limit of {MAX_CLASSES:,}.")


def head(num_classes: int, activation: str | None = "softmax", **options: Any) -> keras.layers.Dense:
    require_class_count(num_classes)
    if num_classes == 1 and activation == "softmax":
        activation = "sigmoid"  # a softmax over one output is always 1
    return keras.layers.Dense(int(num_classes), activation_name(activation), name=HEAD, **options)


def register(defaults: tuple[Shape, int], **declared: Any) -> Callable[[Callable[..., Body]], Callable[..., Body]]:
    """Put `body(images, *, options...)` in the catalog, with its default input shape and class count.

    `declared` is the family's `pretrained` and `training`.
    """

    def add(body: Callable[..., Body]) -> Callable[..., Body]:
        register_variant(defaults, body.__name__, body.__doc__ or "", body, **declared)
        return body

    return add


def register_variant(
    defaults: tuple[Shape, int], name: str, doc: str, body: Callable[..., Body], **declared: Any
) -> None:
    """The same for a `functools.partial` of a family's body, which has no name of its own."""
    _families[name] = Family(defaults, name, doc, body, **declared)


@functools.cache
def _import_families() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
        importlib.import_module(f"zoo.models.families.{module.name}")


def catalog() -> dict[str, Family]:
    _import_families()
    return dict(sorted(_families.items()))


def list_models() -> list[str]:
    """The names that `zoo.create` takes."""
    return list(catalog())


def family(name: object) -> Family:
    require_choice("model", name, catalog())
    return _families[str(name)]


def for_architecture(architecture: str) -> Family | None:
    """What builds the checkpoints whose config gives this name. One that is not in the catalog keeps that name."""
    published = [(each, each.pretrained) for each in catalog().values() if each.pretrained]
    exact = [each for each, weights in published if weights.architecture == architecture]
    if len(exact) == 1:
        return exact[0]
    for each, weights in published:
        if body := weights.relatives.get(architecture):
            return Family(
                (each.input_shape, each.num_classes), architecture, each.summary, body, weights, each.training
            )
    return None


def training_defaults(network: keras.Model) -> Training:
    """A family gives its models its name, which stays with them in copies and files."""
    found = catalog().get(network.name) or for_architecture(network.name)
    return found.training if found else Training()
