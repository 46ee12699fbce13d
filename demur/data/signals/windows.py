"""The windows of a log: with labels to learn from, and in batches for a trained model."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from demur.data.examples import read_examples
from demur.data.signals.recordings import (
    RATE_TOLERANCE,
    Recordings,
    find_recordings,
    times_of,
    windows_at,
)
from demur.data.tables.files import read_for_schema
from demur.data.tables.labels import NO_LABEL
from demur.data.tables.rows import Rows
from demur.data.tables.source import block_rows
from demur_runtime import cells
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema

# Labelled windows are held in memory. However far they overlap, they take at most twice the log's
# size or this many values (64 MB), since beyond that a window adds little to its neighbours.
_MOST_VALUES = 16_000_000


@dataclass(frozen=True, eq=False)
class Log:
    """All arrays are in the order of the recordings."""

    schema: Schema
    recordings: Recordings
    readings: Floats  # float32, readings × channels
    numbers: Integers  # each reading's row in the user's file, from 1

    @classmethod
    def of(cls, frame: pd.DataFrame, schema: Schema, recordings: Recordings) -> "Log":
        readings = schema.of_a_reading.encode(frame).reshape(len(frame), len(schema.columns))
        order = recordings.order
        return cls(schema, recordings, readings[order], frame.index.to_numpy(np.int64)[order])

    @property
    def window(self) -> int:
        return self.schema.spatial_shape[0]

    @property
    def starts(self) -> Integers:
        return self.recordings.starts(self.window, self.schema.hop)

    def batches(self) -> Iterator[tuple[Floats, dict[str, Integers]]]:
        """The windows in the order in which they end, each with its first and last row."""
        starts, last = self.starts, self.window - 1
        starts = starts[np.argsort(self.numbers[starts + last], kind="stable")]
        step = block_rows(math.prod(self.schema.shape))
        for first in range(0, len(starts), step):
            some = starts[first : first + step]
            rows = {"first_row": self.numbers[some], "last_row": self.numbers[some + last]}
            yield windows_at(self.readings, some, self.window), rows

    def labelled(
        self, labels: Integers, values: Floats | None = None
    ) -> tuple[Rows, Integers, dict[str, int]]:
        """The windows to learn from, each one's first place in the log, and counts of the others.

        `labels` and a regression's `values` are in the order of the log. A window's value is that
        of its last reading, and the others need none.
        """
        labels, starts, last = labels[self.recordings.order], self.starts, self.window - 1
        changes = np.cumsum(np.diff(labels, prepend=labels[:1]) != 0)
        missing = np.r_[0, np.cumsum(~np.isfinite(self.readings).all(axis=1))]
        mixed = (changes[starts] != changes[starts + last]) & (values is None)
        unlabelled = ~mixed & (labels[starts + last] == NO_LABEL)
        incomplete = ~(mixed | unlabelled) & (missing[starts] != missing[starts + self.window])
        usable = starts[~(mixed | unlabelled | incomplete)]
        most = max(2 * self.readings.size, _MOST_VALUES) // math.prod(self.schema.shape)
        starts = usable[:: max(1, math.ceil(len(usable) / most))]
        left_out = {
            "span two labels": int(mixed.sum()),
            "have no label": int(unlabelled.sum()),
            "miss a reading": int(incomplete.sum()),
            "nearly repeat a neighbour": len(usable) - len(starts),
        }
        features = windows_at(self.readings, starts, self.window)
        span = int((self.numbers[starts + last] - self.numbers[starts]).max(initial=0)) + 1
        values = None if values is None else values[self.recordings.order[starts + last]]
        numbers = self.numbers[starts]
        rows = Rows(features, labels[starts + last], numbers=numbers, span=span, values=values)
        return rows, self.recordings.order[starts], {k: n for k, n in left_out.items() if n}


def is_log(path: Path, schema: Schema) -> bool:
    """A model of a log's windows also takes arrays of windows that are cut already."""
    if schema.sampling is None:
        return False
    examples = None if path.is_dir() else read_examples([path], for_testing=True)
    return examples is None or not schema.fits(examples.x.shape[1:])


def read_log(path: Path, schema: Schema, sheet: str | None = None) -> tuple[Log, pd.DataFrame]:
    """A file for a trained model, cut as in training by those of its columns that it has."""
    assert schema.sampling is not None
    sampling = schema.sampling
    frame = read_for_schema(path, schema.of_a_reading, sheet, sampling.clock)
    names = {cells.fold_name(name): name for name in frame.columns}
    clock, *keys = (names.get(cells.fold_name(n)) for n in (sampling.clock, *sampling.keys))
    times = times_of(frame[clock]) if clock and sampling.clock else None
    recordings = find_recordings([frame[key] for key in keys if key], times, len(frame))
    if sampling.period:
        period, recordings = recordings.period(), recordings.at_rate(sampling.period)
        is_near = abs(period - sampling.period) <= RATE_TOLERANCE * sampling.period
        if recordings.at_other_rates and not is_near:
            raise DemurError(
                f'{path} has another sampling rate: by "{clock}" its readings are {period:.4g} '
                f"apart, and those of training were {sampling.period:.4g} apart; resample it, or "
                "give its clock the same unit"
            )
        warn_of_other_rates(recordings, sampling.period, path)
    return Log.of(frame, schema, recordings), frame


def warn_of_other_rates(recordings: Recordings, period: float, subject: object) -> None:
    if count := len(recordings.at_other_rates):
        warnings.warn(
            f"{count:,} recordings in {subject} are left out, since their sampling rate is not "
            f"one reading each {period:.4g}; resample them to use them",
            stacklevel=1,
        )
