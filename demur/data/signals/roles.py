"""Finds what each column of a log is: a key such as a subject, a clock, or a channel."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from demur.data.signals.recordings import times_of
from demur.data.tables import columns
from demur.data.tables.clocks import names_a_clock, read_clock, runs_forward
from demur.data.tables.files import Table
from demur.data.tables.groups import find_group
from demur.data.tables.identifiers import is_identifier, names_an_identifier
from demur.data.tables.splitting import IDENTIFIERS, TIME_STAMPS
from demur.settings import DataSettings
from demur_runtime import cells
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column

_COUNTING = 0.95  # of a row counter's steps are 1; the others are restarts


class Roles(NamedTuple):
    groups: list[str]  # that could group the split, the best first
    keys: list[str]  # whose change ends a recording
    clock: str  # or "" for none
    clocks: dict[str, Floats]  # that one and any others, as numbers
    no_channels: dict[str, str]  # column → why


def find_roles(frame: pd.DataFrame, settings: DataSettings, kept: Collection[str]) -> Roles:
    identifiers = [str(n) for n, values in frame.items() if n not in kept and _identifies(values)]
    counters = [name for name in identifiers if _counts_rows(frame[name])]
    repeated = [n for n in identifiers if n not in counters and not frame[n].is_unique]
    groups = find_group(frame, settings.group, repeated)
    keys = list(dict.fromkeys([*groups, *repeated]))
    read = {str(name): _times(values) for name, values in frame.drop(columns=keys).items()}
    clocks = {name: times for name, times in read.items() if times is not None}
    clocks |= {name: frame[name].to_numpy(float) for name in counters}
    if settings.time is None:
        # The finest clock is best. A row counter shows restarts, but no pauses.
        steps = {name: np.count_nonzero(np.diff(times) > 0) for name, times in clocks.items()}
        clock = max(clocks, key=lambda name: (name not in counters, steps[name]), default="")
    elif settings.time.lower() == "none":
        clock = ""
    else:
        clock = columns.find_column(settings.time, frame.columns, "--time")
    if clock:
        clocks[clock] = times_of(frame[clock])
    reasons = dict.fromkeys(clocks, TIME_STAMPS) | dict.fromkeys([*identifiers, *keys], IDENTIFIERS)
    no_channels = {name: why for name, why in reasons.items() if name not in kept}
    return Roles(groups, keys, clock, clocks, no_channels)


def read_channel(
    values: "pd.Series[Any]", table: Table, missing: Sequence[str], wanted: bool
) -> Column | str:
    """A column of readings, or why it is left out."""
    marks = cells.missing_marks(missing)
    if not wanted and (why := columns.reason_to_leave_unread(values, marks)):
        return why
    column = table.with_own_decimal(columns.infer_column(values, marks, table.decimal))
    if column.categories:
        if wanted:
            raise DemurError(
                f'a window\'s channels are numbers; take "{values.name}" out of --keep'
            )
        return "text"
    encoded = column.encode(values, marks)
    columns.require_usable(column, encoded)
    return (None if wanted else columns.reason_to_leave_out(column, encoded)) or column


def _identifies(values: "pd.Series[Any]") -> bool:
    """In a log, even two sessions or devices are no channel."""
    is_whole = values.dtype.kind != "f" or bool((values.dropna() % 1 == 0).all())
    return is_whole and (names_an_identifier(str(values.name)) or is_identifier(values))


def _counts_rows(values: "pd.Series[Any]") -> bool:
    return values.dtype.kind in "iuf" and bool((values.diff() == 1).mean() >= _COUNTING)


def _times(values: "pd.Series[Any]") -> Floats | None:
    """In a table, a time that starts anew for each subject is an age. In a log, it is the clock."""
    times = read_clock(values)
    if times is None and names_a_clock(str(values.name)) and values.dtype.kind in "iuf":
        return values.to_numpy(float) if runs_forward(values.to_numpy(float)) else None
    return times
