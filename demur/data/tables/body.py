"""Tells the rows of data from the other lines below a header, and says which it leaves out."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from demur.data.tables.layout import Layout
from demur_runtime import cells

_SUMMARY = re.compile(
    r"(grand )?(total[est]?|totaal|sum(me|a)?|somme|gesamt|average|mean|итого|合計|合计):?", re.I
)
_MOST_SUMMARY_ROWS = 4
_COLUMNS_TO_ADD_UP = 3
_ROUNDING = 0.005  # a sum or a mean may be shown with only three digits


@dataclass
class Skipped:
    """The lines of a file that are not rows of its table. Empty lines are not counted."""

    count: int = 0
    first: str = ""

    def add(self, line: str, count: int = 1) -> None:
        self.count, self.first = self.count + count, self.first or line


def data_blocks(
    path: Path, parsed: Callable[[Skipped], Iterable[pa.Table]], layout: Layout
) -> Callable[[], Iterator[pa.Table]]:
    """Blocks that can be read many times, and tell of skipped lines after the first."""
    warned = False

    @cache
    def sums_up(row: tuple[str, ...], count: int) -> bool:
        return _sums_up(row, _without_preamble(parsed(Skipped()), layout, Skipped()), count)

    def read() -> Iterator[pa.Table]:
        nonlocal warned
        skipped = Skipped()
        blocks = _without_preamble(parsed(skipped), layout, skipped)
        yield from _without_footer(blocks, sums_up, skipped)
        if skipped.count and not warned:
            what = f"{skipped.count:,} lines that are" if skipped.count > 1 else "1 line that is"
            message = f"{path}: skipped {what} not data, starting with {skipped.first[:50]!r}"
            warnings.warn(message, stacklevel=1)
        warned = True

    return read


def _without_preamble(
    blocks: Iterable[pa.Table], layout: Layout, skipped: Skipped
) -> Iterator[pa.Table]:
    """Blocks of text without padding, or the header that a logger wrote again."""
    if not layout.has_header:  # what stands above the first row may be a damaged row
        for row in layout.preamble:
            skipped.add(",".join(row))
    for padded in blocks:
        block = pa.table([*map(pc.utf8_trim_whitespace, padded.columns)], padded.column_names)
        for row in layout.preamble if layout.has_header else ():
            if len(row) == block.num_columns and (repeats := _rows_equal_to(block, row)).any():
                skipped.add(",".join(row), int(repeats.sum()))
                block = block.filter(~repeats)
        yield block


def _without_footer(
    blocks: Iterable[pa.Table], sums_up: Callable[[tuple[str, ...], int], bool], skipped: Skipped
) -> Iterator[pa.Table]:
    """Without the totals and the empty rows that end a table.

    An empty row between others stays, so that each later row keeps its number.
    """
    footer, count = None, 0  # the rows that are the footer unless data follows, and those above
    for new in blocks:
        block = pa.concat_tables([footer, new]) if footer else new
        rows = _last_filled_rows(block, _MOST_SUMMARY_ROWS + 1)
        summaries = len([*itertools.takewhile(_names_a_summary, rows.values())])
        end = next(iter([*rows][min(summaries, _MOST_SUMMARY_ROWS) :]), -1) + 1
        yield block.slice(0, end)
        footer, count = block.slice(end), count + end
    if footer:
        rows = _last_filled_rows(footer, _MOST_SUMMARY_ROWS)
        end = next((place + 1 for place, row in rows.items() if not sums_up(row, count)), 0)
        yield footer.slice(0, end)
        if end < len(footer):
            skipped.add(",".join(each[end].as_py() for each in footer.columns), len(footer) - end)


def _last_filled_rows(block: pa.Table, most: int) -> dict[int, tuple[str, ...]]:
    """By their places, from the last one up."""
    filled = np.flatnonzero(~_rows_equal_to(block, [""] * block.num_columns))[: -most - 1 : -1]
    rows = zip(*(column.to_pylist() for column in block.take(filled).columns), strict=True)
    return dict(zip(filled.tolist(), rows, strict=True))


def _names_a_summary(row: Sequence[str]) -> bool:
    return bool(_SUMMARY.fullmatch(next(filter(None, row))))


def _sums_up(row: Sequence[str], blocks: Iterable[pa.Table], count: int) -> bool:
    """Whether most of a row's numbers are the sums or the means of the first `count` rows.

    Its name alone does not tell, since "total" and "average" are also categories.
    """
    numbers = (i for i, cell in enumerate(row) if math.isfinite(_number(cell, ".")))
    places = list(itertools.islice(numbers, _COLUMNS_TO_ADD_UP))
    table, agreeing = pa.concat_tables(block.select(places) for block in blocks), 0
    for place, column in zip(places, table.slice(0, count).columns, strict=True):
        texts = column.to_pylist()
        mark = cells.decimal_mark([row[place], *texts[:100]]) or "."
        values = [each for text in texts if math.isfinite(each := _number(text, mark))]
        agreeing += len(values) > 1 and any(
            math.isclose(_number(row[place], mark), sum(values) / divisor, rel_tol=_ROUNDING)
            for divisor in (1, len(values))
        )
    return 2 * agreeing > len(places)


def _number(cell: str, mark: str) -> float:
    return math.nan if (number := cells.read_number(cell, mark)) is None else number


def _rows_equal_to(block: pa.Table, row: Sequence[str]) -> NDArray[np.bool_]:
    equal = np.ones(len(block), bool)
    for column, cell in zip(block.columns, row, strict=True):
        equal &= pc.equal(column, cell).to_numpy()
        if not equal.any():
            break
    return equal
