"""What a run is asked to do, checked before any data is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from zoo.errors import ZooError, unknown
from zoo.files import is_path
from zoo.models import registry
from zoo.pretrained import loading
from zoo.pretrained.catalog import PUBLISHED, is_pretrained
from zoo.pretrained.description import Description
from zoo.pretrained.loading import ModelSource
from zoo.resize import Shape
from zoo.store.card import Card
from zoo.training.config.efforts import EFFORTS, Effort
from zoo.training.config.recipe import Augment, Recipe

DEFAULT_MODEL = "sprintnet"
_DESCRIBING = ("input_shape", "pixel_range", "preprocessing", "interpolation", "antialias", "outputs")


class Settings(TypedDict, total=False):
    """The keywords that override a recipe. `Recipe` and `Augment` explain theirs, and `zoo.load` the last six."""

    label_key: str | None
    label_pattern: str | None
    image_key: str | None
    group_key: str | None
    group_pattern: str | None
    effort: Literal["fast", "default", "best"] | None
    class_weight: Literal["balanced", "none"] | None
    size: int | None
    resize: Literal["crop", "pad", "stretch"] | None
    model_options: Mapping[str, Any] | None
    epochs: int | None
    batch_size: int | None
    optimizer: Literal["muon", "adamw", "sgd"] | None
    learning_rate: float | None
    adam_rate: float | None
    momentum: float | None
    schedule: Literal["linear", "cosine", "step", "constant"] | None
    warmup: float | None
    hold: float | None
    weight_decay: float | None
    label_smoothing: float | None
    first_layer_rate: float | None
    freeze_norm: bool | None
    muon_dense: bool | None
    augment: Augment | None
    flip: bool | Literal["auto"] | None
    shift: int | None
    crop: float | None
    cutout: int | None
    mixup: float | None
    vertical_flip: bool | Literal["auto"] | None
    quarter_turns: bool | Literal["auto"] | None
    rotate: float | None
    brightness: float | None
    contrast: float | None
    saturation: float | None
    hue: float | None
    grow: Sequence[float] | None
    skip: float | None
    validation: float | None
    patience: int | None
    threshold: float | str | None
    tta: bool | None
    seed: int | None
    expected_accuracy: float | None
    expected_spread: float | None
    input_shape: Shape | None
    pixel_range: tuple[float, float] | None
    preprocessing: str | None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None
    antialias: bool | None
    outputs: Literal["logits", "probabilities"] | None


@dataclass(frozen=True)
class Request:
    recipe: Recipe  # with the user's settings in it
    model: Any  # a name, a path or a keras.Model: to train or, if the recipe has a base, to fine-tune
    description: Description

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        settings: Mapping[str, Any],
        model: ModelSource | None = None,
        base: ModelSource | None = None,
    ) -> Request:
        if model is not None and (base is not None or settings.get("effort") is not None):
            raise ZooError("Give either a model to train or a base to fine-tune.")
        role, source = ("model", model) if base is None else ("base", base)
        if source is not None:
            recipe = recipe.overridden({role: str(source) if is_path(source) else loading.require_model(source).name})
        recipe = recipe.overridden({name: value for name, value in settings.items() if name not in _DESCRIBING})
        recipe = recipe.filled(epochs=0) if recipe.fine_tunes else recipe.filled(model=DEFAULT_MODEL)
        named = source is None or is_path(source)
        description = Description.of({name: settings.get(name) for name in _DESCRIBING})
        by_name = recipe.base or recipe.model or EFFORTS[str(recipe.effort)].bases[0]
        request = cls(recipe, by_name if named else source, description)
        request._check()
        return request

    @property
    def family(self) -> registry.Family | None:
        """That of a model which is still to be built."""
        return (
            registry.catalog().get(self.model) if isinstance(self.model, str) and not self.recipe.fine_tunes else None
        )

    @property
    def effort(self) -> Effort | None:
        """None if a base was named in its place."""
        return None if self.recipe.base or not self.recipe.effort else EFFORTS[self.recipe.effort]

    @property
    def name(self) -> str:
        return Path(self.model).stem if is_path(self.model) else self.model.name

    @property
    def earlier_cards(self) -> list[Card]:
        """That of the model which the run starts from, if it has one."""
        return [card] if not self.family and (card := loading.card_of(self.model)) else []

    def _check(self) -> None:
        if self.family:
            self.family.check(dict(self.recipe.model_options), shared=False)
            if self.description:
                raise ZooError("--pixel-range and its like describe a model file. Name one with --model or --base.")
        elif self.recipe.model_options:
            raise ZooError("Model options apply to catalog models only, not to a model that is already built.")
        elif is_path(self.model):
            known = self.model in PUBLISHED or is_pretrained(self.model)
            if not (self.recipe.fine_tunes or known or Path(self.model).suffix):
                raise unknown("model", self.model, [*registry.catalog(), *PUBLISHED])
            loading.check_source(self.model)
