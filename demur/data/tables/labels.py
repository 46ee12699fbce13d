"""The classes or numbers that a target column holds, and each row's."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables.identifiers import name_in_words
from demur.data.tables.limits import MOST_CLASSES
from demur.data.tables.spellings import count_cells, distinct_values
from demur_runtime import cells
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, listed
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Label, class_column

NO_LABEL = -1

_MOST_CODES = 20  # more whole numbers are a quantity, unless they count up as class codes do
_QUANTITY = re.compile(
    r"(.* )?(rul|remaining|life|age|count|cycles|days|hours|minutes|seconds|years)( .*)?"
)
_CODE = re.compile(r"(.* )?(class|label|code|id|group|type|category)( .*)?")


def find_classes(
    target: "pd.Series[Any]", marks: Collection[str], categorical: bool, task: str = "auto"
) -> tuple[Label, ...]:
    """The classes in order: integers if all are, else text. A regression has none."""
    if task == "regression":
        return _no_classes(target, marks)
    distinct, rows = target.drop_duplicates(), len(target)
    if len(distinct) > 10 * MOST_CLASSES:  # refused below, and sooner from a part of the rows
        target = distinct.head(10 * MOST_CLASSES)
    counts = count_cells(target, marks)
    names = distinct_values(target.name, counts)
    count = len(names) if len(target) == rows else len(distinct)
    subject = f'the target "{target.name}"'
    if len(names) < 2:
        held = f'only the class "{names[0]}"' if names else "no labels"
        raise DemurError(f"{subject} holds {held}; it must have two classes or more, or vary")
    keys = [*map(cells.category_key, names)]
    numbers = [cells.read_number(key, ".") for key in keys]
    is_continuous = _is_continuous(numbers)
    if task == "auto" and not categorical and (is_continuous or _counts_something(target, numbers)):
        return ()
    if is_continuous and not categorical:
        raise DemurError(
            f"{subject} is continuous ({count} different numbers); pass --task regression, bin it "
            f'into classes, or pass --categorical "{target.name}" if these are class codes'
        )
    if count > min(MOST_CLASSES, max(20, sum(counts.values()) // 3)):
        raise DemurError(
            f"{subject} has {count} classes in {rows} rows, and the limit is "
            f"{MOST_CLASSES}, with three rows a class; group them, or choose another --target"
            + (", or pass --task regression" if None not in numbers else "")
        )
    for cell in distinct.tolist():
        is_word = isinstance(cell, str) and cell.isalpha() and cell.lower() not in marks
        if is_word and cell not in counts:
            warnings.warn(
                f'{subject} holds "{cell}", which is read as no label; if it is a class, rename it',
                stacklevel=1,
            )
    if len(set(keys)) == len(keys) and all(re.fullmatch(r"-?[0-9]{1,15}", key) for key in keys):
        return tuple(sorted(map(int, keys)))
    return tuple(sorted(names))


def class_indexes(
    target: "pd.Series[Any]", classes: tuple[Label, ...], marks: Collection[str]
) -> Integers:
    """Each row's place in `classes`, or `NO_LABEL` where the cell is empty."""
    indexes = class_column(classes).encode(target, frozenset(marks))
    unknown = indexes == UNKNOWN_CATEGORY
    if unknown.all() and target.name == "y" and target.isin(range(len(classes))).all():
        return target.to_numpy(int)  # an array numbers the outputs that --classes has named
    if unknown.any():
        raise DemurError(
            f'the target "{target.name}" holds "{target[unknown].iloc[0]}", which is none of the '
            f"trained classes ({listed(classes)}); spell it as in training, or name it in --unknown"
        )
    return np.nan_to_num(indexes, nan=NO_LABEL).astype(int)


def target_values(target: "pd.Series[Any]", marks: Collection[str]) -> Floats:
    """Each row's number, or NaN where the cell is empty."""
    try:
        values = Column(str(target.name)).encode(target, frozenset(marks)).astype(np.float64)
    except DemurError as error:
        raise DemurError(f"a regression's target must hold numbers: {error}") from None
    if np.isinf(values).any():
        raise DemurError(f'the target "{target.name}" holds an infinite value; remove that row')
    return values


def looks_like_a_quantity(classes: Collection[Label]) -> bool:
    """Five or more whole numbers, most of them in a row, such as grades or counts."""
    numbers = [label for label in classes if type(label) is int]
    return len(numbers) == len(classes) >= 5 and max(numbers) - min(numbers) < 2 * len(numbers)


def _no_classes(target: "pd.Series[Any]", marks: Collection[str]) -> tuple[()]:
    values = pd.Series(target_values(target, marks)).dropna()
    if values.nunique() < 2:
        held = f"only the value {values.iloc[0]:g}" if len(values) else "no numbers"
        raise DemurError(
            f'the target "{target.name}" holds {held}; a regression needs one that varies'
        )
    return ()


def _is_continuous(read: list[float | None]) -> bool:
    numbers = np.array([number for number in read if number is not None])
    if len(numbers) < 0.9 * len(read) or len(numbers) <= 10:
        return False
    if (np.floor(numbers) != numbers).any():
        return True
    counts_classes = numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    return len(numbers) > _MOST_CODES and not counts_classes


def _counts_something(target: "pd.Series[Any]", numbers: list[float | None]) -> bool:
    """Whether 0, 1, 2 and so on are no class codes: their name says so, or they count down."""
    if len(numbers) <= _MOST_CODES or None in numbers:
        return False
    name, steps = name_in_words(str(target.name)), pd.to_numeric(target, errors="coerce").diff()
    is_named = _QUANTITY.fullmatch(name) and not _CODE.fullmatch(name)
    return bool(is_named or (steps == -1).mean() > 0.5)
