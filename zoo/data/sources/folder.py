"""A directory, whose labels are the names of its subdirectories or are in the tables that it contains."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from zoo import console
from zoo.data.dataset import Dataset
from zoo.data.sources.base import Keys, Source, path_of
from zoo.data.sources.class_folders import open_class_folders
from zoo.data.sources.layout import NO_CLASS, Layout, read_layout, words
from zoo.data.sources.npz import open_npz
from zoo.data.sources.table.column_selection import ImageTable, find_conventional_label_column, read_row_splits
from zoo.data.sources.table.dataset_builder import build_dataset
from zoo.data.sources.table.discovery import find_table_files, read_image_tables, select_tables
from zoo.data.sources.table.path_resolution import PathResolver
from zoo.data.sources.unpacking import archive_stem
from zoo.data.walking import image_stem, walk
from zoo.errors import ZooError, listing

_STORAGE_WORDS = {"image", "images", "img", "imgs", "photos", "pictures", "data", "part", "batch", "train", "test"}
_CVAT_UNLABELED_DIRECTORY = "no_label"
# Beside class directories, a table larger than this contains features or pixels, and is not read.
_MAX_BYTES_PER_IMAGE, _MAX_EXTRA_BYTES = 2000, 2**20


def find(data: object) -> Source | None:
    path = path_of(data)
    return Source(path.resolve().name, partial(open_folder, path, path)) if path and path.is_dir() else None


def open_folder(root: Path, shown: Path, keys: Keys) -> Dataset:
    """Return the dataset in `root`. `shown` is the user's argument: `root`, or the archive that it came from."""
    layout = read_layout(root, keys.label_pattern)
    paths = list(walk(root))
    table_paths = find_table_files(paths)
    resolver = PathResolver(root, paths) if keys.data_dir is None else PathResolver.create(keys.data_dir)
    class_names = _get_class_directories(layout)

    if keys.label_pattern or (class_names and not (keys.label_key or keys.image_key or keys.group_key)):
        image_tables = _read_sibling_tables(layout, class_names, table_paths, root, resolver)
        if keys.label_pattern:
            return open_class_folders(root, shown, _apply_table_splits(layout, image_tables), keys)
        if not _do_tables_override_directories(image_tables, layout, class_names):
            layout = _apply_table_labels(layout, image_tables, class_names)
            layout = _apply_table_splits(_remove_unlabeled_directory(layout, class_names), image_tables)
            return open_class_folders(root, shown, layout, keys)
        console.note(f"The labels come from {_format_table_names(image_tables)}, not from the directory names.")
    else:
        image_tables = read_image_tables(table_paths, root, resolver, keys, is_required=True)
    if image_tables:
        return build_dataset(shown.resolve().name, select_tables(image_tables, keys), resolver.root, keys)

    if not any(image_stem(path.name) for path in paths):
        if len(npz_paths := [path for path in paths if path.suffix.lower() == ".npz"]) == 1:
            return replace(open_npz(npz_paths[0], keys), name=shown.resolve().name)
        if archives := [path.name for path in paths if path.suffix in (".npz", ".7z", ".rar") or archive_stem(path)]:
            raise ZooError(f"'{shown}' holds no images, but {listing(archives)}. Give one of them, or unpack them.")
    return open_class_folders(root, shown, layout, keys)


def _get_class_directories(layout: Layout) -> set[str]:
    """Return the names of the class directories: none if they only store images, as images_part_1/ does."""
    names = {file.label for file in layout.files if file.label and image_stem(file.path.name)}
    have_storage_words = all(_STORAGE_WORDS.intersection(words(name)) for name in names)
    have_distinct_words = len({frozenset(words(name)) - _STORAGE_WORDS for name in names}) > 1  # real_images/
    return names if len(names) > 1 and (have_distinct_words or not have_storage_words) else set()


def _read_sibling_tables(
    layout: Layout, class_names: set[str], table_paths: list[Path], root: Path, resolver: PathResolver
) -> list[ImageTable]:
    """Return the tables outside the class directories that list image files."""
    if not table_paths:
        return []
    class_paths = {file.path for file in layout.files if file.label in class_names}
    max_size = _MAX_BYTES_PER_IMAGE * len(layout.files) + _MAX_EXTRA_BYTES
    paths = [path for path in table_paths if path not in class_paths and path.is_file()]
    paths = [path for path in paths if path.stat().st_size <= max_size]
    image_tables = read_image_tables(paths, root, resolver, Keys(), is_required=False)
    return [image_table for image_table in image_tables if image_table.has_files]


def _read_table_labels(image_tables: list[ImageTable], class_names: set[str]) -> dict[Path, str]:
    """Return each listed file's label, from a conventional label column or else from a column of `class_names`."""
    labels: dict[Path, str] = {}
    for image_table in image_tables:
        table = image_table.get_other_columns()
        class_columns = (name for name, cells in table.columns.items() if class_names.issuperset(map(str, cells)))
        if column := find_conventional_label_column(table) or next(class_columns, None):
            rows = zip(image_table.images, map(str, table.columns[column]), strict=True)
            labels |= {image: label for image, label in rows if isinstance(image, Path) and label}
    return labels


def _do_tables_override_directories(image_tables: list[ImageTable], layout: Layout, class_names: set[str]) -> bool:
    """Return whether the tables label most images of the directories that they list, with unrelated classes."""
    if not image_tables:
        return False
    directories = {file.path: file.label for file in layout.files if file.label in class_names}
    listed_directories = {
        directories[image] for image_table in image_tables for image in image_table.images if image in directories
    }
    if listed_directories and all(
        words(name) and _STORAGE_WORDS.issuperset(words(name)) for name in listed_directories
    ):
        return True  # images/ beside thumbnails/
    labels = _read_table_labels(image_tables, class_names)
    pairs = [(directories[path], label) for path, label in labels.items() if path in directories]
    covers_most_images = 2 * len(pairs) > sum(name in listed_directories for name in directories.values())
    lowercase_names = {name.casefold() for name in class_names}
    has_same_names = 2 * sum(label.casefold() in lowercase_names for _, label in pairs) > len(pairs)
    is_one_to_one = len(set(pairs)) == len(dict(pairs)) == len({label for _, label in pairs})
    return covers_most_images and not has_same_names and not is_one_to_one


def _apply_table_labels(layout: Layout, image_tables: list[ImageTable], class_names: set[str]) -> Layout:
    """Label the files outside class directories from the tables, as Tiny-ImageNet's validation images need."""
    if not image_tables:
        return layout
    table_labels = _read_table_labels(image_tables, class_names)
    labels = {path: label for path, label in table_labels.items() if label in class_names}
    files = [file if file.label else file._replace(label=labels.get(file.path, NO_CLASS)) for file in layout.files]
    table_names = _format_table_names(image_tables)
    notes = list(layout.notes)
    if files != layout.files:
        notes.append(f"Images outside the class directories have the labels of {table_names}.")
    elif any(image_table.get_other_columns().columns for image_table in image_tables):
        notes.append(f"The labels are the directory names. To use a column of {table_names}, pass --label-key.")
    if conflict_count := sum(labels.get(file.path, file.label) != file.label for file in files):
        notes.append(f"{conflict_count:,} images have another label in {table_names} than their directory's name.")
    return layout._replace(files=files, notes=notes)


def _apply_table_splits(layout: Layout, image_tables: list[ImageTable]) -> Layout:
    """Assign the splits that the tables state, unless there are split directories. Unlisted images are for training."""
    if not image_tables or any(file.split != "all" for file in layout.files):
        return layout
    splits: dict[Path, str] = {}
    split_tables, conflicting_paths = [], []
    for image_table in image_tables:
        row_splits = read_row_splits(image_table.table, image_table.split_column)
        if any(row_splits):
            split_tables.append(image_table)
        for image, split in zip(image_table.images, row_splits, strict=True):
            if image and split and splits.setdefault(image, split) != split:
                conflicting_paths.append(image)
    if "train" not in splits.values() or len(set(splits.values())) < 2:
        return layout
    table_names = _format_table_names(split_tables)
    if conflicting_paths:
        note = (
            f"The splits of {table_names} are not used: they put {conflicting_paths[0].name} in several splits. "
            "Keep the tables of one partition only."
        )
        return layout._replace(notes=[*layout.notes, note])
    note = f"The splits come from {table_names}."
    if unlisted_count := sum(file.path not in splits for file in layout.files if image_stem(file.path.name)):
        note += f" {unlisted_count:,} images without a split there are used for training."
    files = [file._replace(split=splits.get(file.path, "train")) for file in layout.files]
    return layout._replace(files=files, notes=[*layout.notes, note])


def _remove_unlabeled_directory(layout: Layout, class_names: set[str]) -> Layout:
    """Remove CVAT's directory of unannotated images. Beside a single other class, as in label/, it is a class."""
    if _CVAT_UNLABELED_DIRECTORY not in class_names or len(class_names) <= 2:
        return layout
    files = [file for file in layout.files if file.label != _CVAT_UNLABELED_DIRECTORY]
    note = (
        f"Skipped {len(layout.files) - len(files):,} files in {_CVAT_UNLABELED_DIRECTORY}/, where CVAT exports "
        "unlabeled images. If it is a class, pass --label-pattern '([^/]+)/[^/]+$'."
    )
    return layout._replace(files=files, notes=[*layout.notes, note])


def _format_table_names(image_tables: list[ImageTable]) -> str:
    return listing((image_table.table.name for image_table in image_tables), 3)
