"""Finds where a table starts among a file's first rows, and what its columns are called."""

import csv
import itertools
import math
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
        if len(names) == width and _is_header(names, body, known, expected.header):
            if _is_note(row, width) and body and _is_header(body[0], body[1:], known, False):
                continue
            return Layout(index + 1, _named(names), has_header=True)
        first_data = index if first_data is None else first_data
        if not _is_note(row, width):
            break
    return Layout(first_data or 0, positional_names(width), has_header=False)


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _is_number(cell: str) -> bool:
    number = cells.read_number(cell, ".")
    return number is not None and not math.isnan(number)


def _is_word(cell: str) -> bool:
    return cells.read_number(cell, ".") is None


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
    above_numbers = [
        cell
        for cell, column in zip(row, columns, strict=True)
        if sum(map(_is_number, column[:20])) > sum(map(_is_word, column[:20]))
    ]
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
