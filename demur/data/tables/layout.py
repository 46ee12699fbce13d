"""Finds where a table starts among a file's first rows, and what its columns are called."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from demur_runtime import cells
from demur_runtime.errors import DemurError

Row = Sequence[str]

HEAD_ROWS = 200
_HEAD_CELLS = 10_000
_MOST_TITLE_ROWS = 30
# Brackets, a sign that only units hold, one or two letters, a sensor's longer unit, or a dash.
_UNIT = re.compile(r"[(\[].*[)\]]|.*[°%/µ²³^].*|[a-z]{1,2}|deg.*|[hk]pa|rpm|lux|ppm|dps|-", re.I)


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a file before it is read."""

    names: Collection[str] = ()
    header: bool = True  # taken as so where the cells do not tell
    sheet: str | None = None
    decimal: str = ""
    text: Sequence[str] = ()  # columns to keep as they are written, even if they hold numbers
    for_testing: bool = False  # take a file's own test rows, if it has such


@dataclass(frozen=True)
class Layout:
    first_row: int  # of data
    names: tuple[str, ...]
    has_header: bool
    # The titles, header and units above the data. A logger writes them again when it restarts.
    preamble: tuple[Row, ...]


def positional_names(count: int) -> tuple[str, ...]:
    return tuple(f"column{place}" for place in range(1, count + 1))


def find_separator(lines: Sequence[str]) -> str:
    """The separator that gives the most lines one number of cells."""

    def regular_lines(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0)

    # Commas come last, since a file with another separator may hold decimal commas.
    best = max("\t;|,", key=regular_lines)
    count = regular_lines(best)
    if 2 * count < len(lines) < 2 * regular_lines(" "):
        return " "
    return best if count else ","


def find_layout(path: Path, rows: Sequence[Row], expected: Expected) -> Layout:
    """The layout of a file that starts with these rows."""
    # Wide rows say much, so fewer of them are looked at.
    rows = rows[: _MOST_TITLE_ROWS + max(10, _HEAD_CELLS // max([1, *map(len, rows)]))]
    widths = Counter(len(row) for row in rows if _filled(row))
    if not widths:
        raise DemurError(f"{path} is empty; name a file that holds a table")
    width = max(widths, key=lambda each: (widths[each], each))
    known = {cells.fold_name(name) for name in expected.names}
    first_data = None
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if _is_title(row, width):
            continue
        # R writes no name above its row numbers.
        names = [""] * (len(row) == width - 1) + list(row)
        body = [each for each in rows[index + 1 :] if len(each) == width and _filled(each)]
        if known.intersection(map(cells.fold_name, row)):  # a repeated header is no data
            body = [each for each in body if each != row]
        if len(names) == width and _is_header(names, body, known, expected.header):
            if _is_note(row, width) and body and _is_header(body[0], body[1:], known, False):
                continue
            first = index + 1 + (bool(body) and _are_units(rows[index + 1], body))
            return Layout(first, _named(names), True, _preamble(rows[:first]))
        first_data = index if first_data is None else first_data
        if not _is_note(row, width):
            break
    first = first_data or 0
    above = tuple(row for row in rows[:first] if len(row) > 1 or _filled(row))
    return Layout(first, positional_names(width), False, above)


def _preamble(rows: Sequence[Row]) -> tuple[Row, ...]:
    """Without rows of numbers alone, since a row of data could be the same."""
    stripped = ([cell.strip() for cell in row] for row in rows)
    return tuple(row for row in stripped if any(map(_is_word, row)))


def _are_units(row: Row, body: Sequence[Row]) -> bool:
    """Whether the row below the header gives the columns' units or types."""
    if any(map(_is_number, row)):
        return False
    units = set()
    columns = zip(*(each for each in body if each != row), strict=True)
    for cell, column in zip(row, columns, strict=False):
        if _is_word(cell) and cell in column:
            return False
        if cell.strip() == "-" and cell in column:  # a missing value, and not "no unit"
            return False
        if (_is_word(cell) or cell.strip() == "-") and _holds_numbers(column):
            units.add(cell.strip())
    # One word for every reading, such as ERR, is more likely a sensor's failure.
    return len(units) > 1 or any(map(_UNIT.fullmatch, units))


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _is_number(cell: str) -> bool:
    number = cells.read_number(cell, ".")
    return number is not None and not math.isnan(number)


def _is_word(cell: str) -> bool:
    return cells.read_number(cell, ".") is None


def _holds_numbers(column: Row) -> bool:
    return sum(map(_is_number, column[:20])) > sum(map(_is_word, column[:20]))


def is_comment(row: Row) -> bool:
    """Whether a line of too few cells is a remark, and not a damaged row such as `#4,0.5`."""
    if row[0].startswith("#") and not cells.is_missing(row[0]):
        return not any(map(_is_number, [row[0][1:], *row[1:]])) or row[0] == "#"
    return row[0].startswith("```")


def _is_note(row: Row, width: int) -> bool:
    """Whether a row may be a remark above the header, such as `Exported,2024-05-01,,,`."""
    return _is_word(_filled(row)[0]) and (len(row) != width or 2 * len(_filled(row)) <= width)


def _is_title(row: Row, width: int) -> bool:
    filled = _filled(row)
    if not filled:
        return True
    if len(row) == width:
        return len(filled) == 1 and width > 2 and _is_word(filled[0])
    if not _is_word(filled[0]):
        return False
    # One cell short is R's header, and a longer row of numbers is a damaged row of data.
    return len(row) == 1 or (len(row) != width - 1 and sum(map(_is_number, row)) <= 1)


def _is_header(row: Row, body: Sequence[Row], known: Collection[str], default: bool) -> bool:
    columns = list(zip(*body, strict=True)) or [()] * len(row)
    fresh_words = [
        cell
        for cell, column in zip(row, columns, strict=True)
        if _is_word(cell) and cells.fold_name(cell) not in set(map(cells.fold_name, column))
    ]
    if any(cells.fold_name(cell) in known for cell in fresh_words):
        return True
    pairs = zip(row, columns, strict=True)
    above_numbers = [cell for cell, column in pairs if _holds_numbers(column)]
    words, numbers = sum(map(_is_word, above_numbers)), sum(map(_is_number, above_numbers))
    if words > numbers:
        return True
    if not default or len(fresh_words) < sum(map(_is_word, row)):
        return False
    if not any(map(_is_number, row)):
        return bool(fresh_words)
    return _counts_up(row) and not any(map(_counts_up, body))


def _counts_up(row: Row) -> bool:
    """Whether a row's numbers could be names: places, years or wavelengths."""
    numbers = [cells.read_number(cell, ".") or 0.0 for cell in row if _is_number(cell)]
    rising = all(a < b for a, b in itertools.pairwise(numbers))
    return rising and (len(numbers) > 7 or (len(numbers) > 1 and numbers == [*range(len(numbers))]))


def _named(header: Row) -> tuple[str, ...]:
    return tuple(cell.strip() or f"unnamed{place}" for place, cell in enumerate(header, start=1))
