"""Reads a column of times as hours: numbers in some unit, or time stamps."""

import itertools
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from demur.data.patients.local_time import with_zone
from demur.data.patients.settings import FrameSettings
from demur.data.tables import columns
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError

_HOURS_IN = {
    "days": 24,
    "hours": 1,
    "minutes": 1 / 60,
    "seconds": 1 / 3600,
    "milliseconds": 1 / 3_600_000,
}
_UNIT_WORDS = {
    "days": "days?",
    "hours": "h|hrs?|hours?|iculos",
    "minutes": "mins?|minutes?",
    "seconds": "s|secs?|seconds?",
    "milliseconds": "ms|millis|milliseconds?",
}
# Counted from 1970, the years 1980 to 2286 lie between these numbers of seconds.
_EPOCH_SECONDS = (3.2e8, 1e10)
_COMPACT = re.compile(r"((?:19|2[012])(?:\d\d){3,6})(?:\.\d+)?(Z|[+-]\d\d:?\d\d)?")  # as in HL7
_COMPACT_FORMAT = "%Y%m%d%H%M%S"
_OFFSET = r"(?:\d:\d\d|\d{4})[\d:.]* ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
# In minutes, a stay that fills a window is about 60 windows long. In hours, few stays are.
_LONG_STAY_IN_WINDOWS, _LONG_STAY = 50, 600
_SHORT_STAY = 11  # in days an ordinary stay, and in hours too short for the usual window


def read_hours(
    values: "pd.Series[Any]", stays: Integers, kinds: Integers, settings: FrameSettings
) -> Floats:
    """Hours from some origin. `kinds` tells apart the measurements that a stay has at one time."""
    if values.dtype.kind == "M":
        stamps = values
    elif (column := columns.infer_column(values.head(1000))).categories:
        stamps = _time_stamps(values.astype(str).str.strip())
    else:
        numbers = column.encode(values, frozenset()).astype(np.float64)
        _require_times(np.isfinite(numbers), values)
        if settings.time_unit or (compact := _compact_numbers(numbers, values)) is None:
            unit = _hours_in_a_unit(numbers, str(values.name), stays, settings)
            return np.asarray((numbers - np.floor(numbers.min())) * unit)
        stamps = compact
    _require_times(stamps.notna().to_numpy(), values)
    stamps = stamps.dt.as_unit("us")  # a span of over 292 years overflows in nanoseconds
    if stamps.dt.tz is None:
        stamps = with_zone(stamps, stays, kinds, settings.timezone)
    return np.asarray((stamps - stamps.min()).dt.total_seconds() / 3600, float)


def _hours_in_a_unit(numbers: Floats, name: str, stays: Integers, settings: FrameSettings) -> float:
    if settings.time_unit:
        return _HOURS_IN[settings.time_unit]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]
    for word in itertools.takewhile(lambda word: word not in ("of", "since", "from"), words):
        for unit, pattern in _UNIT_WORDS.items():
            if re.fullmatch(pattern, word):
                return _HOURS_IN[unit]
    for in_a_second in (1, 1e3, 1e6, 1e9):
        seconds = numbers / in_a_second
        if _EPOCH_SECONDS[0] <= seconds.min() <= seconds.max() < _EPOCH_SECONDS[1]:
            return _HOURS_IN["seconds"] / in_a_second
    _require_like_hours(numbers, name, stays, settings.window)
    return 1


def _require_like_hours(numbers: Floats, name: str, stays: Integers, window: float) -> None:
    """Refuse bare numbers whose stays would be odd in hours, and ordinary in another unit."""
    order = np.lexsort((numbers, stays))
    steps = np.diff(numbers[order])
    within = (np.diff(stays[order]) == 0) & (steps > 0)
    if not within.any():
        return
    steps, owners = steps[within], stays[order][1:][within]
    # The longest steps may lie between two admissions, so they count only as long as others.
    lengths = pd.Series(np.minimum(steps, np.quantile(steps, 0.9))).groupby(owners).sum()
    length, step = lengths.quantile(0.75), np.median(steps)
    too_long = length > max(_LONG_STAY, _LONG_STAY_IN_WINDOWS * window)
    too_sparse = step >= max(60, 2 * window)
    too_short = length < min(_SHORT_STAY, window - 1) and lengths.max() >= window - 1
    if too_long or too_sparse or too_short:
        raise DemurError(
            f'column "{name}" may not be in hours, since readings are {step:g} apart and a quarter '
            f"of the stays last {length:g} or more; pass --time-unit with one of "
            f"{', '.join(_HOURS_IN)}"
        )


def _compact_numbers(numbers: Floats, values: "pd.Series[Any]") -> "pd.Series[Any] | None":
    """Stamps such as 202301011300, or None if most of the numbers are none."""
    if not 19e6 <= np.median(numbers) < 23e12:
        return None
    stamps = _compact(pd.Series(numbers.astype(np.int64), values.index, name=values.name).map(str))
    return stamps if stamps.notna().mean() > 0.9 else None


def _compact(text: "pd.Series[str]") -> "pd.Series[Any]":
    """Digits from the year down, which may stop at the day, the hour or the minute."""
    digits, offset = (part for _, part in text.str.extract(f"^{_COMPACT.pattern}$").items())
    digits = digits.str.ljust(14, "0").rename(str(text.name))
    if offset.isna().all():
        return pd.to_datetime(digits, format=_COMPACT_FORMAT, errors="coerce")
    return pd.to_datetime(digits + offset, format=_COMPACT_FORMAT + "%z", utc=True, errors="coerce")


def _time_stamps(text: "pd.Series[str]") -> "pd.Series[Any]":
    """Read all cells in one format, and refuse where day and month could be either way round."""
    first = str(text.iloc[0])
    if _COMPACT.fullmatch(first):
        return _compact(text)
    zoned = text.str.contains(_OFFSET, na=False)
    if zoned.any() and (bare := text[~zoned].dropna()).size:
        raise DemurError(
            f'column "{text.name}": row {bare.index[0]} holds "{bare.iloc[0]}", with no offset '
            "from UTC as other rows have; write all times alike"
        )
    with warnings.catch_warnings(action="ignore"):
        formats = {guess_datetime_format(first, dayfirst=each) for each in (False, True)}
    if first[:4].isdigit():
        formats = {"ISO8601"}
    utc = bool(zoned.any())
    readings = [pd.to_datetime(text, format=f, utc=utc, errors="coerce") for f in formats if f]
    whole = [each for each in readings if each.notna().all()]
    if len(whole) > 1 and not whole[0].equals(whole[1]):
        raise DemurError(
            f'column "{text.name}": "{first}" may start with the day or the month; '
            "write times as 2024-01-31 13:00"
        )
    return max(readings, key=pd.Series.count, default=pd.to_datetime(text.where(text == "")))


def _require_times(read: Any, values: "pd.Series[Any]") -> None:
    if not read.all():
        place = int(np.argmin(read))
        raise DemurError(
            f'column "{values.name}": row {values.index[place]} holds "{values.iloc[place]}"; give '
            "each row a time in hours or as 2024-01-31 13:00"
        )
