"""Finds whose each record is: the patient, by whom rows are split, and the stay that is framed."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.data.patients.settings import FrameSettings
from demur.data.tables import columns
from demur_runtime import cells
from demur_runtime.arrays import Integers

_NUMBERED = r"([ _.-]?(id|key|no|nr|num|number))?"
_PATIENT = re.compile(rf"(patient|pat|subject|person|participant|mrn|pid|uniquepid){_NUMBERED}")
_STAY = re.compile(
    r"((hospital|icu|patientunit)[ _.-]?)?"
    rf"(admission|adm|hadm|stay|encounter|enc|visit|visit_occurrence|episode|csn){_NUMBERED}"
)


class Owners(NamedTuple):
    patients: "pd.Categorical[str]"
    admissions: "pd.Categorical[str] | None"  # None where no column names them
    stays: Integers  # each row's pair of the two, counted from 0
    columns: list[str]  # all that identify either, and so are no features


def find_owners(frame: pd.DataFrame, patient: str, time: str, settings: FrameSettings) -> Owners:
    """A column that is dropped is no feature, but it still tells patients or stays apart."""
    others = [name for name in frame.columns if name not in (patient, time)]
    patients = _names(frame[patient], "give each row its patient")
    people = [name for name in others if _PATIENT.fullmatch(cells.fold_name(name))]
    if settings.stay is None:
        found = [name for name in others if _names_stays(frame, name, patient, time)]
    elif settings.stay.lower() == "none":
        found = []
    else:
        found = [columns.find_column(settings.stay, others, "--stay")]
    used, admissions = [patient, *people, *found], None
    if found:
        finest = max(found, key=lambda name: frame.groupby([patient, name], observed=True).ngroups)
        admissions = _names(frame[finest], "give each row its stay, or pass --stay none")
    for name in people:
        # --patient named the admissions, and this column has the people that they belong to.
        if frame[name].nunique() < len(patients.categories) and _fixes(frame, patient, name):
            admissions = patients if admissions is None else admissions
            patients = _names(frame[name], "give each row its patient")
    pairs = patients.codes.astype(np.int64)
    if admissions is not None:
        pairs = pairs * len(admissions.categories) + admissions.codes
    return Owners(patients, admissions, np.unique(pairs, return_inverse=True)[1], used)


def _names(values: "pd.Series[str]", remedy: str) -> "pd.Categorical[str]":
    places, names = columns.identify(values, remedy)
    return pd.Categorical.from_codes(places, pd.Index(names))


def _names_stays(frame: pd.DataFrame, name: str, patient: str, time: str) -> bool:
    """Not so a kind of admission that patients share, nor a number for each single visit."""
    if not _STAY.fullmatch(cells.fold_name(name)):
        return False
    is_kind = _fixes(frame, patient, name) and not _fixes(frame, name, patient)
    times = frame.groupby([patient, name], observed=True)[time].nunique()
    return bool(not is_kind and times.mean() >= 2)


def _fixes(frame: pd.DataFrame, key: str, other: str) -> bool:
    """Whether each value of `key` comes with only one value of `other`."""
    return bool(frame.groupby(key, observed=True)[other].nunique().max() <= 1)
