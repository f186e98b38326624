"""Which directories of a dataset are splits, and which class each file belongs to."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from zoo.data.dataset import split_role
from zoo.data.sources.base import extract_pattern_value
from zoo.data.walking import image_stem, loose_files, subfolders, walk
from zoo.errors import listing
from zoo.names import normal_name

NO_CLASS = ""


class Placed(NamedTuple):
    split: str
    label: str
    path: Path


class Layout(NamedTuple):
    """`notes` and `ambiguity` apply only if the labels come from this layout, and not from a table."""

    files: list[Placed]  # every file that might be an image
    notes: list[str]
    ambiguity: str = ""  # the error message, if the directories have two readings


def read_layout(root: Path, label_pattern: str | None = None) -> Layout:
    """Return the split and the class of each file below `root`.

    Args:
        root: The dataset's directory.
        label_pattern: Extracts the class from each path relative to `root`. By default, the class is the name of
            the first directory below the split.
    """
    top_directory = _skip_wrapper_directories(root)
    directories = subfolders(top_directory)
    splits = _find_split_directories(directories)
    if label_pattern:
        splits = _find_splits_for_pattern(root, directories, splits, label_pattern)

    notes, ambiguity = [], ""
    if splits and (ignored_directories := [directory for directory in directories if directory not in splits]):
        notes.append(f"Ignored folders beside the split folders: {listing(path.name for path in ignored_directories)}")
        ambiguity = _describe_ambiguous_split(root, directories, splits)

    files, empty_directories, class_directories = [], [], {}
    for split_directory, split in (splits or {top_directory: "all"}).items():
        content_directory = _find_split_content(split_directory) if splits else split_directory
        files += [Placed(split, NO_CLASS, path) for path in loose_files(content_directory)]
        for directory in subfolders(content_directory):
            class_directories[directory] = paths = list(walk(directory))
            files += [Placed(split, normal_name(directory.name), path) for path in paths]
            if not paths:
                empty_directories.append(directory.relative_to(root))

    if label_pattern:
        return Layout([file._replace(label=_extract_label(root, file.path, label_pattern)) for file in files], notes)
    if files and empty_directories:
        notes.append(f"Ignored empty folders: {listing(empty_directories)}")
    if nesting_note := _describe_nested_classes(class_directories):
        notes.append(nesting_note)
    return Layout(files, notes, ambiguity)


def _extract_label(root: Path, path: Path, label_pattern: str) -> str:
    return extract_pattern_value(label_pattern, path.relative_to(root).as_posix())


def _skip_wrapper_directories(root: Path) -> Path:
    """Return the directory below the single-entry levels that extracting an archive adds."""
    directories = subfolders(root)
    if len(directories) == 1 and not split_role(directories[0].name) and subfolders(directories[0]):
        return _skip_wrapper_directories(directories[0])
    return root


def _find_split_content(directory: Path) -> Path:
    """Skip train/train/, from one archive for each split, and val/images/, as in Tiny-ImageNet."""
    for name in (directory.name, "images"):
        if subfolders(directory) == [directory / name]:
            directory /= name
    return directory


def _find_split_directories(directories: list[Path]) -> dict[Path, str]:
    """Return the role of each split directory. "train" without subdirectories, beside "bus" and "car", is a class."""
    exact_roles = {directory: role for directory in directories if (role := split_role(directory.name))}
    if len(exact_roles) == len(directories) or any(map(subfolders, exact_roles)):
        return exact_roles
    # One "freight_train" may be a class, but "training_set" beside "test_set" is not.
    roles = _find_split_names(directories)
    if _has_two_splits(nested_roles := {directory: role for directory, role in roles.items() if subfolders(directory)}):
        return nested_roles
    if _has_two_splits(roles) and not any(
        _has_images(directory) for directory in directories if directory not in roles
    ):
        return roles
    return {}


def _find_splits_for_pattern(
    root: Path, directories: list[Path], default_splits: dict[Path, str], label_pattern: str
) -> dict[Path, str]:
    """With a pattern, splits need no class directories, and a directory that the pattern captures is no split."""
    if _describe_ambiguous_split(root, directories, default_splits):
        return {}
    roles = _find_split_names(directories)
    splits = default_splits or (roles if _has_two_splits(roles) else {})
    for directory in splits:
        labels = (_extract_label(root, path, label_pattern) for path in walk(directory))
        if normal_name(directory.name) in next(filter(None, labels), NO_CLASS).split("/"):
            return {}
    return splits


def _find_split_names(directories: list[Path]) -> dict[Path, str]:
    return {directory: role for directory in directories if (role := role_in(directory.name))}


def _has_two_splits(roles: dict[Path, str]) -> bool:
    return "train" in roles.values() and len(set(roles.values())) > 1


def _has_images(directory: Path) -> bool:
    return any(image_stem(path.name) for path in walk(directory))


def _describe_ambiguous_split(root: Path, directories: list[Path], splits: dict[Path, str]) -> str:
    """Return an error message if the only split name may as well be a class of the directories beside it."""
    if not splits or len(set(_find_split_names(directories).values())) > 1:
        return ""
    sibling_names = [directory.name for directory in directories if directory not in splits and _has_images(directory)]
    if not sibling_names:
        return ""
    split_directory = next(iter(splits))
    wrapper_count = len(split_directory.relative_to(root).parts) - 1
    pattern = "^" + "[^/]+/" * wrapper_count + "([^/]+)/"
    return (
        f"'{split_directory.name}' may be a split, or a class like {listing(sibling_names)}. If it is a class, pass "
        f"--label-pattern '{pattern}'. If it is a split, pass {shlex.quote(str(split_directory))} as the data."
    )


def _describe_nested_classes(class_directories: dict[Path, list[Path]]) -> str:
    """Return a note on how to select the leaf directories as classes, if all images are equally deep below them."""
    leaf_directories = set()
    for class_directory, paths in class_directories.items():
        image_directories = {path.parent for path in paths if image_stem(path.name)}
        leaf_directories |= {directory.relative_to(class_directory.parent) for directory in image_directories}
    depths = {len(directory.parts) for directory in leaf_directories}
    class_count = len({directory.parts[0] for directory in leaf_directories})
    if len(depths) != 1 or len(leaf_directories) == class_count:
        return ""
    pattern = "(" + "/".join(["[^/]+"] * depths.pop()) + ")/[^/]+$"
    return (
        f"The classes are the {class_count:,} top-level directories. To use their {len(leaf_directories):,} "
        f"subdirectories instead, pass --label-pattern '{pattern}'."
    )


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_in(name: str) -> str | None:
    """The one split that a name such as "training_set" or "trainLabels" speaks of."""
    roles = set(map(split_role, words(name))) - {None}
    return roles.pop() if len(roles) == 1 else None
