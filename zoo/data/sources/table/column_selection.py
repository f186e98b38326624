"""Selecting the image, split and label columns of a table.

Each selection has the same order: the user's flag, a conventional column name, the only candidate, or else a
ZooError that lists the candidates and names the flag.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from zoo.batching import evenly_spaced
from zoo.data.dataset import split_role
from zoo.data.sources.base import Keys
from zoo.data.sources.table.cells import (
    MISSING_MARKERS,
    Cell,
    EmbeddedImage,
    Table,
    is_blank,
    is_missing,
    is_number,
    normalize_column_name,
    parse_boolean,
)
from zoo.data.sources.table.path_resolution import Matches, PathResolver, is_majority_matched
from zoo.data.sources.table.pixel_rows import PIXELS, contains_pixels
from zoo.errors import ZooError, listing

# Normalized column names, in tiers of decreasing priority.
IMAGE_NAME_TIERS = (
    ("image", "img", "pixels", "path", "filepath", "imagepath", "imgpath", "file", "filename", "imagename", "fname"),
    ("imageid", "imgid", "photo", "picture"),
)
LABEL_NAME_TIERS = (
    ("label", "labels", "labelname", "labelid"),
    ("class", "classes", "classname", "classid", "target", "category", "categories", "tag", "tags", "genre", "genres"),
)
IMAGE_OR_ID_NAMES = frozenset({"id"}.union(*IMAGE_NAME_TIERS))
_SPLIT_NAMES = ("set", "subset", "dataset", "usage", "partition", "phase", "fold", "mode", "datasplit", "splits")
_BOOLEAN_SPLIT_COLUMNS = {  # the splits for false and for true
    "isvalid": ("train", "validation"),
    "isval": ("train", "validation"),
    "istest": ("train", "test"),
    "istrain": ("test", "train"),
    "istraining": ("test", "train"),
}
_SPLIT_ALIASES = {"publictest": "validation", "privatetest": "test", "eval": "validation"}  # the first two: FER2013
_LABEL_MODIFIERS = ("whole", "split", "exact", "normalize")
_SAMPLE_ROW_COUNT = 500


class NoImagesError(ZooError):
    """The table names no images, so it may be unrelated to the dataset."""


@dataclass(frozen=True)
class ImageTable:
    """A table with the image of each row: a path, an `EmbeddedImage`, pixels, or None if it is missing."""

    table: Table
    image_column: str
    images: list[Cell]
    split_column: str | None

    @property
    def has_files(self) -> bool:
        return any(isinstance(image, Path) for image in self.images)

    def get_other_columns(self) -> Table:
        """Return the table without its image and split columns."""
        return drop_columns(self.table, self.image_column, self.split_column)

    def with_split(self, split: str | None) -> ImageTable:
        return replace(self, table=replace(self.table, split=split))


class LabelSelection(NamedTuple):
    columns: list[str]  # one column of labels, or several indicator (0/1) columns
    modifiers: frozenset[str] = frozenset()  # from --label-key COLUMN:MODIFIER


def drop_columns(table: Table, *names: str | None) -> Table:
    return replace(table, columns={name: cells for name, cells in table.columns.items() if name not in names})


def resolve_images(table: Table, resolver: PathResolver, keys: Keys) -> ImageTable:
    """Return `table` with its image and split columns selected, and its images resolved."""
    if not len(table):
        raise NoImagesError(f"{table.name} has no rows. It needs one for each image.")
    column = _select_image_column(table, resolver, keys.image_key)
    split_column = _find_split_column(table, keys)
    if _contains_images(table, column):
        is_embedded = any(isinstance(cell, EmbeddedImage) for cell in table.columns[column])
        images = [
            None if is_blank(cell) or (is_embedded and not isinstance(cell, EmbeddedImage)) else cell
            for cell in table.columns[column]
        ]
    else:
        images = resolver.resolve_column(table, column, read_row_splits(table, split_column))
        if not any(images):
            raise _make_no_images_error(table, [column])
    return ImageTable(table, column, images, split_column)


def _select_image_column(table: Table, resolver: PathResolver, image_key: str | None) -> str:
    if image_key:
        try:
            return table.require_column(image_key, "--image-key")
        except ZooError as error:
            raise NoImagesError(str(error)) from None
    candidates = find_image_columns(table, resolver)
    if not candidates:
        raise _make_no_images_error(table, list(table.columns))
    for names in IMAGE_NAME_TIERS:
        if conventional_columns := [name for name in table.filter_columns(names) if name in candidates]:
            candidates = conventional_columns
            break
    if len(candidates) > 1:
        raise ZooError(
            f"Several columns of {table.name} name images: {listing(candidates)}. Choose with --image-key (image_key=)."
        )
    return candidates[0]


def find_image_columns(table: Table, resolver: PathResolver) -> list[str]:
    """Return the columns of embedded images, or else those that name files, or else those of pixels."""
    if embedded_columns := [name for name in table.columns if isinstance(table.get_first_value(name), EmbeddedImage)]:
        return embedded_columns
    # Beside a column of paths, a long list of numbers is an embedding or a row of labels.
    pixel_columns = [name for name in table.columns if _contains_images(table, name)]
    row_indices = evenly_spaced(len(table), _SAMPLE_ROW_COUNT).tolist()
    samples = {
        name: [cells[index] if isinstance(cells[index], str) else "" for index in row_indices]
        for name, cells in table.columns.items()
        if name not in pixel_columns and not (table.has_header and _is_pandas_index(name, cells))
    }
    matches = {name: resolver.match_exact_paths(cells, table.directory) for name, cells in samples.items()}
    for name in [] if pixel_columns else _get_searched_columns(table, matches):
        matches[name] = resolver.match_cells(samples[name], table.directory)

    file_counts = {name: _count_files(column_matches) for name, column_matches in matches.items()}
    max_file_count = max(file_counts.values(), default=0)
    file_columns: list[str] = []
    for name in sorted(matches, key=lambda name: (-file_counts[name], sum(map(len, matches[name])))):
        # The labels 0 and 1 match 0.jpg and 1.jpg, but repeatedly.
        is_numeric = all(cell.isdecimal() for cell in samples[name] if cell)
        is_numeric_label = is_numeric and 2 * file_counts[name] < sum(map(bool, matches[name]))
        is_redundant = any(_match_same_files(matches[name], matches[other]) for other in file_columns)
        if 2 * file_counts[name] > max_file_count and not is_numeric_label and not is_redundant:
            file_columns.append(name)
    return [name for name in table.columns if name in file_columns] or pixel_columns


def _get_searched_columns(table: Table, exact_matches: dict[str, Matches]) -> list[str]:
    """A search lists every file below the root, so it is limited if a column already contains exact paths."""
    path_columns = {name for name, matches in exact_matches.items() if is_majority_matched(matches)}
    if not path_columns:
        return list(exact_matches)
    if path_columns.intersection(table.filter_columns(IMAGE_NAME_TIERS[0])):
        return []
    return table.filter_columns(IMAGE_OR_ID_NAMES)


def _contains_images(table: Table, column: str) -> bool:
    cell = table.get_first_value(column)
    return column == PIXELS or isinstance(cell, EmbeddedImage) or contains_pixels(cell)


def _is_pandas_index(name: str, cells: list[Cell]) -> bool:
    return name in ("column 1", "Unnamed: 0") and all(str(cell) == str(index) for index, cell in enumerate(cells))


def _count_files(matches: Matches) -> int:
    """Return the number of distinct files. A repeated name counts at most once for each file that has it."""
    row_counts = Counter((paths[0], len(paths)) for paths in matches if paths)
    return sum(min(row_count, file_count) for (_, file_count), row_count in row_counts.items())


def _match_same_files(first: Matches, second: Matches) -> bool:
    return all(not paths or not set(paths).isdisjoint(others) for paths, others in zip(first, second, strict=True))


def _make_no_images_error(table: Table, columns: list[str]) -> NoImagesError:
    examples = listing((f"{name:.30} ('{table.get_first_value(name)!s:.50}')" for name in columns), 3)
    return NoImagesError(
        f"{table.name} names no image that can be found; it has {examples}. "
        "Pass the directory of the images as --data-dir (data_dir=), and the column as --image-key."
    )


def _find_split_column(table: Table, keys: Keys) -> str | None:
    label_key, _ = parse_label_key(keys.label_key or "")
    table = drop_columns(table, table.find_column(label_key))
    if columns := table.filter_columns(["split"]):
        return columns[0]
    for name in table.filter_columns([*_SPLIT_NAMES, *_BOOLEAN_SPLIT_COLUMNS]):
        splits = {_parse_split(name, str(cell)) for cell in table.columns[name] if not is_missing(cell)}
        if len(splits - {None}) > 1 or (splits and None not in splits):
            return name
    for name, cells in table.columns.items():  # any other name, if the values are "train" and other splits only
        if table.split is None and isinstance(cell := table.get_first_value(name), str) and split_role(cell):
            splits = {split_role(str(cell)) for cell in cells}
            is_label = any(name in table.filter_columns(names) for names in LABEL_NAME_TIERS)
            if "train" in splits and None not in splits and len(splits) > 1 and not is_label:
                return name
    return None


def read_row_splits(table: Table, split_column: str | None) -> list[str | None]:
    """Return each row's split from `split_column`, or else from the table's name. None is blank or unknown."""
    if split_column is None:
        return [table.split] * len(table)
    values = list(map(str, table.columns[split_column]))
    splits = {value: _parse_split(split_column, value) for value in set(values)}
    return [splits[value] for value in values]


def _parse_split(column: str, value: str) -> str | None:
    splits = _BOOLEAN_SPLIT_COLUMNS.get(normalize_column_name(column))
    if splits and (is_set := parse_boolean(value)) is not None:
        return splits[is_set]
    return split_role(value) or _SPLIT_ALIASES.get(normalize_column_name(value))


def parse_label_key(label_key: str) -> tuple[str, frozenset[str]]:
    """Return the column part of `label_key` and its modifiers: ("tags", {"split"}) for "tags:split"."""
    parts = label_key.split(":")
    modifiers = set()
    while len(parts) > 1 and parts[-1] in _LABEL_MODIFIERS:
        modifiers.add(parts.pop())
    return ":".join(parts), frozenset(modifiers)


def select_label_columns(table: Table, label_key: str | None) -> LabelSelection:
    """Return the label columns of `table`, which must not include the image, split and group columns."""
    if label_key:
        return _select_explicit_labels(table, label_key)
    indicator_columns = [name for name in table.columns if _is_indicator(table, name)]
    other_columns = [name for name in table.columns if name not in indicator_columns and _has_repeats(table, name)]
    conventional_column = find_conventional_label_column(table)
    if len(indicator_columns) > 1 and not other_columns and table.has_header:
        # Among indicator columns, "label" or "target" may be a class name.
        is_roboflow_table = table.name.endswith("_classes.csv")
        if not conventional_column or is_roboflow_table or _is_one_hot(table, indicator_columns):
            return LabelSelection(indicator_columns)
    if conventional_column:
        return LabelSelection([conventional_column])
    if blank_columns := [name for name in table.filter_columns(LABEL_NAME_TIERS[0]) if not _get_values(table, name)]:
        return LabelSelection(blank_columns[:1])  # reported as blank; another column would be the wrong one

    candidates = [name for name in table.columns if name in indicator_columns or name in other_columns]
    if table.has_header:
        candidates = _remove_redundant_columns(table, candidates)
    if len(candidates) == 1:
        return LabelSelection(candidates)
    if not candidates:
        columns = f" Its other columns are: {listing(table.columns):.200}." if table.columns else ""
        raise ZooError(
            f"{table.name} has no column of labels.{columns} Add one, name it with --label-key, "
            "or extract the labels from the paths with --label-pattern."
        )
    alternative = ""
    if len(indicator_columns) > 1:
        alternative = f", or name several 0/1 columns, as in '{indicator_columns[0]:.30}..{indicator_columns[-1]:.30}'"
    raise ZooError(
        f"Several columns of {table.name} could be the label: {listing(candidates, 12):.250}. "
        f"Choose one with --label-key (label_key=){alternative}."
    )


def find_conventional_label_column(table: Table) -> str | None:
    """Return the one column that is declared or named as the label, or the only column of a headerless table."""
    if not table.has_header:
        return next(iter(table.columns)) if len(table.columns) == 1 else None
    declared_columns = [name for name in table.class_names if name in table.columns]
    for columns in (declared_columns, *map(table.filter_columns, LABEL_NAME_TIERS)):
        candidates = _remove_redundant_columns(table, [name for name in columns if _get_values(table, name)])
        if len(candidates) == 1:
            return candidates[0]
        if candidates and columns is not declared_columns:
            break
    return None


def _select_explicit_labels(table: Table, label_key: str) -> LabelSelection:
    if name := table.find_column(label_key):
        return LabelSelection([name])
    key, modifiers = parse_label_key(label_key)
    if {"whole", "split"} <= modifiers or {"exact", "normalize"} <= modifiers:
        raise ZooError(f"--label-key '{label_key:.80}' has contradictory modifiers. Remove one of them.")
    if modifiers:
        return LabelSelection([table.require_column(key, "--label-key")], modifiers)
    all_names = list(table.columns)
    names = []
    for column_range in key.split(","):
        first, _, last = column_range.partition("..")
        start, end = sorted(
            all_names.index(table.require_column(name, "--label-key")) for name in (first, last or first)
        )
        names += all_names[start : end + 1]
    for name in names:
        values = _get_values(table, name) - MISSING_MARKERS
        if invalid_values := [value for value in values if parse_boolean(value) is None]:
            raise ZooError(
                f"--label-key names several columns, so each must contain 0 or 1, but column '{name}' of {table.name} "
                f"contains '{min(invalid_values):.40}'. Correct it, or leave the column out."
            )
    return LabelSelection(list(dict.fromkeys(names)))


def _get_values(table: Table, column: str) -> set[str]:
    """Return the distinct values of `column` as text, without the blank cells."""
    cells = (cell for cell in table.columns[column] if not is_blank(cell))
    return {cell if isinstance(cell, str) else str(list(cell)) for cell in cells}


def _is_indicator(table: Table, column: str) -> bool:
    values = _get_values(table, column) - MISSING_MARKERS
    return bool(values) and all(parse_boolean(value) is not None for value in values)


def _is_one_hot(table: Table, columns: list[str]) -> bool:
    rows = zip(*(table.columns[name] for name in columns), strict=True)
    return all(sum(bool(parse_boolean(cell)) for cell in row) == 1 for row in rows if any(row))


def _has_repeats(table: Table, column: str) -> bool:
    """Return whether any value occurs twice, which excludes ids and captions."""
    if isinstance(table.get_first_value(column), EmbeddedImage):
        return False
    values = _get_values(table, column)
    value_count = sum(not is_missing(cell) for cell in table.columns[column])
    return len(values - MISSING_MARKERS) < value_count or len(values & MISSING_MARKERS) > 1


def _remove_redundant_columns(table: Table, columns: list[str]) -> list[str]:
    """Remove constant columns, and all but one of the columns that group the rows alike. Names outrank numbers."""
    if len(columns) < 2:
        return columns
    varying_columns = [name for name in columns if len(_get_values(table, name)) > 1] or columns
    columns_by_grouping: dict[tuple[int, ...], str] = {}
    for name in sorted(varying_columns, key=lambda name: is_number(str(table.get_first_value(name)))):
        codes: dict[str, int] = {}
        grouping = tuple(codes.setdefault(str(cell), len(codes)) for cell in table.columns[name])
        columns_by_grouping.setdefault(grouping, name)
    return [name for name in columns if name in columns_by_grouping.values()]
