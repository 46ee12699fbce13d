"""A distilled model in memory: it predicts, and exports itself."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.budget.least import require_possible
from demur.budget.search import Fit, fit_budget
from demur.data.example_split import plan_shaped
from demur.data.tables.in_memory import as_frame
from demur.data.tables.labels import NO_LABEL
from demur.data.tables.rows import Rows, Split, early_stopping_half, unseen_half
from demur.data.tables.splitting import plan_split
from demur.data.tasks import task_of
from demur.estimators.base import BayesianEstimator
from demur.evidence import gather_evidence, never_seen
from demur.exporting import Exported, default_formats, export_folder
from demur.importing import ImportedTeacher
from demur.settings import DistillStep, ExportStep, validated
from demur.wording import target_in_words
from demur_export.job import ExportJob
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.backends.native import NativeBackend
from demur_runtime.baseline import Baseline
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import Graph, Macs
from demur_runtime.manifest import Manifest, model_id
from demur_runtime.predictor import Answer, answer_rows
from demur_runtime.schema import Schema
from demur_train.abstention import Rule, rule_for
from demur_train.baseline import fit_baseline
from demur_train.inputs.augmentation import synthetic_rows
from demur_train.novelty import with_novelty, with_novelty_of
from demur_train.progress import Progress, silent
from demur_train.quantization_aware.tuning import tune
from demur_train.students.distilling import distill_graph
from demur_train.students.tree_rules import rules_text
from demur_train.teachers.teacher import members_graph


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Input encoding, classifier, student and abstention rule, as one graph."""

    schema: Schema
    graph: Graph
    rule: Rule  # kept to set the threshold of a quantised copy
    saved_baseline: Baseline | None = None
    fit: Fit | None = None  # if it was just distilled for a microcontroller

    @property
    def macs(self) -> Macs:
        """Multiply-adds a row, as `.classifier` and `.student`."""
        return self.graph.macs

    @property
    def budget(self) -> dict[str, Any] | None:
        """What `c-int` takes of the budget that `demur.distill` was given, and what that cost."""
        return self.fit.figures if self.fit else None

    @cached_property
    def model_id(self) -> str:
        """The identifier that each export of this model carries."""
        return model_id(self.schema, self.graph)

    @cached_property
    def manifest(self) -> Manifest:
        """With the drift monitor's constants, which are fitted when they are first needed."""
        rows, baseline = self.rule.evidence, self.saved_baseline
        if baseline is None:
            baseline = fit_baseline(self.graph, rows.in_order() if rows.in_order else rows.training)
        return Manifest(self.schema, self.graph, baseline=baseline)

    def predict(self, rows: Any) -> Answer:
        """The answer for a data frame, dicts or an array of features."""
        return answer_rows(self.schema, self.graph, self._backend, rows)

    def export(
        self,
        out: str | os.PathLike[str],
        to: Sequence[str] | str | None = None,
        *,
        progress: Progress = silent,
        **settings: Any,
    ) -> Exported:
        """Write a model folder, and return what checking each format showed."""
        to = default_formats(self.graph, self.fit is not None) if to is None else to
        step = validated(ExportStep, {"to": to, **settings})
        return export_folder(self.export_job(step), step.to, Path(out), progress)

    def rules(self) -> str:
        """A `cart` student as readable rules."""
        return rules_text(self.schema, self.graph)

    def members(self, n: int, seed: int = 0) -> "Model":
        """`n` of the teacher's members as one model, with this model's abstention rule."""
        graph = members_graph(self.rule.evidence.teacher(), self.graph.encoding, n, seed)
        graph = self.rule.compile(with_novelty_of(graph, self.graph))
        return replace(self, graph=graph, saved_baseline=self.manifest.baseline, fit=None)

    def export_job(self, settings: ExportStep) -> ExportJob:
        job = replace(self.rounding_job(settings), integer=self.fit.integer if self.fit else None)
        return replace(job, model_id=self.model_id, baseline=self.manifest.baseline)

    def rounding_job(self, settings: ExportStep) -> ExportJob:
        rows = self.rule.evidence
        return ExportJob(
            self.schema,
            self.graph,
            rows.training,
            rows.held_out,
            partial(self.rule.for_rounded, self.graph),
            settings,
            partial(synthetic_rows, rows.training, self.graph.encoding),
            rows.held_out_labels,
            lambda x, *draw: rows.teacher().moments(self.graph.encoding.inputs(x), *draw),
            tune,
        )

    @cached_property
    def _backend(self) -> Backend:
        try:
            return NativeBackend(self.graph)
        except UnavailableError:
            return self.graph.run

    def __repr__(self) -> str:
        kind = target_in_words(self.schema.classes)
        return f"Model({len(self.schema.columns)} columns, {kind}, {self.macs})"


def distill(
    teacher: BayesianEstimator | ImportedTeacher,
    X: Any,
    y: Any = None,
    *,
    seed: int | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Model:
    """Distill a fitted teacher on the rows `X`, of which 15% are held out for the threshold.

    `settings` are those of `demur distill`. The seed is by default the teacher's. A guarantee
    and a regression's interval need `y`, and use only rows that the teacher's fitting has not seen.
    """
    if not isinstance(teacher, BayesianEstimator | ImportedTeacher):
        raise DemurError(
            f"an object of type {type(teacher).__name__} is not a teacher; pass a fitted "
            "demur.BayesianClassifier, a run's .teacher, or what demur.from_tflite, from_keras, "
            "from_onnx, from_sklearn or from_sampler returns"
        )
    step = validated(DistillStep, settings)
    teacher = teacher.with_rows(X, y) if isinstance(teacher, ImportedTeacher) else teacher
    features = teacher.features(X)
    seed = teacher.seed_ if seed is None else seed
    rows = (
        Rows(features, np.zeros(len(features), int)) if y is None else _rows(teacher, features, y)
    )
    if len(rows) != len(features):
        raise DemurError(f"X has {len(features)} rows and y {len(rows)}; give a label a row")
    if teacher.schema_.spatial_shape:
        plan = plan_shaped(rows, seed)
    else:
        plan = plan_split(as_frame(X), rows.labels, 1, seed, strict=False)
    rows = plan.grouped(replace(rows, numbers=np.arange(1, len(rows) + 1)))
    parts = plan.parts
    reserved: Integers = np.arange(0)
    if step.has_guarantee or task_of(teacher.schema_.classes).calibrates:
        reserved = never_seen(rows, teacher.seen_, seed)
        rest = np.delete(np.arange(len(rows)), reserved)
        parts = [rest[part] for part in rows.take(rest).parts(seed)]
    training, held_out, unseen = map(rows.take, (*parts, reserved))
    if len(held_out) == 0:
        raise DemurError(f"{len(features)} rows are too few to hold some out; give more")
    classes, labelled = teacher.schema_.classes, y is not None
    evidence = gather_evidence(
        step, classes, lambda: teacher.teacher_, training, held_out, unseen, labelled
    )
    return distill_by_rule(teacher, rule_for(evidence), step, seed, progress)


def rule_on_split(
    settings: DistillStep, schema: Schema, split: Split, teacher: Callable[[], BayesianEstimator]
) -> Rule:
    """The abstention rule of the settings, on the rows of a table."""
    held_out, unseen = split.validation, unseen_half(split.validation)
    if settings.max_error is not None:
        held_out = early_stopping_half(held_out)
    evidence = gather_evidence(
        settings, schema.classes, lambda: teacher().teacher_, split.training, held_out, unseen
    )
    return rule_for(evidence)


def distill_by_rule(
    teacher: BayesianEstimator,
    rule: Rule,
    settings: DistillStep,
    seed: int,
    progress: Progress,
) -> Model:
    require_possible(settings, teacher.teacher_, teacher.encoding_, rule)
    graph = distill_graph(
        teacher.teacher_,
        teacher.encoding_,
        rule.evidence.training,
        settings=settings,
        seed=seed,
        progress=progress,
    )
    graph = with_novelty(graph, rule.evidence.training, rule.evidence.held_out, seed, progress)
    graph = rule.compile(graph)
    if rule.evidence.few_groups is not None and settings.has_guarantee:
        warnings.warn(f"the bound on the error covers {rule.covers}", stacklevel=2)
    if not settings.has_budget:
        return Model(teacher.schema_, graph, rule)

    def job_of(candidate: Graph) -> ExportJob:
        return Model(teacher.schema_, candidate, rule).rounding_job(validated(ExportStep, {}))

    fit = fit_budget(graph, teacher.teacher_, rule, settings, seed, job_of, progress)
    return Model(teacher.schema_, fit.graph, rule, fit=fit)


def _rows(teacher: BayesianEstimator, features: Floats, y: Any) -> Rows:
    labels, values = task_of(teacher.schema_.classes).read(pd.Series(np.ravel(y), name="y"), ())
    if (labels == NO_LABEL).any():
        raise DemurError("y has missing values; leave out the rows that have no label")
    return Rows(features, labels, values=values)
