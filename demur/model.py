"""A distilled model in memory: it predicts, and exports itself."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.classifier import BayesianClassifier
from demur.exporting import Exported, export_folder
from demur.formats import DEFAULT_FORMATS
from demur.settings import DistillStep, ExportStep, validated
from demur.table.labels import class_indexes
from demur.table.rows import stratified_parts
from demur_export.job import ExportJob
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.backends.native import NativeBackend
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import Graph, Macs
from demur_runtime.predictor import Answer, answer_rows
from demur_runtime.schema import Schema
from demur_train.abstention import with_threshold
from demur_train.distilling import distill_graph
from demur_train.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class Calibration:
    """The rows and the rule from which a model, or a quantised copy, gets its threshold."""

    training: Floats
    held_out: Floats
    held_out_labels: Integers | None
    settings: DistillStep

    def with_threshold(self, graph: Graph) -> Graph:
        return with_threshold(graph, self.held_out, self.held_out_labels, self.settings)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Input encoding, classifier, student and abstention rule, as one graph."""

    schema: Schema
    graph: Graph
    calibration: Calibration

    @property
    def macs(self) -> Macs:
        """Multiply-adds a row, as `.classifier` and `.student`."""
        return self.graph.macs

    def predict(self, rows: Any) -> Answer:
        """The answer for a data frame, dicts or an array of features."""
        return answer_rows(self.schema, self.graph, self._backend, rows)

    def export(
        self,
        out: str | os.PathLike[str],
        to: Sequence[str] | str = DEFAULT_FORMATS,
        *,
        progress: Progress = silent,
        **settings: Any,
    ) -> Exported:
        """Write a model folder, and return what checking each format showed."""
        step = validated(ExportStep, {"to": to, **settings})
        return export_folder(self.export_job(step), step.to, Path(out), progress)

    def export_job(self, settings: ExportStep) -> ExportJob:
        rows = self.calibration
        return ExportJob(
            self.schema, self.graph, rows.training, rows.held_out, rows.with_threshold, settings
        )

    @cached_property
    def _backend(self) -> Backend:
        try:
            return NativeBackend(self.graph)
        except UnavailableError:
            return self.graph.run

    def __repr__(self) -> str:
        return (
            f"Model({len(self.schema.columns)} columns, {self.graph.classes} classes, {self.macs})"
        )


def distill(
    teacher: BayesianClassifier,
    X: Any,
    y: Any = None,
    *,
    seed: int | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Model:
    """Distill a fitted teacher on the rows `X`, of which 15% are held out for the threshold.

    `settings` are those of `demur distill`. The seed is by default the teacher's.
    """
    step = validated(DistillStep, settings)
    features = teacher.features(X)
    seed = teacher.seed_ if seed is None else seed
    labels = None
    if y is not None:
        labels = class_indexes(pd.Series(np.ravel(y), name="y"), teacher.schema_.classes, ())
        if len(labels) != len(features):
            raise DemurError(f"X has {len(features)} rows and y {len(labels)}; give a label a row")
    strata = np.zeros(len(features), int) if labels is None else labels
    training, held_out = stratified_parts(strata, 1, seed)
    if len(held_out) == 0:
        raise DemurError(f"{len(features)} rows are too few to hold some out; give more")
    held_out_labels = None if labels is None else labels[held_out]
    calibration = Calibration(features[training], features[held_out], held_out_labels, step)
    return distill_rows(teacher, calibration, seed, progress)


def distill_rows(
    teacher: BayesianClassifier, calibration: Calibration, seed: int, progress: Progress
) -> Model:
    graph = distill_graph(
        teacher.teacher_,
        teacher.encoding_,
        calibration.training,
        settings=calibration.settings,
        seed=seed,
        progress=progress,
    )
    return Model(teacher.schema_, calibration.with_threshold(graph), calibration)
