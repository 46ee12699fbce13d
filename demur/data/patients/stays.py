"""Patients' stays, from PhysioNet files or a hospital's long table."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.data.patients import psv
from demur.data.patients.identifiers import Owners, find_owners
from demur.data.patients.measurements import pivot
from demur.data.patients.settings import FrameSettings
from demur.data.patients.times import read_hours
from demur.data.tables import columns
from demur.data.tables.files import read_table
from demur.data.tables.layout import Expected
from demur.data.tables.spellings import count_cells
from demur_runtime import cells
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column
from demur_runtime.windows import Windows, ticks

# Columns of a framed table that training leaves out by their names.
STAY, PREDICTION_TIME = "stay_id", "prediction_time"

_PHYSIONET_LABEL, _PHYSIONET_LEAD = "sepsislabel", 6
_PHYSIONET_STATICS = ("age", "gender", "unit1", "unit2", "hospadmtime", "iculos")
_MOST_CATEGORIES = 20
# A patient in hospital is charted at least every few days. Both are judgements, not measurements.
_BREAK_HOURS, _BREAK_STEPS = 7 * 24, 10
_YES, _NO = {"1", "true", "yes", "y", "Y", "x", "X"}, {"0", "false", "no", "n", "N"}


@dataclass(frozen=True, eq=False)
class Stay:
    patient: str
    admission: str | None  # None where no column names it
    rows: Integers  # the places of its records, in order of time
    times: Integers  # ticks, rising
    readings: Floats  # times × the columns of the windows
    onset: int | None  # a tick
    demanded: Flags  # times


@dataclass(frozen=True, eq=False)
class Cohort:
    windows: Windows
    stays: list[Stay]
    written_times: "pd.Series[Any]"  # each record's time, as the file has it
    label_lead: int  # ticks from the label's turn to onset
    left_out: dict[str, str]  # column → why
    unlabelled_stays: int  # which are not among `stays`


def read_cohort(path: Path, settings: FrameSettings) -> Cohort:
    if is_hourly := psv.holds_psv(path):
        frame, patient, time, decimal = psv.read_psv(path), psv.PATIENT, psv.HOUR, "."
        settings = settings.model_copy(update={"time_unit": "hours"})
    else:
        names, text = [settings.patient, settings.time], [settings.patient, settings.stay or ""]
        table = read_table(path, Expected(names, sheet=settings.sheet, text=text))
        frame, decimal = table.frame, table.decimal
        patient = columns.find_column(settings.patient, frame.columns, "--patient")
        time = columns.find_column(settings.time, frame.columns, "--time")
    if frame.empty:
        raise DemurError("the records have no rows; name a table that has some")
    is_physionet = _PHYSIONET_LABEL in map(cells.fold_name, frame.columns)
    label = settings.label or (_PHYSIONET_LABEL if is_physionet else "label")
    label = columns.find_column(label, frame.columns, "--label")
    lead = settings.label_lead
    if lead is None:
        lead = _PHYSIONET_LEAD if cells.fold_name(label) == _PHYSIONET_LABEL else 0
    marks = cells.missing_marks(settings.missing)
    if (labels := _yes_or_no(frame[label], marks)) is None:
        raise DemurError(f'the label "{label}" holds more than 0 and 1; name another with --label')

    owners = find_owners(frame, patient, time, settings)
    used, kinds = frame.drop(columns=[*owners.columns, time, label]), np.zeros(len(frame), int)
    if not is_hourly:
        used, kinds = pivot(used, owners.stays, frame[time], settings)
    times = ticks(read_hours(frame[time], owners.stays, kinds, settings))
    parts = _rows_of_stays(owners, times, settings)
    named = [*dict.fromkeys([*used.columns, *frame.columns])]
    dropped = {columns.find_column(name, named, "--drop") for name in settings.drop}
    demanded = np.zeros(len(frame), bool)
    if settings.demand is not None:
        demand = columns.find_column(settings.demand, used.columns, "--demand")
        if (marked := _yes_or_no(used[demand], marks)) is not None:
            demanded, used = marked == 1, used.drop(columns=demand)
        else:  # a score or a measurement marks the times at which it was taken
            column = columns.infer_column(used[demand], marks)
            demanded = ~np.isnan(column.encode(used[demand], marks))
    windows, readings, left_out = _choose_columns(
        used, dropped, owners, settings, is_physionet, decimal
    )
    inputs = {column.name for column in windows.columns}
    windows = replace(windows, ignored=tuple(name for name in named if name not in inputs))

    stays, people = [], np.asarray(owners.patients)
    admissions = np.asarray([None] * len(frame) if owners.admissions is None else owners.admissions)
    for rows in _labelled(parts, labels, label, settings):
        turned = times[rows][labels[rows] == 1]
        onset = int(turned[0] + ticks(lead)) if len(turned) else None
        whose = people[rows[0]], admissions[rows[0]]
        stays.append(Stay(*whose, rows, times[rows], readings[rows], onset, demanded[rows]))
    return Cohort(windows, stays, frame[time], int(ticks(lead)), left_out, len(parts) - len(stays))


def _rows_of_stays(owners: Owners, times: Integers, settings: FrameSettings) -> list[Integers]:
    """Where no column names the admissions, a long break in a patient's records starts a stay."""
    order = np.lexsort((times, owners.stays))
    starts, steps = np.diff(owners.stays[order]) != 0, np.diff(times[order])
    usual = steps[~starts & (steps > 0)]
    if owners.admissions is None and settings.stay is None and len(usual):
        longest = max(ticks(_BREAK_HOURS), ticks(settings.window), _BREAK_STEPS * np.median(usual))
        starts |= steps > longest
    return np.split(order, np.flatnonzero(starts) + 1)


def _labelled(
    stays: list[Integers], labels: Floats, name: str, settings: FrameSettings
) -> list[Integers]:
    """The stays whose outcome is known."""
    known = [rows for rows in stays if not np.isnan(labels[rows]).all()]
    if settings.unlabelled is None and len(known) < len(stays) and not (labels == 0).any():
        raise DemurError(
            f'the label "{name}" is never 0, and blank all through {len(stays) - len(known):,} '
            "stays; pass --unlabelled negative if these had no onset, or --unlabelled skip"
        )
    return stays if settings.unlabelled == "negative" else known


def _choose_columns(
    frame: pd.DataFrame,
    dropped: set[str],
    owners: Owners,
    settings: FrameSettings,
    is_physionet: bool,
    decimal: str,
) -> tuple[Windows, Floats, dict[str, str]]:
    named = {columns.find_column(name, frame.columns, "--static") for name in settings.static}
    signals: dict[Column, Floats] = {}
    statics: dict[Column, Floats] = {}
    left_out = {name: "dropped" for name in frame.columns if name in dropped}
    marks, stays = cells.missing_marks(settings.missing), owners.stays
    patients = owners.patients.codes.astype(np.int64)
    for name in frame.columns.drop(list(left_out)):
        folded = cells.fold_name(name)
        if folded.startswith("unnamed") and name not in named:  # row numbers, or a last separator
            left_out[name] = "has no name"
            continue
        two_flags = is_physionet and folded == "gender"  # as the thesis encodes it
        column = Column(name, ("0", "1")) if two_flags and frame[name].dtype.kind == "f" else None
        column = column or columns.infer_column(frame[name], marks, decimal, groups=patients)
        if len(column.categories) > _MOST_CATEGORIES or columns.is_free_text(column):
            left_out[name] = "identifiers or free text"
            continue
        values = column.encode(frame[name], marks)
        known = folded in _PHYSIONET_STATICS if is_physionet else _never_changes(values, stays)
        (statics if known or name in named or column.categories else signals)[column] = values
    as_zero = settings.absent == "zero"
    windows = Windows((*signals,), (*statics,), settings.window, as_zero, (*sorted(marks),))
    names = [psv.PATIENT, STAY, PREDICTION_TIME, *windows.names, "label"]
    if not windows.names or len(set(names)) < len(names):
        raise DemurError(
            "the records leave no feature, or two of one name (a signal x also gives x_delta); "
            "add or rename columns"
        )
    return windows, np.column_stack([*signals.values(), *statics.values()]), left_out


def _never_changes(values: Floats, stays: Integers) -> bool:
    """Whether a column repeats within stays, and always with one value."""
    by_stay = pd.Series(values).groupby(stays)
    return bool(by_stay.nunique().max() <= 1 < by_stay.count().median())


def _yes_or_no(values: "pd.Series[Any]", marks: frozenset[str]) -> Floats | None:
    """1 for yes, 0 for no and NaN for a blank; or None if the column says anything else."""
    keys = {cell: cells.category_key(cell) for cell in count_cells(values, marks)}
    if not set(keys.values()) <= _YES | _NO:
        return None
    return np.asarray(values.map({cell: float(key in _YES) for cell, key in keys.items()}), float)
