"""Pivots an extract that has one measurement a row, as a name and a value."""

import re
from typing import Any

import numpy as np
import pandas as pd

from demur.data.patients.settings import FrameSettings
from demur.data.tables import columns
from demur.data.tables.spellings import count_cells, spellings
from demur_runtime import cells
from demur_runtime.arrays import Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column

_BARE_VALUE = r"(value|val|result)([ _.-]?(num|numeric|as_number))?"
_VALUE = re.compile(rf"(\w+[ _.-])?{_BARE_VALUE}")
_NAME = re.compile(
    r"(\w+[ _.-])?(name|variable|parameter|measure|measurement|signal|item|test|code|concept"
    r"|observation|vital|lab|type)([ _.-]?(id|name))?"
)
_UNIT = re.compile(r"(\w+[ _.-])?units?|(value)?uom")
_MOST_NAMES = 500  # each takes a column as long as the extract
_SHARED_TIMES = 0.25  # of the rows; with two measurements at each time, half of them repeat one
_EXPLAINED = 0.7  # of the variance of ranks; two names whose values never overlap explain 0.75


def pivot(
    records: pd.DataFrame,
    stays: Integers,
    times: "pd.Series[Any]",
    settings: FrameSettings,
) -> tuple[pd.DataFrame, Integers]:
    """The records with a column for each measurement, and which one each row holds.

    Records that have a column for each signal already stay as they are.
    """
    found = _find(records, stays, times, settings)
    if found is None:
        return records, np.zeros(len(records), int)
    name, value = found
    keys = _text(records[name])
    if nameless := count_cells(records[value][keys.isna()], ()):
        row = (keys.isna() & records[value].isin(nameless)).idxmax()
        raise DemurError(f'column "{name}": row {row} is empty; name what each value measures')
    # A unit or a code only repeats the name. A name in two units makes two signals.
    spent = [name, value]
    for other in records.columns.drop(spent):
        if _UNIT.fullmatch(cells.fold_name(other)):
            units = _text(records[other])
            mixed = units.groupby(keys).transform("nunique") > 1
            keys = keys.mask(mixed, keys + " (" + units.fillna("no unit") + ")")
            spent.append(other)
        elif records[other].groupby(keys).nunique().max() == 1 < records[other].nunique():
            spent.append(other)
    places, names = keys.factorize()
    rest = records.drop(columns=spent)
    if len(names) > _MOST_NAMES:
        raise DemurError(
            f'column "{name}" names {len(names):,} measurements, and the limit is {_MOST_NAMES}; '
            "extract only those that the model should use"
        )
    if taken := [each for each in names if each in rest.columns]:
        raise DemurError(f'"{taken[0]}" is both a measurement and a column; rename one')
    signals = {each: records[value].where(places == place) for place, each in enumerate(names)}
    return pd.concat([pd.DataFrame(signals), rest], axis=1), places


def _find(
    records: pd.DataFrame, stays: Integers, times: "pd.Series[Any]", settings: FrameSettings
) -> tuple[str, str] | None:
    """The columns of names and of values: as given, by what they are called, or by their cells."""
    if (settings.measurement or "").lower() == "none":
        return None
    name, value = (
        given and columns.find_column(given, records.columns, option)
        for given, option in ((settings.measurement, "--measurement"), (settings.value, "--value"))
    )
    counts = records.groupby(stays).nunique().max()
    unused = set(map(cells.fold_name, (*settings.drop, *settings.static)))
    varying = [
        each
        for each in records.columns
        if counts[each] > 1 and each not in (name, value) and cells.fold_name(each) not in unused
    ]
    numeric = [each for each in varying if not columns.infer_column(records[each]).categories]
    called = [each for each in varying if _VALUE.fullmatch(cells.fold_name(each))]
    if any(each not in called and not _NAME.fullmatch(cells.fold_name(each)) for each in numeric):
        # Among other signals, a column such as "lactate_value" is only one more.
        called = [each for each in called if re.fullmatch(_BARE_VALUE, cells.fold_name(each))]
    called.sort(key=lambda each: each not in numeric)
    if value is None and (called or len(numeric) == 1):
        value = (called or numeric)[0]
    if name and value:
        return name, value
    if name:
        raise DemurError("--measurement needs the column of the values; name it with --value")
    if value is None:
        return None
    is_value = bool(settings.value or called)
    texts = [each for each in varying if each not in (*numeric, value)]
    codes = [each for each in numeric if each != value and _NAME.fullmatch(cells.fold_name(each))]
    names = [each for each in (*texts, *codes) if not _UNIT.fullmatch(cells.fold_name(each))]
    names.sort(key=lambda each: not _NAME.fullmatch(cells.fold_name(each)))
    moments = pd.DataFrame({"stay": stays, "time": times})
    repeats = moments.duplicated().mean()
    for each in names:
        told_apart = repeats - moments.assign(name=records[each]).duplicated().mean()
        if told_apart >= _SHARED_TIMES or (is_value and _NAME.fullmatch(cells.fold_name(each))):
            return each, value
    for each in names:
        if is_value or _explained(records[value], records[each]) >= _EXPLAINED:
            raise DemurError(
                f'column "{value}" may hold several kinds of measurement, named in "{each}"; pass '
                f'--measurement "{each}" --value "{value}" if so, and --measurement none if not'
            )
    if settings.value:
        raise DemurError("--value needs the column of the names; name it with --measurement")
    return None


def _text(values: "pd.Series[Any]") -> "pd.Series[str]":
    """Each cell in the commonest spelling of its kind, or missing."""
    counts = count_cells(values, ())
    names = Column("", tuple(spellings(counts).values()))
    return values.map({cell: names.categories[names.index(cell)] for cell in counts}).astype(object)


def _explained(values: "pd.Series[Any]", names: "pd.Series[Any]") -> float:
    """The share of the variance of the values' ranks that lies between the names."""
    ranks = pd.to_numeric(values, errors="coerce").rank()
    return float(ranks.groupby(names, observed=True).transform("mean").var() / (ranks.var() or 1))
