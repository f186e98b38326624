"""What a family says of its published weights. The defaults suit timm's convolutional networks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any, Protocol

import numpy as np

from zoo.errors import ZooError, listing
from zoo.lazy import keras
from zoo.models.blocks import Body
from zoo.names import numbered_classes
from zoo.resize import Resize

ReadJson = Callable[[str], dict[str, Any]]  # one of a checkpoint's files
# timm's arguments that act only in training, or that the rest of the config repeats.
_IDLE_ARGUMENTS = {"drop_rate", "drop_path_rate", "img_size", "in_chans", "num_classes", "global_pool"}


class Take(Protocol):
    """One of a checkpoint's tensors, by name. Without a default, it must be there."""

    def __call__(self, name: str, default: np.ndarray | None = None) -> np.ndarray: ...


@dataclass(frozen=True)
class CheckpointConfig:
    resize: Resize
    class_names: tuple[str, ...]  # empty if the checkpoint has no classifier
    options: dict[str, Any]  # for the builder


def require_setting(config: dict[str, Any], name: str, value: object) -> None:
    """For a setting that changes the answers and none of the tensors, which would otherwise load without a word."""
    if config.get(name, value) != value:
        raise ZooError(f"The checkpoint's {name} is {config[name]!r}. Choose one where it is {value!r}.")


def timm_config(read: ReadJson, arguments: Mapping[str, str] | None = None) -> CheckpointConfig:
    """That of a convolutional network, whose weights suit only the strides that they were trained with."""
    config = read("config.json")
    require_setting(config, "global_pool", "avg")
    checkpoint = timm_checkpoint(config, arguments or {})
    return replace(checkpoint, options=checkpoint.options | {"output_stride": 32})


def timm_checkpoint(config: dict[str, Any], arguments: Mapping[str, str]) -> CheckpointConfig:
    """`arguments` gives the builder's name for each of timm's `model_args` that it has."""
    wanted, count = config["pretrained_cfg"], config["num_classes"]
    channels, height, width = wanted["input_size"]
    resize = Resize(height, width, channels, wanted["crop_pct"], wanted["interpolation"])
    if wanted.get("crop_mode") == "squash":
        resize = resize.with_mode("stretch")
    names = config.get("label_names") or (imagenet_classes() if count == 1000 else numbered_classes(count))
    if isinstance(names, dict):  # from each output's position, as text, to its name
        names = [names.get(position, position) for position in numbered_classes(count)]
    if not isinstance(names, list | tuple) or len(names) != count or not all(isinstance(name, str) for name in names):
        raise TypeError(f"label_names must name each of the {count} classes")
    given = {name: value for name, value in config.get("model_args", {}).items() if name not in _IDLE_ARGUMENTS}
    if others := given.keys() - arguments.keys():
        raise ZooError(f"The checkpoint changes timm's {listing(sorted(others))}. Choose one with the usual design.")
    options = {arguments[name]: value for name, value in given.items()}
    return CheckpointConfig(resize, tuple(names), options | {"mean": wanted["mean"], "std": wanted["std"]})


def imagenet_classes() -> tuple[str, ...]:
    """The first WordNet lemma of each ImageNet-1k class, with the synset where two share one."""
    return tuple((files("zoo.models") / "imagenet_classes.txt").read_text("utf-8").splitlines())


def from_torch(layer: keras.Layer, name: str, take: Take) -> list[np.ndarray]:
    """A layer's weights, from those of the PyTorch module of that name."""
    layers = keras.layers
    if isinstance(layer, layers.BatchNormalization):
        return [take(f"{name}.{part}") for part in ("weight", "bias", "running_mean", "running_var")]
    if isinstance(layer, layers.LayerNormalization):
        return [take(f"{name}.weight"), take(f"{name}.bias")]
    if isinstance(layer, layers.Dense):
        return dense_from_torch(name, take, layer.use_bias)
    axes = (2, 3, 0, 1) if isinstance(layer, layers.DepthwiseConv2D) else (2, 3, 1, 0)
    return [take(f"{name}.weight").transpose(axes), *([take(f"{name}.bias")] if layer.use_bias else [])]


def dense_from_torch(name: str, take: Take, bias: bool = True) -> list[np.ndarray]:
    weight = take(f"{name}.weight")
    return [weight.reshape(len(weight), -1).T, *([take(f"{name}.bias")] if bias else [])]


@dataclass(frozen=True)
class Pretrained:
    """Sizes are for 224 px. Accuracy is the publisher's ImageNet top-1."""

    repository: str
    architecture: str  # as the checkpoint's config names it
    parameters: int
    multiply_adds: int
    accuracy: float
    licence: str = "Apache-2.0"
    revision: str | None = None  # the commit hash to download; None follows the repository's default branch
    family: str = ""  # as papers name it
    classifier: str | None = "classifier"  # the head's name in the checkpoint, if it has one
    top: tuple[str, ...] = ()  # other modules that come after the feature map
    read_config: Callable[[ReadJson], CheckpointConfig] = timm_config
    convert: Callable[[Any, str, Take], list[np.ndarray]] = from_torch
    # The family's other architectures, whose checkpoints are read in the same way, each with its body.
    relatives: Mapping[str, Callable[..., Body]] = field(default_factory=dict)

    def facts(self) -> dict[str, Any]:
        names = ("repository", "revision", "architecture", "parameters", "multiply_adds", "accuracy", "licence")
        return {name: getattr(self, name) for name in names}
