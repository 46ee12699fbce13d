"""Finds rows that are copies of one another, as oversampling or a repeated export makes them."""

from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables.rows import HELD_OUT_SHARE
from demur_runtime.arrays import Integers

# Both are judgements: a row is rare if chance gives it a twin one time in twenty at most,
# and copies are deliberate if rare rows have five times as many twins as chance would give.
_RARE = 0.05
_BEYOND_CHANCE = 5


def find_copies(frame: pd.DataFrame) -> Integers | None:
    """For each row the place of the first that it copies, or its own; None if no row is a copy.

    Equal rows are no copies where the columns have so few values that chance explains them.
    """
    places = np.arange(len(frame))
    first = _first_equal(frame)
    distinct = np.flatnonzero(first == places)
    if len(distinct) in (1, len(frame)):
        return None
    # How many rows would equal each distinct one if the columns were independent.
    expected = np.full(len(distinct), float(len(frame)))
    for _, values in frame.items():
        codes = _codes(values.iloc[distinct])
        expected *= np.bincount(codes)[codes] / len(distinct)
        if expected.max() < 1 / len(frame):
            break
    sizes = np.bincount(first)[distinct]
    rare = expected < _RARE
    # A row too common to hold out is a state of its own, such as a machine at rest.
    copied = rare & (sizes > 1) & (sizes < HELD_OUT_SHARE * len(frame))
    if copied.sum() <= _BEYOND_CHANCE * expected[rare].sum():
        return None
    return np.where(np.isin(first, distinct[copied]), first, places)


def _first_equal(frame: pd.DataFrame) -> Integers:
    """Narrows down the candidates column by column, which ends early in most tables."""
    first = np.arange(len(frame))
    rows, sets = first.copy(), np.zeros(len(frame), np.int64)
    for _, values in frame.items():
        sets = pd.factorize(sets * len(frame) + _codes(values.iloc[rows]))[0]
        shared = np.bincount(sets)[sets] > 1
        rows, sets = rows[shared], sets[shared]
        if len(rows) == 0:
            return first
    _, starts, places = np.unique(sets, return_index=True, return_inverse=True)
    first[rows] = rows[starts][places]
    return first


def _codes(values: "pd.Series[Any]") -> Integers:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.int64)
