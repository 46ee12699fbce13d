"""Finds the columns that say who or what a row is about, and not what was measured."""

import re
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables.spellings import count_cells

_PEOPLE = "patient|subject|participant|person|user|volunteer|speaker|wearer|athlete|proband|mrn"
_THINGS = (
    "customer|client|student|driver|player|operator|animal|account|name|e ?mail|phone|address|"
    "device|machine|engine|unit|vehicle|node|station|serial|mac|imei|"
    "session|recording|record|trial|run|experiment|batch|series|stay(?=.)|admission|encounter|file|"
    "filename|group|id"
)
_VAGUE = ("group", "series")  # as often a kind, such as an age group
_LABEL = "id|uuid|guid|key|no|nr|num|number|code|name"
_NAMED = re.compile(
    rf"((?P<person>{_PEOPLE})|{_THINGS})(?P<label> ?({_LABEL}))?"
    rf"|(.* )?((?P<labelled_person>{_PEOPLE})|{_THINGS}) (?P<id>id|uuid|guid)"
)
_ANY_ID = re.compile(r"(.* )?(id|uuid|guid)|(first|last|full|sur) ?name|e ?mail address")
_ROW_ID = re.compile(r"(.* )?(index|key|no|nr)|row|unnamed.*")

# The numbers below are judgements, not fitted to any table.
_FEW_KINDS = 12  # words under a thing's name, such as phone and tablet, are a category up to here
_FEWEST_NUMBERED = 5  # and numbers, such as device 1 and 2, below here
_MANY_VALUES = 20  # a code such as `admission_type_id` has fewer, or one that is common
_COMMON_SHARE = 0.1
_FEWEST_ROWS = 20  # to call numbers unique on purpose
_DIGITS_OF_A_SERIAL = 7  # measurements this long seldom all have one length


def name_in_words(name: str) -> str:
    """`SubjectID`, `subject_id` and `Subject (id)` as "subject id"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(re.findall(r"[^\W_]+", parted))


def names_an_identifier(name: str) -> bool:
    return any(pattern.fullmatch(name_in_words(name)) for pattern in (_NAMED, _ANY_ID, _ROW_ID))


def names_people(name: str) -> bool:
    named = _NAMED.fullmatch(name_in_words(name))
    return bool(named and (named["person"] or named["labelled_person"]))


def is_identifier(values: "pd.Series[Any]") -> bool:
    """Whether a column identifies rows, or the subjects, devices or sessions that they are of."""
    name = name_in_words(str(values.name))
    if values.dtype.kind in "iuf":
        numbers = values.dropna().to_numpy(float)
        if len(numbers) == 0 or (np.floor(numbers) != numbers).any():
            return False
        if len(numbers) >= _FEWEST_ROWS and _numbers_rows(name, numbers):
            return True
    named = _NAMED.fullmatch(name)
    if values.dtype.kind == "b" or not (named or _ANY_ID.fullmatch(name)):
        return False
    counts = values.value_counts()
    if len(counts) <= _MANY_VALUES:  # reading each cell of a long column is slow
        counts = pd.Series(count_cells(values, ()))
    if len(counts) < 2:
        return False
    if named is None:
        many = len(counts) >= _MANY_VALUES and counts.max() < _COMMON_SHARE * len(values)
        return bool(many or counts.max() == 1)
    if named["id"] or name.endswith("id"):
        return True
    if name in _VAGUE and len(counts) <= _FEW_KINDS:
        return False
    numbered = len({re.sub(r"\d+", "", str(cell)) for cell in counts.index[:_FEW_KINDS]}) == 1
    if named["person"]:
        # Kinds of user are mixed through a table, while one person's rows come together.
        in_blocks = values.ne(values.shift()).sum() <= _FEW_KINDS * len(counts)
        few = len(counts) < _FEWEST_NUMBERED
        return not few or bool(named["label"]) or (len(counts) > 2 and (numbered or in_blocks))
    if values.dtype.kind in "iuf":
        numbered = bool(named["label"]) or _are_labels(numbers)
        return numbered and len(counts) >= _FEWEST_NUMBERED
    return len(counts) > _FEW_KINDS or (numbered and len(counts) >= _FEWEST_NUMBERED)


def _numbers_rows(name: str, numbers: Any) -> bool:
    """Whether whole numbers, each of which comes once, count the rows or are their serials."""
    if (np.diff(numbers) == 1).all():
        return True
    least, most = numbers.min(), numbers.max()
    serial = least >= 10 ** (_DIGITS_OF_A_SERIAL - 1) and most > 2 * least
    serial = serial and len(f"{least:.0f}") == len(f"{most:.0f}")
    return bool(serial or _ROW_ID.fullmatch(name)) and len(np.unique(numbers)) == len(numbers)


def _are_labels(numbers: Any) -> bool:
    """Whether numbers are counted off, long or in blocks, unlike an engine's size."""
    distinct = len(np.unique(numbers))
    blocks = 1 + np.count_nonzero(np.diff(numbers))
    return bool(np.ptp(numbers) < 2 * distinct or numbers.min() >= 1e5 or blocks == distinct)
