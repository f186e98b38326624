"""The card: what a model file says about itself, beyond its layers and weights."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from zoo.data.likeness.trained_on import TrainedOn
from zoo.data.sources.base import NAMING
from zoo.errors import ZooError, first_line
from zoo.names import numbered_classes
from zoo.resize import DIVIDED, Resize
from zoo.tasks import SINGLE_LABEL, TASKS, Task

FORMAT = 3
CARD_NAME = "zoo.json"
MAX_CARD_BYTES = 50 * 10**6
OUTPUTS = ("logits", "probabilities")


@dataclass(frozen=True)
class Card:
    class_names: tuple[str, ...]
    resize: Resize
    task: Task = SINGLE_LABEL
    thresholds: tuple[float, ...] = ()  # for each class; with the task, they define the decision rule
    named: bool = True  # False if the class names are no more than the outputs' positions
    outputs: str | None = None  # "logits" or "probabilities", where the model's layers do not prove it
    recipe: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    command: str = ""
    dataset: dict[str, Any] = field(default_factory=dict)
    trained_on: TrainedOn = field(default_factory=TrainedOn)  # the images of its base too
    metrics: dict[str, Any] = field(default_factory=dict)
    history: dict[str, list[float]] = field(default_factory=dict)
    base: dict[str, Any] = field(default_factory=dict)  # the weights that it started from, with their licence
    hardware: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    def without_results(self) -> Card:
        """For a model that is no longer the one that was scored. It has still seen the same data."""
        recipe = {name: value for name, value in self.recipe.items() if name in (*NAMING, "resize")}
        return replace(self, recipe=recipe, seed=None, command="", metrics={}, history={}, hardware={}, versions={})

    def as_dict(self) -> dict[str, Any]:
        return {"format": FORMAT} | asdict(self) | {"task": self.task.name, "trained_on": self.trained_on.as_dict()}

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), indent=1, default=plain_value)

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> Card:
        try:
            stored = json.loads(text)
            version = stored["format"]
            if type(version) is not int or version < 1:
                raise ValueError(f"format is {version!r}")
            if version <= FORMAT:
                return cls._from_dict(_migrate_card(stored, version))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ZooError(f"The card ({CARD_NAME}) in '{source}' is damaged: {first_line(error)}") from error
        raise ZooError(f"'{source}' has format {version}, but this convzoo reads up to {FORMAT}. Upgrade convzoo.")

    @classmethod
    def _from_dict(cls, stored: dict[str, Any]) -> Card:
        names = stored["class_names"]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("class_names is not a list of names")
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        for each in fields(cls):
            if each.default_factory is dict and not isinstance(known.get(each.name, {}), dict):
                raise ValueError(f"{each.name} is not an object")
        if not all(isinstance(value, int | float) for values in known.get("history", {}).values() for value in values):
            raise ValueError("history holds more than numbers")
        _require_counts(known.get("dataset", {}))
        if not isinstance(known.get("command", ""), str):
            raise ValueError("command is not text")
        if known.get("outputs") not in (None, *OUTPUTS) or not isinstance(known.get("named", True), bool):
            raise ValueError("outputs or named has an unknown value")
        if "held_out" in known.get("dataset", ()) and not _fits(known["dataset"]["held_out"], len(names)):
            raise ValueError("held_out does not fit the classes")
        thresholds = tuple(map(float, known.get("thresholds", ())))
        if len(thresholds) not in (0, len(names)) or not all(0 <= each <= 1 for each in thresholds):
            raise ValueError("thresholds do not fit the classes")
        known.update(
            task=TASKS[stored["task"]],
            trained_on=TrainedOn.from_dict(known.get("trained_on", {})),
            thresholds=thresholds,
            class_names=tuple(names),
            resize=Resize(**stored["resize"]),
        )
        return cls(**known)


def _migrate_card(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the fields of a card of format `version`, converted to the current format."""
    for migrate in (_migrate_format_1, _migrate_format_2)[version - 1 :]:
        stored = migrate(stored)
    return stored


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Such a model names one class, crops its pictures, and gives logits unless it ends in a softmax or a sigmoid."""
    positions = list(numbered_classes(len(stored["class_names"])))
    named = bool(stored.get("dataset")) or stored["class_names"] != positions
    return stored | {
        "task": SINGLE_LABEL.name,
        "resize": stored["resize"] | {"mode": "crop", "value_range": DIVIDED},
        "named": named,
        "outputs": "logits",
    }


def _migrate_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Such a model's images are always antialiased, and decoded by version 1 of the decoder."""
    return stored | {"resize": stored["resize"] | {"antialias": True, "decoder_version": 1}}


def _require_counts(dataset: dict[str, Any]) -> None:
    if not all(
        type(count) is int for count in (*dataset.get("splits", {}).values(), *dataset.get("train_class_counts", ()))
    ):
        raise ValueError("dataset has counts that are not whole numbers")


def _fits(held_out: dict[str, Any], classes: int) -> bool:
    limits = [int(limit, 16) for limit in held_out.get("cut", ())]  # format 1 has them
    return (
        isinstance(held_out.get("content"), str)
        and len(limits) in (0, classes)
        and all(0 <= limit < 2**63 for limit in limits)
    )


def plain_value(value: Any) -> Any:
    """For `json.dumps`: NumPy values as numbers, and anything else by its name alone."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__name__", type(value).__name__)
