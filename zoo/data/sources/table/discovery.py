"""Finding the tables of a directory that list its images, and selecting one for each split."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from zoo import console
from zoo.data.sources.base import Keys
from zoo.data.sources.layout import role_in, words
from zoo.data.sources.table.column_selection import (
    ImageTable,
    NoImagesError,
    find_conventional_label_column,
    resolve_images,
)
from zoo.data.sources.table.path_resolution import PathResolver
from zoo.data.sources.table.readers import CUB_SPLIT_FILE, TABLE_SUFFIXES, get_table_split, read_table_file
from zoo.data.walking import image_stem
from zoo.errors import ZooError, listing

_SUFFIX_TIERS = ((".csv", ".tsv", ".parquet"), (".jsonl",), (".txt",))
_LIST_FILE_WORDS = {"label", "labels", "list", "annotations", "trainval"}
_SHARD_NAME = re.compile(r"(.*)-\d+-of-(\d+)")


def find_table_files(paths: list[Path]) -> list[Path]:
    """Return those of `paths` that may list images.

    Kaggle's sample_submission.csv is excluded, since its labels are placeholders. A .txt file must be named as a list
    or a split, and must not be the annotation file of one image, as train_001.txt is for train_001.jpg.
    """
    tables = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and "submission" not in path.name.lower()]
    image_stems = {image_stem(path.name) for path in paths} if tables else set()

    def is_list_file(path: Path) -> bool:
        has_list_name = path.name == CUB_SPLIT_FILE or role_in(path.stem) or _LIST_FILE_WORDS & set(words(path.stem))
        return bool(has_list_name) and path.stem not in image_stems

    return [path for path in tables if path.suffix.lower() != ".txt" or is_list_file(path)]


def read_image_tables(
    paths: list[Path], root: Path, resolver: PathResolver, keys: Keys, *, is_required: bool
) -> list[ImageTable]:
    """Return the tables among `paths` that list images, from the first tier of suffixes that has any.

    Args:
        paths: The result of `find_table_files`.
        root: The dataset's directory.
        resolver: Resolves the tables' cells to files.
        keys: The user's flags.
        is_required: The directory has no other labels, so an error is raised if a split's table cannot be read, or if
            no table lists images. Otherwise unreadable tables are logged and skipped.
    """
    image_tables = []
    errors: list[ZooError] = []
    for suffixes in _SUFFIX_TIERS:
        for path in (path for path in paths if path.suffix.lower() in suffixes):
            try:
                image_tables.append(resolve_images(read_table_file(path, root, resolver), resolver, keys))
            except NoImagesError as error:
                if path.suffix.lower() != ".txt" or get_table_split(path, root):  # labels.txt may list class names
                    errors.append(error)
            except ZooError as error:
                if is_required and get_table_split(path, root):
                    raise
                errors.append(error)
        if image_tables:
            break
    read_errors = [error for error in errors if not isinstance(error, NoImagesError)]
    if is_required and errors and not image_tables:
        raise (read_errors or errors)[0]
    for read_error in read_errors:
        console.note(f"Skipped a table: {read_error}")
    return image_tables


def select_tables(image_tables: list[ImageTable], keys: Keys) -> list[ImageTable]:
    """Return one table, or the shards of one, for each split, and log the names of the others."""
    tables_by_split = defaultdict(list)
    for image_table in image_tables:
        tables_by_split[image_table.table.split].append(image_table)
    if None in tables_by_split and len(tables_by_split) > 1:
        unassigned_tables = tables_by_split.pop(None)
        labeled_tables = _filter_labeled(unassigned_tables, keys)
        if "train" not in tables_by_split:  # labels.csv beside test.csv
            tables_by_split["train"] = unassigned_tables
        elif labeled_tables and not _filter_labeled(tables_by_split["train"], keys):  # train.csv lists only files
            tables_by_split["train"] = labeled_tables

    selected_tables = []
    for split in (None, "train", "validation", "test"):
        if candidates := tables_by_split.get(split):
            shards = _filter_labeled(candidates, keys) or candidates
            _validate_shards(shards)
            selected_tables += [shard.with_split(split) for shard in shards]
    selected_names = [image_table.table.name for image_table in selected_tables]
    all_names = [image_table.table.name for image_table in image_tables]
    if skipped_names := [name for name in all_names if name not in selected_names]:
        console.note(f"Skipped other tables: {listing(skipped_names)}")
    shard_counts = Counter(match.groups() for name in selected_names if (match := _SHARD_NAME.match(name)))
    for (prefix, expected_count), count in shard_counts.items():
        if count < int(expected_count):
            console.note(f"Only {count:,} of the {int(expected_count):,} files of {prefix} are here.")
    return selected_tables


def _filter_labeled(image_tables: list[ImageTable], keys: Keys) -> list[ImageTable]:
    """Return the tables that have a column that --label-key names, or else a conventional label column."""
    if keys.label_key:
        names = [keys.label_key, *re.split(r"[,:]|\.\.", keys.label_key)]
        return [image_table for image_table in image_tables if any(map(image_table.table.find_column, names))]
    return [
        image_table for image_table in image_tables if find_conventional_label_column(image_table.get_other_columns())
    ]


def _validate_shards(image_tables: list[ImageTable]) -> None:
    """Raise a ZooError unless `image_tables` are disjoint parts of one table."""
    file_sets = [{image for image in image_table.images if isinstance(image, Path)} for image_table in image_tables]
    are_disjoint = sum(map(len, file_sets)) == len(set().union(*file_sets))
    # Tables that contain their images have no files to compare, so their names must differ only by a number.
    name_patterns = {
        re.sub(r"\d+(-of-.*)?", "", image_table.table.name) for image_table in image_tables if not image_table.has_files
    }
    schemas = {frozenset(image_table.table.columns) for image_table in image_tables}
    if not are_disjoint or len(name_patterns) > 1 or len(schemas) > 1:
        names = listing(image_table.table.name for image_table in image_tables)
        raise ZooError(f"Several tables could contain the labels: {names:.300}. Give the one to use as the data.")
