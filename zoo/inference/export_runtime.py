"""Running an export: one of ours by its card, and anyone else's by what it shows and what its owner says."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from zoo.batching import chunks
from zoo.errors import ZooError, first_line
from zoo.inference.formats.base import ExportFile, Port
from zoo.inference.runtime import Runtime
from zoo.models import inputs, outputs, probing
from zoo.pretrained.description import RAW, Description, blank_card, unknown_pixel_range
from zoo.store.card import Card
from zoo.tasks import numpy_ops


def export_runtime(file: ExportFile, path: Path, description: Description) -> Runtime:
    if file.card is None:
        return ForeignExport(file, path.name, description)
    description.require_raw_pixels("This export has a card")
    if description.input_shape not in (None, file.card.resize.shape):
        raise ZooError(f"This export takes {file.card.resize.shape} images. Export the model again for another shape.")
    if description.task not in (None, file.card.task.name):
        raise ZooError(f"This export gives the probabilities of {file.card.task}. Export the model again, with --task.")
    return OwnExport(file, description.applied_to(file.card))


class OwnExport(Runtime):
    def __init__(self, file: ExportFile, card: Card) -> None:
        self.file, self.card = file, card

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.file.run(images.astype(np.float32))


class ForeignExport(Runtime):
    def __init__(self, file: ExportFile, name: str, said: Description) -> None:
        if len(file.inputs) != 1 or len(file.outputs) != 1:
            raise ZooError(
                f"'{name}' is not an image classifier: it must have one input and one output, "
                f"but it has {len(file.inputs)} and {len(file.outputs)}."
            )
        self._file, (self._input,), (self._output,) = file, file.inputs, file.outputs
        shape = inputs.fitted_shape(name, self._input.shape[1:], said.input_shape)
        if said.input_shape not in (None, shape):
            raise ZooError(f"'{name}' takes {shape} images, and an export cannot be given another shape.")
        program = file.program()
        if said.preprocessing:
            said.preprocessing.require_channels(name, shape)
        elif program.scales_raw_pixels():
            said.require_raw_pixels(f"'{name}' scales its own input")
            said = replace(said, pixel_range=RAW)
        self._encode_pixels = _make_pixel_encoder(name, self._input, said)
        try:
            trial = self._raw_outputs(probing.pictures(shape, 6))
        except Exception as error:  # the runtimes' errors share no base class
            raise ZooError(f"'{name}' does not run on {shape} images: {first_line(error)}") from error
        count = outputs.count_in_row(name, trial.shape[1:])
        if self._output.dtype.kind != "f" and not self._output.scale:
            raise ZooError(f"'{name}' gives whole numbers, not a score for each class. Export it without its argmax.")
        proved = outputs.kind_of_values(trial.reshape(-1, count)) or program.output_kind()
        self._kind = outputs.settled(name, proved, said.outputs)
        self.card = said.applied_to(blank_card(max(2, count), shape, proved == "sigmoid" and count > 1))
        said.log_default_resize(name)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return outputs.to_probabilities(
            self._raw_outputs(images).reshape(len(images), -1), self._kind, self.card.task, numpy_ops
        )

    def _raw_outputs(self, images: np.ndarray) -> np.ndarray:
        batch, size = inputs.arranged(self._encode_pixels(images), self._input.shape[1:]), self._input.shape[0]
        if size:  # the only batch size that it takes
            parts = (np.resize(part, (size, *batch.shape[1:])) for part in chunks(batch, size))
            values = np.concatenate([self._file.invoke(part) for part in parts])[: len(images)]
        else:
            values = self._file.run(np.ascontiguousarray(batch))
        return (values.astype(np.float32) - self._output.zero_point) * (self._output.scale or 1)


def _make_pixel_encoder(name: str, port: Port, said: Description) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a channels-last uint8 batch to the values that the export's input takes."""
    preprocessing = said.preprocessing
    if preprocessing is None or not (port.scale or port.dtype.kind == "f"):
        return _levels(name, port, said).__getitem__
    if port.scale:
        return lambda images: _quantize_values(preprocessing.apply_to_array(images), port)
    return lambda images: preprocessing.apply_to_array(images).astype(port.dtype)


def _quantize_values(values: np.ndarray, port: Port) -> np.ndarray:
    limits = np.iinfo(port.dtype)
    return np.rint(values / port.scale + port.zero_point).clip(limits.min, limits.max).astype(port.dtype)


def _levels(name: str, port: Port, said: Description) -> np.ndarray:
    """What to feed for each of a pixel's 256 values."""
    if port.dtype == np.uint8 and not port.scale:
        said.require_raw_pixels(f"'{name}' has an input of bytes")
        return np.arange(256, dtype=np.uint8)
    if not port.scale:
        if not said.pixel_range:
            raise unknown_pixel_range(name)
        return np.linspace(*said.pixel_range, 256).astype(port.dtype)
    # A quantised input records the range that it was calibrated on.
    limits = np.iinfo(port.dtype)
    recorded = port.scale * (np.array([limits.min, limits.max]) - port.zero_point)
    usual = (ends for ends in (RAW, (0, 1), (-1, 1)) if np.allclose(ends, recorded, atol=0.02 * ends[1]))
    if not (pixel_range := said.pixel_range or next(usual, None)):
        raise unknown_pixel_range(name)
    levels = _quantize_values(np.linspace(pixel_range[0], pixel_range[1], 256), port)
    if len(np.unique(levels)) < 16:
        raise ZooError(
            f"'{name}' was quantised for values from {recorded[0]:.3g} to {recorded[1]:.3g}, not {pixel_range}."
        )
    return levels
