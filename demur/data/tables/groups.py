"""Groups of rows that belong together, such as a patient's, and stay on one side of a split."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from demur.data.tables import columns
from demur_runtime import cells
from demur_runtime.arrays import Integers
from demur_runtime.errors import DemurError

USUAL_GROUP = "patient"

_PERSON_ID = re.compile(r"(patient|subject|participant)[ _.-]?id")


def find_group(
    frame: pd.DataFrame, target: str, chosen: str | None, features: Collection[str]
) -> str | None:
    """The chosen column, or else one that names people. `features` are wanted as inputs."""
    names: list[str] = [name for name in frame.columns if name != target]
    if chosen is not None:
        return None if chosen.lower() == "none" else columns.find_column(chosen, names, "--group")
    for name in names:
        if cells.fold_name(name) == USUAL_GROUP:
            return name
    for name in names:
        if _PERSON_ID.fullmatch(cells.fold_name(name)) and name not in features:
            counts = columns.count_cells(frame[name], ())
            if 1 < len(counts) < sum(counts.values()):
                return name
    return None


def group_indexes(values: "pd.Series[Any]") -> Integers:
    return columns.identify(values, "give each row its group, or pass --group none")[0]


def require_new_groups(path: Path, values: "pd.Series[Any]", trained: "pd.Series[Any]") -> None:
    new, old = (columns.spellings(columns.count_cells(each, ())) for each in (values, trained))
    if shared := new.keys() & old.keys():
        raise DemurError(
            f'{len(shared):,} of the "{trained.name}" values in {path}, such as "{min(shared)}", '
            "are in the training file too; remove them from one file, or pass --group none"
        )
