"""Cuts a log into recordings: runs of readings that follow each other with no break."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from demur.data.tables.clocks import read_clock, runs_forward
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError

# Both are judgements. Jitter of half a step either way, or one lost reading, is no jump.
_JUMP = 2.5  # times the upper quartile of the clock's steps
RATE_TOLERANCE = 0.15


@dataclass(frozen=True, eq=False)
class Recordings:
    """All arrays list the readings of one recording after those of another."""

    order: Integers  # each reading's place in the log
    edges: Integers  # where each recording starts, and where the last one ends
    times: Floats | None
    tick: float = 0.0  # the upper quartile of the clock's steps
    at_other_rates: tuple[int, ...] = ()  # these recordings give no window

    def starts(self, window: int, hop: int) -> Integers:
        """The first reading of each window."""
        lengths = np.diff(self.edges)
        counts = np.maximum((lengths - window) // hop + 1, 0)
        counts[list(self.at_other_rates)] = 0
        earlier = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.asarray(np.repeat(self.edges[:-1], counts) + hop * earlier)

    def too_short(self, window: int, subject: object) -> DemurError:
        return DemurError(
            f"a window of {window:,} readings is longer than every recording in {subject}, whose "
            f"longest run with no break has {np.diff(self.edges).max(initial=0):,}; give longer "
            "recordings, or train with a shorter --window, or --time none if the clock is wrong"
        )

    def period(self) -> float:
        """The usual time between readings, or 0 if no clock shows it."""
        periods, steps = self._periods()
        periods = np.repeat(periods, steps * (periods > 0))
        return float(np.quantile(periods, 0.5, method="lower")) if len(periods) else 0.0

    def at_rate(self, period: float) -> "Recordings":
        """Without those of another period, beyond what the clock's resolution explains."""
        periods, steps = self._periods()
        allowed = RATE_TOLERANCE * period + self.tick / steps
        others = np.flatnonzero((periods > 0) & (np.abs(periods - period) > allowed))
        return replace(self, at_other_rates=tuple(others.tolist()))

    def _periods(self) -> tuple[Floats, Integers]:
        """Each recording's mean step, which is 0 where the clock shows none, and its steps."""
        steps = np.maximum(np.diff(self.edges) - 1, 1)
        if self.times is None or not len(self.times):
            return np.zeros(len(steps)), steps
        return (self.times[self.edges[1:] - 1] - self.times[self.edges[:-1]]) / steps, steps


def find_recordings(keys: Sequence[Any], times: Floats | None, rows: int) -> Recordings:
    """A recording ends where one of the `keys` changes, or where the clock jumps or starts anew.

    Where several devices write to one log in turn, each one's readings are gathered.
    """
    sources = np.zeros(rows, np.int64)
    for key in keys:
        sources = pd.factorize(sources * rows + pd.factorize(key, use_na_sentinel=False)[0])[0]
    order = np.arange(rows)
    if _take_turns(sources, times):
        order = np.argsort(sources, kind="stable")
    breaks: Flags = np.diff(sources[order]) != 0
    tick = 0.0
    if times is not None:
        times = pd.Series(times[order]).ffill().bfill().to_numpy()
        steps = np.diff(times)
        if len(forward := steps[~breaks & (steps > 0)]):
            tick = float(np.quantile(forward, 0.75))
        breaks |= (steps > _JUMP * tick) | (steps < -tick)
    return Recordings(order, np.flatnonzero(np.r_[True, breaks, True]), times, tick)


def times_of(values: "pd.Series[Any]") -> Floats:
    """The column that is known to be the clock, as numbers. Time stamps become seconds."""
    if values.dtype.kind in "iuf":
        times = values.to_numpy(float, na_value=np.nan)
    elif (read := read_clock(values.rename("time stamp"))) is None:
        times = pd.to_numeric(values.astype(str), errors="coerce").to_numpy(float)
    else:
        times = read
    times = np.where(np.isfinite(times), times, np.nan)
    if len(times) > 1 and np.isnan(times).all():
        raise DemurError(
            f'the clock "{values.name}" holds "{values.iloc[0]}", which is no time; write numbers, '
            "or stamps such as 2024-01-31 13:00:00.020"
        )
    if runs_forward(-times):
        raise DemurError(f'the clock "{values.name}" runs backwards; put the oldest reading first')
    return times


def windows_at(readings: Floats, starts: Integers, window: int) -> Floats:
    """A copy of these windows of readings × channels, as features of rows × size."""
    channels = readings.shape[1]
    return np.asarray(sliding_window_view(readings.ravel(), window * channels)[starts * channels])


def _take_turns(sources: Integers, times: Floats | None) -> bool:
    """With no clock to show it, a source that returns after a long run starts a new recording."""
    runs = 1 + np.count_nonzero(np.diff(sources))
    if runs <= sources.max(initial=0) + 1:
        return False
    return bool(times is not None or len(sources) < 8 * runs)
