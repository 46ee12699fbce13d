"""One trial, as a worker runs it. All that it needs comes in the job, so it reads no file."""

import threading
import time
from dataclasses import dataclass
from typing import Any

from demur.data.tables.rows import early_stopping_half
from demur.estimators.base import BayesianEstimator, estimator_for
from demur.evaluation import metrics
from demur.evaluation.fidelity import REFERENCE_SEED, judged_entries
from demur.evaluation.tasks import TASKS
from demur.importing.network import ImportedNetwork
from demur.model import distill_by_rule, rule_on_split
from demur.settings import Settings
from demur.sweeping.folds import Fold
from demur_runtime import __version__
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.operations import Trees
from demur_runtime.schema import Schema
from demur_train.progress import silent
from demur_train.students.distillation_set import has_noisy_convolutions

Outcome = dict[str, Any]  # `metrics`, or `error` and whether to `retry`

_REFERENCE_MEMBERS = 1000
_FIDELITY_ROWS = 2000
_CONVOLUTIONAL_FIDELITY_ROWS = 500
_ONE_AT_A_TIME = threading.Lock()  # training redirects the whole process's standard error


@dataclass(frozen=True, eq=False)
class Job:
    settings: Settings
    schema: Schema
    fold: Fold
    distill: bool
    network: ImportedNetwork | None
    version: str


def run_trial(job: Job) -> Outcome:
    if job.version != __version__:
        raise RuntimeError(f"a worker has demur {__version__}; install {job.version} on each")
    with _ONE_AT_A_TIME:
        start = time.perf_counter()
        try:
            figures = _figures(job)
        except DemurError as error:
            return {"error": str(error), "retry": False}
        return {"metrics": figures | {"seconds": round(time.perf_counter() - start, 2)}}


def _figures(job: Job) -> dict[str, Any]:
    settings, rows = job.settings, job.fold.judged
    rule = None
    if job.distill:  # one that these rows cannot meet is refused before training
        rule = rule_on_split(settings, job.schema, job.fold.split, lambda: teacher)
    teacher: BayesianEstimator = _teacher(job)
    task = TASKS[job.schema.task]
    if rule is None:
        assert task.teacher_scores is not None  # the sweep checks that before it starts
        return task.teacher_scores(teacher, rows) | {"cost": teacher.teacher_.macs}
    model = distill_by_rule(teacher, rule, settings, settings.seed, silent)
    comparisons = sum(len(n.roots) * n.depth for n in model.graph.nodes if isinstance(n, Trees))
    return task.model_scores(model, rows) | {
        "fidelity": _fidelity(teacher, model.graph, rows.features[:_FIDELITY_ROWS]),
        "cost": sum(model.macs) + comparisons,
    }


def _teacher(job: Job) -> BayesianEstimator:
    split, seed = job.fold.split, job.settings.seed
    if job.network is not None:
        training = split.training
        return job.network.with_schema(job.schema, training.features, seed, training.targets)
    blank: BayesianEstimator = estimator_for(job.schema).from_settings(job.settings, seed)
    return blank.fit_rows(job.schema, split.training, early_stopping_half(split.validation), seed)


def _fidelity(teacher: BayesianEstimator, graph: Graph, features: Floats) -> float | None:
    if has_noisy_convolutions(teacher.teacher_):
        features = features[:_CONVOLUTIONAL_FIDELITY_ROWS]
    prediction, uncertainty = graph.values(features, *graph.answer_values[:2])
    inputs = teacher.encoding_.inputs(features)
    _, reference = teacher.teacher_.moments(inputs, _REFERENCE_MEMBERS, REFERENCE_SEED)
    judged = judged_entries(graph, prediction)
    return metrics.fidelity(reference[judged], uncertainty[judged])
