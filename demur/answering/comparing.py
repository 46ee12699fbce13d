"""Scores two models on the same rows, with intervals for each figure and for its difference."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from demur.answering.predictions import model_of
from demur.data.loading import load_new_rows
from demur.data.tables.rows import Rows, with_classes
from demur.evaluation.intervals import (
    Estimate,
    Measure,
    as_figures,
    independent_units,
    percentile_interval,
    resampled_weights,
    row_counts,
)
from demur.evaluation.new_rows import used_in_training
from demur.evaluation.tasks import TASKS
from demur.run.run import Place, open_run
from demur.storage.layout import is_run
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.cells import fold_name
from demur_runtime.errors import DemurError
from demur_runtime.manifest import Manifest, model_id

_RESAMPLES = 1000


def compare(first: Place, second: Place, data: Place, sheet: str | None = None) -> dict[str, Any]:
    """Score two runs or model folders on the labelled rows of `data` that served neither."""
    paths = Path(first), Path(second)
    manifests = [Manifest.read(model_of(path)) for path in paths]
    _require_one_task(paths, manifests)
    read = [_read(*each, Path(data), sheet) for each in zip(paths, manifests, strict=True)]
    both, left_out = _shared_rows(read, Path(data))
    # Whichever run knows of groups, such as patients, makes both intervals allow for them.
    grouped = min(both, key=lambda rows: independent_units(rows).max())
    units = independent_units(grouped)
    task = TASKS[manifests[0].schema.task]
    measures = [
        task.measures(m.graph, rows, units) for m, rows in zip(manifests, both, strict=True)
    ]
    ours, theirs, difference = _estimates(measures[0], measures[1], units)
    runs = [
        {"path": os.fspath(path), "model_id": model_id(each.schema, each.graph)} | as_figures(found)
        for path, each, found in zip(paths, manifests, (ours, theirs), strict=True)
    ]
    return row_counts(grouped) | {
        "training_rows_left_out": left_out,
        "runs": runs,
        "difference": as_figures(difference),
    }


def _require_one_task(paths: tuple[Path, Path], manifests: list[Manifest]) -> None:
    schemas = [manifest.schema for manifest in manifests]
    ours, theirs = ({*map(str, each.classes)} or {fold_name(each.target)} for each in schemas)
    if ours.isdisjoint(theirs) or schemas[0].task != schemas[1].task:
        raise DemurError(
            f"{paths[0]} and {paths[1]} have no class or target in common, so they answer "
            "different questions; compare runs of one target"
        )


def _read(path: Path, manifest: Manifest, data: Path, sheet: str | None) -> tuple[Rows, Flags]:
    """The rows as this model takes them, and which of them it was built from."""
    run = open_run(path) if is_run(path) else None
    schema = with_classes(manifest.schema, run.settings.unknown if run else ())
    rows = load_new_rows(data, schema, run.metrics["data"].get("group") if run else None, sheet)
    if not rows.labelled:
        raise DemurError(f"{data} has no labels; add y, or look for drift with demur monitor")
    if schema.classes != manifest.schema.classes:  # no label of this model could be right there
        rows = rows.take(np.flatnonzero(rows.labels < len(manifest.schema.classes)))
    return rows, used_in_training(rows, run.split) if run else np.zeros(len(rows), bool)


def _shared_rows(read: list[tuple[Rows, Flags]], data: Path) -> tuple[list[Rows], int]:
    (ours, we_used), (theirs, they_used) = read
    numbers = np.asarray(ours.numbers), np.asarray(theirs.numbers)
    _, here, there = np.intersect1d(*numbers, return_indices=True)
    new = ~(we_used[here] | they_used[there])
    if not new.any():
        raise DemurError(
            f"no labelled row of {data} is new to both models; "
            "give rows that served to train neither"
        )
    return [ours.take(here[new]), theirs.take(there[new])], int(np.sum(~new))


def _estimates(
    first: dict[str, Measure], second: dict[str, Measure], units: Integers
) -> list[dict[str, Estimate]]:
    """Of each model, and of the second less the first. Both get the same resampled groups."""
    names = [name for name in first if name in second]

    def figures(weights: Floats) -> Floats:
        ours, theirs = ([each[name].under(weights) for name in names] for each in (first, second))
        return np.array([ours, theirs, np.subtract(theirs, ours)])

    values, draws = figures(np.ones(len(units))), resampled_weights(units, _RESAMPLES)
    resampled = np.reshape([*map(figures, draws)], (-1, *values.shape))
    found: list[dict[str, Estimate]] = [{}, {}, {}]
    for (side, place), value in np.ndenumerate(values):
        name, drawn = names[place], resampled[:, side, place]
        interval = (first, second)[side][name].interval if side < 2 else None
        interval = interval or percentile_interval(drawn)
        found[side][name] = Estimate() if np.isnan(value) else Estimate(float(value), interval)
    return found
