"""From a PyTorch checkpoint's tensors to the weights of the Keras layers that share their names, with - for a dot."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from zoo.errors import ZooError, first_line, listing
from zoo.lazy import keras
from zoo.models.pretrained import Pretrained
from zoo.models.registry import HEAD

_TRAINING_ONLY = ("num_batches_tracked", "mask_token")


def fill(model: keras.Model, path: Path, pretrained: Pretrained, *, with_head: bool) -> None:
    """Fill every weight and use every tensor, or fail by name. A new head gets its initial values."""
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise ZooError(f"Cannot read '{path}': {first_line(error)}. Download it again.") from error
    # Beside a classifier, transformers puts the backbone's tensors under the model's type.
    tensors = {re.sub(rf"^{pretrained.architecture}\w*\.", "", name): each for name, each in tensors.items()}
    unused = {name for name in tensors if not name.endswith(_TRAINING_ONLY)}

    def take(name: str, default: np.ndarray | None = None) -> np.ndarray:
        if name not in tensors:
            if default is not None:
                return default
            raise ZooError(f"The checkpoint has no tensor '{name}', which {model.name} needs.")
        unused.discard(name)
        return tensors[name].astype(np.float32, copy=False)

    head = pretrained.classifier or "classifier"
    for layer in model.layers:
        if layer.name == HEAD and not with_head:
            layer.kernel.assign(layer.kernel_initializer(layer.kernel.shape, layer.kernel.dtype))
        elif layer.weights:
            module = head if layer.name == HEAD else layer.name.replace("-", ".")
            try:
                layer.set_weights(pretrained.convert(layer, module, take))
            except ZooError:
                raise
            except ValueError as error:
                raise ZooError(f"The checkpoint's '{module}' has the wrong shape: {first_line(error)}") from error
    if not with_head:
        unused = {name for name in unused if name.rpartition(".")[0] not in (head, *pretrained.top)}
    if unused:
        raise ZooError(f"{model.name} has no place for these tensors of the checkpoint: {listing(sorted(unused))}.")
