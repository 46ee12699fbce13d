"""Groups of rows that belong together, such as a patient's, and stay on one side of a split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables import columns
from demur.data.tables.identifiers import names_people
from demur.data.tables.spellings import count_cells, spellings
from demur_runtime import cells
from demur_runtime.arrays import Integers
from demur_runtime.errors import DemurError

USUAL_GROUP = "patient"


def find_group(frame: pd.DataFrame, chosen: str | None, identifiers: Sequence[str]) -> list[str]:
    """The columns that could group the rows, the best first.

    That is the chosen one, or else the identifiers that repeat: people before things, and then
    the one with the fewest values, since a device's sessions go with the device.
    """
    if chosen is not None:
        named = chosen.lower() != "none"
        return [columns.find_column(chosen, frame.columns, "--group")] if named else []
    if usual := [name for name in frame.columns if is_wanted(name, None)]:
        return usual
    values = {name: frame[name][frame[name] != ""].dropna() for name in identifiers}
    repeated = [name for name in identifiers if not values[name].is_unique]
    return sorted(repeated, key=lambda name: (not names_people(name), values[name].nunique()))


def is_wanted(name: str, chosen: str | None) -> bool:
    """Whether a column must group the rows, and is not merely found to."""
    return chosen is not None or cells.fold_name(name) == USUAL_GROUP


def group_indexes(values: "pd.Series[Any]", required: bool = False) -> Integers:
    """Each row's group, from 0. Unless one is required, a row with none is a group of its own."""
    if required:
        return columns.identify(values, "give each row its group, or pass --group none")[0]
    known = values.isin(list(count_cells(values, ()))).to_numpy()
    groups = np.zeros(len(values), int)
    groups[known], names = columns.identify(values[known], "")
    groups[~known] = len(names) + np.arange(np.sum(~known))
    return groups


def groups_of_new_rows(
    path: Path, frame: pd.DataFrame, group: str | None, trained: "pd.Series[Any] | None"
) -> Integers | None:
    """Each row's group, if the file has that column. With `trained` it must, and all are new."""
    has_column = cells.fold_name(group) in map(cells.fold_name, frame.columns)
    if group is None or not (has_column or trained is not None):
        return None
    values = frame[columns.find_column(group, frame.columns, str(path))]
    if trained is not None:
        _require_new_groups(path, values, trained)
    return group_indexes(values)


def _require_new_groups(path: Path, values: "pd.Series[Any]", trained: "pd.Series[Any]") -> None:
    new, old = (spellings(count_cells(each, ())) for each in (values, trained))
    if shared := new.keys() & old.keys():
        raise DemurError(
            f'{len(shared):,} of the "{trained.name}" values in {path}, such as "{min(shared)}", '
            "are in the training file too; remove them from one file, or pass --group none"
        )
