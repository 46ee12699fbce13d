"""Decides which of a column's text values may be named in a model, which leaves the run."""

import re
from typing import Any

import numpy as np
import pandas as pd

from demur_runtime.arrays import Floats, Integers
from demur_runtime.schema import Column

POOL = "(any other)"
_FEWEST_ROWS_TO_NAME = 5  # the smallest cell that statistical agencies commonly publish

_SMALL_NUMBER = re.compile(r"-?\d{1,4}(\.\d\d?)?|true|false", re.IGNORECASE)
_FREE_TEXT_NAME = re.compile(r"\b(note|comment|remark|description|message|e.?mail)s?\b", re.I)
_PROSE_OR_ADDRESS = re.compile(r"\S@\S|(\S+\s+){3}\S")
# A few rare values are slips or rare kinds. This many show that new values are to be expected,
# if they outnumber the named ones, or are more than the guard may stop.
_MANY_RARE_VALUES = 5
_GUARDED_SHARE = 0.005


def without_private_values(column: Column, indexes: Floats, groups: Integers | None) -> Column:
    """The column with only those categories that several rows, and several groups, hold.

    `indexes` is each row's category. In free text, all other values share one last category.
    In a true category column they become unknown, like any value that training never saw.
    """
    if all(map(_SMALL_NUMBER.fullmatch, column.categories)):
        return column
    present = indexes >= 0
    found = indexes[present].astype(int)
    rows = np.bincount(found, minlength=len(column.categories))
    private = (rows < _FEWEST_ROWS_TO_NAME) | (np.array(column.categories, object) == POOL)
    if groups is not None:
        holders = pd.Series(groups[present]).groupby(found).nunique()
        private[holders.index[holders == 1]] = True
    if not private.any():
        return column
    names = np.array(column.categories, object)
    named, hidden = tuple(names[~private]), names[private]
    many = len(hidden) >= _MANY_RARE_VALUES and (
        len(hidden) > len(named) or rows[private].sum() > _GUARDED_SHARE * len(indexes)
    )
    if many or not named or _reads_as_free_text(column.name, named, hidden):
        return Column(column.name, (*named, POOL), pooled=True)
    return Column(column.name, named)


def _reads_as_free_text(name: str, named: Any, hidden: Any) -> bool:
    prose = [np.mean([bool(_PROSE_OR_ADDRESS.search(v)) for v in each]) for each in (hidden, named)]
    return bool(_FREE_TEXT_NAME.search(name.replace("_", " ")) or prose[0] > 0.5 > prose[1])
