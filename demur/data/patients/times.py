"""Reads a column of hours or time stamps."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from demur.data.tables import columns
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError


def read_hours(values: "pd.Series[Any]") -> Floats:
    """Numbers as they are, and time stamps as the hours since the earliest."""
    if values.dtype.kind == "M":
        stamps = pd.to_datetime(values, utc=True)
    elif (column := columns.infer_column(values.head(1000))).categories:
        stamps = _time_stamps(values.astype(str))
    else:
        return _require_times(column.encode(values, frozenset()), values)
    hours = (stamps - stamps.min()) / pd.Timedelta(hours=1)
    return _require_times(hours.to_numpy(float, na_value=np.nan), values)


def _time_stamps(text: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """Read all cells in one format, and refuse where day and month could be either way round."""
    first = str(text.iloc[0])
    with warnings.catch_warnings(action="ignore"):
        formats = {guess_datetime_format(first, dayfirst=each) for each in (False, True)}
    if first[:4].isdigit():
        formats = {"ISO8601"}
    readings = [pd.to_datetime(text, format=f, utc=True, errors="coerce") for f in formats if f]
    whole = [each for each in readings if each.notna().all()]
    if len(whole) > 1 and not whole[0].equals(whole[1]):
        raise DemurError(
            f'column "{text.name}": "{first}" may start with the day or the month; '
            "write times as 2024-01-31 13:00"
        )
    return max(
        readings, key=pd.Series.count, default=pd.to_datetime(text.where(text == ""), utc=True)
    )


def _require_times(read: Floats, values: "pd.Series[Any]") -> Floats:
    if len(values) == 0:
        raise DemurError("the records have no rows; name a table that has some")
    if not np.isfinite(read).all():
        place = int(np.argmin(np.isfinite(read)))
        raise DemurError(
            f'column "{values.name}": row {values.index[place]} holds "{values.iloc[place]}"; give '
            "each row a time in hours or as 2024-01-31 13:00"
        )
    return read
