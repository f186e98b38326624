"""What users say of a model that has no card."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypedDict

import numpy as np

from zoo import console
from zoo.errors import ZooError, as_list, listing, require_choice, require_switch
from zoo.models.inputs import RAW, checked_pixel_range
from zoo.names import normal_name, numbered_classes
from zoo.pretrained.preprocessing import Preprocessing, find_preprocessing
from zoo.resize import INTERPOLATIONS, MODES, Resize, Shape, image_shape
from zoo.store.card import OUTPUTS, Card
from zoo.tasks import MULTI_LABEL, SINGLE_LABEL, TASKS
from zoo.tasks.thresholds import Goal

_CHOICES: dict[str, Iterable[str]] = {
    "outputs": OUTPUTS,
    "resize": MODES,
    "interpolation": INTERPOLATIONS,
    "task": TASKS,
}


class Described(TypedDict, total=False):
    """The keywords that every function takes for a model without a card. `zoo.load` explains them."""

    input_shape: Shape | None
    pixel_range: tuple[float, float] | None
    preprocessing: str | None
    class_names: Sequence[str] | None
    outputs: Literal["logits", "probabilities"] | None
    resize: Literal["crop", "pad", "stretch"] | None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None
    antialias: bool | None
    task: str | None
    threshold: float | str | None


@dataclass(frozen=True)
class Description:
    input_shape: Shape | None = None
    pixel_range: tuple[float, float] | None = None
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] | None = None
    outputs: str | None = None
    resize: str | None = None
    interpolation: str | None = None
    antialias: bool | None = None
    task: str | None = None
    threshold: Goal | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Description:
        for name in keywords:
            require_choice("argument", name, [each.name for each in fields(cls)])
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, choices in _CHOICES.items():
            if name in given:
                require_choice(name, given[name], choices)
        require_switch("antialias", given.get("antialias", False))
        if "pixel_range" in given and "preprocessing" in given:
            raise ZooError("Pass either --pixel-range or --preprocessing: the preprocessing determines the range.")
        checks: dict[str, Any] = {
            "input_shape": image_shape,
            "pixel_range": checked_pixel_range,
            "preprocessing": find_preprocessing,
            "class_names": _names,
            "threshold": _fixed,
        }
        return cls(**given | {name: check(given[name]) for name, check in checks.items() if name in given})

    def __bool__(self) -> bool:
        return self != NOTHING

    @property
    def has_pixel_rule(self) -> bool:
        """Whether the user has stated how raw pixels become the model's input."""
        return bool(self.pixel_range or self.preprocessing)

    @property
    def scales_pixels(self) -> bool:
        if self.preprocessing:
            return not self.preprocessing.is_identity
        return self.pixel_range not in (None, RAW)

    def require_raw_pixels(self, reason: str) -> None:
        if self.scales_pixels:
            option = "preprocessing" if self.preprocessing else "pixel range"
            raise ZooError(f"{reason}, and takes pixels from 0 to 255. Leave out the {option}.")

    def log_default_resize(self, model_name: str) -> None:
        """Tell the user which resize rule a model without a card gets, unless they have stated one."""
        if self.antialias is None and self.interpolation is None:
            console.note(
                f"Resize  '{model_name}' has no card, so images are not antialiased, as in Keras's loaders. "
                "If it was trained with zoo.dataset or torchvision, pass --antialias (antialias=True)."
            )

    def applied_to(self, card: Card) -> Card:
        resize = replace(
            card.resize.with_mode(self.resize),
            interpolation=self.interpolation or card.resize.interpolation,
            antialias=card.resize.antialias if self.antialias is None else bool(self.antialias),
        )
        changed = replace(card, resize=resize, outputs=self.outputs or card.outputs)
        if self.class_names is not None:
            names = self.class_names
            if len(set(names)) != len(names) or len(names) != len(card.class_names):
                raise ZooError(f"The model needs {len(card.class_names)} different class names; got {listing(names)}.")
            changed = replace(changed, class_names=names, named=True)
        if self.task and self.task != card.task.name:
            if card.dataset:
                raise ZooError(f"The model was trained as {card.task}. For another task, fine-tune it.")
            changed = replace(changed, task=TASKS[self.task], thresholds=())
        if self.threshold:
            names, no_images = changed.class_names, np.zeros((0, len(card.class_names)))
            changed.task.require_goal(self.threshold, names)
            changed = replace(changed, thresholds=changed.task.thresholds(self.threshold, no_images, no_images, names))
        return (
            changed if replace(changed, named=card.named, outputs=card.outputs) == card else changed.without_results()
        )


NOTHING = Description()


def blank_card(classes: int, shape: Shape, several_sigmoids: bool = False) -> Card:
    """Return the card of a model from elsewhere, with the resize rule of `image_dataset_from_directory`."""
    return Card(
        numbered_classes(classes),
        Resize(*shape, mode="stretch", antialias=False),
        MULTI_LABEL if several_sigmoids else SINGLE_LABEL,
        named=False,
    )


def unknown_pixel_range(name: str) -> ZooError:
    return ZooError(
        f"'{name}' has no card and does not show the range of pixels that it was trained on. "
        "Give it with --pixel-range 0,1 or -1,1 or 0,255 (pixel_range=). If its inputs went through the "
        "preprocess_input of a keras.applications module, name the module: --preprocessing resnet50 (preprocessing=)."
    )


def _fixed(threshold: Any) -> Goal:
    if (goal := Goal.of(threshold)).aim != "fixed":
        raise ZooError(f"Choosing a threshold for {goal.aim} takes held-out images: pass it to train or finetune.")
    return goal


def _names(class_names: Any) -> tuple[str, ...]:
    if isinstance(class_names, Mapping | set):
        raise ZooError(f"class_names must be a list, in the order of the outputs; got {class_names!r:.40}.")
    return tuple(normal_name(str(name)) for name in as_list("class_names", class_names, "['cat', 'dog']"))
