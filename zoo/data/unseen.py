"""Which images a model has never seen, and so may be scored on."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from zoo import console
from zoo.data.dataset import Dataset, Split, split_role
from zoo.data.likeness.grouping import Pool, grouped, is_published
from zoo.data.likeness.trained_on import TrainedOn
from zoo.errors import ZooError, listing


class History(Protocol):
    """What a card says of the data behind its model."""

    @property
    def dataset(self) -> dict[str, Any]: ...

    @property
    def trained_on(self) -> TrainedOn: ...


def marked(dataset: Dataset, cards: Sequence[History], *, whole_groups: bool = True) -> Dataset:
    """Return the grouped dataset, with `seen` set on the images that one of these models learned from.

    With `whole_groups`, it is also set on the rest of their groups.
    """
    dataset = grouped(dataset)
    cards = [card for card in cards if card.trained_on or card.trained_on.record_ids or card.dataset]
    if not cards or not any(split.labelled for split in dataset.splits.values()):
        return dataset
    pool = Pool(dataset)
    records = [_load_record(card) for card in cards]
    is_listed = np.any([record.matches(dataset, pool) for record in records], axis=0)
    masks = pool.parted(is_listed)
    if whole_groups:
        copies = pool.joined("copies")
        for name, is_copy in pool.parted(np.isin(copies, copies[is_listed])).items():
            groups = pool.splits[name].groups
            masks[name] = np.isin(groups, groups[is_copy])
    train = dataset.with_role("train")
    for card, record in zip(cards, records, strict=True):
        if train and (not _lists_all_images(record) or (dataset.kind == "tfds" and is_published(dataset))):
            masks[train.name] |= _infer_seen_mask(dataset, train, card.dataset)
    return dataset.with_splits({name: split.with_seen(masks[name]) for name, split in pool.splits.items()})


def _load_record(card: History) -> TrainedOn:
    """Return the card's record with its cached parts, and report what is lost if the cache lacks one."""
    record = card.trained_on.load_cached_records()
    if record.record_ids and _lists_all_images(record):
        console.note(
            "The signatures of the model's training images are not in this machine's cache, "
            "so resized or recompressed copies of them count as new."
        )
    elif record.record_ids:
        console.say(
            "This model file does not list its training images, and this machine's cache has no record of them, "
            "so they may be scored as new. Use the original .keras file, or data that the model has not seen."
        )
    return record


def _lists_all_images(record: TrainedOn) -> bool:
    """Return whether `record`, with its cached parts loaded, has an entry for every training image."""
    return bool(record.pixel_digests) or (bool(record) and not record.record_ids)


def compute_content_digest(dataset: Dataset) -> str:
    """Return a digest of the dataset's set of images. Cards store it, so its formula is part of their format."""
    digests = np.unique(np.concatenate([split.digests for split in dataset.splits.values()]))
    return hashlib.blake2b(repr((1, (digests.tobytes(),))).encode(), digest_size=12).hexdigest()


def _is_same_content(dataset: Dataset, metadata: dict[str, Any]) -> bool:
    """Return whether the run that wrote the card's `metadata` held its test images out of exactly this dataset."""
    return "held_out" in metadata and metadata["held_out"]["content"] == compute_content_digest(dataset)


def _infer_seen_mask(dataset: Dataset, train: Split, metadata: dict[str, Any]) -> np.ndarray:
    """Return the mask of `train` that a model may have learned from, by its card's `metadata` alone."""
    cut = np.array([int(limit, 16) for limit in metadata.get("held_out", {}).get("cut", ())], np.int64)
    if len(cut) and np.isin(cut, train.digests).any():  # format 1: each limit is the digest of a training image
        return np.isin(train.digests, train.digests[train.digests >= train.task.lowest(train.labels, cut)])
    has_same_name = dataset.name.partition(":")[0] == str(metadata.get("name")).partition(":")[0]
    was_tfds = metadata.get("kind") == "tfds"
    if dataset.kind == "tfds":
        return np.full(len(train), has_same_name and was_tfds)
    is_candidate = (
        (has_same_name and dataset.kind == "folder")
        or split_role(dataset.name) == "train"
        or (was_tfds and dataset.kind == "arrays")
        or _is_same_content(dataset, metadata)
    )
    return np.full(len(train), is_candidate and _has_the_counts(train, metadata, len(dataset.class_names)))


def _has_the_counts(train: Split, record: dict[str, Any], classes: int) -> bool:
    """Whether each class has as many images as the model trained on, and the few more that it held out."""
    counts, trained = train.counts(classes), np.array(record.get("train_class_counts", ()))
    sizes = record.get("splits", {})
    totals = {sizes.get("train", 0) + sizes.get(name, 0) for name in ("", "validation", "holdout")} | {
        sum(sizes.values())
    }
    return trained.shape == counts.shape and bool((counts >= trained).all()) and len(train) in totals


def unseen_part(split: Split, name: str | None = None) -> Split:
    if not split.seen.any():
        return split
    if split.seen.all():
        raise ZooError(
            f"The model or its base has learned from all {len(split):,} images of split '{split.name}', or from their "
            f"like, so a score would flatter it. Give it new images, or name the split with --split."
        )
    console.note(f"Not scored: {split.seen.sum():,} images of '{split.name}' whose like the model has learned from.")
    return split.subset(~split.seen, name)


def scoring_split(dataset: Dataset, name: str | None, card: History) -> Split:
    """The split that is asked for by `name`, or else the images that are fit to score the model on."""
    # On the run's own data, score the run's own hold-out, whichever groups this version of the search finds.
    has_stated_groups = any(split.stated_groups.max(initial=-1) >= 0 for split in dataset.splits.values())
    dataset = marked(dataset, [card], whole_groups=has_stated_groups or not _is_same_content(dataset, card.dataset))
    if given := dataset.with_role("test") or dataset.with_role("validation"):
        if name is None:
            return unseen_part(given)
    elif whole := dataset.with_role("train"):
        role = split_role(str(name))
        if name is None or (role == "validation" and whole.seen.any()):
            return unseen_part(whole, "validation")
        if role == "train" and whole.seen.any():
            return whole.subset(whole.seen, "train")
        if name == "all":
            return whole
    if name in (None, "all") and len(dataset.splits) == 1:
        name = next(iter(dataset.splits))
    if name is None:
        raise ZooError(
            f"{dataset.name} has no labelled test split. Choose one with --split: {listing(dataset.splits)}."
        )
    return dataset.split(str(name))
