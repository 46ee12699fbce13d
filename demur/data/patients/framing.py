"""The four framings: at which times a stay gives a row, and what its label is."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from demur.data.patients.fixed_onset import FixedOnset
from demur.data.patients.settings import FrameSettings
from demur.data.patients.sofa import sofa_test
from demur.data.patients.stays import PREDICTION_TIME, STAY, Cohort, Stay, read_cohort
from demur.data.tables.writing import as_text, require_writable, write_csv, writing
from demur.settings import validated
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.windows import Windows, ticks


@dataclass(frozen=True, eq=False)
class Framed:
    table: pd.DataFrame  # `patient`, any `stay_id`, `prediction_time`, the features, `label`
    windows: Windows
    stays: int  # in the records, also those that gave no row
    framed_stays: int  # that gave a row
    unlabelled_stays: int  # left out, since their labels are all blank
    early_onsets: int  # stays with an onset that gave no positive row
    left_out: dict[str, str]  # column → why


def frame(
    data: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, **settings: Any
) -> Framed:
    """Turn patient records into a table, with the settings of `demur frame`.

    With `out`, also write it as CSV, and beside it the file that a `PatientStream` takes.
    """
    chosen = validated(FrameSettings, settings)
    if chosen.framing == "on-demand" and chosen.demand is None:
        raise DemurError("on-demand needs the column that marks the times; name it with --demand")
    if out is not None:
        require_writable(Path(out), Path(data))
    framed = frame_cohort(read_cohort(Path(data), chosen), chosen)
    if out is not None:
        _write(framed, Path(out))
    return framed


def windows_file(out: Path) -> Path:
    return out.with_suffix(".windows.json")


def frame_cohort(cohort: Cohort, settings: FrameSettings) -> Framed:
    windows = cohort.windows
    scores_sofa = sofa_test(cohort) if settings.framing == "sliding-sofa" else None
    fixed = FixedOnset(cohort, settings) if settings.framing == "fixed-onset" else None
    stays, records, features, labels = [], [], [], []
    for stay in cohort.stays:
        at = fixed.time(stay) if fixed else _prediction_times(stay, windows, settings)
        if scores_sofa:
            at = at[_any_in_window(stay, scores_sofa, at, windows)]
        if len(at):
            stays.append(stay)
            records.append(stay.rows[np.searchsorted(stay.times, at)])
            features.append(windows.features(stay.times, stay.readings, at))
            if fixed or stay.onset is None:
                labels.append(np.full(len(at), stay.onset is not None))
            else:
                labels.append(stay.onset <= at + ticks(settings.horizon))
    if not stays:
        raise DemurError(
            f"no stay gives a row with a window of {settings.window:g} hours before any onset; "
            "shorten --window or --horizon, and pass --time-unit if times are not in hours"
        )
    table = pd.DataFrame(np.concatenate(features), columns=windows.names, copy=False)
    table.insert(0, PREDICTION_TIME, _as_written(cohort.written_times, np.concatenate(records)))
    owners = np.array([(stay.patient, stay.admission) for stay in stays], object)
    patients, admissions = owners.repeat([*map(len, labels)], axis=0).T
    if admissions[0] is not None:
        table.insert(0, STAY, admissions)
    table.insert(0, "patient", patients)
    table["label"] = np.concatenate(labels).astype(np.int8)
    onsets = sum(stay.onset is not None for stay in cohort.stays)
    return Framed(
        table,
        windows,
        len(cohort.stays) + cohort.unlabelled_stays,
        len(stays),
        cohort.unlabelled_stays,
        onsets - sum(bool(each.any()) for each in labels),
        cohort.left_out,
    )


def _prediction_times(stay: Stay, windows: Windows, settings: FrameSettings) -> Integers:
    at = np.unique(stay.times[stay.demanded] if settings.framing == "on-demand" else stay.times)
    at = at[windows.is_full(stay.times[0], at)]
    if stay.onset is not None:
        at = at[at < stay.onset]  # after onset there is nothing to predict
    if settings.framing == "on-demand":
        return np.asarray(at)
    return np.asarray(at[np.unique((at - at[:1]) // ticks(settings.step), return_index=True)[1]])


def _as_written(times: "pd.Series[Any]", records: Integers) -> "pd.Series[Any]":
    chosen = times.iloc[records].reset_index(drop=True)
    is_whole = chosen.dtype.kind == "f" and (chosen % 1 == 0).all()
    return chosen.astype(np.int64) if is_whole else chosen


def _any_in_window(
    stay: Stay, test: Callable[[Floats], Flags], at: Integers, windows: Windows
) -> Flags:
    times = stay.times[test(stay.readings)]
    before, until = np.searchsorted(times, [at - ticks(windows.hours), at], "right")
    return np.asarray(until > before)


def _write(framed: Framed, out: Path) -> None:
    owners = framed.table.filter(["patient", STAY])
    table = framed.table.assign(**{str(name): each.map(as_text) for name, each in owners.items()})
    with writing(windows_file(out)) as description, writing(out) as file:
        description.write(framed.windows.to_json().encode())
        write_csv(pa.Table.from_pandas(table, preserve_index=False), file)
