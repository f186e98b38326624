"""What every source of data has in common."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from zoo.data.dataset import Dataset, split_role
from zoo.errors import ZooError, listing
from zoo.files import PathLike, as_path, is_path, reject_url
from zoo.names import normal_name

# The keys that a recipe and a card hold. The keys of one tuple are mutually exclusive.
_KEY_ALTERNATIVES = (("label_key", "label_pattern"), ("image_key",), ("group_key", "group_pattern"))
NAMING = tuple(name for alternatives in _KEY_ALTERNATIVES for name in alternatives)
MAX_FILES = 2_000_000  # in an archive, or rows in a table
MAX_UNPACKED_BYTES = 200 * 10**9


@dataclass(frozen=True)
class Keys:
    """Where to look, and for what."""

    data_dir: PathLike | None = None
    label_key: str | None = None
    image_key: str | None = None
    group_key: str | None = None
    group_pattern: str | None = None
    label_pattern: str | None = None

    def __post_init__(self) -> None:
        if self.data_dir is not None:
            as_path("data_dir", self.data_dir)
            reject_url("--data-dir", self.data_dir)
        for name in NAMING:
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value):
                raise ZooError(f"{name} must be text, and not empty; got {value!r:.40}.")
        for alternatives in _KEY_ALTERNATIVES:
            flags = [_format_flag(name) for name in alternatives if getattr(self, name)]
            if len(flags) > 1:
                raise ZooError(f"Give either {' or '.join(flags)}, not both.")
        for name in ("label_pattern", "group_pattern"):
            pattern = getattr(self, name) or ""
            try:
                re.compile(pattern)
            except (re.error, OverflowError) as error:
                raise ZooError(f"{_format_flag(name)} '{pattern:.80}' is not a regular expression: {error}.") from None

    def with_defaults(self, defaults: Mapping[str, Any]) -> Keys:
        """Return these keys, filled from `defaults` where neither a key nor its alternative is set."""
        inherited_keys: dict[str, Any] = {}
        for alternatives in _KEY_ALTERNATIVES:
            if not any(getattr(self, name) for name in alternatives):
                inherited_keys |= {name: defaults.get(name) for name in alternatives}
        return replace(self, **inherited_keys)

    def allow_only(self, *usable: str, because: str) -> None:
        """Refuse the keys that a source has no use for."""
        for name in NAMING:
            if name not in usable and getattr(self, name):
                raise ZooError(f"{_format_flag(name)} ({name}=) cannot be used: {because}. Leave it out.")


def _format_flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


@dataclass(frozen=True)
class Source:
    name: str  # short, for the name of a model's file
    open: Callable[[Keys], Dataset]
    is_public: bool = False  # a well-known dataset, for which a recipe of the same name may be tuned


def extract_pattern_value(pattern: str, path: str) -> str:
    """Return the groups that `pattern` captures in `path`, joined by "/", or the whole match if it has no groups.

    The result is empty if `pattern` does not match.
    """
    match = re.search(pattern, normal_name(path))
    if match is None:
        return ""
    return "/".join(filter(None, match.groups() or [match[0]]))


def path_of(data: object) -> Path | None:
    return as_path("The data", data) if is_path(data) else None


def by_split(data: Any, is_part: Callable[[Any], bool]) -> dict[str, Any] | None:
    """Each split's part, if `data` is one part, a dictionary of them, or training, validation and test in a row."""
    if is_part(data):
        return {"all": data}
    if isinstance(data, tuple | list) and len(data) in (2, 3) and all(map(is_part, data)):
        return dict(zip(("train", "validation", "test"), data, strict=False))
    if not (isinstance(data, Mapping) and data and all(map(is_part, data.values()))):
        return None
    parts = {split_role(str(name)) or "": part for name, part in data.items()}
    if "" in parts or len(parts) < len(data):
        raise ZooError(f"The splits must be train, validation and test, each at most once; got {listing(data)}.")
    return parts


def is_instance(value: object, module: str, *path: str) -> bool:
    """Nothing is of a library's type until someone has imported that library."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, reduce(getattr, path, loaded))  # type: ignore[arg-type]
