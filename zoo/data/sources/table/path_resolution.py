"""Resolving the paths, file names and ids in a table to files."""

# os.path is used because pathlib is too slow to call for every row.
# ruff: noqa: PTH100, PTH111, PTH118

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Self

from zoo.data.sources.layout import role_in
from zoo.data.sources.masks import is_flat
from zoo.data.sources.table.cells import Table, remove_float_format
from zoo.data.walking import image_stem, walk
from zoo.errors import ZooError, listing
from zoo.files import PathLike, as_path
from zoo.names import normal_name

_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}-|\?d=)")  # Label Studio's, for uploaded and for local files

Matches = list[list[str]]  # for each cell, the files that it may name: relative to the root, or absolute


class PathResolver:
    """Matches cells as exact paths first, and otherwise against the endings of the paths below `root`."""

    def __init__(self, root: Path, paths: Iterable[Path], is_explicit: bool = False) -> None:
        """`paths`, the files below `root`, are iterated only if needed. `is_explicit`: `root` is --data-dir."""
        self.root = root
        self._paths = paths
        self._is_explicit = is_explicit
        self._root_prefix = os.path.join(os.path.abspath(root), "")

    @classmethod
    def create(cls, data_dir: PathLike | None, default_root: Path | None = None) -> Self:
        """Return a resolver for `data_dir`, or else `default_root`. With neither, only exact paths match."""
        if data_dir is not None:
            root = as_path("data_dir", data_dir)
            if not root.is_dir():
                raise ZooError(f"--data-dir must be the directory of the table's images; '{root}' is not a directory.")
            return cls(root, walk(root), is_explicit=True)
        return cls(default_root, walk(default_root)) if default_root else cls(Path.cwd(), [])

    def match_exact_paths(self, cells: list[str], table_directory: Path | None) -> Matches:
        """Match `cells` as paths from the first base directory in which any of them exists."""
        parent_directory = table_directory and table_directory.absolute().parent
        bases = [self.root if self._is_explicit else None, table_directory, self.root, parent_directory, Path.cwd()]
        relative_paths = [os.path.expanduser(cell.replace("\\", "/")) for cell in cells]
        for base in dict.fromkeys(os.path.abspath(base) for base in bases if base):
            paths = [os.path.normpath(os.path.join(base, path)) for path in relative_paths]
            existing_paths = set(filter(os.path.isfile, set(paths)))
            if not existing_paths:
                continue
            matches = [[self._make_relative(path)] if path in existing_paths else [] for path in paths]
            if not is_majority_matched(matches):
                return matches
            return [match or self._match_ignoring_case(path) for match, path in zip(matches, paths, strict=True)]
        return [[] for _ in cells]

    def match_cells(self, cells: list[str], table_directory: Path | None) -> Matches:
        """Match `cells` as exact paths, or else as path endings and ids."""
        matches = self.match_exact_paths(cells, table_directory)
        if keys := self._get_search_keys(cells, matches):
            return [self._index.get(key, []) for key in keys]
        return matches

    def resolve_column(self, table: Table, column: str, splits: list[str | None]) -> list[Path | None]:
        """Return the file that each cell of `column` names, or None where it is missing.

        Args:
            table: The table.
            column: The name of its image column.
            splits: The split of each row, which selects among files of the same name.
        """
        cells = [cell if isinstance(cell, str) else "" for cell in table.columns[column]]
        matches = self.match_exact_paths(cells, table.directory)
        if keys := self._get_search_keys(cells, matches):
            matches = self._search_rows(keys, table, splits)
        return [self._select_file(paths, cell, table.name) for paths, cell in zip(matches, cells, strict=True)]

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """The image paths by each of their normalized endings, with and without the suffix and leading zeros."""
        index = defaultdict(list)
        root_depth = len(self.root.parts)
        for path in self._paths:
            if path.suffix and not image_stem(path.name):
                continue
            relative_path = "/".join(path.parts[root_depth:])
            *directories, name = _normalize_path(relative_path).split("/")
            stem = _remove_suffix(name)
            names = {name, stem}
            if stem.isdecimal():  # spreadsheets and pandas drop leading zeros
                names.add(stem.lstrip("0") or "0")
            for name in names:
                for depth in range(len(directories) + 1):
                    index["/".join([*directories[depth:], name])].append(relative_path)
        return dict(index)

    def _make_relative(self, path: str) -> str:
        return path.removeprefix(self._root_prefix).replace(os.sep, "/")

    def _match_ignoring_case(self, path: str) -> list[str]:
        key = _normalize_path(self._make_relative(path))
        return [match for match in self._index.get(key, []) if match.count("/") == key.count("/")]

    def _get_search_keys(self, cells: list[str], exact_matches: Matches) -> list[str]:
        """Return the index key of each cell, or an empty list if `exact_matches` apply or no key is in the index.

        Leading directories, the suffix or an upload prefix are removed from all cells alike. Otherwise a missing
        cats/1.jpg would match dogs/1.jpg.
        """
        first_match = next((paths[0] for paths in exact_matches if paths), "")
        is_outside_data_dir = self._is_explicit and Path(first_match).is_absolute()
        if is_majority_matched(exact_matches) and not is_outside_data_dir:
            return []
        split_paths = [_normalize_path(remove_float_format(cell)).split("/") for cell in cells]
        transforms: tuple[Callable[[str], str], ...] = (str, _remove_suffix, _remove_upload_prefix)
        for removed_count in range(max(map(len, split_paths), default=0)):
            endings = ["/".join(parts[removed_count:]) for parts in split_paths]
            for transform in transforms:
                keys = list(map(transform, endings))
                if any(key in self._index for key in keys):
                    return keys
        return []

    def _search_rows(self, keys: list[str], table: Table, splits: list[str | None]) -> Matches:
        """Narrow each key's files to the table's directory, the row's split, and a directory that the row names."""
        all_matches = [self._index.get(key, []) for key in set(keys)]
        prefix = self._make_relative(os.path.join(os.path.abspath(table.directory or self.root), ""))
        if not any(path.startswith(prefix) for paths in all_matches for path in paths):
            prefix = ""
        splits_by_key = [{get_path_split(path) for path in paths if path.startswith(prefix)} for paths in all_matches]
        has_name_collisions = any(len(key_splits) > 1 for key_splits in splits_by_key)
        directory_splits = set().union(*splits_by_key) if has_name_collisions else set()

        @cache
        def find_files(key: str, split: str | None) -> list[str]:
            paths = [path for path in self._index.get(key, []) if path.startswith(prefix)]
            for expected_split in (split, "train"):
                if expected_split and expected_split in directory_splits:
                    return [path for path in paths if get_path_split(path) == expected_split]
            return paths

        matches = []
        for row_index, (key, split) in enumerate(zip(keys, splits, strict=True)):
            paths = find_files(key, split)
            for cells in table.columns.values():
                if len(paths) <= 1:
                    break
                if isinstance(cells[row_index], str):
                    paths = find_files(f"{_normalize_path(cells[row_index])}/{key}", split) or paths
            matches.append(paths)
        return matches

    def _select_file(self, paths: list[str], cell: str, table_name: str) -> Path | None:
        """Return the one file among `paths`. The exact spelling of `cell` is preferred, and masks are excluded."""
        if len(paths) > 1:
            paths = [path for path in paths if f"/{path}".endswith(f"/{cell}") or f"/{cell}." in f"/{path}"] or paths
        if len(paths) > 1:
            paths = [path for path in paths if not is_flat(self.root / path)] or paths
        if not all(filecmp.cmp(self.root / paths[0], self.root / path, shallow=False) for path in paths[1:]):
            raise ZooError(
                f"'{cell:.80}' in {table_name} may be any of {listing(paths, 3)}. "
                "Pass the directory of the images as --data-dir, or write the paths in the table."
            )
        return self.root / paths[0] if paths else None


def is_majority_matched(matches: Matches) -> bool:
    return 2 * sum(map(bool, matches)) > len(matches)


def get_path_split(path: str) -> str | None:
    """Return the split that the innermost split directory of `path` names."""
    return _get_directory_split(path.rpartition("/")[0])


@lru_cache(maxsize=4096)
def _get_directory_split(directory: str) -> str | None:
    return next(filter(None, map(role_in, reversed(directory.split("/")))), None)


def _normalize_path(path: str) -> str:
    parts = normal_name(path).casefold().replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _remove_suffix(path: str) -> str:
    return image_stem(path) or path.removesuffix(".dcm")


def _remove_upload_prefix(path: str) -> str:
    return _UPLOAD_PREFIX.sub("", path)
