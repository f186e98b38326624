"""Running a model over a split, to score it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from zoo.data.dataset import Split
from zoo.errors import CheckFailed
from zoo.inference.runtime import Runtime
from zoo.store.card import Card
from zoo.tasks.score import Score

View = Callable[[np.ndarray], np.ndarray]
_AS_IT_IS: tuple[View, ...] = (lambda images: images,)


def require_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise CheckFailed("The model's outputs are NaN or infinite: its weights have diverged.")
    return values


def probabilities(
    runtime: Runtime, split: Split, views: tuple[View, ...] = _AS_IT_IS, *, keep: bool = True
) -> Iterator[np.ndarray]:
    """One ordered pass, averaging over `views` of each image. `keep` decodes them into the cache first."""
    for images in split.batches(runtime.card.resize, runtime.batch_size, keep=keep):
        yield require_finite(np.mean([runtime(view(images)) for view in views], axis=0))


def score(runtime: Runtime, split: Split, views: tuple[View, ...] = _AS_IT_IS, *, keep: bool = True) -> Score:
    return score_of(runtime.card, split, probabilities(runtime, split, views, keep=keep))


def score_of(card: Card, split: Split, batches: Iterable[np.ndarray]) -> Score:
    found = split.task.score_type.of(split.name, card.class_names, split.labels, batches, card.thresholds)
    return found if split.found is None else replace(found, groups=split.groups)


def shifted(down: int, right: int, mirror: bool = False) -> View:
    """A view that moves the picture, reflecting it at the border."""

    def view(images: np.ndarray) -> np.ndarray:
        for axis, distance in ((1, down), (2, right)):
            if distance:
                size, margin = images.shape[axis], abs(distance)
                images = images.take(np.pad(np.arange(size), margin, "reflect")[margin - distance :][:size], axis)
        return np.ascontiguousarray(images[:, :, ::-1]) if mirror else images

    return view


def make_tta_views(*, include_mirrored: bool) -> tuple[View, ...]:
    """Return the views for test-time augmentation: the image and its two diagonal shifts by one pixel."""
    mirror_options = (False, True) if include_mirrored else (False,)
    return tuple(shifted(offset, offset, mirror) for offset in (0, 1, -1) for mirror in mirror_options)
