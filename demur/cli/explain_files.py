"""Explains the rows of a file: one in the terminal and as a diagram, or all as CSV."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from demur.answering.predictions import class_texts, feature_blocks
from demur.cli import explain_summaries
from demur.data.loading import load_new_rows
from demur.data.tables.writing import as_text, needs_quotes, require_writable, write_csv, writing
from demur.explaining.explanation import Explanation, explain_features
from demur.explaining.propagation import Propagation
from demur.explaining.settings import ExplainSettings
from demur.explaining.students import explain_student
from demur.run.files import RunFiles
from demur.storage.layout import MODEL, require_outside
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError

_DIAGRAM_KINDS = ("png", "svg", "pdf")
_CELLS_IN_A_BLOCK = 1 << 20
_ROWS_IN_AN_OVERVIEW = 5000


class FileExplainer:
    def __init__(
        self, run: RunFiles, data: Path, sheet: str | None, settings: ExplainSettings
    ) -> None:
        self._run, self._data, self._sheet = run, data, sheet
        self._model = run.model if (run.path / MODEL).exists() else None
        graph = self._model.graph if self._model else None
        self._propagation = Propagation(run.teacher, settings, graph)

    def one_row(self, number: int, out: Path | None) -> None:
        """`number` counts from 1, as messages about a file's rows do."""
        kind = out and self._require_writable("--out", out, _DIAGRAM_KINDS)
        why = explain_features(self._propagation, self._row(number))
        explain_summaries.show_row(why, number, self._model)
        if self._model and self._model.graph.has_trees:
            explain_summaries.show_student(explain_student(self._model, why.features))
        if out and kind:
            from demur.plotting import to_bytes

            with writing(out) as file:
                file.write(to_bytes(why.plot_row(), kind))

    def all_rows(self, out: Path | None, plots: Path | None, true_positives: float | None) -> None:
        if out:
            self._require_writable("--out", out)
        if plots:
            self._require_writable("--plots", plots, ("pdf",))
            if out and out.resolve() == plots.resolve():
                raise DemurError("--out and --plots name one file; give each its own")
        by_value = None if true_positives is None else self._true_positives(true_positives)
        schema, random = self._propagation.table, np.random.default_rng(0)
        some, lots, done = np.empty((0, len(schema.columns)), np.float32), np.empty(0), 0
        texts = [*schema.names, *map(str, schema.classes)]
        texts += [category for column in schema.columns for category in column.categories]
        quoted = needs_quotes(pa.array(texts))
        with nullcontext(sys.stdout.buffer) if out is None else writing(out) as file:
            for place, features in enumerate(self._blocks()):
                why = explain_features(self._propagation, features)
                write_csv(self._table(why, done), file, quoted, header=place == 0)
                done += len(features)
                # The rows with the lowest lots are a fair sample of any number of blocks.
                lots = np.append(lots, random.random(len(features)))
                kept = np.argsort(lots)[
                    : min(_ROWS_IN_AN_OVERVIEW, 4 * _CELLS_IN_A_BLOCK // some.shape[1])
                ]
                some, lots = np.concatenate([some, features])[kept], lots[kept]
            file.flush()
        if len(why.output) < done:
            why = explain_features(self._propagation, some)
        if done:
            explain_summaries.show_ranking(why, stderr=out is None)
        if plots:
            from demur.explaining.diagrams import write_overview

            with writing(plots) as file:
                write_overview(why, by_value or why, file)

    def _true_positives(self, min_probability: float) -> Explanation:
        """From as many rows of each class, so that a rare one has enough."""
        schema = self._propagation.schema
        schema.require_classes("--true-positives")
        rows = load_new_rows(self._data, schema, sheet=self._sheet)
        order = np.random.default_rng(0).permutation(len(rows))
        rank = pd.Series(order).groupby(rows.labels[order]).cumcount().to_numpy()
        rows = rows.take(order[np.argsort(rank, kind="stable")[: 2 * _ROWS_IN_AN_OVERVIEW]])
        why = explain_features(self._propagation, rows.features)
        why = why.true_positives(schema.labels[rows.labels], min_probability)
        if len(why.output) == 0:
            raise DemurError(
                f"no row of {self._data} is rightly given its class with a probability of "
                f"{min_probability:g} or more; lower --true-positives"
            )
        return why

    def _blocks(self) -> Iterator[Floats]:
        """At least one, which may be empty."""
        for features in feature_blocks([self._data], self._propagation.schema, self._sheet):
            step = _CELLS_IN_A_BLOCK // features.shape[1] + 1
            yield from np.split(features, range(step, len(features), step))

    def _row(self, number: int) -> Floats:
        done = 0
        for features in self._blocks():
            if done < number <= done + len(features):
                return features[[number - done - 1]]
            done += len(features)
        raise DemurError(f"--row {number}: {self._data} has {done:,} rows; count them from 1")

    def _require_writable(self, option: str, path: Path, kinds: tuple[str, ...] = ()) -> str:
        require_writable(path, self._data)
        require_outside(path, self._run.path)
        kind = path.suffix.lower().lstrip(".")
        if kinds and kind not in kinds:
            endings = " or ".join(f".{each}" for each in kinds)
            raise DemurError(f"{option} {path} is for a drawing; end its name in {endings}")
        return kind

    def _table(self, why: Explanation, start: int) -> pa.Table:
        columns: list[tuple[str, Any]] = [("row", np.arange(len(why.output)) + start + 1)]
        if classes := why.schema.classes:
            columns.append(("label", class_texts(why.schema).take(why.explained)))
        for name in ("probability" if classes else "value", "uncertainty", "output", "remainder"):
            columns.append((name, getattr(why, name).astype(np.float32)))
        for column, (_, values) in zip(why.schema.columns, why.values.items(), strict=True):
            if column.categories:
                values = values.map(as_text, na_action="ignore")
            kind = pa.string() if column.categories else pa.float32()
            columns.append((f"value_{column.name}", pa.array(values, kind, from_pandas=True)))
        parts = [("relevance", why.columns, why.relevance), ("variance", why.columns, why.variance)]
        if self._model and self._model.graph.has_trees:
            student = explain_student(self._model, why.features)
            columns += [("student_estimate", student.estimate), ("student_base", student.base)]
            parts.append(("contribution", student.names, student.contributions))
        for prefix, names, numbers in parts:
            columns += zip(
                (f"{prefix}_{n}" for n in names), numbers.T.astype(np.float32), strict=True
            )
        return pa.table([cells for _, cells in columns], [name for name, _ in columns])
