"""Reading CSV, TSV and whitespace-separated files. Every cell stays text, so ids keep their leading zeros."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from zoo.data.sources.table.cells import (
    Cell,
    Table,
    is_number,
    make_column_names,
    normalize_column_name,
    validate_row_count,
)
from zoo.data.sources.table.column_selection import IMAGE_OR_ID_NAMES, find_image_columns
from zoo.data.sources.table.path_resolution import PathResolver
from zoo.data.sources.table.pixel_rows import PIXELS, contains_pixels, find_pixel_columns, is_square_image, parse_pixels
from zoo.data.walking import image_stem
from zoo.errors import ZooError
from zoo.names import normal_name

MAX_BYTES = 2 * 10**9
_SEPARATORS = "\t;,|"  # the first wins a tie: a semicolon-separated file may have a decimal comma in every row
_SAMPLE_LINE_COUNT = 200


class _Row(NamedTuple):
    line_number: int  # of its first line, counted from 1
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is not blank."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1].strip()), 0)


@dataclass(frozen=True)
class _Structure:
    header: _Row | None
    first_line_number: int  # of the data
    column_count: int
    image_indices: list[int]  # of the columns that name images
    pixel_indices: list[int]


@contextmanager
def open_text_table(path: Path, name: str) -> Iterator[Iterator[str]]:
    """Yield the lines of the UTF-8 file `path`, and translate read errors into a ZooError that names `name`."""
    encoding_error = ZooError(f"{name} is not UTF-8 text. Save it as UTF-8; in a spreadsheet, choose 'CSV UTF-8'.")
    previous_limit = csv.field_size_limit(MAX_BYTES)  # a cell may contain all pixels of an image
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ZooError(f"{name} exceeds the limit of {MAX_BYTES // 10**9} GB for a text table. Save it as Parquet.")
        with path.open(encoding="utf-8-sig") as stream:
            if "\0" in stream.readline():  # UTF-16 without a byte-order mark decodes as UTF-8
                raise encoding_error
            stream.seek(0)
            yield stream
    except UnicodeDecodeError as error:
        raise encoding_error from error
    except OSError as error:
        raise ZooError(f"Cannot read {name}: {error.strerror}.") from error
    finally:
        csv.field_size_limit(previous_limit)


def read_delimited(path: Path, name: str, resolver: PathResolver) -> Table:
    """Return the table in `path`. `resolver` distinguishes a header from a first row that names an image."""
    with open_text_table(path, name) as lines:
        sample_lines = list(islice(lines, _SAMPLE_LINE_COUNT))
        separator = _detect_separator(sample_lines, path.parent, resolver)
        sample = _parse_sample(sample_lines, separator)
    if not sample:
        raise ZooError(f"{name} is empty. It needs a row for each image.")
    structure = _detect_pixel_structure(sample) or _detect_structure(sample, path.parent, resolver)
    header = structure.header.cells if structure.header else [""] * structure.column_count
    text_indices = sorted(set(range(len(header))).difference(structure.pixel_indices))
    text_header = [header[index] for index in text_indices]

    text_rows, pixel_rows, repeated_header_count = [], [], 0
    with open_text_table(path, name) as lines:
        for row in _iter_rows(lines, separator):
            if row.line_number < structure.first_line_number:
                continue
            if _contains_other_rows(row, separator, structure, path.parent, resolver):
                raise ZooError(
                    f'In {name}, line {row.line_number:,} has an unpaired quote ("), so its cell would include the '
                    "rows below it. Remove the quote, or quote the whole cell and double the quotes inside it."
                )
            _validate_width(row, header, separator, name)
            cells = row.cells + [""] * (len(header) - len(row.cells))
            text_cells = _clean_cells(cells[index] for index in text_indices)
            if structure.header and text_cells == text_header and _clean_cells(cells[: len(header)]) == header:
                repeated_header_count += 1  # concatenated files
                continue
            text_rows.append(text_cells)
            validate_row_count(len(text_rows), name)
            if structure.pixel_indices:
                pixel_rows.append(parse_pixels([cells[index] for index in structure.pixel_indices], name))

    names = make_column_names(header, name)
    columns: dict[str, list[Cell]] = {}
    for text_index, index in enumerate(text_indices):
        cells = [text_row[text_index] for text_row in text_rows]
        if header[index] or any(cells):
            columns[names[index]] = cells
    if structure.pixel_indices:
        columns[PIXELS] = pixel_rows
    notes = _describe_structure(structure, sample[0], repeated_header_count)
    return Table(name, columns, has_header=structure.header is not None, notes=notes)


def _iter_rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    """Yield the rows that are not blank."""
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line_number = 1
    for cells in reader:
        if any(map(str.strip, cells)):
            yield _Row(line_number, cells)
        line_number = reader.line_num + 1


def _clean_cells(cells: Iterable[str]) -> list[str]:
    return [normal_name(cell.strip()) for cell in cells]


def _get_mode(values: Iterable[int]) -> int:
    """Return the most frequent of `values`, and the largest in a tie."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def _parse_sample(lines: list[str], separator: str) -> list[_Row]:
    return [_Row(row.line_number, _clean_cells(row.cells)) for row in _iter_rows(lines, separator)]


def _detect_separator(lines: list[str], directory: Path, resolver: PathResolver) -> str:
    """Return the separator that splits the most lines into equally many cells, and isolates an image column.

    Spaces are tried last, and not if the lines are file names that contain spaces.
    """
    samples = {separator: _parse_sample(lines, separator) for separator in (*_SEPARATORS, " ")}
    row_counts = {
        separator: max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)
        for separator, rows in samples.items()
    }
    separators = sorted(_SEPARATORS, key=lambda separator: -row_counts[separator])
    candidates = [separator for separator in (*separators, " ") if 2 * row_counts[separator] > len(samples[separator])]
    if not candidates or candidates == separators[:1]:
        return separators[0]
    if candidates == [" "]:
        matches = resolver.match_cells([line.strip() for line in lines], directory)
        return separators[0] if any(" " in path for paths in matches for path in paths) else " "
    return max(candidates, key=lambda separator: _count_images(samples[separator], directory, resolver))


def _count_images(rows: list[_Row], directory: Path, resolver: PathResolver) -> int:
    """Return how many distinct images one column of `rows` has, in cells without other separators or quotes."""
    columns = _transpose(rows)
    image_counts = [0]
    for index in _find_image_indices(columns, directory, resolver):
        cells = list({cell for cell in columns[index] if not set(cell).intersection(f'"{_SEPARATORS}')})
        image_counts.append(sum(map(contains_pixels, cells)) or sum(map(bool, resolver.match_cells(cells, directory))))
    return max(image_counts)


def _transpose(rows: list[_Row]) -> list[list[str]]:
    """Return as many columns as most rows have. Single cells count only in a single-column table, as titles do not."""
    widths = [row.width for row in rows if row.width > 1 or len(rows[-1].cells) == 1]
    indices = range(_get_mode(widths) or 1)
    return [[row.cells[index] if index < len(row.cells) else "" for row in rows] for index in indices]


def _find_image_indices(columns: list[list[str]], directory: Path, resolver: PathResolver) -> list[int]:
    """Return the indices of the columns that contain pixels or name images. `columns` may include a header."""
    if pixel_indices := [index for index, cells in enumerate(columns) if any(map(contains_pixels, cells))]:
        return pixel_indices
    table = Table("", {str(index): cells for index, cells in enumerate(columns)}, directory, has_header=False)
    return list(map(int, find_image_columns(table, resolver)))


def _detect_pixel_structure(rows: list[_Row]) -> _Structure | None:
    """Return the structure of a table with one column for each pixel, or None for any other table."""
    width = _get_mode(row.width for row in rows)
    first_row = next(row for row in rows if row.width >= width)
    cells = first_row.cells[: first_row.width]
    if len(set(cells)) == len(cells) and (pixel_indices := find_pixel_columns(cells)):
        return _Structure(first_row, first_row.line_number + 1, len(cells), [], pixel_indices)
    if is_square_image(len(cells) - 1) and all(map(is_number, cells[1:])):  # no header: the label comes first
        return _Structure(None, first_row.line_number, len(cells), [], list(range(1, len(cells))))
    return None


def _detect_structure(rows: list[_Row], directory: Path, resolver: PathResolver) -> _Structure:
    """Locate the header, which is above the first row that names an image. Any line above the header is a title."""
    columns = _transpose(rows)
    width = len(columns)
    # If no sampled image exists, the header is still needed for the error message or for later rows.
    file_name_indices = [index for index, cells in enumerate(columns) if any(map(image_stem, cells))]
    image_indices = _find_image_indices(columns, directory, resolver) or file_name_indices or [0]
    references = [_mark_image_references(columns[index], directory, resolver) for index in image_indices]
    is_data = list(map(all, zip(*references, strict=True)))
    first_cells = rows[0].cells[:width]
    if first_cells == list(map(str, range(width))) and width > 1:  # pandas' default header, unless it names a file
        cells = columns[image_indices[0]]
        is_data[0] = cells[0] not in cells[1:] and bool(resolver.match_cells(cells, directory)[0])
    data_index = is_data.index(True) if any(is_data) else len(rows)

    def rank_header(row: _Row) -> tuple[bool, bool, int]:
        has_conventional_name = any(normalize_column_name(cell) in IMAGE_OR_ID_NAMES for cell in row.cells)
        return not row.cells[0].startswith("# "), has_conventional_name, min(row.width, width)

    header_candidates = [
        row
        for row in rows[:data_index]
        if row.width >= min(width, 2) and not (row.cells[0].startswith("# ") and row.width != width)
    ]
    header = max(header_candidates, key=rank_header, default=None)
    if header:
        return _Structure(header, header.line_number + 1, len(header.cells), image_indices, [])
    data_rows = rows[data_index:] or rows
    return _Structure(None, data_rows[0].line_number, _get_mode(len(row.cells) for row in data_rows), image_indices, [])


def _mark_image_references(cells: list[str], directory: Path, resolver: PathResolver) -> list[bool]:
    """Return whether each cell names an image, or has the form of a file name or of the ids that do."""
    if any(pixel_flags := list(map(contains_pixels, cells))):
        return pixel_flags
    matches = resolver.match_cells(cells, directory)
    id_lengths = {len(cell) for cell, paths in zip(cells, matches, strict=True) if paths}

    def is_reference(cell: str, paths: list[str]) -> bool:
        if normalize_column_name(cell) in IMAGE_OR_ID_NAMES:  # even if there is an image.jpg
            return False
        is_id = cell.isdecimal() or (id_lengths == {len(cell)} and any(map(str.isdecimal, cell)))
        return bool(paths or image_stem(cell)) or is_id

    return list(map(is_reference, cells, matches, strict=True))


def _contains_other_rows(
    row: _Row, separator: str, structure: _Structure, directory: Path, resolver: PathResolver
) -> bool:
    """Return whether a multi-line cell of `row` contains a line that is a row of the table."""
    if "\n" not in "".join(row.cells):
        return False
    for cell_index, cell in enumerate(row.cells):
        lines = (separator * cell_index + cell).split("\n") if "\n" in cell else []
        for line in lines:
            cells = _clean_cells(line.split(separator))
            image_cells = [cells[index] for index in structure.image_indices if index < len(cells)]
            if len(cells) < min(structure.column_count, 2):
                continue
            if any(map(image_stem, image_cells)) or any(map(contains_pixels, image_cells)):
                return True
            is_full_row = len(cells) >= structure.column_count  # an id alone may be a word of a caption
            if is_full_row and any(image_cells) and any(resolver.match_cells(image_cells, directory)):
                return True
    return False


def _validate_width(row: _Row, header: list[str], separator: str, name: str) -> None:
    """Reject a row whose cells may have shifted to other columns."""
    if separator == " " and 1 < len(row.cells) < len(header):
        raise ZooError(
            f"In {name}, line {row.line_number:,} has too few cells, and spaces cannot mark which one is blank. "
            "Save the table as CSV."
        )
    if len(row.cells) > len(header) and row.width > (_Row(0, header).width or len(header)):
        reference = "its header" if any(header) else "the other rows"
        raise ZooError(
            f"In {name}, line {row.line_number:,} has more cells than {reference}: {', '.join(row.cells):.100}. "
            "Quote cells that contain the separator, and name every column."
        )


def _describe_structure(structure: _Structure, first_row: _Row, repeated_header_count: int) -> tuple[str, ...]:
    notes = [] if structure.header else ["no header"]
    start = structure.header.line_number if structure.header else structure.first_line_number
    if start > first_row.line_number:
        notes.append(f"title above line {start:,} skipped")
    if repeated_header_count:
        notes.append(f"repeated header rows skipped: {repeated_header_count:,}")
    return tuple(notes)
