"""Tells the rows of data from the other lines below a header, and says which it leaves out."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from demur.data.tables.layout import Layout


@dataclass
class Skipped:
    """The lines of a file that are not rows of its table. Empty lines are not counted."""

    count: int = 0
    first: str = ""

    def add(self, line: str, count: int = 1) -> None:
        self.count, self.first = self.count + count, self.first or line


def warning_once(
    path: Path, blocks: Callable[[Skipped], Iterator[pa.Table]]
) -> Callable[[], Iterator[pa.Table]]:
    """Blocks that can be read many times, and tell of skipped lines after the first."""
    warned = False

    def read() -> Iterator[pa.Table]:
        nonlocal warned
        yield from blocks(skipped := Skipped())
        if skipped.count and not warned:
            what = f"{skipped.count:,} lines that are" if skipped.count > 1 else "1 line that is"
            message = f"{path}: skipped {what} not data, starting with {skipped.first[:50]!r}"
            warnings.warn(message, stacklevel=1)
        warned = True

    return read


def data_rows(blocks: Iterable[pa.Table], layout: Layout, skipped: Skipped) -> Iterator[pa.Table]:
    """Blocks of text without padding, repeated headers, or the empty rows that end a sheet.

    An empty row between others stays, so that each later row keeps its number.
    """
    if not layout.has_header:  # what stands above the first row may be a damaged row
        for row in layout.preamble:
            skipped.add(",".join(row))
    empty: list[pa.Table] = []
    for padded in blocks:
        block = pa.table([*map(pc.utf8_trim_whitespace, padded.columns)], padded.column_names)
        for row in layout.preamble if layout.has_header else ():
            if len(row) == block.num_columns and (repeats := rows_equal_to(block, row)).any():
                skipped.add(",".join(row), int(repeats.sum()))
                block = block.filter(~repeats)
        filled = np.flatnonzero(~rows_equal_to(block, [""] * block.num_columns))
        end = filled[-1] + 1 if len(filled) else 0
        if end:
            yield from empty
            empty.clear()
        yield block.slice(0, end)
        if end < len(block):
            empty.append(block.slice(end))
    for block in empty:
        skipped.add("," * (block.num_columns - 1), len(block))


def rows_equal_to(block: pa.Table, row: Sequence[str]) -> NDArray[np.bool_]:
    equal = np.ones(len(block), bool)
    for column, cell in zip(block.columns, row, strict=True):
        equal &= pc.equal(column, cell).to_numpy()
        if not equal.any():
            break
    return equal
