"""Tells whether, from which row and in which columns a file differs from the training data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur.answering.predictions import located_blocks, model_of
from demur.storage.layout import is_run
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.backends import open_backend
from demur_runtime.manifest import Manifest, model_id
from demur_runtime.monitor import Monitor
from demur_runtime.predictor import answer_rows

Place = str | os.PathLike[str]

_CALM = 0.15  # of a limit; about the standard deviation of an average of independent rows
_STATISTICS_IN_A_STEP = 1 << 20


def monitor(run: Place, data: Place | Sequence[Place], sheet: str | None = None) -> dict[str, Any]:
    """Follow the rows of `data` in order, with a run or a model folder, and look for drift."""
    folder = model_of(Path(run))
    manifest = Manifest.read(folder)
    watched = _with_baseline(manifest, Path(run))
    schema, graph = manifest.schema, manifest.graph
    watcher = Monitor(watched, lambda rows: answer_rows(schema, graph, backend, rows))
    backend = open_backend("auto", folder, manifest)[1]
    history = _History(np.zeros(watcher.baseline.limits.shape, int))
    step = max(1, _STATISTICS_IN_A_STEP // watcher.baseline.limits.size)
    files = [Path(data)] if isinstance(data, str | os.PathLike) else [*map(Path, data)]
    for features, places, _ in located_blocks(files, schema, sheet):
        answers = graph.choose(backend(features).probability)
        counted = history.rows + 1 + np.arange(len(features))
        numbers = np.asarray(places.get("last_row", counted))
        for first in range(0, len(features), step):
            some = slice(first, first + step)
            shares = watcher.advance(features[some], answers[some])
            history.add(shares, numbers[some], places.get("file", ())[some])
    changes = {} if history.peaks is None else watcher.changes(history.peaks)
    return {
        "alarm": history.first_alarm is not None,
        "first_alarm_row": history.first_alarm,
        "first_alarm_file": history.first_file,
        "drift_from_row": history.onset,
        "last_alarm_row": history.last_alarm,
        "alarm_at_end": bool(watcher.moved),
        "counted": "windows" if schema.sampling else "rows",
        "rows": history.rows,
        "rows_in_alarm": history.rows_in_alarm,
        "columns": [{"name": schema.names[i], "change": how} for i, how in changes.items()],
        "unwatched_columns": [schema.names[i] for i in np.flatnonzero(watcher.baseline.unwatched)],
        "model_id": model_id(schema, graph),
    }


def _with_baseline(manifest: Manifest, run: Path) -> Manifest:
    """A run of format 1 has no baseline, but has the rows to fit one."""
    if manifest.baseline is not None or not is_run(run):
        return manifest
    from demur.run.run import open_run  # slow to load

    return open_run(run).model.manifest


@dataclass
class _History:
    """What is kept of the statistics, which come as shares of their limits."""

    last_calm: Integers  # for each statistic, the latest row at which it was near zero
    rows: int = 0
    rows_in_alarm: int = 0
    first_alarm: int | None = None
    first_file: str | None = None
    onset: int | None = None
    last_alarm: int | None = None
    peaks: Floats | None = None  # each statistic where it was farthest from zero

    def add(self, shares: Floats, numbers: Integers, files: Sequence[str]) -> None:
        sizes = np.abs(shares)
        alarms = np.flatnonzero((sizes > 1).any(axis=(1, 2)))
        if self.first_alarm is None:
            end = alarms[0] if len(alarms) else len(shares)
            self._note_calm(sizes[:end] < _CALM, numbers[:end])
            if len(alarms):
                self.first_alarm, self.first_file = int(numbers[end]), files[end] if files else None
                self.onset = min(
                    int(self.last_calm.flat[sizes[end].argmax()]) + 1, self.first_alarm
                )
        if len(alarms):
            self.last_alarm = int(numbers[alarms[-1]])
            both = shares if self.peaks is None else np.concatenate([shares, self.peaks[None]])
            self.peaks = np.take_along_axis(both, np.abs(both).argmax(axis=0)[None], axis=0)[0]
        self.rows += len(shares)
        self.rows_in_alarm += len(alarms)

    def _note_calm(self, calm: Flags, numbers: Integers) -> None:
        if len(calm):
            latest = numbers[::-1][calm[::-1].argmax(axis=0)]
            self.last_calm = np.where(calm.any(axis=0), latest, self.last_calm)
