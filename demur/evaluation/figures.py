"""The teacher, the model and a plain network on labelled rows, side by side."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.data.tables.rows import Rows, UnknownClass
from demur.data.tables.subgroups import Subgroups
from demur.estimators.classifier import BayesianClassifier
from demur.evaluation import metrics, probes
from demur.evaluation.classification import (
    Classified,
    class_errors_by_share_answered,
    positive_class,
)
from demur.evaluation.fidelity import REFERENCE_MEMBERS, fidelity_figures
from demur.evaluation.intervals import row_counts
from demur.evaluation.verdict import against_confidence, rough_rate
from demur.model import Model
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, INPUTS, LOGITS, PROBABILITY
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import Conv, softmax
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress, silent
from demur_train.students.distillation_set import has_noisy_convolutions

SHARES_ANSWERED = np.linspace(0.05, 1, 20)

_SAMPLED_ROWS = 10_000  # for figures that take thousands of members
_PROBED_ROWS = 2000
_TEACHER_MEMBERS = 200
_DIAGRAM_MEMBERS = 20
_MACS_FOR_A_FIGURE, _FEWEST_ROWS = 4e10, 300  # a few seconds; fidelity gets six times as many


class Verdicts(NamedTuple):
    probability: Floats
    score: Floats  # for each row; the highest abstain first


Judge = Callable[[Floats], Verdicts]


def evaluate_model(
    teacher: BayesianClassifier,
    model: Model,
    rows: Rows,
    progress: Progress = silent,
    *,
    plain: Nodes | None = None,
    by: Sequence[Subgroups] = (),
    unknown: Sequence[UnknownClass] = (),
) -> dict[str, Any]:
    """Figures as JSON values, with None for those that the rows cannot give.

    The teacher abstains by its uncertainty, and the plain network by low confidence. Having no rule
    of their own, they do so on as many of these rows as the model does.
    """
    graph, evidence = model.graph, model.rule.evidence
    some = rows.features[np.random.default_rng(0).permutation(len(rows))[:_SAMPLED_ROWS]]
    probed_rows = _affordable(teacher, _PROBED_ROWS, _TEACHER_MEMBERS, _FEWEST_ROWS)
    if any(isinstance(node, Conv) for node in graph.nodes):
        probed_rows = min(probed_rows, _FEWEST_ROWS)  # each passes the network several times
    moved = {
        name: move(some[:probed_rows], evidence.training, graph.encoding)
        for name, move in (("shifted", probes.shifted), ("out_of_range", probes.out_of_range))
    }
    odd = {
        # Where all columns are categories or codes, shifting changes nothing.
        "shifted": moved["shifted"][: 0 if graph.encoding.whole.all() else None],
        "faulty": probes.faulty(some[:probed_rows], evidence.training, graph.encoding),
    }
    abstain, (rule, limit) = graph.run(rows.features).abstain, evidence.settings.rule
    judges = _judges(teacher, model, plain, len(rows))
    classes = model.schema.classes
    positive = positive_class(classes, evidence.settings.positive)
    figures: dict[str, Any] = {
        **row_counts(rows),
        "positive": None if positive is None else classes[positive],
        "majority_share": float(np.bincount(rows.labels).max() / len(rows)),
        "rule": {rule: limit},
        "rule_covers": model.rule.covers,
        "against_confidence": against_confidence(graph, rows, odd, unknown),
        "rough_rate": rough_rate(limit, len(evidence.held_out)) if rule == "abstain_rate" else None,
        "shares_answered": SHARES_ANSWERED.round(2).tolist(),
    }
    for done, (name, judge) in enumerate(judges.items()):
        progress("Evaluating", done, len(judges) + 1)
        probability, score = judge(rows.features)
        if name == "model":
            declined = abstain
            probed = {kind: graph.run(each).abstain for kind, each in moved.items()}
        else:
            cut = np.append(-np.inf, np.sort(score))[np.sum(~abstain)]
            declined = score > cut
            probed = {kind: judge(each).score > cut for kind, each in moved.items() if len(each)}
        answers = graph.choose(probability)
        classified = Classified(rows, probability, answers, declined, classes, positive)
        if name == "model":
            figures["subgroups"] = {each.column: classified.subgroup_figures(each) for each in by}
        figures[name] = {
            **classified.figures(),
            **_calibration(probability, rows.labels),
            **_error_curves(score, answers != rows.labels, rows.labels, graph.classes),
            **{f"{kind}_abstain_rate": _mean(probed.get(kind, abstain[:0])) for kind in moved},
        }
    progress("Evaluating", len(judges), len(judges) + 1)
    figures["model"]["guard_rate"] = float(graph.encoding.declines(rows.features).mean())
    figures["teacher"] |= _members_figures(teacher, rows)
    compared_rows = _affordable(teacher, _SAMPLED_ROWS, REFERENCE_MEMBERS // 6, _FEWEST_ROWS)
    figures |= fidelity_figures(teacher, model, some[:compared_rows])
    progress("Evaluating", len(judges) + 1, len(judges) + 1)
    return figures if rows.labelled else _without_labels(figures)


def _without_labels(figures: dict[str, Any]) -> dict[str, Any]:
    """Only what holds whatever the labels are. Every other figure is None."""
    known = ("abstain_rate", "guard_rate", "entropy")
    judges = {
        name: {key: each if key.endswith(known) else None for key, each in figures[name].items()}
        for name in ("teacher", "model")
    }
    return figures | judges | {"majority_share": None, "subgroups": {}}


def _affordable(teacher: BayesianClassifier, wanted: int, times: int, fewest: int) -> int:
    """Fewer rows or members than `wanted`, where each member runs convolutions of its own."""
    network = teacher.teacher_
    if not has_noisy_convolutions(network):
        return wanted
    return int(np.clip(_MACS_FOR_A_FIGURE / (network.macs * max(times, 1)), fewest, wanted))


def _judges(
    teacher: BayesianClassifier, model: Model, plain: Nodes | None, rows: int
) -> dict[str, Judge]:
    members = _affordable(teacher, _TEACHER_MEMBERS, rows, _DIAGRAM_MEMBERS)

    def by_teacher(features: Floats) -> Verdicts:
        mean, uncertainty = teacher.moments(features, members)
        return Verdicts(mean, uncertainty.max(axis=1))

    def by_model(features: Floats) -> Verdicts:
        probability, score = model.graph.values(features, PROBABILITY, ABSTENTION_SCORE)
        guarded = model.graph.encoding.declines(features)
        return Verdicts(probability, np.where(guarded, np.inf, score[:, 0]))

    if plain is None:
        return {"teacher": by_teacher, "model": by_model}

    def by_plain(features: Floats) -> Verdicts:
        logits = forward(plain, {INPUTS: teacher.encoding_.inputs(features)})[LOGITS]
        probability = softmax(logits.astype(np.float64))
        return Verdicts(probability, 1 - probability.max(axis=1))

    return {"teacher": by_teacher, "model": by_model, "plain": by_plain}


def _calibration(probability: Floats, labels: Integers) -> dict[str, Any]:
    bins = metrics.reliability(probability, labels)
    return {
        "ece": metrics.expected_calibration_error(probability, labels),
        "ace": metrics.adaptive_calibration_error(probability, labels),
        "reliability": {name: _listed(values) for name, values in bins._asdict().items()},
    }


def _error_curves(score: Floats, wrong: Flags, labels: Integers, classes: int) -> dict[str, Any]:
    of_all = metrics.error_by_share_answered(score, wrong, SHARES_ANSWERED)
    each = class_errors_by_share_answered(score, wrong, labels, classes, SHARES_ANSWERED)
    return {
        "error_by_share_answered": _listed(of_all),
        "class_errors_by_share_answered": [*map(_listed, each)],
    }


def _members_figures(teacher: BayesianClassifier, rows: Rows) -> dict[str, Any]:
    count = _affordable(teacher, _SAMPLED_ROWS, _TEACHER_MEMBERS, _FEWEST_ROWS)
    some = rows.take(np.random.default_rng(0).permutation(len(rows))[:count])
    network, inputs = teacher.teacher_.past_convolutions(teacher.encoding_.inputs(some.features))
    members = network.sample_proba(inputs, _DIAGRAM_MEMBERS, 0)
    frequencies = [metrics.reliability(member, some.labels).frequency for member in members]
    aleatoric, epistemic = network.entropy_parts(inputs, _TEACHER_MEMBERS, 0)
    return {
        "members_reliability": {
            "lowest": _listed(np.fmin.reduce(frequencies)),
            "highest": _listed(np.fmax.reduce(frequencies)),
        },
        "aleatoric_entropy": float(aleatoric.mean()),
        "epistemic_entropy": float(epistemic.mean()),
    }


def _mean(flags: Flags) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _listed(values: Any) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 6) for value in values.tolist()]
