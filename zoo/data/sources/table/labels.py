"""Parsing the cells of the label columns into the classes of each row."""

import ast
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from zoo import console
from zoo.data.sources.layout import words
from zoo.data.sources.table.cells import (
    MISSING_MARKERS,
    EmbeddedImage,
    Table,
    format_scalar,
    is_blank,
    is_missing,
    is_number,
    normalize_column_name,
    parse_boolean,
    remove_float_format,
)
from zoo.data.sources.table.column_selection import LABEL_NAME_TIERS, LabelSelection
from zoo.errors import ZooError, listing

_TAG_SEPARATORS = "|;, "  # the first one that occurs in the column applies
_TAG_COLUMN_NAMES = ("tags", "genres", "keywords", "attributes", "categories")
_CLASS_ID_WORDS = {"id", "class", "category"}
_MIN_STANDALONE_FRACTION = 0.75  # of the tags in combinations, those that also occur alone
_MAX_GRADE_COUNT = 20  # a column with more distinct numbers may contain measurements
_MAX_RARE_FRACTION = 0.1  # of the median class size
_QUANTITY = re.compile(r"[-+]?[$€£]?\d[\d.,]*\s?[%€]?")
_QUOTED_ITEM = re.compile(r"""'[^'\\]*'|"[^"\\]*\"""")
_WORD_START = re.compile(r"[^\W\d_]{3}")

Classes = tuple[str, ...] | None  # of one row; None if it is unlabeled


@dataclass(frozen=True)
class Labels:
    rows: list[Classes]
    class_names: list[str] | None = None  # in the table's order, if it declares one
    is_multi_label: bool = False  # True even if no row has two classes


def read_labels(table: Table, selection: LabelSelection, splits: list[str | None]) -> Labels:
    """Return the classes of each row of `table`. `splits` has the split of each row."""
    if len(selection.columns) > 1:
        return _read_indicator_columns(table, selection.columns)
    (column,) = selection.columns
    cells = table.columns[column]
    if isinstance(table.get_first_value(column), EmbeddedImage):
        raise ZooError(f"Column '{column}' of {table.name} contains bytes, not labels. Choose with --label-key.")
    if column in table.class_names:
        return Labels([None if is_blank(cell) else tuple(cell) for cell in cells], table.class_names[column])

    modifiers = selection.modifiers
    texts = {cell for cell in cells if isinstance(cell, str) and cell}
    tags_by_text = {} if "whole" in modifiers else _parse_tags(texts - MISSING_MARKERS, column, "split" in modifiers)
    rows: list[Classes] = []
    for cell in cells:
        if isinstance(cell, np.ndarray):
            rows.append(_format_items(cell.tolist()))
        else:
            rows.append(None if is_blank(cell) else tags_by_text.get(cell, (cell,)))

    has_lists = any(isinstance(cell, np.ndarray) for cell in cells) or any(text[0] in "[(" for text in tags_by_text)
    if has_lists and (labels := _read_indicator_lists(rows)):
        return labels
    if "normalize" in modifiers or not modifiers & {"whole", "exact"}:
        rows = _normalize_labels(rows, splits, selection, table.name)
    if not modifiers & {"whole", "split"} and all(row is None or len(row) == 1 for row in rows):
        _reject_measurements({row[0] for row in rows if row}, table, column)
    return Labels(rows, is_multi_label="split" in modifiers)


def sort_class_names(names: Iterable[str]) -> list[str]:
    """Return `names` in numeric order if all are numbers, and otherwise in lexical order."""
    sorted_names = sorted(names)
    return sorted(sorted_names, key=float) if all(map(is_number, sorted_names)) else sorted_names


def _format_items(items: Iterable[object]) -> tuple[str, ...]:
    return tuple(filter(None, map(format_scalar, items)))


def _read_indicator_columns(table: Table, columns: list[str]) -> Labels:
    """A blank cell is 0 in a column that marks only the 1s. In any other column, it makes the row unlabeled."""
    is_positive = np.zeros((len(table), len(columns)), bool)
    is_unlabeled = np.zeros(len(table), bool)
    is_absent = np.ones(len(table), bool)  # the row's table has none of the columns
    for index, name in enumerate(columns):
        cells = table.columns[name]
        booleans = {cell: parse_boolean(cell) for cell in set(cells)}
        is_positive[:, index] = [booleans[cell] is True for cell in cells]
        is_absent &= [cell is None for cell in cells]
        if False in booleans.values():
            is_unlabeled |= [cell is not None and is_missing(cell) for cell in cells]
    is_unlabeled |= is_absent
    if "Unlabeled" in columns:  # Roboflow's marker
        is_unlabeled |= is_positive[:, columns.index("Unlabeled")]

    names = np.array(columns, object)
    is_used = is_positive[~is_unlabeled].any(axis=0)
    if not is_used.all():
        console.note(
            f"These columns of {table.name} label no image, so they are no classes: {listing(names[~is_used])}"
        )
    rows = [
        None if is_skipped else tuple(names[row]) for row, is_skipped in zip(is_positive, is_unlabeled, strict=True)
    ]
    return Labels(rows, list(names[is_used]))


def _read_indicator_lists(rows: list[Classes]) -> Labels | None:
    """Return the labels of multi-hot lists such as [0, 1, 1], or None if the lists name classes, as [1, 2] does."""
    distinct_rows = {row for row in rows if row is not None}
    lengths = set(map(len, distinct_rows))
    if len(lengths) != 1 or lengths <= {0, 1}:
        return None
    if any(parse_boolean(item) is None for row in distinct_rows for item in row):
        return None
    classes = {row: tuple(str(index) for index, item in enumerate(row) if parse_boolean(item)) for row in distinct_rows}
    return Labels([None if row is None else classes[row] for row in rows], list(map(str, range(lengths.pop()))))


def _make_tags_error(example: str, column: str) -> ZooError:
    return ZooError(
        f"A label such as '{example:.60}' may be one class or several tags. "
        f"Choose with --label-key '{column}:whole' or --label-key '{column}:split'."
    )


def _parse_tags(texts: set[str], column: str, is_explicit: bool) -> dict[str, tuple[str, ...]]:
    """Return the tags of each of `texts` that is a list. `is_explicit`: the user passed `:split`."""
    lists = {text: items for text in texts if (items := _parse_list(text)) is not None}
    if any(map(_QUOTED_ITEM.search, lists)):
        return lists
    if lists and len(lists) == len(texts):  # unquoted lists, or intervals
        item_counts = _count_labels(list(lists.values()))
        are_pairs = all(len(items) == 2 for items in lists.values()) and all(map(is_number, item_counts))
        are_combined = max(item_counts.values(), default=0) > 1 or max(map(len, lists.values())) < 2
        if is_explicit or (are_combined and not are_pairs) or _read_indicator_lists(list(lists.values())):
            return lists
        if any(text.startswith("[") for text in texts):
            raise _make_tags_error(min(texts), column)
        return {}

    separator = next((separator for separator in _TAG_SEPARATORS if any(separator in text for text in texts)), None)
    if separator is None:
        return {}
    tags_by_text = {text: lists.get(text, _format_items(text.split(separator))) for text in texts}
    return tags_by_text if is_explicit or _are_tags(tags_by_text, separator, column) else {}


def _parse_list(text: str) -> tuple[str, ...] | None:
    """Return the items of a list as Python, JSON, NumPy or Label Studio writes it, or None for other text."""
    if text[0] + text[-1] not in ("[]", "()", "{}"):
        return None
    content = text[1:-1].removeprefix('"choices":').strip()
    if text.startswith('{"choices":') and content:
        return _parse_list(content)
    if not _QUOTED_ITEM.sub("", content).strip():  # NumPy omits the commas
        return _format_items(item[1:-1] for item in _QUOTED_ITEM.findall(content))
    try:
        return _format_items(ast.literal_eval(f"[{content}]"))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return _format_items(content.split("," if "," in content else None)) if text[0] == "[" else None


def _are_tags(tags_by_text: dict[str, tuple[str, ...]], separator: str, column: str) -> bool:
    """Return whether `separator` divides tags, or raise a ZooError if the labels support both readings."""
    combinations = {text: set(tags) for text, tags in tags_by_text.items() if len(tags) > 1}
    if not combinations:
        return False
    example = min(combinations, key=lambda text: (len(text), text))
    combined_tags = set().union(*combinations.values())
    standalone_tags = combined_tags & tags_by_text.keys()
    are_standalone = len(standalone_tags) >= _MIN_STANDALONE_FRACTION * len(combined_tags)
    are_recombined = len(tags_by_text) > len(set().union(*tags_by_text.values()))
    has_triples = any(len(tags) > 2 for tags in combinations.values())
    has_tag_name = normalize_column_name(column) in _TAG_COLUMN_NAMES

    if has_tag_name or separator in "|;":
        are_tags = bool(standalone_tags) or are_recombined or (has_tag_name and separator != " ")
        is_ambiguous = not are_tags
    else:  # spaces and commas also occur in class names
        are_tags = are_standalone and has_triples and len(combinations) > 1
        has_common_word = bool(set.intersection(*combinations.values()))  # "dark red" and "dark blue"; 1,5 and 2,5
        is_ambiguous = not are_tags and ((are_standalone and not has_common_word) or (are_recombined and has_triples))
    if is_ambiguous:
        raise _make_tags_error(example, column)
    if are_tags:
        console.note(
            f"Labels such as '{example:.60}' are tags. If they are classes, pass --label-key '{column}:whole'."
        )
    elif separator == "," or are_standalone or are_recombined:
        console.note(
            f"Labels such as '{example:.60}' are classes. If they are tags, pass --label-key '{column}:split'."
        )
    return are_tags


def _replace_labels(rows: list[Classes], replacements: dict[str, str]) -> list[Classes]:
    """Apply `replacements`, where an empty string removes a label. A row that loses all its labels is unlabeled."""
    replaced_rows: dict[Classes, Classes] = {}
    for row in set(rows):
        if row:
            replaced_rows[row] = tuple(filter(None, (replacements.get(name, name) for name in row))) or None
    return [replaced_rows.get(row, row) for row in rows]


def _count_labels(rows: list[Classes]) -> Counter[str]:
    return Counter(name for row in rows for name in row or ())


def _normalize_labels(
    rows: list[Classes], splits: list[str | None], selection: LabelSelection, table_name: str
) -> list[Classes]:
    """Remove missing-value markers and merge spellings. Raise a ZooError if such a label may be a class instead."""
    names = _count_labels(rows).keys()
    replacements = {name: " ".join(name.split()) for name in names}
    if all(remove_float_format(name).lstrip("-").isdecimal() for name in names - MISSING_MARKERS):
        replacements = {name: remove_float_format(name) for name in names}
    rows = _replace_labels(rows, replacements)

    markers = _find_missing_markers(set(replacements.values()))
    # A split with nothing but markers, such as a competition's test set, is unlabeled.
    labeled_splits = {split for row, split in zip(rows, splits, strict=True) if row and not markers.issuperset(row)}
    rows = [row if not row or split in labeled_splits else None for row, split in zip(rows, splits, strict=True)]
    counts = _count_labels(rows)
    replacements = dict.fromkeys(sorted(markers & counts.keys()), "")
    ambiguous_names = list(replacements)
    spellings = defaultdict(list)
    for name, _ in counts.most_common():
        if name not in markers and len(name) > 1:  # the letters A and a are two classes
            spellings[name.casefold()].append(name)
    for most_common_name, *variants in spellings.values():
        replacements |= dict.fromkeys(variants, most_common_name)
        if not all(map(_is_word, [most_common_name, *variants])):
            ambiguous_names += variants
    if not replacements:
        return rows

    column = selection.columns[0]
    normalized_rows = _replace_labels(rows, replacements)
    key = f"{column}:split" if "split" in selection.modifiers else column
    has_tags = key != column or any(len(row) > 1 for row in rows if row)
    exact_key = f"{key}:exact" if has_tags else f"{column}:whole"
    max_rare_count = max(1, _MAX_RARE_FRACTION * statistics.median(_count_labels(normalized_rows).values()))
    for name in ambiguous_names:
        if counts[name] > max_rare_count and "normalize" not in selection.modifiers:
            reading = f"a spelling of '{replacements[name]:.40}'" if replacements[name] else "a missing label"
            raise ZooError(
                f"'{name:.40}' occurs in {counts[name]:,} rows of column '{column}' of {table_name}. If it is a class, "
                f"pass --label-key '{exact_key}'. If it is {reading}, pass --label-key '{key}:normalize'."
            )
    changes = listing(f"{name} as {replacement or 'blank'}" for name, replacement in replacements.items())
    console.note(f"Read {changes}. To keep these labels as classes, pass --label-key '{exact_key}'.")
    return normalized_rows


def _find_missing_markers(names: set[str]) -> set[str]:
    """Return those of `names` that may mean "no label". -1 and inf do so only among non-negative numbers."""
    numeric_markers = {"-1", "inf", "-inf"}
    other_names = names - MISSING_MARKERS - numeric_markers
    is_signed_binary = names - MISSING_MARKERS in ({"-1", "1"}, {"-1", "+1"})
    if not is_signed_binary and all(is_number(name) and float(name) >= 0 for name in other_names):
        return names - other_names
    return names & MISSING_MARKERS


def _is_word(name: str) -> bool:
    r"""Return whether the case of `name` is merely style, as in Cat or CAT, and unlike Co, AaBb or \Delta."""
    is_conventional_case = name in (name.lower(), name.upper(), name.title(), name.capitalize())
    return is_conventional_case and bool(_WORD_START.match(name))


def _reject_measurements(names: set[str], table: Table, column: str) -> None:
    """Raise a ZooError if `names` are many distinct numbers, unless they are class indices or class ids."""
    if len(names) <= _MAX_GRADE_COUNT or not all(is_number(name) or _QUANTITY.fullmatch(name) for name in names):
        return
    if all(map(str.isdecimal, names)):
        column_words = words(column)
        has_label_name = "label" in column_words or normalize_column_name(column) in (*LABEL_NAME_TIERS[1], "y")
        is_dense = max(map(float, names)) < 2 * len(names)
        if _CLASS_ID_WORDS.intersection(column_words) or (is_dense and (has_label_name or not table.has_header)):
            return
    raise ZooError(
        f"Column '{column}' of {table.name} has {len(names):,} distinct numbers, such as {listing(sorted(names), 3)}, "
        "so it may contain measurements. Predicting a number (--task regression) is not available yet: bin the values "
        f"into classes, or choose another column. If each number is a class, pass --label-key '{column}:whole'."
    )
