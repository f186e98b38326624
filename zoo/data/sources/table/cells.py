"""The `Table` that every reader returns, and the tests on its cells."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.data.sources.base import MAX_FILES
from zoo.errors import ZooError, listing, unknown
from zoo.names import normal_name

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
# How pandas, R, databases and spreadsheets write a missing value. In a label column, each may also be a class name.
MISSING_MARKERS = frozenset(("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", *_SPREADSHEET_ERRORS))
_BOOLEANS = {"0": False, "1": True, "0,0": False, "1,0": True, "false": False, "true": True, "no": False, "yes": True}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMATTED_FLOAT = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[eE][-+]\d\d")  # from pandas, NumPy or a spreadsheet


class EmbeddedImage(NamedTuple):
    """An encoded image from a cell, stored as a file in the cache."""

    file: Path
    name: str


# A string, empty for a blank cell; an array of pixels or of list items; or an `EmbeddedImage`.
Cell = Any


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, list[Cell]]
    directory: Path | None = None  # of the table's file
    split: str | None = None  # implied by the name of the file or of its directory
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column, where the file declares them
    has_header: bool = True
    notes: tuple[str, ...] = ()  # the reader's choices, logged only if the table is used

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def find_column(self, key: str) -> str | None:
        """Return the name of the column that matches `key` exactly, or else after `normalize_column_name`."""
        if key in self.columns:
            return key
        return next(iter(self.filter_columns([normalize_column_name(key)])), None)

    def require_column(self, key: str, flag: str) -> str:
        """Return the name of the column that matches `key`, the value of `flag`, or raise a ZooError."""
        name = self.find_column(key)
        if name is None:
            raise ZooError(f"{flag} names no column of {self.name}. {unknown('column', key[:80], self.columns)}")
        return name

    def filter_columns(self, normalized_names: Collection[str]) -> list[str]:
        """Return the names of the columns whose normalized name is in `normalized_names`."""
        return [name for name in self.columns if normalize_column_name(name) in normalized_names]

    def get_first_value(self, column: str) -> Cell:
        """Return the first cell of `column` that is not blank, or an empty string."""
        return next((cell for cell in self.columns[column] if not is_blank(cell)), "")


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def make_column_names(header: Iterable[object], table_name: str) -> list[str]:
    """Return the unique column names. An unnamed column is "column N", counted from 1."""
    names = [normal_name(str(name).strip()) or f"column {number}" for number, name in enumerate(header, 1)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ZooError(f"{table_name} has several columns called {listing(duplicates)}. Rename or remove all but one.")
    return names


def validate_row_count(row_count: int, table_name: str) -> None:
    if row_count > MAX_FILES:
        raise ZooError(f"{table_name} has more than the limit of {MAX_FILES:,} rows.")


def format_scalar(value: object) -> str:
    """Return `value` as text. Nulls are empty, and 1.0 is "1", since an integer column with nulls has a float dtype."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas.NA and pandas.NaT
        return ""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        if float(value).is_integer():
            value = int(value)
    return normal_name(str(value).strip())


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell)


def is_missing(cell: Cell) -> bool:
    """Return whether `cell` is blank or a missing-value marker such as NA."""
    return is_blank(cell) or (isinstance(cell, str) and cell in MISSING_MARKERS)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def remove_float_format(text: str) -> str:
    """Return "1" for "1.0" or "1.00e+00". Any other text, such as "1E1" or "1.5", is returned unchanged."""
    if _FORMATTED_FLOAT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def parse_boolean(cell: Cell) -> bool | None:
    """Return the value of 0/1, true/false or no/yes, or None for any other cell."""
    return _BOOLEANS.get(remove_float_format(cell).lower()) if isinstance(cell, str) else None
