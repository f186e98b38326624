"""`zoo.export`: convert a model, run the result in its real runtime, and keep it only if it agrees."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from zoo import backends, console
from zoo.batching import chunks
from zoo.data.dataset import Dataset, Split
from zoo.data.sources import Data
from zoo.data.sources.base import Keys
from zoo.data.splits import partition
from zoo.data.unseen import scoring_split
from zoo.errors import CheckFailed, ZooError, first_line, require_number, require_switch
from zoo.files import PathLike, as_path, check_output, delivered, require_free_space
from zoo.inference.evaluation import labelled_for
from zoo.inference.export_checks import load_check_images
from zoo.inference.export_runtime import OwnExport
from zoo.inference.formats import BY_SUFFIX, format_of
from zoo.inference.formats.base import FLOAT, FLOAT16, FULL, MIXED, WEIGHTS, ExportFile, Quantizable, Serving
from zoo.inference.formats.narrowing import is_large
from zoo.inference.formats.saved_model import SavedModel
from zoo.inference.runtime import Runtime
from zoo.inference.scoring import score
from zoo.lazy import keras
from zoo.models import copying, probing
from zoo.pretrained import loading
from zoo.pretrained.description import Described, Description
from zoo.pretrained.loading import ModelSource
from zoo.store import saving
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel

MAX_DIFFERENCE, MAX_FLOAT16_DIFFERENCE = 1e-3, 5e-2
_CALIBRATION_IMAGES, _TEST_IMAGES = 256, 5
_NO_IMAGES = np.empty(0)


@dataclass(frozen=True)
class Export:
    path: Path
    format: str
    scheme: str
    bytes: int
    milliseconds: float  # for one image
    difference: float  # the largest seen in a probability, on a sample of images. For int8, that of the float32 file
    accuracy: float | None = None  # this and the rest are measured for int8, and the costs for float16 too
    float_accuracy: float | None = None
    float_bytes: int | None = None
    float_milliseconds: float | None = None
    metric: str | None = None  # what `accuracy` is: the task's main figure
    split: str | None = None
    examples: int | None = None  # the real images that int8 or float16 was checked on
    check_data: str | None = None  # for float16, their dataset's name

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None} | {"path": str(self.path)}


def export(
    model: ModelSource,
    out: PathLike,
    *,
    float16: bool = False,
    check_data: Data | None = None,
    int8: Data | None = None,
    tolerance: float = 1.0,
    split: str | None = None,
    data_dir: PathLike | None = None,
    label_key: str | None = None,
    label_pattern: str | None = None,
    image_key: str | None = None,
    group_key: str | None = None,
    group_pattern: str | None = None,
    force: bool = False,
    **described: Unpack[Described],
) -> Export:
    """Convert a model, and keep the result only if its real runtime gives the model's answers.

    Args:
        model: A name from `zoo list`, a Keras file or a `keras.Model`.
        out: x.tflite, x.onnx or, without a suffix, a folder for a SavedModel.
        float16: Store the weights in 16 bits, which halves the file and needs no data.
        check_data: The images on which `float16` is compared with float32. The default is the bundled sample.
        int8: Quantise. This dataset's training images calibrate, and its held-out ones measure the loss.
        tolerance: The points of accuracy that int8 may lose.
        split, data_dir, label_key, label_pattern, image_key, group_key, group_pattern: As for `evaluate`.
        force: Replace a file at `out`. In a SavedModel's directory, only the export's own files are replaced.
        **described: `zoo.load`'s keywords, for what the model's card does not say.

    Returns:
        The export's `path`, `scheme`, `bytes` and `milliseconds`, and for int8 its `accuracy`.
    """
    require_number("tolerance", tolerance)
    if split is not None and (int8 is None or not isinstance(split, str)):
        raise ZooError(f"split names the part of int8's data to measure on; got {split!r:.40}.")
    require_switch("float16", float16)
    if float16 and int8 is not None:
        raise ZooError("Choose either --float16 or --int8.")
    if check_data is not None and not float16:
        raise ZooError("--check-data (check_data=) applies only to --float16.")
    kind = _format_for(as_path("The output", out), float16 or int8 is not None)
    target = check_output(out, force=force)
    loading.require_classifier(model)
    loaded = loading.with_card(model, Description.of(described))
    kind.require_packages()
    if not backends.current().exports:
        raise ZooError("Exporting needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow: the file opens on any.")
    card, expected = loaded.card, _expected(loaded)
    keys = Keys(data_dir, label_key, image_key, group_key, group_pattern, label_pattern)
    if float16:
        check_images, check_data_name = load_check_images(check_data, keys, card.resize)
    if int8 is not None:
        calibration, held_out = _int8_data(labelled_for(card, int8, keys), card, split)
    serving = Serving(loaded)
    require_free_space(target, saving.estimate_file_bytes(serving.network))
    with delivered(target, force=force, obsolete_patterns=kind.obsolete_patterns) as delivery:
        draft = delivery.draft
        with _converting(target):
            kind.write(serving, draft)
            runtime = OwnExport(kind(draft), card)
        found = _answers(runtime)
        if not copying.is_float32(loaded.network) and probing.agree(expected, found, exact=False):
            expected = _expected(loaded, serving.network)  # the model's own answers are rounded to 16 bits
        difference = _checked_difference(found, expected, MAX_DIFFERENCE)
        result = Export(target, kind.name, FLOAT, *_costs(runtime, draft), difference)
        if float16 and issubclass(kind, Quantizable):
            result = _Shrinking(kind, serving, result, draft, runtime, expected).to_float16(check_images)
            result = replace(result, check_data=check_data_name)
        elif int8 is not None and issubclass(kind, Quantizable):
            result = replace(result, accuracy=score(runtime, held_out).value)
            shrinking = _Shrinking(kind, serving, result, draft, runtime, expected)
            result = shrinking.to_int8(calibration, held_out, tolerance)
    return replace(result, path=delivery.path)


def _format_for(path: Path, quantized: bool) -> type[ExportFile]:
    if path.suffix in BY_SUFFIX:
        return BY_SUFFIX[path.suffix]
    if path.suffix[1:].isalnum() and not path.suffix[1:].isdigit():
        raise ZooError(f"Cannot export to {path.suffix}. Use x.tflite, x.onnx, or a folder name for a SavedModel.")
    if quantized:
        raise ZooError("--float16 and --int8 work with .tflite and .onnx, not with a SavedModel.")
    if path.name in ("", "..") or (path.is_dir() and any(path.iterdir()) and not format_of(path)):
        raise ZooError(f"'{path}' is in use or holds other files and no SavedModel. Name a new directory.")
    return SavedModel


@contextmanager
def _converting(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # the converters raise many kinds
        raise CheckFailed(f"The model cannot be exported to {target.name}: {first_line(error)}") from error


def _int8_data(dataset: Dataset, card: Card, split: str | None) -> tuple[np.ndarray, Split]:
    """Images to calibrate on, and others to measure on."""
    train, held_out = dataset.with_role("train"), scoring_split(dataset, split, card)
    if train and held_out.images is train.images and len(held_out) == len(train):  # half must calibrate
        held_out = partition(dataset, 0.5).test
    train = train and train.subset(~np.isin(train.digests, held_out.digests))
    if not train:
        raise ZooError(f"{dataset.name} has no training images to calibrate on, apart from those to measure on.")
    chosen = np.random.default_rng(0).permutation(len(train))[:_CALIBRATION_IMAGES]
    return train.reader(card.resize, keep=False)(chosen), held_out


def _expected(model: CardedModel, network: keras.Model | None = None) -> np.ndarray:
    """What `_answers` should give, from the user's own model and from no copy of it."""
    answers = probing.answers(network or model.network, probing.pictures(model.shape, _TEST_IMAGES))
    return keras.ops.convert_to_numpy(model.probabilities(answers))[[0, *range(_TEST_IMAGES)]]


def _answers(runtime: OwnExport) -> np.ndarray:
    """For one test image alone, and then for all of them in a batch."""
    images = probing.pictures(runtime.card.resize.shape, _TEST_IMAGES).astype(np.float32)
    with backends.current().true_float32():  # a SavedModel runs on the GPU
        return np.concatenate([runtime.file.invoke(images[:1]), runtime.file.invoke(images)])


def _checked_difference(found: np.ndarray, expected: np.ndarray, limit: float) -> float:
    difference = float(np.abs(found - expected).max())
    if not difference <= limit:
        raise CheckFailed(
            f"The export's probabilities differ from Keras's by {difference:.2g}, and may by {limit:g}, "
            "so it was not kept."
        )
    return difference


def _costs(runtime: Runtime, path: Path) -> tuple[int, float]:
    """Bytes, and milliseconds for one image."""
    image, timings = probing.pictures(runtime.card.resize.shape, 1), []
    for _ in range(11):
        started = time.perf_counter()
        runtime(image)
        timings.append(time.perf_counter() - started)
    size = sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
    return size, round(1000 * statistics.median(timings), 3)


class _Shrinking:
    """Replaces `draft`, a float32 file that has passed its check, with a smaller one."""

    def __init__(
        self,
        kind: type[Quantizable],
        serving: Serving,
        plain: Export,
        draft: Path,
        float32_runtime: OwnExport,
        expected: np.ndarray,
    ) -> None:
        self._float32_runtime = float32_runtime
        self._kind, self._serving, self._plain, self._draft, self._expected = kind, serving, plain, draft, expected
        self._source = draft.rename(draft.with_stem(f"{draft.stem[:40]}.float"))

    def to_float16(self, check_images: np.ndarray) -> Export:
        runtime = self._written(FLOAT16)
        difference = self._float16_difference(runtime, check_images)
        return replace(self._result(FLOAT16, runtime), difference=difference, examples=len(check_images))

    def to_int8(self, calibration: np.ndarray, held_out: Split, tolerance: float) -> Export:
        """Try the schemes from the fastest to the most faithful, and keep the first within the tolerance."""
        kernels = [each.shape for each in self._serving.network.variables if len(each.shape) > 1]
        # MIXED leaves the head in float16, so it is no int8 scheme for a model that has little else.
        schemes, needs = (FULL, WEIGHTS, MIXED) if any(map(is_large, kernels[:-1])) else (FULL, WEIGHTS), []
        for scheme in schemes:
            runtime = self._written(scheme, calibration)
            accuracy, lost = self._measured(runtime, held_out)
            if lost <= tolerance:
                result, metric = self._result(scheme, runtime), held_out.task.score_type.metric
                return replace(result, accuracy=accuracy, metric=metric, split=held_out.name, examples=len(held_out))
            console.note(f"Rejected {scheme}: {lost:.2f} points lost")
            needs.append(f"--tolerance {math.ceil(round(100 * lost, 4)) / 100:g} for {scheme}")
        raise CheckFailed(
            f"No int8 scheme stays within {tolerance:g} points on {len(held_out):,} images, so nothing was kept. "
            f"It would take {', or '.join(needs)}. {self._float16_verdict(held_out, tolerance)}"
        )

    def _float16_verdict(self, held_out: Split, tolerance: float) -> str:
        check_images, _ = load_check_images(None, Keys(), self._serving.card.resize)
        runtime = self._written(FLOAT16)
        try:
            self._float16_difference(runtime, check_images)
        except CheckFailed:
            return "--float16 would fail its check too, so export in float32."
        lost = self._measured(runtime, held_out)[1]
        verdict = "would pass" if lost <= tolerance else "would miss the tolerance too"
        return f"--float16 {verdict}, with {max(0.0, lost):.2f} points lost."

    def _written(self, scheme: str, calibration: np.ndarray = _NO_IMAGES) -> OwnExport:
        with _converting(self._draft):
            self._kind.quantize(self._serving, self._source, self._draft, scheme, calibration)
            return OwnExport(self._kind(self._draft), self._serving.card)

    def _float16_difference(self, runtime: OwnExport, check_images: np.ndarray) -> float:
        """On `check_images`, the float32 export is the reference, since it has matched Keras and is faster."""
        batches = chunks(check_images, runtime.batch_size)
        actual = np.concatenate([_answers(runtime), *map(runtime, batches)])
        expected = np.concatenate([self._expected, *map(self._float32_runtime, batches)])
        return _checked_difference(actual, expected, MAX_FLOAT16_DIFFERENCE)

    def _measured(self, runtime: OwnExport, held_out: Split) -> tuple[float, float]:
        """The accuracy, and the points lost."""
        assert self._plain.accuracy is not None
        accuracy = score(runtime, held_out).value
        return accuracy, round(100 * (self._plain.accuracy - accuracy), 6)

    def _result(self, scheme: str, runtime: OwnExport) -> Export:
        plain = self._plain
        in_float = {f"float_{name}": getattr(plain, name) for name in ("accuracy", "bytes", "milliseconds")}
        return Export(plain.path, plain.format, scheme, *_costs(runtime, self._draft), plain.difference, **in_float)
