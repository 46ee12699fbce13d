"""Finds the columns that say when a row was taken. A model that reads one learns the schedule."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables.identifiers import name_in_words
from demur_runtime.arrays import Floats, Integers

_UNIT = r"( (s|sec|secs|seconds|ms|millis|us|micros|ns|utc|unix|local))?"
_ALWAYS = re.compile(rf"(.* )?(time ?stamp|date|date ?time|unix ?time|prediction time){_UNIT}")
_COUNTER = re.compile(
    rf"(ts|epoch|millis|micros|uptime|ticks?|clock|seq|sequence|counter|frame|sample|index)"
    rf"( (no|nr|number|index|count))?{_UNIT}"
)
_TIME = re.compile(
    rf"((t|time|ms|secs?|(milli|micro|nano)?seconds)( elapsed)?|elapsed( time)?){_UNIT}"
)
_SOME_TIME = re.compile(rf"(.* )?(time|date)( .*)?|.* at{_UNIT}")
_NO_NAME = re.compile(r"column ?\d+")
_STAMP = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?:\d\d"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})(?![\d-])",
    re.IGNORECASE,
)
_DIGITS_OF_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}")  # as 202301011300
_UNIX_SECONDS = (0.946e9, 2.209e9)  # the years 2000 to 2040

# The numbers below are judgements, not fitted to any table.
_CELLS_TO_LOOK_AT = 200
_FEWEST_STEPS = 19
_MOSTLY = 0.9  # of a clock's steps go forward; the others are restarts
_STEADY = 0.95  # of the steps of a clock with no telling name are near its usual step
_JITTER = 0.25
_FEWEST_LIVES = 5  # a count that starts anew this often is an age, even with no group


def read_clock(values: "pd.Series[Any]", groups: Integers | None = None) -> Floats | None:
    """If the column is a clock, numbers in the order of its times, with NaN where unreadable.

    An age that starts anew in each of the `groups`, such as an engine's cycle, is no clock.
    """
    if values.dtype.kind == "M":
        return _in_order(values)
    if values.dtype.kind not in "iuf":
        some = values.head(50 * _CELLS_TO_LOOK_AT).dropna().astype(str).str.strip()
        some = some[some != ""].head(_CELLS_TO_LOOK_AT)
        if some.empty or values.dtype.kind == "b":
            return None
        if np.mean([bool(_STAMP.match(cell)) for cell in some]) > _MOSTLY:
            with warnings.catch_warnings(action="ignore"):  # of the guess at a format
                return _in_order(pd.to_datetime(values.astype(str), errors="coerce", utc=True))
        if pd.to_numeric(some, errors="coerce").notna().mean() <= _MOSTLY:
            return None
        values = pd.to_numeric(values.astype(str), errors="coerce")  # nanoseconds are kept as text
    times = values.to_numpy(float, na_value=np.nan)
    times = np.where(known := np.isfinite(times), times, np.nan)
    name = name_in_words(str(values.name))
    is_clock = _is_clock(name, times[known], None if groups is None else groups[known])
    return times if is_clock else None


def names_a_clock(name: str) -> bool:
    patterns = (_ALWAYS, _COUNTER, _TIME, _SOME_TIME)
    return any(pattern.fullmatch(name_in_words(name)) for pattern in patterns)


def runs_forward(times: Floats) -> bool:
    """Whether rows are in the order of a clock, which may restart now and then."""
    steps = np.diff(times[np.isfinite(times)])
    return bool((steps > 0).any() and (steps > 0).sum() >= _MOSTLY * np.count_nonzero(steps))


def _in_order(stamps: "pd.Series[Any]") -> Floats:
    coarse = stamps.dt.as_unit("us")  # a span of over 292 years overflows in nanoseconds
    seconds = (coarse - coarse.min()).dt.total_seconds() + 1e-9 * stamps.dt.nanosecond
    return np.asarray(seconds, float)


def _is_clock(name: str, times: Floats, groups: Integers | None) -> bool:
    if len(times) <= _FEWEST_STEPS or times.min() == times.max():
        return False
    counter, time = _COUNTER.fullmatch(name), _TIME.fullmatch(name)
    named = names_a_clock(name)
    if _ALWAYS.fullmatch(name) or _are_dates(times, named):
        return True
    if groups is not None:
        order = np.argsort(groups, kind="stable")
        times, groups = times[order], groups[order]
    steps = np.diff(times) if groups is None else np.diff(times)[np.diff(groups) == 0]
    if len(steps) < _FEWEST_STEPS:  # nearly every row is a group of its own
        return groups is not None and _is_clock(name, times[np.argsort(order)], None)
    forward, backward = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if max(forward, backward) < max(_FEWEST_STEPS, _MOSTLY * (forward + backward)):
        return False
    step = np.median(steps[steps != 0])
    if not counter and not (time and step != 1) and _is_age(times, groups, step):
        return False
    if named:
        return True
    steady = step > 0 and np.mean(np.abs(steps - step) <= _JITTER * step) >= _STEADY
    return bool(steady and (_NO_NAME.fullmatch(name) or (np.floor(times) == times).all()))


def _are_dates(times: Floats, named: bool) -> bool:
    """Whether numbers are Unix times, in seconds or a finer unit, or dates written as digits."""
    least, most = times.min(), times.max()
    first, last = _UNIX_SECONDS
    unix = any(first * unit <= least and most <= last * unit for unit in (1, 1e3, 1e6, 1e9))
    some = times[:_CELLS_TO_LOOK_AT]
    if unix and (named or runs_forward(times) or (np.floor(some) == some).all()):
        return True
    return least > 1e7 and all(_DIGITS_OF_A_DATE.fullmatch(f"{each:.0f}") for each in some)


def _is_age(times: Floats, groups: Integers | None, step: float) -> bool:
    """Whether a count starts anew, from about the same value, in each group."""
    if groups is None:
        return bool(step == 1 and np.count_nonzero(np.diff(times) < 0) + 1 >= _FEWEST_LIVES)
    lives = pd.Series(times).groupby(groups)
    starts = lives.first()
    return bool((starts - starts.min()).median() < (lives.max() - lives.min()).median() / 2)
