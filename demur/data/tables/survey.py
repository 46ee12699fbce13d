"""Finds how each column of text writes its numbers, from all of its blocks.

Whatever depends on other rows is settled here, so that no block's edge changes a reading.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from demur_runtime import cells

_NO_TEXT = pa.scalar(None, pa.string())
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234 and 1,234 are each two numbers
_MAY_SHOW_A_MARK = r"^[^a-df-zA-DF-Z:/]*[.,][^a-df-zA-DF-Z:/]*$"
_LARGEST_EXACT_INTEGER = 2**53


@dataclass
class Survey:
    """What one column's cells have shown so far."""

    plain_with: set[str] = field(default_factory=lambda: {".", ","})  # marks that read every cell
    shown: set[str] = field(default_factory=set)  # marks that some cell can only be read with
    ambiguous: str | None = None  # a cell whose number depends on the mark
    missing_marks: set[str] = field(default_factory=lambda: {""})

    @property
    def decimal(self) -> str:
        """The mark that the cells agree on, or ""."""
        return next(iter(self.shown)) if len(self.shown) == 1 else ""

    def see(self, text: pa.ChunkedArray) -> None:
        plain_with = {mark for mark in self.plain_with if self._is_plain(text, mark)}
        if self.plain_with and not plain_with:
            words = text.filter(pc.invert(pc.match_substring_regex(text, r"^[-+.,\deE]+$")))
            self.missing_marks.update(
                itertools.takewhile(cells.is_missing, words.drop_null().unique().tolist())
            )
            plain_with = {mark for mark in self.plain_with if self._is_plain(text, mark)}
        self.plain_with = plain_with
        if not self.plain_with:
            for cell in text.filter(pc.match_substring_regex(text, _MAY_SHOW_A_MARK)).unique():
                self._see_cell(cell.as_py())
        elif len(self.plain_with) == 1 and not (self.shown and self.ambiguous):
            (mark,) = self.plain_with
            marked = text.filter(pc.match_substring(text, mark))
            either = pc.match_substring_regex(marked, _EITHER_MARK)
            for some in (marked.filter(either), marked.filter(pc.invert(either))):
                if len(some):
                    self._see_cell(some[0].as_py())

    def settle(self, mark: str) -> None:
        """Take this decimal mark, if the cells leave it open."""
        if mark and self.ambiguous and not self.shown:
            self.shown.add(mark)
            self.plain_with &= {mark}

    def typed(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers, if the column clearly holds them. The schema reads the others cell by cell."""
        if not self.plain_with or (self.ambiguous and not self.shown):
            return text
        return self._numbers(text, max(self.plain_with))

    def _see_cell(self, cell: str) -> None:
        if mark := cells.decimal_mark([cell]):
            self.shown.add(mark)
        elif self.ambiguous is None and cells.is_ambiguous(cell):
            self.ambiguous = cell

    def _numbers(self, text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
        text = pc.if_else(pc.is_in(text, pa.array(self.missing_marks, pa.string())), _NO_TEXT, text)
        return (text if mark == "." else pc.replace_substring(text, ",", ".")).cast(pa.float64())

    def _is_plain(self, text: pa.ChunkedArray, mark: str) -> bool:
        if mark == "," and pc.any(pc.match_substring(text, ".")).as_py():
            return False
        try:
            extremes = pc.min_max(self._numbers(text, mark)).as_py().values()
        except pa.ArrowInvalid:
            return False
        # Longer integers are identifiers, which floats would merge.
        return not any(_LARGEST_EXACT_INTEGER <= abs(each or 0) < math.inf for each in extremes)


def agreed_mark(surveys: Iterable[Survey]) -> str:
    """The decimal mark of a table whose columns agree on one, or else ""."""
    shown = {survey.decimal for survey in surveys} - {""}
    return shown.pop() if len(shown) == 1 else ""
