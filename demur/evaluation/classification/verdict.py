"""Sets the abstention rule beside a plain threshold on confidence, which costs nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom

from demur.data.tables.rows import Rows, UnknownClass
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import PROBABILITY, Graph

# These limits are judgements of what a user would call a gain or a loss, and none is measured.
_CLEAR_GAIN = 0.05  # in the share of odd rows that are declined
_MOST_OF_THEM = 0.5
_FEWER_ERRORS = 0.7  # of those that confidence catches
_SIGNIFICANCE = 0.05


def against_confidence(
    graph: Graph, rows: Rows, probes: Mapping[str, Floats], unknown: Sequence[UnknownClass]
) -> dict[str, Any]:
    """What each catches, where confidence declines as many of `rows` as the model does."""
    abstain, (odds, answers) = graph.run(rows.features).abstain, _odds_against(graph, rows.features)
    cut = np.append(-np.inf, np.sort(odds))[np.sum(~abstain)]

    def caught(features: Floats) -> dict[str, Any]:
        return _shares(graph.run(features).abstain, _odds_against(graph, features)[0] > cut)

    wrong = (answers != rows.labels) & rows.labelled
    figures: dict[str, Any] = {
        "errors": _shares(abstain[wrong], odds[wrong] > cut),
        **{kind: caught(features) for kind, features in probes.items()},
        "unknown": [{"class": each.name, **caught(each.features)} for each in unknown],
    }
    figures["catches_fewer_errors"] = _catches_fewer(abstain[wrong], odds[wrong] > cut)
    odd = [figures[kind] for kind in probes if figures[kind]["rows"]]
    return figures | {"verdict": _verdict(odd, figures["unknown"], figures["catches_fewer_errors"])}


def is_missed(caught: Mapping[str, Any]) -> bool:
    """Whether the rule answers most of these odd rows."""
    return bool(caught["rows"] and caught["rule"] < _MOST_OF_THEM)


def _verdict(odd: list[dict[str, Any]], unknown: list[dict[str, Any]], fewer_errors: bool) -> str:
    """Yes if it declines most odd rows at little cost, and no if confidence would do as well."""
    kinds = [*odd, *unknown]
    if not kinds:
        return "no" if fewer_errors else "unclear"
    rule, confidence = np.mean([[each["rule"], each["confidence"]] for each in kinds], axis=0)
    if rule < confidence + _CLEAR_GAIN and (rule < _MOST_OF_THEM or fewer_errors):
        return "no"
    behind = any(each["rule"] < each["confidence"] - _CLEAR_GAIN for each in kinds)
    missed = rule < _MOST_OF_THEM or any(map(is_missed, unknown))
    # One kind that is always caught, such as a stuck sensor, must not hide one that never is.
    blind = any(is_missed(each) and each["rule"] < each["confidence"] + _CLEAR_GAIN for each in odd)
    return "partly" if fewer_errors or behind or missed or blind else "yes"


def _odds_against(graph: Graph, features: Floats) -> tuple[Floats, Any]:
    """Each row's log-odds against its answer, which tell apart answers that are all but sure."""
    (probability,) = graph.values(features, PROBABILITY)
    answers, logs = graph.choose(probability), np.log(probability.clip(1e-300))
    chosen = answers[:, None] == np.arange(graph.classes)
    return np.asarray(logsumexp(logs, axis=1, b=~chosen) - logs[chosen]), answers


def _shares(by_rule: Flags, by_confidence: Flags) -> dict[str, Any]:
    if not len(by_rule):
        return {"rows": 0, "rule": None, "confidence": None}
    shares = {"rule": float(by_rule.mean()), "confidence": float(by_confidence.mean())}
    return {"rows": len(by_rule), **shares}


def _catches_fewer(by_rule: Flags, by_confidence: Flags) -> bool:
    """Much fewer, and beyond chance by McNemar's exact test."""
    only_rule, either = np.sum(by_rule & ~by_confidence), np.sum(by_rule != by_confidence)
    much = by_rule.sum() < _FEWER_ERRORS * by_confidence.sum()
    return bool(much and binom.cdf(only_rule, either, 0.5) < _SIGNIFICANCE)
