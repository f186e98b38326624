"""The weights that can be had by name."""

import os
import re
from importlib.resources import files
from pathlib import Path

from zoo.files import PathLike, is_path
from zoo.models import registry
from zoo.models.pretrained import Pretrained

PUBLISHED = (
    "mnist",
    "fashion_mnist",
    "cifar10",
    "cifar10_simple_cnn",
    "cifar10_dropout",
    "cifar10_batchnorm",
    "cifar10_strided",
    "cifar10_mobilenet",
    "cifar100",
    "eurosat",
)
_MODEL_FILES = (".keras", ".h5", ".hdf5", ".tflite", ".onnx")


def checkpoints() -> dict[str, Pretrained]:
    return {name: family.pretrained for name, family in registry.catalog().items() if family.pretrained}


def is_pretrained(model: object) -> bool:
    """Whether it names a checkpoint: a catalog model that has one, a repository, or a folder that holds one."""
    return (isinstance(model, str) and model in checkpoints()) or is_checkpoint(model)


def is_checkpoint(source: object) -> bool:
    """Whether it is a repository or a folder that holds a checkpoint. A catalog name is neither."""
    if not is_path(source) or source in registry.catalog():
        return False
    # Unlike Path's, these functions do not raise for a name that no file can have.
    in_folder = os.path.isfile(f"{os.path.expanduser(source)}/model.safetensors")  # noqa: PTH111, PTH113
    return in_folder or is_repository(source)


def is_repository(source: object) -> bool:
    """Whether it reads as OWNER/NAME. A path that exists does not, and nor does one that seems only mistyped."""
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", source, re.ASCII):
        return False
    if os.path.lexists(source) or source.lower().endswith(_MODEL_FILES):
        return False
    owner = source.partition("/")[0]
    return not os.path.lexists(owner) or any(each.repository.startswith(f"{owner}/") for each in checkpoints().values())


def published_path(name: str) -> Path:
    return Path(str(files("zoo.saved_models") / f"{name}.keras"))


def short_name(model: PathLike) -> str:
    """For a card, which holds no paths."""
    return str(model) if is_repository(model) else Path(model).name
