"""The teacher, the model and a plain network on labelled rows, side by side."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from demur.data.tables.rows import Rows
from demur.estimators.base import BayesianEstimator
from demur.estimators.classifier import BayesianClassifier
from demur.evaluation import metrics, probes
from demur.evaluation.classification.outcomes import (
    Classified,
    class_errors_by_share_answered,
    positive_class,
)
from demur.evaluation.classification.scores import WeightedCurve, losses_by_row, scores
from demur.evaluation.classification.verdict import against_confidence
from demur.evaluation.evaluation import (
    PROBED_ROWS,
    SAMPLED_ROWS,
    SHARES_ANSWERED,
    TEACHER_MEMBERS,
    Evaluation,
)
from demur.evaluation.fidelity import REFERENCE_MEMBERS, fidelity_figures
from demur.evaluation.intervals import Measure, mean_of, share_of
from demur.model import Model
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, INPUTS, LOGITS, PROBABILITY, Graph
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import Conv, softmax
from demur_train.networks.parameters import Nodes
from demur_train.students.distillation_set import has_noisy_convolutions

_DIAGRAM_MEMBERS = 20
_MACS_FOR_A_FIGURE, _FEWEST_ROWS = 4e10, 300  # a few seconds; fidelity gets six times as many


class Verdicts(NamedTuple):
    probability: Floats
    score: Floats  # for each row; the highest abstain first


Judge = Callable[[Floats], Verdicts]


def figures(given: Evaluation) -> dict[str, Any]:
    """Of each judge: the teacher, the model and the plain network.

    The teacher abstains by its uncertainty, and the plain network by low confidence. Having no rule
    of their own, they do so on as many of these rows as the model does.
    """
    teacher, model, rows, progress = given.teacher, given.model, given.rows, given.progress
    graph, evidence, some = model.graph, model.rule.evidence, given.sample
    probed_rows = _affordable(teacher, PROBED_ROWS, TEACHER_MEMBERS, _FEWEST_ROWS)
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
    abstain = graph.run(rows.features).abstain
    judges = _judges(teacher, model, given.plain, len(rows))
    classes = model.schema.classes
    positive = positive_class(classes, evidence.settings.positive)
    found: dict[str, Any] = {
        "positive": None if positive is None else classes[positive],
        "majority_share": float(np.bincount(rows.labels).max() / len(rows)),
        "against_confidence": against_confidence(graph, rows, odd, given.unknown),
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
            found["subgroups"] = given.in_subgroups(classified.figures_at)
        found[name] = {
            **classified.figures(),
            **_calibration(probability, rows.labels),
            **_error_curves(score, answers != rows.labels, rows.labels, graph.classes),
            **{f"{kind}_abstain_rate": _mean(probed.get(kind, abstain[:0])) for kind in moved},
        }
    progress("Evaluating", len(judges), len(judges) + 1)
    found["model"]["guard_rate"] = float(graph.encoding.declines(rows.features).mean())
    found["teacher"] |= _members_figures(teacher, rows)
    compared_rows = _affordable(teacher, SAMPLED_ROWS, REFERENCE_MEMBERS // 6, _FEWEST_ROWS)
    found |= fidelity_figures(teacher, model, some[:compared_rows])
    progress("Evaluating", len(judges) + 1, len(judges) + 1)
    return found if rows.labelled else _without_labels(found)


def measures(graph: Graph, rows: Rows, units: Integers) -> dict[str, Measure]:
    probability, _, abstain, _ = graph.run(rows.features)
    right = graph.choose(probability) == rows.labels
    found = {
        "abstain_rate": share_of(abstain, units),
        "accuracy": share_of(right, units),
        "answered_accuracy": share_of(right, units, ~abstain),
        "errors_caught": share_of(abstain, units, ~right),
    }
    found |= {name: mean_of(each) for name, each in losses_by_row(probability, rows.labels).items()}
    if graph.classes == 2:
        curve = WeightedCurve(probability[:, 1], rows.labels == 1)
        found["auroc"] = Measure(lambda weights: curve.areas(weights)[0])
    return found


def model_scores(model: Model, rows: Rows) -> dict[str, Any]:
    probability, _, abstain, _ = model.graph.run(rows.features)
    answers = model.graph.choose(probability)
    return _scores(probability, answers, rows) | {
        "abstain_rate": _mean(abstain),
        "answered_accuracy": _mean((answers == rows.labels)[~abstain]),
    }


def teacher_scores(teacher: BayesianClassifier, rows: Rows) -> dict[str, Any]:
    probability, _ = teacher.moments(rows.features, TEACHER_MEMBERS)
    return _scores(probability, probability.argmax(axis=1), rows)


def _scores(probability: Floats, answers: Integers, rows: Rows) -> dict[str, Any]:
    found = scores(probability, answers, rows)
    del found["intervals"]
    return found | {"ece": metrics.expected_calibration_error(probability, rows.labels)}


def _without_labels(found: dict[str, Any]) -> dict[str, Any]:
    """Only what holds whatever the labels are. Every other figure is None."""
    known = ("abstain_rate", "guard_rate", "entropy")
    judges = {
        name: {key: each if key.endswith(known) else None for key, each in found[name].items()}
        for name in ("teacher", "model")
    }
    return found | judges | {"majority_share": None, "subgroups": {}}


def _affordable(teacher: BayesianEstimator, wanted: int, times: int, fewest: int) -> int:
    """Fewer rows or members than `wanted`, where each member runs convolutions of its own."""
    network = teacher.teacher_
    if not has_noisy_convolutions(network):
        return wanted
    return int(np.clip(_MACS_FOR_A_FIGURE / (network.macs * max(times, 1)), fewest, wanted))


def _judges(
    teacher: BayesianEstimator, model: Model, plain: Nodes | None, rows: int
) -> dict[str, Judge]:
    members = _affordable(teacher, TEACHER_MEMBERS, rows, _DIAGRAM_MEMBERS)

    def by_teacher(features: Floats) -> Verdicts:
        mean, uncertainty = teacher.teacher_.moments(teacher.encoding_.inputs(features), members, 0)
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


def _members_figures(teacher: BayesianEstimator, rows: Rows) -> dict[str, Any]:
    count = _affordable(teacher, SAMPLED_ROWS, TEACHER_MEMBERS, _FEWEST_ROWS)
    some = rows.take(np.random.default_rng(0).permutation(len(rows))[:count])
    network, inputs = teacher.teacher_.past_convolutions(teacher.encoding_.inputs(some.features))
    members = network.sample_proba(inputs, _DIAGRAM_MEMBERS, 0)
    frequencies = [metrics.reliability(member, some.labels).frequency for member in members]
    aleatoric, epistemic = network.entropy_parts(inputs, TEACHER_MEMBERS, 0)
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
