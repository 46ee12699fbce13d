"""Encodes one row given as a dict, as `Schema.encode` does, in a microsecond or two."""

from array import array
from functools import lru_cache, partial
from typing import Any

import numpy as np

from demur_runtime import cells
from demur_runtime.arrays import Floats
from demur_runtime.schema import Column, Schema

_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64})
_SPELLINGS_KEPT = 256  # in each column, beyond its categories


class DictReader:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        marked = cells.marked_numbers(schema.marks)
        self._marked = frozenset([*marked, *array("f", marked)])
        # Each column's name, the types that need no reading, and the reader of other cells.
        self._columns = [
            (
                column.name,
                frozenset() if column.categories else _NUMBERS,
                lru_cache(len(column.categories) + _SPELLINGS_KEPT, typed=True)(
                    partial(_read, column, schema.marks)
                ),
            )
            for column in schema.columns
        ]

    def encode(self, row: dict[Any, Any]) -> Floats:
        if self._schema.spatial_shape:  # a window has many readings of each column
            return self._schema.encode(row)
        marked = self._marked
        try:
            values = [
                cell if type(cell := row[name]) in plain and cell not in marked else read(cell)
                for name, plain, read in self._columns
            ]
            return np.frombuffer(array("f", values), np.float32)
        except (KeyError, TypeError, OverflowError):  # other spellings of names, or many rows
            return self._schema.encode(row)


def _read(column: Column, marks: frozenset[str], cell: Any) -> float:
    if not cells.is_single(cell):
        raise TypeError
    return float(column.encode([cell], marks)[0])
