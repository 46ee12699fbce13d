"""Evaluates a run on its test rows or on another file, with subgroups and each row's answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from demur.answering.predictions import answer_table, class_texts
from demur.data.loading import load_new_rows
from demur.data.signals.windows import is_log
from demur.data.tables.columns import find_column
from demur.data.tables.files import read_for_schema
from demur.data.tables.rows import Rows, UnknownClass, with_classes
from demur.data.tables.subgroups import Subgroups, read_subgroups, subgroups_of
from demur.data.tables.writing import write_csv, writing
from demur.data.unknown import known_and_unknown
from demur.evaluation.new_rows import used_in_training
from demur.evaluation.tasks import evaluate_model
from demur.run.files import RunFiles
from demur_runtime.cells import fold_name
from demur_runtime.errors import DemurError
from demur_runtime.records import file_digest
from demur_train.progress import Progress


def evaluate_run(
    run: RunFiles,
    progress: Progress,
    data: Path | None = None,
    by: Sequence[str] = (),
    predictions: Path | None = None,
    unknown: Sequence[str] = (),
) -> dict[str, Any]:
    if data is not None:
        rows, never_seen, left_out = _new_rows(run, data, unknown)
    elif set(unknown) <= set(run.settings.unknown):
        rows, never_seen, left_out = run.split.test, run.split.unknown, 0
    else:
        raise DemurError(
            "--unknown names classes of DATA, and there is none; give a file after the run, or "
            "build again with --unknown"
        )
    if predictions is not None:
        _require_predictions(run, rows, predictions)
    subgroups = [_subgroups(run, rows, name, data) for name in by]
    if run.model.schema.spatial_shape and data is None and not by:
        # Signals differ most from one wearer or patient to the next.
        subgroups = [each for each in run.subgroups if each.column == run.metrics["data"]["group"]]
    options: dict[str, Any] = {"plain": run.plain, "by": subgroups, "unknown": never_seen}
    figures = evaluate_model(run.teacher, run.model, rows, progress, **options)
    if predictions is not None:
        _write_predictions(run, rows, predictions)
    return figures | {"training_rows_left_out": left_out}


def _new_rows(
    run: RunFiles, data: Path, unknown: Sequence[str]
) -> tuple[Rows, tuple[UnknownClass, ...], int]:
    """The rows to score, those of unknown classes, and how many served to train the run."""
    schema, possible = run.model.schema, [*unknown, *run.settings.unknown]
    rows = load_new_rows(data, with_classes(schema, possible), run.metrics["data"].get("group"))
    rows, never_seen = known_and_unknown(rows, schema, unknown, possible)
    used = used_in_training(rows, run.split)
    if used.all():
        raise DemurError(
            f"all {len(rows):,} labelled rows of {data} served to train this run; "
            "give other rows, or name no file to score the run's test rows"
        )
    return rows.take(np.flatnonzero(~used)), never_seen, int(used.sum())


def _subgroups(run: RunFiles, rows: Rows, name: str, data: Path | None) -> Subgroups:
    schema = run.model.schema
    if fold_name(name) in map(fold_name, schema.names) and not schema.spatial_shape:
        place = schema.names.index(find_column(name, schema.names, "--by"))
        return subgroups_of(schema.columns[place], rows.features[:, place])
    if data is not None:
        if schema.spatial_shape and not (is_log(data, schema) and data.is_file()):
            raise DemurError(f"--by needs a column, and {data} is no table or log; leave it out")
        frame = read_for_schema(data, schema.of_a_reading).loc[np.asarray(rows.numbers)]
        return read_subgroups(frame[find_column(name, frame.columns, "--by")], schema.marks)
    name = find_column(name, [*schema.names, *run.metrics["data"]["left_out"]], "--by")
    for kept in run.subgroups:
        if kept.column == name:
            return kept
    raise DemurError(
        f'--by: the run keeps no subgroups of "{name}" for its test rows; name the table after '
        "the run, whose training rows are then left out"
    )


def _require_predictions(run: RunFiles, rows: Rows, out: Path) -> None:
    if rows.numbers is None:
        raise DemurError(
            f"{run.path} was built by an older demur, which kept no row numbers; "
            "build it again, or name the table after the run"
        )
    tables = [run.config["data"], run.config.get("test_data"), *run.config.get("further_data", ())]
    if out.is_file() and file_digest(out) in [each["sha256"] for each in tables if each]:
        raise DemurError(f"--predictions {out} would overwrite the run's data; choose another file")


def _write_predictions(run: RunFiles, rows: Rows, out: Path) -> None:
    """In the order of the user's file."""
    rows, model = rows.take(np.argsort(np.asarray(rows.numbers))), run.model
    table = answer_table(model.graph.run(rows.features), model.schema, model.graph)
    if rows.labelled:  # beside the first column, which is the label or the value
        truth = (
            class_texts(model.schema).take(rows.labels) if rows.values is None else [rows.values]
        )
        table = table.add_column(0, f"true_{table.column_names[0]}", truth)
    table = table.add_column(0, "row", [rows.numbers])
    with writing(out) as file:
        write_csv(table, file)
