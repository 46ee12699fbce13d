"""Turns the user's table into a schema and split rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from demur.data.tables import columns
from demur.data.tables.array_files import LABEL_NAMES, without_part
from demur.data.tables.files import Paths, Table, as_paths, read_for_schema, read_table
from demur.data.tables.groups import USUAL_GROUP, find_group, group_indexes, require_new_groups
from demur.data.tables.labels import NO_LABEL, class_indexes, find_classes
from demur.data.tables.layout import Expected
from demur.data.tables.limits import MOST_INPUTS
from demur.data.tables.rows import Rows, Split, stratified_parts
from demur.settings import DataSettings
from demur_runtime import cells
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column, Schema

_FEWEST_ROWS = 20


@dataclass(frozen=True, eq=False)
class Dataset:
    schema: Schema
    split: Split
    left_out: dict[str, str]  # column → why
    unlabelled_rows: int
    group: str | None

    def summary(self) -> dict[str, Any]:
        return {
            "target": self.schema.target,
            "group": self.group,
            "classes": list(self.schema.classes),
            "columns": list(self.schema.names),
            "left_out": self.left_out,
            "training_rows": len(self.split.training),
            "validation_rows": len(self.split.validation),
            "test_rows": len(self.split.test),
            "unlabelled_rows": self.unlabelled_rows,
        }


def load_dataset(paths: Paths, settings: DataSettings, keep_constant: bool = False) -> Dataset:
    """`keep_constant` is for a network that already has an input for each column."""
    paths = as_paths(paths)
    named = [settings.target] if settings.target else []
    text = [*named, settings.group or USUAL_GROUP, *settings.categorical]
    expected = Expected(named, sheet=settings.sheet, decimal=settings.decimal or "", text=text)
    table, path = read_table(paths, expected), paths[0]
    frame, target = _find_target(table, settings.target)
    test_file = settings.test or (path if table.source.has_test_rows else None)
    dropped, categorical, kept = (
        {
            columns.find_column(name, frame.columns, f"--{option}")
            for name in getattr(settings, option)
        }
        for option in ("drop", "categorical", "keep")
    )
    marks = cells.gap_marks(settings.missing)
    classes = find_classes(frame[target], marks, target in categorical)
    labels = class_indexes(frame[target], classes, marks)
    labelled = labels != NO_LABEL
    places, labels = np.flatnonzero(labelled), labels[labelled]
    group = find_group(frame, target, settings.group, kept | categorical)
    trained = None if group is None else frame[group].iloc[places]
    groups = None if trained is None else group_indexes(trained)
    parts = stratified_parts(labels, 1 if test_file else 2, settings.seed, groups)
    if group is not None and len(labels) >= _FEWEST_ROWS and not all(map(len, parts)):
        raise DemurError(
            f'"{group}" has too few groups to hold some out; give at least 8, or pass --group none'
        )
    if len(labels) < _FEWEST_ROWS or not all(map(len, parts)):
        raise DemurError(
            f"{path} has {len(labels)} labelled rows, too few to hold some out; "
            f"give at least {_FEWEST_ROWS}, with four or more of one class"
        )

    used: list[Column] = []
    left_out = {}
    by_column = np.empty((frame.shape[1], len(labels)), np.float32)
    for name in frame.columns.drop(target):
        if name in dropped or name == group:
            left_out[name] = "groups the rows" if name == group else "dropped"
            continue
        values = frame[name] if labelled.all() else frame[name].iloc[places]
        training = values.iloc[parts[0]]
        if name not in kept and (why := columns.reason_to_leave_unread(training, marks)):
            left_out[name] = why
            continue
        holders = None if groups is None else groups[parts[0]]
        column = columns.infer_column(training, marks, table.decimal, name in categorical, holders)
        if not column.categories and name in table.decimals:
            column = replace(column, decimal=table.decimals[name])
        encoded = column.encode(values, marks)
        why = columns.reason_to_leave_out(column, encoded[parts[0]], encoded)
        if why and name not in kept and not (keep_constant and why == "constant"):
            left_out[name] = why
            continue
        columns.require_usable(column, encoded[parts[0]])
        with np.errstate(over="ignore"):
            by_column[len(used)] = encoded
        used.append(column)
    _require_few_inputs(used)
    if not used:
        reasons = "".join(f', "{name}": {why}' for name, why in list(left_out.items())[:8])
        raise DemurError(
            f'{path} has no column to learn from ("{target}": the target{reasons}); '
            "add one, or name one in --keep"
        )

    positions = () if table.source.has_header else tuple(frame.columns)
    schema = Schema(tuple(used), classes, settings.missing, target, positions)
    numbers = frame.index.to_numpy(np.int64)[places]
    del table, frame
    pa.default_memory_pool().release_unused()
    rows = Rows(np.ascontiguousarray(by_column[: len(used)].T), labels, groups, numbers)
    del by_column
    test = load_labelled(test_file, schema, group, trained) if test_file else rows.take(parts[2])
    split = Split(rows.take(parts[0]), rows.take(parts[1]), test)
    return Dataset(schema, split, left_out, int(np.sum(~labelled)), group)


def load_labelled(
    path: Path, schema: Schema, group: str | None = None, trained: "pd.Series[Any] | None" = None
) -> Rows:
    """The labelled rows of another file, read as the training file was.

    `trained` is the training file's column of groups, none of which may come again.
    """
    frame = read_for_schema(path, schema)
    target = columns.find_column(schema.target, frame.columns, str(path))
    labels = class_indexes(frame[target], schema.classes, schema.marks)
    labelled = labels != NO_LABEL
    if not labelled.any():
        raise DemurError(f'{path} has no row with a label in "{target}"; give a labelled table')
    frame, groups = frame[labelled], None
    has_groups = cells.fold_name(group) in map(cells.fold_name, frame.columns)
    if group is not None and (has_groups or trained is not None):
        values = frame[columns.find_column(group, frame.columns, str(path))]
        groups = group_indexes(values)
        if trained is not None:
            require_new_groups(path, values, trained)
    return Rows(schema.encode(frame), labels[labelled], groups, frame.index.to_numpy(np.int64))


def _require_few_inputs(used: list[Column]) -> None:
    if (inputs := sum(len(column.categories) or 1 for column in used)) > MOST_INPUTS:
        widest = max(used, key=lambda column: len(column.categories))
        raise DemurError(
            f"the columns and their categories make {inputs:,} inputs, and the limit is "
            f'{MOST_INPUTS:,}; leave out some with --drop, such as "{widest.name}"'
        )


def _find_target(table: Table, name: str | None) -> tuple[pd.DataFrame, str]:
    frame, own = table.frame, table.source.target
    if own and (name is None or without_part(name).lower() in (own.lower(), *LABEL_NAMES)):
        return frame, name if name and name in frame.columns else own
    if name is None:
        raise DemurError("no target is given; name the column of classes with --target")
    # A separator at the end of each line makes a last column that is not the user's.
    while (
        frame.shape[1] > 1
        and (not table.source.has_header or frame.columns[-1].startswith("unnamed"))
        and frame.iloc[:, -1].isna().all()
    ):
        frame = frame.iloc[:, :-1]
    place = {"first": 0, "last": -1}.get(name)
    if place is not None and name not in frame.columns:
        return frame, frame.columns[place]
    return frame, columns.find_column(name, frame.columns, "--target")
