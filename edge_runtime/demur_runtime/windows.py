"""Delta features of a patient's readings: for a training table, and on a device as they come."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.cells import fold_name
from demur_runtime.errors import DemurError, listed, suggest
from demur_runtime.records import FORMAT_VERSION, damaged, read_versioned_json
from demur_runtime.schema import UNKNOWN_CATEGORY, Column

_TICKS_AN_HOUR = 3_600_000  # whole milliseconds, so that rounding moves no reading over an edge


def ticks(hours: Any) -> Integers:
    return np.asarray(np.round(np.multiply(hours, _TICKS_AN_HOUR)), dtype=np.int64)


@dataclass(frozen=True)
class Windows:
    """How the readings of the last `hours` become one row.

    A signal gives its mean over the window's second half, and that minus its mean over the first.
    A half with no reading takes the other's mean. A static column gives its latest value, and
    one with categories a flag for each. An infinite reading or an unknown category makes its
    features infinite, so that every model's range guard declines the row.
    """

    signals: tuple[Column, ...]
    statics: tuple[Column, ...]
    hours: float
    absent_as_zero: bool
    marks: tuple[str, ...] = ()  # the user's marks for a missing value, as category keys
    ignored: tuple[str, ...] = ()  # the records' other columns, which a reading may hold too

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.signals, *self.statics)

    @property
    def names(self) -> list[str]:
        names = [f"{signal.name}{end}" for end in ("_delta", "") for signal in self.signals]
        for static in self.statics:
            names += [f"{static.name}_{each}" for each in static.categories] or [static.name]
        return names

    def is_full(self, first: Integers | int, at: Integers | int) -> Any:
        """Whether a stay fills the window. A reading stands for the hour that it ends."""
        return np.subtract(at, first) >= ticks(self.hours - 1)

    def features(self, times: Integers, readings: Floats, at: Integers) -> Floats:
        """A row for each tick of `at`, from one patient's readings × columns in order of time."""
        edges = np.searchsorted(times, at - ticks([[self.hours], [self.hours / 2], [0]]), "right")
        count = len(self.signals)
        signals = readings[:, :count]
        early, late = (_means(signals, *edges[half : half + 2]) for half in (0, 1))
        early, late = np.where(np.isnan(early), late, early), np.where(np.isnan(late), early, late)
        parts = [late - early, late]
        if np.isinf(signals).any():
            broken = _means(np.isinf(signals).astype(float), edges[0], edges[2]) > 0
            parts = [np.where(broken, np.inf, part) for part in parts]
        for static, latest in zip(
            self.statics, _latest(readings[:, count:], edges[2]).T, strict=True
        ):
            parts.append(_flags(latest, static) if static.categories else latest[:, None])
        rows = np.concatenate(parts, axis=1)
        if self.absent_as_zero:
            rows[np.isnan(rows)] = 0
        with np.errstate(over="ignore"):
            return rows.astype(np.float32)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "Windows":
        saved = read_versioned_json(path)
        try:
            signals, statics = (
                tuple(Column(**c | {"categories": tuple(c["categories"])}) for c in saved[kind])
                for kind in ("signals", "statics")
            )
            marks, ignored = (tuple(map(str, saved.get(key, ()))) for key in ("marks", "ignored"))
            hours, as_zero = float(saved["hours"]), bool(saved["absent_as_zero"])
            return cls(signals, statics, hours, as_zero, marks, ignored)
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(path, "it does not describe windows") from error


class PatientStream:
    """One patient's readings as they come. `windows` is the file that `demur frame` wrote."""

    def __init__(self, windows: str | os.PathLike[str]) -> None:
        self.windows = Windows.read(Path(windows))
        names = [*self.windows.ignored, *(column.name for column in self.windows.columns)]
        self._names = {fold_name(name): name for name in names} | {name: name for name in names}
        self._first: int | None = None
        self._times: Integers = np.empty(0, np.int64)
        self._readings: Floats = np.empty((0, len(self.windows.columns)))

    def add(self, hours: float, reading: Mapping[str, Any]) -> dict[str, float] | None:
        """Take the values measured at a time, and give the row for `Predictor.predict`.

        Gives None until the stay fills a window. Columns that are left out count as not measured.
        A reading that is refused leaves the stream as it was.
        """
        if not np.isfinite(hours) or (len(self._times) and ticks(hours) < self._times[-1]):
            raise DemurError(f"a reading at hour {hours} is out of order; add them in time order")
        given = {self._column(name): value for name, value in reading.items()}
        if len(given) < len(reading):
            raise DemurError(f"two of {listed(reading)} name one column; give each once")
        row = [
            column.encode([given.get(column.name)], frozenset(self.windows.marks))[0]
            for column in self.windows.columns
        ]
        now = int(ticks(hours))
        self._first = now if self._first is None else self._first
        times, readings = np.append(self._times, now), np.vstack([self._readings, row])
        # Old readings go, and their static values live on in the newest.
        count = len(self.windows.signals)
        readings[-1, count:] = _latest(readings[:, count:], np.array([len(times)]))[0]
        recent = times > now - ticks(self.windows.hours)
        self._times, self._readings = times[recent], readings[recent]
        if not self.windows.is_full(self._first, now):
            return None
        (features,) = self.windows.features(self._times, self._readings, np.array([now]))
        return dict(zip(self.windows.names, features.tolist(), strict=True))

    def _column(self, name: str) -> str:
        found = self._names.get(name) or self._names.get(fold_name(name))
        if found is None:
            hint = suggest(str(name), (column.name for column in self.windows.columns))
            raise DemurError(f'the framed records have no column "{name}"; {hint}')
        return found


def _flags(indexes: Floats, column: Column) -> Floats:
    """Rows × categories. A category that was never given is missing in each flag."""
    indexes = indexes[:, None]
    flags = np.where(np.isnan(indexes), np.nan, indexes == np.arange(len(column.categories)))
    return np.where(indexes == UNKNOWN_CATEGORY, np.inf, flags)


def _means(readings: Floats, starts: Integers, ends: Integers) -> Floats:
    """For each span of rows, each column's mean over the values present, or NaN."""
    present = np.isfinite(readings)
    both = np.zeros((len(readings) + 1, 2, readings.shape[1]))
    both[:-1, 0], both[:-1, 1] = np.where(present, readings, 0), present
    sums = np.add.reduceat(both, np.column_stack([starts, ends]).ravel())[::2]
    sums[starts == ends] = 0
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[:, 0] / sums[:, 1])


def _latest(readings: Floats, ends: Integers) -> Floats:
    """Each column's last value before each end, or NaN."""
    padded = np.vstack([np.full(readings.shape[1], np.nan), readings])
    places = np.maximum.accumulate(np.arange(len(padded))[:, None] * ~np.isnan(padded))
    return np.take_along_axis(padded, places[ends], axis=0)
