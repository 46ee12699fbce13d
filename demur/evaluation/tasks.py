"""The table of how each task is judged. No other module here asks which task a model has."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from demur.data.tables.rows import Rows, UnknownClass
from demur.data.tables.subgroups import Subgroups
from demur.estimators.base import BayesianEstimator
from demur.evaluation.classification import figures as class_figures
from demur.evaluation.classification import findings as class_findings
from demur.evaluation.classification import tables as class_tables
from demur.evaluation.evaluation import Evaluation
from demur.evaluation.findings import Finding
from demur.evaluation.intervals import Measure
from demur.evaluation.regression import figures as number_figures
from demur.evaluation.regression import findings as number_findings
from demur.evaluation.regression import tables as number_tables
from demur.evaluation.text import Block
from demur.model import Model
from demur.wording import Figures
from demur_runtime.arrays import Integers
from demur_runtime.graph import Graph
from demur_runtime.schema import Label
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress, silent


class Task(NamedTuple):
    figures: Callable[[Evaluation], dict[str, Any]]  # beside the `shared_figures`
    # From saved figures and the classes: what a reviewer should know, given whether there are costs
    findings: Callable[[Figures, Sequence[Label], bool], Iterator[Finding]]
    # ...what a build prints, around the rule and the fidelity in words; and what `evaluate` adds.
    summary: Callable[[Figures, Sequence[Label], str, str], list[Block]]
    details: Callable[[Figures, Sequence[Label]], list[Block]]
    measures: Callable[[Graph, Rows, Integers], dict[str, Measure]]  # that `compare` resamples
    # A sweep's figures for a model, and for a teacher alone if that can be judged.
    model_scores: Callable[[Model, Rows], dict[str, Any]]
    teacher_scores: Callable[[Any, Rows], dict[str, Any]] | None
    sweep_metrics: tuple[str, ...]


TASKS = {
    "classification": Task(
        class_figures.figures,
        class_findings.findings,
        class_tables.summary,
        class_tables.details,
        class_figures.measures,
        class_figures.model_scores,
        class_figures.teacher_scores,
        ("log_loss", "fidelity", "brier", "ece", "accuracy", "auroc", "auprc"),
    ),
    "regression": Task(
        number_figures.figures,
        number_findings.findings,
        number_tables.summary,
        number_tables.details,
        number_figures.measures,
        number_figures.model_scores,
        None,
        ("log_loss", "fidelity", "rmse", "mae", "width"),
    ),
}


def evaluate_model(
    teacher: BayesianEstimator,
    model: Model,
    rows: Rows,
    progress: Progress = silent,
    *,
    plain: Nodes | None = None,
    by: Sequence[Subgroups] = (),
    unknown: Sequence[UnknownClass] = (),
) -> dict[str, Any]:
    """Figures as JSON values, with None for those that the rows cannot give."""
    evaluation = Evaluation(teacher, model, rows, progress, plain, by, unknown)
    return evaluation.shared_figures() | TASKS[model.schema.task].figures(evaluation)
