"""A regression's figures: its errors, its interval, its abstentions and its fidelity."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.data.tables.rows import Rows
from demur.data.tables.subgroups import Subgroups
from demur.evaluation import fidelity, metrics, probes
from demur.evaluation.intervals import FEWEST_GROUPS, TAILS, independent_units, row_counts, share
from demur.evaluation.verdict import rough_rate
from demur.model import Model
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, MEAN, NOISE, UNCERTAINTY, Graph
from demur_train.abstention import Evidence
from demur_train.progress import Progress, silent
from demur_train.teachers.teacher import Teacher

SHARES_ANSWERED = np.linspace(0.05, 1, 20)

_SAMPLED_ROWS, _PROBED_ROWS, _FEWEST_ROWS = 10_000, 2000, 200
_TEACHER_MEMBERS, _FEWEST_MEMBERS = 200, 20
_MACS_TO_SPEND = 1e11  # on one figure that takes members: a few seconds
_RESAMPLES = 300


class _Predicted(NamedTuple):
    """In the target's units, with a number for each row."""

    value: Floats
    deviation: Floats  # of a normal distribution about the value
    low: Floats
    high: Floats
    declined: Flags


def evaluate_regression(
    model: Model, rows: Rows, progress: Progress = silent, by: Sequence[Subgroups] = ()
) -> dict[str, Any]:
    """Figures as JSON values, with None for those that the rows cannot give."""
    graph, evidence = model.graph, model.rule.evidence
    teacher, (rule, limit) = evidence.teacher(), evidence.settings.rule
    progress("Evaluating", 0, 2)
    predicted = _predicted(graph, rows.features, evidence)
    some = rows.features[np.random.default_rng(0).permutation(len(rows))[:_SAMPLED_ROWS]]
    own = _figures(predicted, rows) | _abstention(graph, rows, predicted, some, evidence)
    progress("Evaluating", 1, 2)
    figures = {
        "task": "regression",
        **row_counts(rows),
        "spread": float(rows.targets.std()),  # the RMSE of the best constant
        "wanted_coverage": evidence.settings.coverage,
        "calibration_rows": len(evidence.unseen),
        "rule": {rule: limit},
        "rule_covers": model.rule.covers,
        "rough_rate": rough_rate(limit, len(evidence.held_out)) if rule == "abstain_rate" else None,
        "shares_answered": SHARES_ANSWERED.round(2).tolist(),
        "model": own,
        "teacher": _teacher_figures(teacher, graph, rows),
        "subgroups": {each.column: _subgroup_figures(predicted, rows, each) for each in by},
        **model_fidelity(teacher, graph, some),
    }
    progress("Evaluating", 2, 2)
    return figures


def model_scores(model: Model, rows: Rows) -> dict[str, Any]:
    """The figures that need no member of the teacher."""
    return _figures(_predicted(model.graph, rows.features, model.rule.evidence), rows)


def _predicted(graph: Graph, features: Floats, evidence: Evidence) -> _Predicted:
    """The deviation is scaled to be likeliest on the calibration rows, never on these."""
    assert graph.quantity is not None and evidence.unseen_labels is not None
    offset, scale = graph.quantity.offset, graph.quantity.scale

    def moments(some: Floats) -> tuple[Floats, Floats]:
        mean, *parts = (each[:, 0] for each in graph.values(some, MEAN, UNCERTAINTY, NOISE))
        return offset + scale * mean, scale * np.hypot(*parts)

    value, deviation = moments(evidence.unseen)
    factor = max(_rms((evidence.unseen_labels - value) / deviation), 1e-6)
    outputs = graph.run(features)
    value, low, high = outputs.probability.T
    return _Predicted(value, factor * moments(features)[1], low, high, outputs.abstain)


def _figures(predicted: _Predicted, rows: Rows) -> dict[str, Any]:
    value, deviation, low, high, declined = predicted
    truth, units, everywhere = rows.targets, independent_units(rows), np.ones(len(rows), bool)
    errors, inside = truth - value, (low <= truth) & (truth <= high)
    by_row = {
        "rmse": np.square(errors),
        "mae": np.abs(errors),
        "log_likelihood": -np.square(errors / deviation) / 2 - np.log(deviation * math.tau**0.5),
        "width": high - low,
    }
    shares = {
        "coverage": share(inside, everywhere, units),
        "answered_coverage": share(inside, ~declined, units),
        "abstain_rate": share(declined, everywhere, units),
    }
    figures: dict[str, Any] = {name: float(each.mean()) for name, each in by_row.items()}
    intervals = {name: _interval(each, units) for name, each in by_row.items()}
    figures["r2"] = 1 - figures["rmse"] / float(truth.var()) if np.ptp(truth) else None
    figures["rmse"] **= 0.5
    intervals["rmse"] = intervals["rmse"] and np.sqrt(intervals["rmse"]).tolist()
    figures["answered_rmse"] = None if declined.all() else _rms(errors[~declined])
    figures |= {name: each.value for name, each in shares.items()}
    return figures | {"intervals": intervals | {n: each.interval for n, each in shares.items()}}


def _subgroup_figures(predicted: _Predicted, rows: Rows, by: Subgroups) -> list[dict[str, Any]]:
    found = []
    for index, name in enumerate(by.names):
        part = rows.take(places := np.flatnonzero(by.indexes == index))
        figures = _figures(_Predicted._make(each[places] for each in predicted), part)
        found.append({"name": name, **row_counts(part), **figures})
    return found


def _abstention(
    graph: Graph, rows: Rows, predicted: _Predicted, some: Floats, evidence: Evidence
) -> dict[str, Any]:
    guarded = graph.encoding.declines(rows.features)
    score = np.where(guarded, np.inf, graph.values(rows.features, ABSTENTION_SCORE)[0][:, 0])
    squares: Any = np.square(rows.targets - predicted.value)
    curve = np.sqrt(metrics.error_by_share_answered(score, squares, SHARES_ANSWERED))
    figures: dict[str, Any] = {"guard_rate": float(guarded.mean())}
    for move in (probes.shifted, probes.faulty, probes.out_of_range):
        moved = move(some[:_PROBED_ROWS], evidence.training, graph.encoding)
        rate = float(graph.run(moved).abstain.mean()) if len(moved) else None
        figures[f"{move.__name__}_abstain_rate"] = rate
    return figures | {"rmse_by_share_answered": curve.tolist()}


def _teacher_figures(teacher: Teacher, graph: Graph, rows: Rows) -> dict[str, Any]:
    assert graph.quantity is not None
    members = np.clip(
        _MACS_TO_SPEND / 4 / teacher.macs / len(rows), _FEWEST_MEMBERS, _TEACHER_MEMBERS
    )
    mean, _ = teacher.moments(graph.encoding.inputs(rows.features), int(members), 0)
    errors = rows.targets - graph.quantity.offset - graph.quantity.scale * mean[:, 0].astype(float)
    return {"rmse": _rms(errors), "mae": float(np.abs(errors).mean()), "intervals": {}}


def model_fidelity(teacher: Teacher, graph: Graph, features: Floats) -> dict[str, Any]:
    affordable = int(_MACS_TO_SPEND / teacher.macs / fidelity.REFERENCE_MEMBERS)
    features = features[: max(affordable, _FEWEST_ROWS)]
    (_, spread), draws = fidelity.reference_and_draws(teacher, graph.encoding.inputs(features))
    reference, estimate = spread[:, :1], graph.values(features, UNCERTAINTY)[0]
    student = metrics.fidelity(reference, estimate)
    sampled = {
        count: fidelity.sampling_fidelity(reference, [each[:, :1] for _, each in alike], count)
        for count, alike in draws.items()
        if student is not None
    }
    return {
        "fidelity": student,
        "fidelity_rows": len(features),
        "reference_members": teacher.size or fidelity.REFERENCE_MEMBERS,
        "monte_carlo_fidelity": {str(count): each for count, each in sampled.items()},
        "samples_worth": fidelity.samples_worth(student, sampled),
    }


def _interval(by_row: Floats, units: Integers) -> list[float] | None:
    """Of the mean, from resampling whole groups."""
    sums, sizes = np.bincount(units, by_row), np.bincount(units)
    if len(sizes) < FEWEST_GROUPS:
        return None
    random = np.random.default_rng(0)
    draws = (random.integers(len(sizes), size=len(sizes)) for _ in range(_RESAMPLES))
    return list(
        np.quantile([sums[each].sum() / sizes[each].sum() for each in draws], TAILS).tolist()
    )


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
