"""Patients' stays, from PhysioNet files or a hospital's long table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.data.patients import psv
from demur.data.patients.settings import FrameSettings
from demur.data.patients.times import read_hours
from demur.data.tables import columns
from demur.data.tables.files import read_table
from demur.data.tables.layout import Expected
from demur_runtime import cells
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column
from demur_runtime.windows import Windows, ticks

_PHYSIONET_LABEL, _PHYSIONET_LEAD = "sepsislabel", 6
_PHYSIONET_STATICS = ("age", "gender", "unit1", "unit2", "hospadmtime", "iculos")
_MOST_CATEGORIES = 20
_YES, _NO = {"1", "true", "yes", "y", "Y", "x", "X"}, {"0", "false", "no", "n", "N"}


@dataclass(frozen=True, eq=False)
class Stay:
    patient: str
    times: Integers  # ticks, rising
    readings: Floats  # times × the columns of the windows
    onset: int | None  # a tick
    demanded: Flags  # times


@dataclass(frozen=True, eq=False)
class Cohort:
    windows: Windows
    stays: list[Stay]
    left_out: dict[str, str]  # column → why


def read_cohort(path: Path, settings: FrameSettings) -> Cohort:
    if psv.holds_psv(path):
        frame, patient, time, decimal = psv.read_psv(path), psv.PATIENT, psv.HOUR, "."
    else:
        names = [settings.patient, settings.time]
        table = read_table(path, Expected(names, sheet=settings.sheet, text=[settings.patient]))
        frame, decimal = table.frame, table.decimal
        patient = columns.find_column(settings.patient, frame.columns, "--patient")
        time = columns.find_column(settings.time, frame.columns, "--time")
    is_physionet = _PHYSIONET_LABEL in map(cells.fold_name, frame.columns)
    usual = _PHYSIONET_LABEL if is_physionet else "label"
    label = columns.find_column(settings.label or usual, frame.columns, "--label")
    lead = settings.label_lead
    if lead is None:
        lead = _PHYSIONET_LEAD if cells.fold_name(label) == _PHYSIONET_LABEL else 0

    patients, names = columns.identify(frame[patient], "give each row its patient")
    times = ticks(read_hours(frame[time]))
    labels = _yes_or_no(frame[label])
    if labels is None:
        raise DemurError(f'the label "{label}" holds more than 0 and 1; name another with --label')
    used = frame.drop(columns=[patient, time, label])
    demanded = np.zeros(len(frame), bool)
    if settings.demand is not None:
        demand = columns.find_column(settings.demand, used.columns, "--demand")
        if (marked := _yes_or_no(frame[demand])) is not None:
            demanded, used = marked, used.drop(columns=demand)
        else:  # a score or a measurement marks the times at which it was taken
            marks = cells.gap_marks(settings.missing)
            column = columns.infer_column(frame[demand], marks)
            demanded = ~np.isnan(column.encode(frame[demand], marks))
    windows, readings, left_out = _choose_columns(used, patients, settings, is_physionet, decimal)

    order = np.lexsort((times, patients))
    stays = []
    for name, rows in zip(
        names, np.split(order, np.cumsum(np.bincount(patients))[:-1]), strict=True
    ):
        turned = times[rows][labels[rows]]
        onset = int(turned[0] + ticks(lead)) if len(turned) else None
        stays.append(Stay(name, times[rows], readings[rows], onset, demanded[rows]))
    return Cohort(windows, stays, left_out)


def _choose_columns(
    frame: pd.DataFrame,
    patients: Integers,
    settings: FrameSettings,
    is_physionet: bool,
    decimal: str,
) -> tuple[Windows, Floats, dict[str, str]]:
    dropped = {columns.find_column(name, frame.columns, "--drop") for name in settings.drop}
    named = {columns.find_column(name, frame.columns, "--static") for name in settings.static}
    signals: dict[Column, Floats] = {}
    statics: dict[Column, Floats] = {}
    left_out = {name: "dropped" for name in frame.columns if name in dropped}
    marks = cells.gap_marks(settings.missing)
    for name in frame.columns.drop(list(dropped)):
        folded = cells.fold_name(name)
        if folded.startswith("unnamed") and name not in named:  # row numbers, or a last separator
            left_out[name] = "has no name"
            continue
        two_flags = is_physionet and folded == "gender"  # as the thesis encodes it
        column = Column(name, ("0", "1")) if two_flags and frame[name].dtype.kind == "f" else None
        column = column or columns.infer_column(frame[name], marks, decimal)
        if len(column.categories) > _MOST_CATEGORIES:
            left_out[name] = "identifiers or free text"
            continue
        values = column.encode(frame[name], marks)
        known = folded in _PHYSIONET_STATICS if is_physionet else _never_changes(values, patients)
        (statics if known or name in named or column.categories else signals)[column] = values
    as_zero = settings.absent == "zero"
    windows = Windows((*signals,), (*statics,), settings.window, as_zero, (*sorted(marks),))
    names = [psv.PATIENT, *windows.names, "label"]
    if not windows.names or len(set(names)) < len(names):
        raise DemurError(
            "the records leave no feature, or two of one name (a signal x also gives x_delta); "
            "add or rename columns"
        )
    return windows, np.column_stack([*signals.values(), *statics.values()]), left_out


def _never_changes(values: Floats, patients: Integers) -> bool:
    """Whether a column repeats within stays, and always with one value."""
    by_patient = pd.Series(values).groupby(patients)
    return bool(by_patient.nunique().max() <= 1 < by_patient.count().median())


def _yes_or_no(values: "pd.Series[Any]") -> Flags | None:
    """Where a column says yes, or None if it says more than yes and no. A gap is a no."""
    keys = {cell: cells.category_key(cell) for cell in columns.count_cells(values, ())}
    if not set(keys.values()) <= _YES | _NO:
        return None
    return values.isin([cell for cell, key in keys.items() if key in _YES]).to_numpy()
