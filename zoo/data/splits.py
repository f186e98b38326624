"""Which images train, which validate, and which test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo import console
from zoo.data.dataset import Dataset, Split, split_role
from zoo.data.likeness.trained_on import TrainedOn
from zoo.data.unseen import History, compute_content_digest, marked, unseen_part
from zoo.data.untrained_classes import require_trained_classes
from zoo.errors import ZooError, listing

VALIDATION_SHARE = 0.1
_TEST_SHARE, _MOST_TEST = 0.2, 5000
_MOST_GIVEN_UP = 0.25  # of the training images
_STRATIFICATION_TOLERANCE = 0.25  # of the number of a class's images to hold out


@dataclass(frozen=True)
class Partition:
    """No group of images is in two parts, so nothing that is decided on `validation` flatters the score on `test`."""

    dataset: Dataset
    train: Split
    validation: Split | None
    test: Split  # or the split that stands in for one

    @property
    def named(self) -> dict[str, Split]:
        return {split.name: split for split in (self.train, self.validation, self.test) if split is not None}

    def with_validation(self, share: float, *, unseen: bool = False) -> Partition:
        """With that share of the training images set aside, unless there is a validation part or none to spare."""
        if self.validation or not share:
            return self
        name = "holdout" if split_role(self.test.name) == "validation" else "validation"
        kept, held_out = _carve(
            self.train, share, len(self.dataset.class_names), name, self.train.seen if unseen else None
        )
        return replace(self, train=kept, validation=held_out) if held_out else self

    def require_validation(self, purpose: str) -> Split:
        if not self.validation:
            raise ZooError(
                f"{purpose} needs validation data, but none is held out. "
                "It takes a validation share above 0, and a class with three different images."
            )
        return self.validation

    def record(self) -> dict[str, Any]:
        """What the card says about the data."""
        counts = self.train.counts(len(self.dataset.class_names))
        record = {
            "name": self.dataset.name,
            "kind": self.dataset.kind,
            "splits": {name: len(split) for name, split in self.named.items()},
            "train_class_counts": counts.tolist(),
        }
        if self.test.images is self.train.images:
            record["held_out"] = {"content": compute_content_digest(self.dataset)}
        return record

    def trained_on(self) -> TrainedOn:
        """Validation images that were held out of training have steered it, and would otherwise pass for new ones."""
        steering = [self.validation] if self.validation and self.validation.images is self.train.images else []
        return TrainedOn.of(self.dataset, [self.train, *steering])


def partition(
    dataset: Dataset, share: float | None = None, *, most_validation: int = 0, bases: Sequence[History] = ()
) -> Partition:
    """`share` is held out for the final score if the dataset brings no split for that, and else for validation.

    Where it does not size the validation part, that gets a tenth of the training images, up to `most_validation`.
    What one of the `bases` has learned from is never scored.
    """
    require_classes(dataset)
    dataset = marked(dataset, bases)
    if dataset.grouping:
        console.note(f"Groups  {dataset.grouping}")
    train, given, test = (dataset.with_role(role) for role in ("train", "validation", "test"))
    assert train
    class_count = len(dataset.class_names)
    if final := test or given:
        train, final = _remove_overlap(train, unseen_part(final), class_count)
        validation = _without_copies(given, final) if test and given else None
        if validation:
            train, validation = _remove_overlap(train, validation, class_count)
        data = Partition(dataset, train, validation or None, final)
        if np.count_nonzero(data.train.counts(class_count)) < 2:
            raise ZooError(f"The training images of {dataset.name} are in its other splits too. Keep them apart.")
        require_trained_classes(train, final, dataset.class_names)
    else:
        data, share = _with_test_part(dataset, train, share), None
    return data.with_validation(min(VALIDATION_SHARE, most_validation / len(data.train)) if share is None else share)


def require_classes(dataset: Dataset) -> None:
    if (train := dataset.with_role("train")) is None:
        raise ZooError(f"{dataset.name} has no labelled training split; it has: {listing(dataset.splits)}.")
    present = np.flatnonzero(train.counts(len(dataset.class_names)))
    if len(present) < 2:
        only = listing(dataset.class_names[position] for position in present)
        advice = " If the file names contain the class, pass --label-pattern." if dataset.kind == "folder" else ""
        raise ZooError(f"{dataset.name} has only one class, '{only}'. It takes two or more.{advice}")


def _remove_overlap(train: Split, held_out: Split, class_count: int) -> tuple[Split, Split]:
    """Return both splits with no group in common. `train` gives up the shared groups, unless that costs it much.

    Otherwise those groups are divided between the two, class by class, in the ratio of the splits' sizes.
    """
    is_shared = np.isin(train.copies, held_out.copies)
    if is_shared.mean() > _MOST_GIVEN_UP and not np.isin(train.digests, held_out.digests).all():
        shared = train.subset(is_shared)
        shared = replace(shared, found=np.stack([shared.copies, shared.copies], 1))
        returned, retained = _carve(shared, len(held_out) / (len(held_out) + len(train)), class_count, held_out.name)
        if not retained:  # no class has two shared groups
            returned = shared.subset(shared.copies > shared.copies.min())
        held_out = _without_copies(held_out, returned)
    return _without_copies(train, held_out), held_out


def _without_copies(split: Split, other: Split) -> Split:
    copies = np.isin(split.copies, other.copies)
    if copies.any():
        console.note(
            f"Left out of '{split.name}': {copies.sum():,} images with a copy or their group in '{other.name}'."
        )
    return split.subset(~copies) if copies.any() else split


def _with_test_part(dataset: Dataset, train: Split, share: float | None) -> Partition:
    if share == 0:
        raise ZooError(f"{dataset.name} has no test split to be scored on, so validation cannot be 0.")
    share = share or min(_TEST_SHARE, _MOST_TEST / len(train))
    kept, final = _carve(train, share, len(dataset.class_names), "validation", barred=train.seen)
    if not final and train.seen.any():
        raise ZooError(
            f"The model that this run starts from has learned from {train.seen.sum():,} of the {len(train):,} images "
            f"of {dataset.name}, which leaves none to score on. Add new images, or a test split."
        )
    if not final:
        raise ZooError(
            f"{dataset.name} is too small to hold out any images: a class needs two that are not of one group."
        )
    return Partition(dataset, kept, None, final)


def _carve(
    split: Split, share: float, classes: int, name: str, barred: np.ndarray | None = None
) -> tuple[Split, Split]:
    """Holds out whole groups, about `share` of each class: those with the lowest numbers.

    A group's number follows from its content, so the choice depends on neither the seed nor the files' names.
    """
    keys, which = np.unique(split.groups, return_inverse=True)
    staying = np.zeros(len(keys), bool)
    staying[which[conflicting(split) if barred is None else conflicting(split) | barred]] = True
    members = [np.unique(which[rows], return_counts=True) for rows in split.task.members(split.labels, classes)]
    for own, counts in members:
        staying[own[counts > counts.sum() / 2]] = True
    for own, counts in members:
        is_free = ~staying[own]
        staying[own[is_free][_find_oversized_groups(counts[is_free], share * counts.sum())]] = True
    limits = np.zeros(classes, np.int64)
    for position, (own, counts) in enumerate(members):
        if len(free := np.flatnonzero(~staying[own])[: len(own) - 1]):
            limits[position] = own[free[np.abs(counts[free].cumsum() - share * counts.sum()).argmin()]] + 1
    # A group with images of several classes gets the mean of their limits.
    limit = np.bincount(which, split.task.lowest(split.labels, limits)) / np.bincount(which)
    leaving = (np.arange(len(keys)) < limit) & ~staying
    for own, _ in members:
        if len(own) and leaving[own].all():
            leaving[own[-1]] = False
    return split.subset(~leaving[which], "train"), split.subset(leaving[which], name)


def _find_oversized_groups(group_sizes: np.ndarray, target_count: float) -> np.ndarray:
    """Return a mask of the groups to skip, so that the first of the others add up to about `target_count`.

    None is skipped if the first groups are close enough as they are, or if skipping gets no closer.
    """
    is_skipped = np.zeros(len(group_sizes), bool)
    tolerance = max(1, _STRATIFICATION_TOLERANCE * target_count)
    error = np.abs(group_sizes.cumsum() - target_count).min(initial=target_count + group_sizes.sum())
    if error <= tolerance:
        return is_skipped
    total = 0
    for index, size in enumerate(group_sizes.tolist()):
        if total + size > target_count + tolerance:
            is_skipped[index] = True
        elif (total := total + size) >= target_count:
            break
    return is_skipped if total and abs(total - target_count) < error else np.zeros_like(is_skipped)


def conflicting(split: Split) -> np.ndarray:
    """Marks images that also appear under another label."""
    digests = split.digests
    order = np.argsort(digests)
    ordered, labels = digests[order], split.labels[order]
    differ = (labels[1:] != labels[:-1]).any(tuple(range(1, labels.ndim)))
    return np.isin(digests, ordered[1:][(ordered[1:] == ordered[:-1]) & differ])
