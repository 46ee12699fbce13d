"""Turns the user's table into a schema and split rows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from demur.data.examples import examples_for
from demur.data.tables import columns
from demur.data.tables.array_files import LABEL_NAMES, without_part
from demur.data.tables.files import Paths, Table, as_paths, by_name, read_for_schema, read_table
from demur.data.tables.groups import USUAL_GROUP, groups_of_new_rows, is_wanted
from demur.data.tables.identifiers import names_people
from demur.data.tables.labels import NO_LABEL, find_classes
from demur.data.tables.layout import Expected
from demur.data.tables.limits import FEWEST_ROWS, MOST_INPUTS, too_few_rows
from demur.data.tables.missing_codes import with_missing_codes
from demur.data.tables.rows import Rows, Split, with_classes
from demur.data.tables.splitting import (
    IDENTIFIERS,
    TIME_STAMPS,
    SplitPlan,
    plan_split,
    with_stretches,
)
from demur.data.tables.subgroups import Subgroups, spare_subgroups
from demur.data.tasks import task_of
from demur.settings import DataSettings, flag
from demur_runtime import cells
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column, Schema


@dataclass(frozen=True, eq=False)
class Dataset:
    schema: Schema
    split: Split
    left_out: dict[str, str]  # column → why
    unlabelled_rows: int
    group: str | None
    split_kind: str = "random"  # or "group" or "time"
    split_reason: str = ""
    subgroups: tuple[Subgroups, ...] = ()  # of the test rows, by the columns that are left out

    def summary(self) -> dict[str, Any]:
        return {
            "target": self.schema.target,
            "group": self.group,
            "split": self.split_kind,
            "split_reason": self.split_reason,
            "task": self.schema.task,
            "classes": list(self.schema.classes),
            "columns": list(self.schema.names),
            "spatial_shape": list(self.schema.spatial_shape),
            "hop": self.schema.sampling and self.schema.sampling.hop,
            "left_out": self.left_out,
            "training_rows": len(self.split.training),
            "validation_rows": len(self.split.validation),
            "test_rows": len(self.split.test),
            "unlabelled_rows": self.unlabelled_rows,
        }


def load_dataset(paths: Paths, settings: DataSettings, network_inputs: int = 0) -> Dataset:
    """`network_inputs` is for an imported network, which keeps the columns that it needs."""
    paths = as_paths(paths)
    named = [settings.target] if settings.target else []
    text = [*named, settings.group or USUAL_GROUP, *settings.categorical]
    expected = Expected(named, sheet=settings.sheet, decimal=settings.decimal or "", text=text)
    table, path = read_table(paths, expected), paths[0]
    frame, target = table.frame, find_target(table, settings.target)
    test_file = settings.test or (path if table.source.has_test_rows else None)
    dropped, categorical, kept = named_columns(frame, settings)
    # An imported network was trained on the cells as they stand.
    missing = settings.missing
    missing = missing if network_inputs else with_missing_codes(frame, target, missing)
    marks = cells.missing_marks(missing)
    classes = find_classes(frame[target], marks, target in categorical, settings.task)
    labels, targets = task_of(classes).read(frame[target], marks)
    places = np.flatnonzero(labelled := labels != NO_LABEL)
    labels, targets = labels[places], None if targets is None else targets[places]
    positions = () if table.source.has_header else tuple(frame.columns)
    frame = frame.drop(columns=target)
    frame = frame if labelled.all() else frame.iloc[places]
    too_few = too_few_rows(path, f"{len(labels)} labelled rows")
    if len(labels) < FEWEST_ROWS:
        raise too_few
    plan = plan_split(
        frame,
        task_of(classes).strata(labels, targets),
        1 if test_file else 2,
        settings.seed,
        split=settings.split,
        group=settings.group,
        inputs=kept | categorical,
        dropped=dropped,
    )
    if not all(map(len, plan.parts)):
        raise too_few

    reasons = {name: why for name, why in plan.no_inputs.items() if name not in kept | categorical}
    reasons |= dict.fromkeys(dropped, "dropped")
    if plan.group:
        reasons[plan.group] = "groups the rows"

    read = partial(_read_column, table, plan, marks, categorical)
    found = {name: reasons.get(name) or read(frame[name], name in kept) for name in frame.columns}
    left_out = {name: why for name, why in found.items() if isinstance(why, str)}
    for name in _needed_by_network(frame, left_out, network_inputs):
        found[name] = read(frame[name], True)
        del left_out[name]
    inputs = [each for each in found.values() if not isinstance(each, str)]
    used = [column for column, _ in inputs]
    _require_few_inputs(used)
    if not used:
        listing = "".join(f', "{name}": {why}' for name, why in list(left_out.items())[:8])
        raise DemurError(
            f'{path} has no column to learn from ("{target}": the target{listing}); '
            "add one, or name one in --keep"
        )

    schema = Schema(tuple(used), classes, missing, target, positions)
    numbers, group = frame.index.to_numpy(np.int64), plan.group
    # A test file may hold later rows of the same devices, but not of the same people.
    apart = group is not None and (is_wanted(group, settings.group) or names_people(group))
    trained = frame[group] if apart else None
    unlabelled = int(np.sum(~labelled)) + table.empty_rows
    spare = frame[list(left_out)].iloc[plan.parts[-1]]
    del table, frame, found, read
    pa.default_memory_pool().release_unused()
    features = np.array([values for _, values in inputs])
    del inputs
    features = np.ascontiguousarray(features.T)
    parts = plan.split(Rows(features, labels, numbers=numbers, values=targets))
    if test_file:
        parts.append(
            load_labelled(test_file, with_classes(schema, settings.unknown), group, trained)
        )
        if left_out:
            spare = read_for_schema(test_file, schema).filter(list(left_out))
            spare = spare.loc[np.asarray(parts[-1].numbers)]
    split = Split(parts[0], parts[1], parts[2])
    subgroups = spare_subgroups(spare, marks, split.test.owners)
    return Dataset(schema, split, left_out, unlabelled, group, plan.kind, plan.why, subgroups)


def _read_column(
    table: Table,
    plan: SplitPlan,
    marks: frozenset[str],
    categorical: set[str],
    values: "pd.Series[Any]",
    wanted: bool,
) -> tuple[Column, Floats] | str:
    """A column and its features, or why it is left out."""
    name, rows = str(values.name), plan.parts[0]
    training, owners = values.iloc[rows], None if plan.owners is None else plan.owners[rows]
    if not wanted and (why := columns.reason_to_leave_unread(training, marks)):
        return why
    column = columns.infer_column(training, marks, table.decimal, name in categorical, owners)
    column = table.with_own_decimal(column)
    encoded = column.encode(values, marks)
    if not wanted and (why := columns.reason_to_leave_out(column, encoded[rows])):
        return why
    columns.require_usable(column, encoded[rows])
    with np.errstate(over="ignore"):
        return column, encoded.astype(np.float32)


def _needed_by_network(frame: pd.DataFrame, left_out: dict[str, str], inputs: int) -> list[str]:
    """The left-out columns of numbers that fill a network's inputs, the likeliest first."""
    order = ["constant", TIME_STAMPS, IDENTIFIERS, "groups the rows"]
    spare = [
        name
        for name, why in left_out.items()
        if why == "constant" or (why in order and frame[name].dtype.kind in "iuf")
    ]
    # A column that counts the rows is the least likely to have been trained on.
    ranks = {name: (_counts_rows(frame[name]), order.index(left_out[name])) for name in spare}
    spare.sort(key=ranks.__getitem__)
    return spare[: max(0, inputs - (frame.shape[1] - len(left_out)))]


def _counts_rows(values: "pd.Series[Any]") -> bool:
    return values.dtype.kind in "iuf" and bool((np.diff(values) == 1).all())


def load_labelled(
    path: Path,
    schema: Schema,
    group: str | None = None,
    trained: "pd.Series[Any] | None" = None,
    sheet: str | None = None,
) -> Rows:
    """The labelled rows of another file, read as the training file was.

    `trained` is the training file's column of groups, none of which may come again.
    """
    if examples := examples_for(path, schema):
        return examples.rows(schema)
    frame = read_for_schema(path, schema, sheet)
    target = columns.find_column(schema.target, frame.columns, str(path))
    labels, values = task_of(schema.classes).read(frame[target], schema.marks)
    labelled = labels != NO_LABEL
    if not labelled.any():
        raise DemurError(f'{path} has no row with a label in "{target}"; give a labelled table')
    frame, values = frame[labelled], None if values is None else values[labelled]
    groups = groups_of_new_rows(path, frame, group, trained)
    numbers = frame.index.to_numpy(np.int64)
    rows = Rows(schema.encode(frame), labels[labelled], groups, numbers, values=values)
    return with_stretches(rows)


def _require_few_inputs(used: list[Column]) -> None:
    if (inputs := sum(len(column.categories) or 1 for column in used)) > MOST_INPUTS:
        widest = max(used, key=lambda column: len(column.categories))
        raise DemurError(
            f"the columns and their categories make {inputs:,} inputs, and the limit is "
            f'{MOST_INPUTS:,}; leave out some with --drop, such as "{widest.name}"'
        )


def find_target(table: Table, name: str | None) -> str:
    names, own = table.frame.columns, table.source.target
    if own and (name is None or without_part(name).lower() in (own.lower(), *LABEL_NAMES)):
        return name if name and name in names else own
    if name is None:
        raise DemurError("no target is given; name the column to predict with --target")
    return columns.find_column(by_name([name], table.source)[0], names, "--target")


def named_columns(frame: pd.DataFrame, settings: DataSettings) -> list[set[str]]:
    """Those of `--drop`, of `--categorical` and of `--keep`."""
    return [
        {
            columns.find_column(name, frame.columns, flag(option))
            for name in getattr(settings, option)
        }
        for option in ("drop", "categorical", "keep")
    ]
