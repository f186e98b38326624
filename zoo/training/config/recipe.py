"""The settings of a training run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from zoo.data.sources.base import NAMING, Keys
from zoo.errors import ZooError, as_list, require_choice, require_number, require_switch, require_whole
from zoo.files import PathLike, as_path
from zoo.resize import MODES, Shape
from zoo.tasks.thresholds import Goal
from zoo.training.config.efforts import EFFORTS

MAX_SIZE = 1024  # beyond it, even two images at a time take many gigabytes to train on
_CHOICES = {
    "optimizer": ("muon", "adamw", "sgd"),
    "schedule": ("linear", "cosine", "step", "constant"),
    "resize": MODES,
    "effort": tuple(EFFORTS),
    "class_weight": ("balanced", "none"),
}
SYMMETRIES = ("flip", "vertical_flip", "quarter_turns")  # the changes that can be "auto", in the order of their trial
_ABOUT_THE_DATA = ("data", *NAMING, "size", "augment", "seed", "resize", "threshold", "class_weight")
being_read = ContextVar("being_read", default=False)  # set while a recipe file runs for its `recipe` alone


@dataclass(frozen=True)
class Augment:
    """Random changes made to each training image, inside the training step."""

    flip: bool | Literal["auto"] = False  # "auto" mirrors only if validation shows that mirroring keeps the class
    shift: int = 0  # up to this many pixels each way
    crop: float = 0.0  # zoom into a random part, losing up to this share of each side
    cutout: int = 0  # the side of a grey square
    mixup: float = 0.0  # the alpha of the Beta distribution that blends pairs of images
    vertical_flip: bool | Literal["auto"] = False  # mirror top to bottom
    quarter_turns: bool | Literal["auto"] = False  # turn square images by 0, 90, 180 or 270 degrees
    rotate: float = 0.0  # up to this many degrees each way
    brightness: float = 0.0  # multiply the pixels by 1 plus or minus up to this
    contrast: float = 0.0  # the same for their distance from the image's mean
    saturation: float = 0.0  # the same for their distance from grey
    hue: float = 0.0  # turn the colours by up to this share of the colour wheel each way; 0.5 reaches every hue

    def __post_init__(self) -> None:
        for name in SYMMETRIES:
            if not isinstance(value := getattr(self, name), Hashable) or value not in (True, False, "auto"):
                raise ZooError(f"{name} must be True, False or 'auto'; got {value!r}.")
        for name, most in (("rotate", 180), ("brightness", 1), ("contrast", 1), ("saturation", 1), ("hue", 0.5)):
            require_number(name, value := getattr(self, name))
            if value > most:
                raise ZooError(f"{name} can be at most {most}; got {value!r}.")
        require_whole("shift", self.shift, 0)
        require_number("crop", self.crop, below=1)
        require_whole("cutout", self.cutout, 0)
        require_number("mixup", self.mixup)

    @property
    def on_trial(self) -> list[str]:
        return [name for name in SYMMETRIES if getattr(self, name) == "auto"]

    def require_fit(self, shape: Shape) -> None:
        height, width, channels = shape
        if self.quarter_turns and self.quarter_turns != "auto" and height != width:
            raise ZooError(f"Quarter turns need a square input, not {height}×{width}. Give a --size, or use flips.")
        if (self.saturation or self.hue) and channels != 3:
            raise ZooError(f"Saturation and hue need 3 channels, but the model takes {channels}. Leave them out.")
        for name, pixels in (("shift", self.shift), ("cutout", self.cutout)):
            if pixels >= max(height, width):
                raise ZooError(f"A {name} of {pixels} pixels leaves nothing of a {height}×{width} image. Lower it.")


@dataclass(frozen=True)
class Recipe:
    """What to train, on what, and how. A setting left as None is derived from the data and the model."""

    data: str | None = None
    label_key: str | None = None
    size: int | None = None  # the side of the model's input
    model: str | None = None
    model_options: Mapping[str, Any] = field(default_factory=dict)
    base: str | None = None  # fine-tune this model in place of training one from scratch
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    adam_rate: float | None = None  # with Muon, the rate for the weights that it leaves to Adam
    momentum: float | None = None
    schedule: str | None = None
    warmup: float | None = None  # the share of the run over which the rate rises
    hold: float = 0.0  # the share of the run for which the rate then stays at its peak
    weight_decay: float | None = None
    label_smoothing: float | None = None
    first_layer_rate: float | None = None  # the first layer's share of the rate, rising geometrically to 1 at the last
    freeze_norm: bool | None = None  # keep batch norm's statistics as they are
    augment: Augment | None = None
    grow: tuple[float, ...] = ()  # the image's scale in successive equal parts of the run
    skip: float = 0.0  # after the first epoch, train in rounds that leave out this share, mostly easy images
    validation: float | None = None  # the share of the training data to hold out
    patience: int | None = None  # stop after this many epochs without a better validation score
    tta: bool = False  # also report the accuracy averaged over shifted and mirrored views
    seed: int = 0
    expected_accuracy: float | None = None
    expected_spread: float = 0.0  # the standard deviation over seeds
    resize: str | None = None  # how pictures are made to fit: crop, pad or stretch
    threshold: float | str | None = None  # from which a class is named, or the goal to choose it for
    image_key: str | None = None  # a table's column, or a TFDS feature, as `label_key` is
    group_key: str | None = None  # pictures that share a value in this column stay on one side of every split
    group_pattern: str | None = None  # the same, for what this regular expression finds in each file's path
    effort: str | None = None  # fine-tune with the base and the size of fast, default or best
    class_weight: str | None = None  # balanced or none. By default, only rare classes count for more
    muon_dense: bool | None = None  # Muon takes the hidden dense layers too
    label_pattern: str | None = None  # a regular expression that extracts the class from each file's path

    def __post_init__(self) -> None:
        fewest = {"size": 1, "epochs": 0 if self.fine_tunes else 1, "batch_size": 2, "patience": 1, "seed": 0}
        shares = ("momentum", "warmup", "hold", "label_smoothing", "skip", "validation", "expected_spread")
        for name, value in vars(self).items():
            if value is None and getattr(Recipe, name, ()) is None:
                continue
            if name in fewest:
                require_whole(name, value, fewest[name])
            elif name in shares:
                require_number(name, value, below=1)
            elif name.endswith("_rate") or name == "weight_decay":
                require_number(name, value, zero=name == "weight_decay")
            elif name in ("freeze_norm", "tta", "muon_dense"):
                require_switch(name, value)
            elif name in ("data", "model", "base"):
                as_path(name, value)
            elif name == "threshold":
                Goal.of(value)
            elif name in _CHOICES:
                require_choice(name, value, _CHOICES[name])
        if self.expected_accuracy not in (None, 1):
            require_number("expected_accuracy, a share of 1,", self.expected_accuracy, below=1)
        for scale in as_list("grow", self.grow, "(0.5, 0.75, 1)"):
            require_number("Each of grow", scale, zero=False, below=4)
        if (self.size or 0) > MAX_SIZE:
            raise ZooError(f"size {self.size} is past the limit of {MAX_SIZE}.")
        if not isinstance(self.augment, Augment | None):
            raise ZooError(f"augment must be a zoo.Augment; got {self.augment!r}.")
        if not isinstance(self.model_options, Mapping):
            raise ZooError(f"model_options must be a dict; got {self.model_options!r}.")
        if self.fine_tunes and (self.model or self.model_options):
            raise ZooError("Fine-tuning takes a base or an effort, not a model or its options.")

    def overridden(self, settings: Mapping[str, Any]) -> Recipe:
        """This recipe with other settings. Those tuned for a model or an optimizer go when it does."""
        augmentations = [each.name for each in fields(Augment)]
        for name in settings:
            require_choice("setting", name, [*(each.name for each in fields(self)), *augmentations])
        changes = {name: value for name, value in settings.items() if value is not None}
        single = {name: changes.pop(name) for name in augmentations if name in changes}
        recipe = self
        other_model = changes.get("model", self.model) != self.model and (self.model or self.fine_tunes)
        if other_model or (changes.keys() & {"base", "effort"} and self.model):
            recipe = Recipe(**{name: getattr(self, name) for name in _ABOUT_THE_DATA})
        if changes.get("optimizer", self.optimizer) != self.optimizer and self.optimizer:
            recipe = replace(recipe, learning_rate=None, adam_rate=None, momentum=None, warmup=None, weight_decay=None)
        if isinstance(changes.get("model_options"), Mapping):
            changes["model_options"] = {**recipe.model_options, **changes["model_options"]}
        recipe = replace(recipe, **changes)
        return replace(recipe, augment=replace(recipe.augment or Augment(), **single)) if single else recipe

    @property
    def fine_tunes(self) -> bool:
        return bool(self.base or self.effort)

    @property
    def uses_validation(self) -> bool:
        """Whether the run makes decisions on its validation data."""
        return bool(self.patience or self.goal or (self.augment and self.augment.on_trial))

    @property
    def goal(self) -> Goal | None:
        return None if self.threshold is None else Goal.of(self.threshold)

    @property
    def lowest_accuracy(self) -> float:
        """What a run must reach to pass `--check`."""
        return (self.expected_accuracy or 0) - 3 * self.expected_spread

    def data_keys(self, data_dir: PathLike | None) -> Keys:
        return Keys(data_dir, **{name: getattr(self, name) for name in NAMING})

    def filled(self, **defaults: Any) -> Recipe:
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def as_dict(self) -> dict[str, Any]:
        return asdict(replace(self, model_options=dict(self.model_options)))

    def main(self) -> None:
        """Run as a script that takes the flags of `zoo train`."""
        from zoo.cli.main import main

        if not being_read.get():
            main(recipe=self)
