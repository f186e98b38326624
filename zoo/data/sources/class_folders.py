"""Datasets with a folder of image files for each class."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from zoo import console
from zoo.data.dataset import Dataset, Split
from zoo.data.file_images import FileImages, Scan
from zoo.data.sources.base import Keys
from zoo.data.sources.copies import report_copies
from zoo.data.sources.groups import group_by_pattern
from zoo.data.sources.layout import NO_CLASS, Layout, Placed
from zoo.data.sources.masks import find_masks
from zoo.data.sources.unsupported_formats import reject_unsupported_formats
from zoo.data.walking import walk
from zoo.errors import ZooError, listing, unknown


def open_class_folders(root: Path, shown: Path, layout: Layout, keys: Keys) -> Dataset:
    """`shown` is what the user gave: `root`, or the archive that it came from."""
    files = layout.files
    if not files:
        raise ZooError(f"'{shown}' holds no images. It needs a folder per class, such as cats/ and dogs/.")
    reason = (
        "--label-pattern reads no table" if keys.label_pattern else f"'{shown}' holds no table that lists its images"
    )
    keys.allow_only("label_pattern", "group_pattern", because=reason)
    if layout.ambiguity:
        raise ZooError(layout.ambiguity)
    for note in layout.notes:
        console.note(note)
    scan = Scan(root, [file.path for file in files])
    rows = _without_masks(scan, files, _usable_rows(root, files, scan.problems, keys), keys)
    named = rows.get("train") or [row for each in rows.values() for row in each]
    class_names = tuple(sorted({files[row].label for row in named} - {NO_CLASS}))
    if len(class_names) < 2 and not keys.label_pattern:
        # Beside images, only MATLAB files are likely to hold the labels. A pickle or an .h5 file may be a model.
        reject_unsupported_formats(path for path in walk(root) if not rows or path.suffix.lower() == ".mat")
    if not class_names:
        raise _make_no_classes_error(shown, scan, keys)
    positions = {NO_CLASS: -1} | {name: position for position, name in enumerate(class_names)}
    splits = {}
    for split, chosen in rows.items():
        labels = [files[row].label for row in chosen]
        require_known(split, set(labels) - {NO_CLASS}, class_names)
        images = FileImages(scan, chosen)
        splits[split] = Split.whole(split, images, np.array([positions[label] for label in labels]))
    dataset = Dataset(shown.resolve().name, class_names, splits, "folder")
    report_copies(dataset)
    if keys.group_pattern:
        group_by_pattern(dataset, keys.group_pattern)
    return dataset


def _make_no_classes_error(shown: Path, scan: Scan, keys: Keys) -> ZooError:
    image_paths = [path for path, problem in zip(scan.paths, scan.problems, strict=True) if not problem]
    examples = listing((path.relative_to(scan.root).as_posix() for path in image_paths), 3)
    if not image_paths:
        return ZooError(
            f"'{shown}' has no readable images. It needs a directory of image files for each class, such as cats/."
        )
    if keys.label_pattern:
        return ZooError(
            f"--label-pattern '{keys.label_pattern:.80}' matches no training image in '{shown}'. "
            f"It is searched in paths such as {examples}."
        )
    return ZooError(
        f"'{shown}' has no class folders, only images such as {examples}. It needs one per class, such as cats/, or "
        r"a table of files and labels. If the file names contain the class, as cat.0.jpg does, pass a regular "
        r"expression that captures it: --label-pattern '([a-z]+)\.\d+\.jpg'."
    )


def require_known(split: str, labels: set[str], class_names: tuple[str, ...]) -> None:
    if strangers := labels.difference(class_names):
        mistake = unknown("class", min(strangers), class_names)
        raise ZooError(f"In split '{split}': {mistake} It is not in the training split.")


def _usable_rows(root: Path, files: list[Placed], problems: list[str], keys: Keys) -> dict[str, list[int]]:
    """For each split, which of `files` it gets. The others are named."""
    rows: dict[str, list[int]] = defaultdict(list)
    skipped = []
    unlabeled_reason = "no match for --label-pattern" if keys.label_pattern else "in no class folder"
    with_classes = {file.split for file in files if file.label}
    for row, ((split, label, path), problem) in enumerate(zip(files, problems, strict=True)):
        if not problem and (label or split not in with_classes):
            rows[split].append(row)
        elif label or not problem:  # a licence or a list beside the class folders is no loss
            skipped.append(f"{path.relative_to(root)} ({problem or unlabeled_reason})")
    if skipped:
        console.note(f"Skipped {len(skipped):,} of {len(files):,} files: {listing(skipped, 20)}")
    return rows


def _without_masks(scan: Scan, files: list[Placed], rows: dict[str, list[int]], keys: Keys) -> dict[str, list[int]]:
    images = {index: files[index] for split_indices in rows.values() for index in split_indices}
    masks = find_masks(scan, images, has_explicit_classes=bool(keys.label_pattern))
    if masks:
        names = listing(scan.paths[row].relative_to(scan.root).as_posix() for row in sorted(masks))
        console.note(f"Left out {len(masks):,} segmentation masks, which would give the labels away: {names}")
    kept = {split: [row for row in each if row not in masks] for split, each in rows.items()}
    return {split: each for split, each in kept.items() if each}
