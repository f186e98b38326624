"""Building a dataset from tables whose images are resolved. Every skipped row is counted and logged."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from zoo import console
from zoo.data.dataset import Dataset, Split
from zoo.data.file_images import FileImages, Scan
from zoo.data.images import Images
from zoo.data.sources.arrays import ArrayImages
from zoo.data.sources.base import Keys, extract_pattern_value
from zoo.data.sources.class_folders import require_known
from zoo.data.sources.copies import report_copies
from zoo.data.sources.groups import group_by_pattern, state_groups
from zoo.data.sources.table.cells import Cell, EmbeddedImage, Table, is_missing
from zoo.data.sources.table.column_selection import ImageTable, drop_columns, read_row_splits, select_label_columns
from zoo.data.sources.table.labels import Labels, read_labels, sort_class_names
from zoo.data.sources.table.path_resolution import get_path_split
from zoo.data.sources.table.pixel_rows import stack_images
from zoo.errors import ZooError, listing
from zoo.tasks import MULTI_LABEL, SINGLE_LABEL

MAX_TAG_CELLS = 5 * 10**8  # images times classes, at 4 bytes each
_MAX_CONFLICT_FRACTION = 0.1  # of the rows; with more conflicting rows, each row may be one tag of its image
_MAX_CONFLICT_COUNT = 2  # tolerated in addition, for small tables


@dataclass(slots=True)
class _Sample:
    image: Cell  # a path, an `EmbeddedImage` or pixels
    name: str
    split: str | None
    group: str
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _SkipLogger:
    table_name: str
    row_count: int

    def log(self, names: Iterable[str], reason: str) -> None:
        if names := list(names):
            console.note(
                f"Skipped {len(names):,} of {self.row_count:,} rows of {self.table_name} {reason}: {listing(names)}"
            )


class _NamedImages(FileImages):
    """Image files, described by the names that they have in their table."""

    def __init__(self, scan: Scan, indices: Sequence[int], names: Sequence[str]) -> None:
        self._names = names
        super().__init__(scan, indices)

    def describe(self, row: int) -> str:
        return self._names[row]


def build_dataset(name: str, image_tables: list[ImageTable], root: Path, keys: Keys) -> Dataset:
    """Return the dataset `name` with the rows of all `image_tables`. Images are named relative to `root`."""
    table = _concatenate_tables(image_tables)
    logger = _SkipLogger(table.name, sum(len(image_table.table) for image_table in image_tables))
    samples = [sample for image_table in image_tables for sample in _read_samples(image_table, root, keys.group_key)]
    missing_names = [sample.name for sample in samples if sample.image is None]
    samples = [sample for sample in samples if sample.image is not None]
    if not any(_has_path(sample.image) for sample in samples):
        keys.allow_only("label_key", "image_key", "group_key", because=f"{table.name} has no paths")

    if keys.label_pattern:
        log_table_choices(image_tables[0], table.name, "labels from --label-pattern")
        values = [extract_pattern_value(keys.label_pattern, sample.name) for sample in samples]
        if not any(values):
            raise ZooError(f"--label-pattern '{keys.label_pattern:.80}' matches no path, such as '{samples[0].name}'.")
        labels = Labels([(value,) if value else None for value in values])
        label_column = None
    else:
        if keys.group_key:
            group_column = image_tables[0].table.require_column(keys.group_key, "--group-key")
            table = table if keys.label_key else drop_columns(table, group_column)
        selection = select_label_columns(table, keys.label_key)
        label_column = selection.columns[0]
        log_table_choices(image_tables[0], table.name, f"labels from {listing(map(repr, selection.columns))}")
        labels = read_labels(table, selection, [sample.split for sample in samples])
    logger.log(missing_names, "whose image is missing")

    samples = _assign_labels(samples, labels, logger)
    multi_label_sample = next((sample for sample in samples if len(sample.classes) != 1), None)
    is_multi_label = labels.is_multi_label or multi_label_sample is not None
    if multi_label_sample and not labels.is_multi_label:
        label_count = len(multi_label_sample.classes)
        console.note(f"The task is multi-label: {multi_label_sample.name} has {label_count} labels.")
    samples = _merge_duplicate_rows(samples, is_multi_label, label_column, logger)

    samples_by_split, images_by_split = _load_images(samples, root, logger)
    class_names = _get_class_names(samples_by_split, labels.class_names, is_multi_label)
    splits = {
        split: _make_split(split, samples_by_split[split], images, class_names, is_multi_label)
        for split, images in images_by_split.items()
    }
    dataset = Dataset(name, class_names, splits, "table")
    report_copies(dataset)
    if keys.group_pattern:
        group_by_pattern(dataset, keys.group_pattern)
    if keys.group_key:
        groups: dict[str, Sequence[str]] = {
            split: [sample.group for sample in split_samples] for split, split_samples in samples_by_split.items()
        }
        state_groups(dataset, groups, f"--group-key '{keys.group_key}'")
    return dataset


def log_table_choices(image_table: ImageTable, table_name: str, *choices: str) -> None:
    """Log one line with the image column, `choices`, and the reader's notes."""
    parts = [f"images from {image_table.image_column!r}", *choices]
    if image_table.split_column:
        parts.append(f"splits from {image_table.split_column!r}")
    console.note(f"Reading {table_name}: {'; '.join([', '.join(parts), *image_table.table.notes])}.")


def _concatenate_tables(image_tables: list[ImageTable]) -> Table:
    """Return the rows that have an image, without the image and split columns. Absent columns are filled with None."""
    first_table = image_tables[0].table
    name = first_table.name if len(image_tables) == 1 else f"{first_table.name} and {len(image_tables) - 1:,} more"
    result = replace(first_table, name=name, columns={})
    row_count = 0
    for image_table in image_tables:
        indices = [index for index, image in enumerate(image_table.images) if image is not None]
        previous_columns = replace(result, columns=dict(result.columns))
        for column, cells in image_table.get_other_columns().columns.items():
            result_column = previous_columns.find_column(column) or column
            result.columns.setdefault(result_column, [None] * row_count).extend(cells[index] for index in indices)
        row_count += len(indices)
        for cells in result.columns.values():
            cells.extend([None] * (row_count - len(cells)))
    return result


def _has_path(image: Cell) -> bool:
    return isinstance(image, Path) or (isinstance(image, EmbeddedImage) and bool(image.name))


def _read_samples(image_table: ImageTable, root: Path, group_key: str | None) -> list[_Sample]:
    """Return one sample without labels for each row, including the rows whose image is missing."""
    table = image_table.table
    names = [_get_sample_name(image_table, index, root) for index in range(len(table))]
    group_column = table.find_column(group_key) if group_key else None
    group_cells = table.columns[group_column] if group_column else [""] * len(table)
    groups = ["" if is_missing(cell) else str(cell) for cell in group_cells]
    return list(map(_Sample, image_table.images, names, _read_splits(image_table, names), groups, strict=True))


def _get_sample_name(image_table: ImageTable, index: int, root: Path) -> str:
    image = image_table.images[index]
    if isinstance(image, Path):
        root_depth = len(root.parts)  # Path.relative_to is several times slower
        is_below_root = image.parts[:root_depth] == root.parts and image.anchor == root.anchor
        return "/".join(image.parts[root_depth:]) if is_below_root else image.as_posix()
    if isinstance(image, EmbeddedImage) and image.name:
        return image.name
    cell = image_table.table.columns[image_table.image_column][index]
    if image is None and isinstance(cell, str) and cell:
        return cell[:200]
    return f"{image_table.table.name}[{index}]"


def _read_splits(image_table: ImageTable, names: list[str]) -> list[str | None]:
    """Return each row's split: from the split column, the table's name or the images' directories, in that order."""
    table, column = image_table.table, image_table.split_column
    indices = [index for index, image in enumerate(image_table.images) if image is not None]
    if column:
        splits, cells = read_row_splits(table, column), table.columns[column]
        if unknown_values := {
            str(cells[index]) for index in indices if not (splits[index] or is_missing(cells[index]))
        }:
            raise ZooError(
                f"Column '{column}' of {table.name} must contain train, validation or test; it also has "
                f"{listing(sorted(unknown_values), 5):.150}. Change those values, rename the column to ignore it, "
                "or pass it as --label-key."
            )
        if any(splits):
            return splits
    if table.split is None and image_table.has_files:
        splits = list(map(get_path_split, names))
        distinct_splits = {splits[index] for index in indices}
        if None not in distinct_splits and "train" in distinct_splits and len(distinct_splits) > 1:
            console.note(f"The splits of {table.name} come from the directories of its images.")
            return splits
    return [table.split or "all"] * len(table)


def _assign_labels(samples: list[_Sample], labels: Labels, logger: _SkipLogger) -> list[_Sample]:
    """Return the samples that have a label and a split, with their classes set."""
    rows = list(zip(samples, labels.rows, strict=True))
    labeled_splits = {sample.split for sample, classes in rows if classes is not None}
    if not labeled_splits:
        raise ZooError(f"Every label in {logger.table_name} is blank or missing. Choose a column with --label-key.")
    for split in dict.fromkeys(sample.split for sample in samples):
        if split and split not in labeled_splits:
            console.note(f"Split '{split}' has no labels, so it is not used.")
    labeled_samples, unlabeled_names, unassigned_names = [], [], []
    for sample, classes in rows:
        if not sample.split:
            unassigned_names.append(sample.name)
        elif classes is not None:
            sample.classes = tuple(dict.fromkeys(classes))
            labeled_samples.append(sample)
        elif sample.split in labeled_splits:
            unlabeled_names.append(sample.name)
    logger.log(unlabeled_names, "with a blank label")
    logger.log(unassigned_names, "with a blank split")
    return labeled_samples


def _merge_duplicate_rows(
    samples: list[_Sample], is_multi_label: bool, label_column: str | None, logger: _SkipLogger
) -> list[_Sample]:
    """Merge the rows of one file into one sample: with all their tags, or with the label that they agree on."""
    rows_by_file = defaultdict(list)
    for index, sample in enumerate(samples):
        rows_by_file[(sample.split, sample.image) if isinstance(sample.image, Path) else index].append(sample)
    merged_samples, repeated_names, conflicting_names = [], [], []
    for rows in rows_by_file.values():
        sample = rows[0]
        if len(rows) > 1:
            sample.classes = tuple(dict.fromkeys(name for row in rows for name in row.classes))
            if not is_multi_label and len(sample.classes) > 1:
                conflicting_names += [row.name for row in rows]
                continue
            repeated_names.append(sample.name)
        merged_samples.append(sample)
    if len(conflicting_names) > _MAX_CONFLICT_FRACTION * len(samples) + _MAX_CONFLICT_COUNT:
        raise ZooError(
            f"{logger.table_name} lists files again with another label: "
            f"{listing(dict.fromkeys(conflicting_names), 3):.200}. "
            f"If each row is one tag of its image, pass --label-key '{label_column}:split'."
        )
    logger.log(conflicting_names, "that give one file different labels")
    if repeated_names:
        console.note(
            f"{len(repeated_names):,} files have several rows in {logger.table_name}, and count once: "
            f"{listing(repeated_names)}"
        )
    return merged_samples


def _load_images(
    samples: list[_Sample], root: Path, logger: _SkipLogger
) -> tuple[dict[str, list[_Sample]], dict[str, Images]]:
    """Return, by split, the samples whose image can be read, and those images."""
    table_name = logger.table_name
    are_files = {isinstance(sample.image, Path | EmbeddedImage) for sample in samples}
    if len(are_files) != 1:
        raise ZooError(f"No usable rows are left in {table_name}, or some contain pixels and some name files.")
    scan = None
    problems = [""] * len(samples)
    if are_files.pop():
        scan = Scan(root, [sample.image if isinstance(sample.image, Path) else sample.image.file for sample in samples])
        problems = scan.problems
        unreadable = [
            f"{sample.name} ({problem})" for sample, problem in zip(samples, problems, strict=True) if problem
        ]
        if len(unreadable) == len(samples):
            raise ZooError(f"No image of {table_name} can be read: {listing(unreadable, 3):.300}.")
        logger.log(unreadable, "whose image cannot be read")

    samples_by_split: dict[str, list[_Sample]] = {}
    images_by_split: dict[str, Images] = {}
    for split in ("all", "train", "validation", "test"):
        indices = [index for index, sample in enumerate(samples) if sample.split == split and not problems[index]]
        if not indices:
            continue
        samples_by_split[split] = [samples[index] for index in indices]
        if scan:
            images_by_split[split] = _NamedImages(scan, indices, [samples[index].name for index in indices])
        else:
            pixels = stack_images([samples[index].image for index in indices], table_name)
            images_by_split[split] = ArrayImages(pixels, table_name if split == "all" else split)
    return samples_by_split, images_by_split


def _get_class_names(
    samples_by_split: dict[str, list[_Sample]], declared_names: list[str] | None, is_multi_label: bool
) -> tuple[str, ...]:
    names_by_split = {
        split: {name for sample in samples for name in sample.classes} for split, samples in samples_by_split.items()
    }
    names = set().union(*names_by_split.values())
    if not names:
        raise ZooError("No image has a label: every list is empty, or every column is 0.")
    if declared_names:
        if undeclared_names := sorted(names.difference(declared_names)):
            raise ZooError(f"The tables declare different classes: the first lacks {listing(undeclared_names)}.")
        return tuple(dict.fromkeys(declared_names))
    if not is_multi_label and "train" in names_by_split:
        for split, split_names in names_by_split.items():
            require_known(split, split_names, tuple(names_by_split["train"]))
    return tuple(sort_class_names(names))


def _make_split(
    name: str, samples: list[_Sample], images: Images, class_names: tuple[str, ...], is_multi_label: bool
) -> Split:
    class_indices = {class_name: index for index, class_name in enumerate(class_names)}
    rows = [[class_indices[class_name] for class_name in sample.classes] for sample in samples]
    if not is_multi_label:
        return Split.whole(name, images, np.array(rows)[:, 0], SINGLE_LABEL)
    if len(samples) * len(class_names) > MAX_TAG_CELLS:
        raise ZooError(
            f"{len(samples):,} images times {len(class_names):,} tags exceeds the limit of {MAX_TAG_CELLS:,}. "
            "Remove the rare tags."
        )
    multi_hot = np.zeros((len(samples), len(class_names)), np.int8)
    for index, row in enumerate(rows):
        multi_hot[index, row] = 1
    return Split.whole(name, images, multi_hot, MULTI_LABEL)
