"""A regression's figures: its errors, its interval, its abstentions and its fidelity."""

import math
from typing import Any

import numpy as np

from demur.data.tables.rows import Rows
from demur.evaluation import metrics, probes
from demur.evaluation.evaluation import PROBED_ROWS, SHARES_ANSWERED, TEACHER_MEMBERS, Evaluation
from demur.evaluation.fidelity import REFERENCE_MEMBERS, fidelity_figures
from demur.evaluation.intervals import (
    RESAMPLES,
    Estimate,
    Measure,
    as_figures,
    independent_units,
    mean_of,
    percentile_interval,
    resampled_weights,
    share_of,
)
from demur.model import Model
from demur_export.tolerances import rms
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, Graph

_FEWEST_ROWS, _FEWEST_MEMBERS = 200, 20
_MACS_TO_SPEND = 1e11  # on one figure that takes members: a few seconds


def figures(given: Evaluation) -> dict[str, Any]:
    model, rows, evidence = given.model, given.rows, given.model.rule.evidence
    given.progress("Evaluating", 0, 2)
    own = _figures(model, rows) | _abstention(given)
    given.progress("Evaluating", 1, 2)
    affordable = int(_MACS_TO_SPEND / given.teacher.teacher_.macs / REFERENCE_MEMBERS)
    found = {
        "spread": float(rows.targets.std()),  # the RMSE of the best constant
        "wanted_coverage": evidence.settings.coverage,
        "calibration_rows": len(evidence.unseen),
        "model": own,
        "teacher": _teacher_figures(given),
        "subgroups": given.in_subgroups(lambda places: _figures(model, rows.take(places))),
        **fidelity_figures(given.teacher, model, given.sample[: max(affordable, _FEWEST_ROWS)]),
    }
    given.progress("Evaluating", 2, 2)
    return found


def measures(graph: Graph, rows: Rows, units: Integers) -> dict[str, Measure]:
    outputs = graph.run(rows.features)
    (value, low, high), truth, answered = outputs.probability.T, rows.targets, ~outputs.abstain
    squares, inside = np.square(truth - value), (low <= truth) & (truth <= high)
    return {
        "rmse": mean_of(squares, power=0.5),
        "answered_rmse": mean_of(squares, answered, power=0.5),
        "mae": mean_of(np.abs(truth - value)),
        "coverage": share_of(inside, units),
        "answered_coverage": share_of(inside, units, answered),
        "width": mean_of(high - low),
        "abstain_rate": share_of(outputs.abstain, units),
    }


def model_scores(model: Model, rows: Rows) -> dict[str, Any]:
    found = _figures(model, rows)
    del found["intervals"]
    found["log_loss"] = -found.pop("log_likelihood")
    return found


def _figures(model: Model, rows: Rows) -> dict[str, Any]:
    """Those that need no member of the teacher."""
    units, estimates = independent_units(rows), {}
    likelihood = {"log_likelihood": mean_of(_log_likelihoods(model, rows))}
    for name, (under, interval) in (measures(model.graph, rows, units) | likelihood).items():
        value, draws = under(np.ones(len(units))), map(under, resampled_weights(units, RESAMPLES))
        interval = interval or percentile_interval([*draws])
        estimates[name] = Estimate() if math.isnan(value) else Estimate(value, interval)
    found, spread = as_figures(estimates), float(rows.targets.std())
    return found | {"r2": 1 - (found["rmse"] / spread) ** 2 if np.ptp(rows.targets) else None}


def _log_likelihoods(model: Model, rows: Rows) -> Floats:
    """Under a normal distribution, scaled to be likeliest on the calibration rows."""
    graph, evidence = model.graph, model.rule.evidence

    def in_deviations(features: Floats, truth: Any) -> tuple[Floats, Floats]:
        """Each row's error over its deviation, and that deviation."""
        mean, *parts = (each[:, 0] for each in graph.values(features, *graph.answer_values))
        deviation = graph.task.scale * np.hypot(*parts)
        return (truth - graph.task.offset - graph.task.scale * mean) / deviation, deviation

    factor = max(rms(in_deviations(evidence.unseen, evidence.unseen_labels)[0]), 1e-6)
    errors, deviation = in_deviations(rows.features, rows.targets)
    return np.asarray(-np.square(errors / factor) / 2 - np.log(factor * deviation * math.tau**0.5))


def _abstention(given: Evaluation) -> dict[str, Any]:
    graph, rows, training = given.model.graph, given.rows, given.model.rule.evidence.training
    guarded = graph.encoding.declines(rows.features)
    score = np.where(guarded, np.inf, graph.values(rows.features, ABSTENTION_SCORE)[0][:, 0])
    squares: Any = np.square(rows.targets - graph.run(rows.features).probability[:, 0])
    curve = np.sqrt(metrics.error_by_share_answered(score, squares, SHARES_ANSWERED))
    found: dict[str, Any] = {"guard_rate": float(guarded.mean())}
    for move in (probes.shifted, probes.faulty, probes.out_of_range):
        moved = move(given.sample[:PROBED_ROWS], training, graph.encoding)
        rate = float(graph.run(moved).abstain.mean()) if len(moved) else None
        found[f"{move.__name__}_abstain_rate"] = rate
    return found | {"rmse_by_share_answered": curve.tolist()}


def _teacher_figures(given: Evaluation) -> dict[str, Any]:
    teacher, rows, task = given.teacher.teacher_, given.rows, given.model.graph.task
    affordable = _MACS_TO_SPEND / 4 / teacher.macs / len(rows)
    members = int(np.clip(affordable, _FEWEST_MEMBERS, TEACHER_MEMBERS))
    mean, _ = teacher.moments(given.teacher.encoding_.inputs(rows.features), members, 0)
    errors = rows.targets - task.offset - task.scale * mean[:, 0].astype(float)
    return {"rmse": rms(errors), "mae": float(np.abs(errors).mean()), "intervals": {}}
