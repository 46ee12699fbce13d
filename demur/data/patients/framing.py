"""The four framings: at which times a stay gives a row, and what its label is."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from demur.data.patients.settings import FrameSettings
from demur.data.patients.sofa import sofa_test
from demur.data.patients.stays import Cohort, Stay, read_cohort
from demur.data.tables.writing import as_text, require_writable, write_csv, writing
from demur.settings import validated
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.windows import Windows, ticks


@dataclass(frozen=True, eq=False)
class Framed:
    table: pd.DataFrame  # `patient`, the features, `label`
    windows: Windows
    stays: int  # in the records, also those that gave no row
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
    windows, random = cohort.windows, np.random.default_rng(settings.seed)
    scores_sofa = sofa_test(cohort) if settings.framing == "sliding-sofa" else None
    patients, features, labels = [], [], []
    for stay in cohort.stays:
        at = _prediction_times(stay, windows, settings, random)
        if scores_sofa:
            at = at[_any_in_window(stay, scores_sofa, at, windows)]
        if len(at):
            patients.append(stay.patient)
            features.append(windows.features(stay.times, stay.readings, at))
            onset = np.inf if stay.onset is None else stay.onset
            labels.append(onset <= at + ticks(settings.horizon))
    if not patients:
        raise DemurError(
            f"no stay gives a row with a window of {settings.window:g} hours before any onset; "
            "shorten --window or --horizon, and check that times are in hours"
        )
    table = pd.DataFrame(np.concatenate(features), columns=windows.names, copy=False)
    table.insert(0, "patient", np.repeat(np.array(patients, object), [*map(len, labels)]))
    table["label"] = np.concatenate(labels).astype(np.int8)
    return Framed(table, windows, len(cohort.stays), cohort.left_out)


def _prediction_times(
    stay: Stay, windows: Windows, settings: FrameSettings, random: np.random.Generator
) -> Integers:
    first = stay.times[0]
    if settings.framing == "fixed-onset" and stay.onset is not None:
        at = np.array([stay.onset - ticks(settings.horizon)])
    else:
        at = np.unique(stay.times[stay.demanded] if settings.framing == "on-demand" else stay.times)
    at = at[windows.is_full(first, at)]
    if stay.onset is not None:
        at = at[at < stay.onset]  # after onset there is nothing to predict
    if settings.framing == "fixed-onset":
        return random.permutation(at)[:1]
    if settings.framing == "on-demand":
        return np.asarray(at)
    return np.asarray(at[np.unique((at - at[:1]) // ticks(settings.step), return_index=True)[1]])


def _any_in_window(
    stay: Stay, test: Callable[[Floats], Flags], at: Integers, windows: Windows
) -> Flags:
    times = stay.times[test(stay.readings)]
    before, until = np.searchsorted(times, [at - ticks(windows.hours), at], "right")
    return np.asarray(until > before)


def _write(framed: Framed, out: Path) -> None:
    table = framed.table.assign(patient=framed.table.patient.map(as_text))
    with writing(windows_file(out)) as description, writing(out) as file:
        description.write(framed.windows.to_json().encode())
        write_csv(pa.Table.from_pandas(table, preserve_index=False), file)
