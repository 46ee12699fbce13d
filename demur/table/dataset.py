"""Turns the user's table into a schema and split rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.settings import DataSettings
from demur.table import columns
from demur.table.files import Table, read_for_schema, read_table
from demur.table.labels import NO_LABEL, class_indexes, find_classes
from demur.table.layout import Expected
from demur.table.rows import Rows, Split, stratified_parts
from demur_runtime import cells
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema

_FEWEST_ROWS = 20


@dataclass(frozen=True, eq=False)
class Dataset:
    schema: Schema
    split: Split
    left_out: dict[str, str]  # column → why
    unlabelled_rows: int

    def summary(self) -> dict[str, Any]:
        return {
            "target": self.schema.target,
            "classes": list(self.schema.classes),
            "columns": list(self.schema.names),
            "left_out": self.left_out,
            "training_rows": len(self.split.training),
            "validation_rows": len(self.split.validation),
            "test_rows": len(self.split.test),
            "unlabelled_rows": self.unlabelled_rows,
        }


def load_dataset(path: Path, settings: DataSettings) -> Dataset:
    if settings.target is None:
        raise DemurError("no target is given; name the column of classes with --target")
    table = read_table(path, Expected([settings.target]))
    frame, target = _find_target(table, settings.target)
    dropped, categorical, kept = (
        {
            columns.find_column(name, frame.columns, f"--{option}")
            for name in getattr(settings, option)
        }
        for option in ("drop", "categorical", "keep")
    )
    marks = frozenset(map(cells.category_key, settings.missing))
    classes = find_classes(frame[target], marks, target in categorical)
    labels = class_indexes(frame[target], classes, marks)
    labelled = labels != NO_LABEL
    frame, labels = frame[labelled], labels[labelled]
    parts = stratified_parts(labels, 1 if settings.test else 2, settings.seed)
    if len(labels) < _FEWEST_ROWS or not all(map(len, parts)):
        raise DemurError(
            f"{path} has {len(labels)} labelled rows, too few to hold some out; "
            f"give at least {_FEWEST_ROWS}, with four or more of one class"
        )

    decimal = settings.decimal or columns.table_decimal_mark(frame)
    used, features, left_out = [], [], {}
    for name in frame.columns.drop(target):
        if name in dropped:
            left_out[name] = "dropped"
            continue
        values = frame[name]
        column = columns.infer_column(values.iloc[parts[0]], marks, decimal, name in categorical)
        encoded = column.encode(values, marks)
        if name not in kept and (
            why := columns.reason_to_leave_out(column, encoded[parts[0]], encoded)
        ):
            left_out[name] = why
            continue
        columns.require_usable(column, encoded[parts[0]])
        used.append(column)
        with np.errstate(over="ignore"):
            features.append(encoded.astype(np.float32))
    if not used:
        reasons = "".join(f', "{name}": {why}' for name, why in list(left_out.items())[:8])
        raise DemurError(
            f'{path} has no column to learn from ("{target}": the target{reasons}); '
            "add one, or name one in --keep"
        )

    positions = () if table.has_header else tuple(frame.columns)
    schema = Schema(tuple(used), classes, settings.missing, target, positions)
    rows = Rows(np.column_stack(features), labels)
    test = load_labelled(settings.test, schema) if settings.test else rows.take(parts[2])
    split = Split(rows.take(parts[0]), rows.take(parts[1]), test)
    return Dataset(schema, split, left_out, int(np.sum(~labelled)))


def load_labelled(path: Path, schema: Schema) -> Rows:
    """The labelled rows of another file, read as the training file was."""
    frame = read_for_schema(path, schema)
    target = columns.find_column(schema.target, frame.columns, str(path))
    labels = class_indexes(frame[target], schema.classes, schema.marks)
    labelled = labels != NO_LABEL
    if not labelled.any():
        raise DemurError(f'{path} has no row with a label in "{target}"; give a labelled table')
    return Rows(schema.encode(frame[labelled]), labels[labelled])


def _find_target(table: Table, name: str) -> tuple[pd.DataFrame, str]:
    frame = table.frame
    # A separator at the end of each line makes a last column that is not the user's.
    while (
        frame.shape[1] > 1
        and (not table.has_header or frame.columns[-1].startswith("unnamed"))
        and frame.iloc[:, -1].isna().all()
    ):
        frame = frame.iloc[:, :-1]
    place = {"first": 0, "last": -1}.get(name)
    if place is not None and name not in frame.columns:
        return frame, frame.columns[place]
    return frame, columns.find_column(name, frame.columns, "--target")
