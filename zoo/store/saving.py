"""Writing a model file, which is kept only if it opens again and answers as the model does."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from zoo import console
from zoo.errors import CheckFailed, innermost, is_out_of_memory, listing, shortened
from zoo.lazy import keras
from zoo.models import copying, probing
from zoo.models.portable import portable
from zoo.store.carded_model import CardedModel
from zoo.store.model_file import append_card


def estimate_file_bytes(network: keras.Model) -> int:
    """Return the size of the weights in float32, which is most of a saved or exported file."""
    return network.count_params() * np.dtype(np.float32).itemsize


def rehearse(model: CardedModel) -> None:
    """Refuse now, and not after it has trained, a model whose own code keeps it from being saved."""
    if copying.has_own_code(model.network) or any(node.training for node in model.nodes):
        with tempfile.TemporaryDirectory() as folder, console.quiet():
            write(model, Path(folder, "model.keras"))


def write(model: CardedModel, path: Path) -> None:
    """`path` is a draft, which the caller throws away if this fails."""
    network, images = portable(model.network, model.shape), probing.pictures(model.shape)
    custom = copying.custom_objects(network)
    try:
        network.save(path)
        reopened = keras.saving.load_model(path, custom, compile=False, safe_mode=True)
        found = probing.answers(reopened, images)
    except Exception as error:  # the user's layers can fail in any way
        if isinstance(error, OSError) or is_out_of_memory(error) or not copying.has_own_code(network):
            raise
        cause = shortened(" ".join(str(innermost(error)).split()), 200)
        raise CheckFailed(
            f"'{network.name}' cannot be saved in a file that opens again: {cause}\n"
            "Give each custom layer a get_config(), and write a Lambda with keras.ops or as a layer."
        ) from error
    if not probing.agree(probing.answers(model.network, images), found, exact=copying.is_float32(model.network)):
        cause = copying.why_it_differs(model.network, model.shape)
        raise CheckFailed(f"A saved file would answer differently from '{network.name}': {cause}.")
    append_card(path, replace(model.card, trained_on=model.card.trained_on.prepare_for_model_file()))
    if custom:
        console.note(f"The file opens only where the model's custom parts are defined: {listing(sorted(custom))}.")
