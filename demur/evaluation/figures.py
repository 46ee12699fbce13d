"""The teacher, the model and a plain network on labelled rows, side by side."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import confusion_matrix

from demur.classifier import BayesianClassifier
from demur.data.tables.rows import Rows
from demur.evaluation import metrics, probes
from demur.evaluation.fidelity import fidelity_figures
from demur.evaluation.scores import scores
from demur.model import Model
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import DOUBT, INPUTS, LOGITS, PROBABILITY
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import softmax
from demur_train.parameters import Nodes
from demur_train.progress import Progress, silent

SHARES_ANSWERED = np.linspace(0.05, 1, 20)

_SAMPLED_ROWS = 10_000  # for figures that take thousands of members
_PROBED_ROWS = 2000
_TEACHER_MEMBERS = 200
_DIAGRAM_MEMBERS = 20


class Verdicts(NamedTuple):
    probability: Floats
    doubt: Floats  # one for each row


Judge = Callable[[Floats], Verdicts]


def evaluate_model(
    teacher: BayesianClassifier,
    model: Model,
    rows: Rows,
    progress: Progress = silent,
    *,
    plain: Nodes | None = None,
) -> dict[str, Any]:
    """Figures as JSON values, with None for those that the rows cannot give.

    The teacher doubts by its uncertainty, and the plain network by low confidence. Having no rule
    of their own, they abstain on as many of these rows as the model does.
    """
    graph, evidence = model.graph, model.rule.evidence
    some = rows.features[np.random.default_rng(0).permutation(len(rows))[:_SAMPLED_ROWS]]
    moved = {
        name: move(some[:_PROBED_ROWS], evidence.training, graph.encoding)
        for name, move in (("shifted", probes.shifted), ("out_of_range", probes.out_of_range))
    }
    abstain = graph.run(rows.features).abstain
    judges = _judges(teacher, model, plain)
    figures: dict[str, Any] = {
        "rows": len(rows),
        "majority_share": float(np.bincount(rows.labels).max() / len(rows)),
        "rule": dict([evidence.settings.rule]),
        "rule_covers": model.rule.covers,
        "shares_answered": SHARES_ANSWERED.round(2).tolist(),
    }
    for done, (name, judge) in enumerate(judges.items()):
        progress("Evaluating", done, len(judges) + 1)
        probability, doubt = judge(rows.features)
        if name == "model":
            declined = abstain
            probed = {kind: graph.run(each).abstain for kind, each in moved.items()}
        else:
            cut = np.append(-np.inf, np.sort(doubt))[np.sum(~abstain)]
            declined = doubt > cut
            probed = {kind: judge(each).doubt > cut for kind, each in moved.items() if len(each)}
        answers = graph.choose(probability)
        figures[name] = {
            **scores(probability, answers, rows),
            **_calibration(probability, rows.labels),
            **_abstention(answers, doubt, declined, rows.labels, graph.classes),
            **{f"{kind}_abstain_rate": _mean(probed.get(kind, abstain[:0])) for kind in moved},
        }
    progress("Evaluating", len(judges), len(judges) + 1)
    figures["model"]["guard_rate"] = float(graph.encoding.strays(rows.features).any(axis=1).mean())
    figures["teacher"] |= _members_figures(teacher, rows)
    figures |= fidelity_figures(teacher, model, some)
    progress("Evaluating", len(judges) + 1, len(judges) + 1)
    return figures


def _judges(teacher: BayesianClassifier, model: Model, plain: Nodes | None) -> dict[str, Judge]:
    def by_teacher(features: Floats) -> Verdicts:
        mean, uncertainty = teacher.moments(features, _TEACHER_MEMBERS)
        return Verdicts(mean, uncertainty.max(axis=1))

    def by_model(features: Floats) -> Verdicts:
        probability, doubt = model.graph.values(features, PROBABILITY, DOUBT)
        strays = model.graph.encoding.strays(features).any(axis=1)
        return Verdicts(probability, np.where(strays, np.inf, doubt[:, 0]))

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


def _abstention(
    answers: Integers, doubt: Floats, declined: Flags, labels: Integers, classes: int
) -> dict[str, Any]:
    wrong = answers != labels
    outcomes = np.where(declined, classes, answers)
    return {
        "abstain_rate": _mean(declined),
        "answered_accuracy": _mean(~wrong[~declined]),
        "error_by_share_answered": _listed(
            metrics.error_by_share_answered(doubt, wrong, SHARES_ANSWERED)
        ),
        # A row for each true class; a column for each answer, then one for abstentions.
        "confusion": confusion_matrix(labels, outcomes, labels=range(classes + 1))[:-1].tolist(),
    }


def _members_figures(teacher: BayesianClassifier, rows: Rows) -> dict[str, Any]:
    some = rows.take(np.random.default_rng(0).permutation(len(rows))[:_SAMPLED_ROWS])
    members = teacher.sample_proba(some.features, _DIAGRAM_MEMBERS)
    frequencies = [metrics.reliability(member, some.labels).frequency for member in members]
    aleatoric, epistemic = teacher.entropy_parts(some.features, _TEACHER_MEMBERS)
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
