"""The rule that bounds the error among answered rows, with confidence, for finite samples.

The abstention score is learnt on held-out rows, which also fix a list of thresholds. Each threshold
is then a hypothesis about other, unseen rows, with an exact binomial test. They are tested in a
fixed order, so the chance of accepting any bad threshold is at most 1 - confidence.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import binom, chi2
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, PROBABILITY, Graph
from demur_runtime.graph.operations import Operation
from demur_train.abstention.confidence import low_confidence
from demur_train.abstention.rule import Evidence, thresholds_between, top_score, values_with
from demur_train.abstention.unfamiliar import RuleOnFamiliarRows, highest_threshold
from demur_train.networks.curves import layer

_THRESHOLDS = 200
_EARLY_START_SHARE = 0.2  # of the allowed chance, for a start at half the likeliest coverage
_CLEAR_GAIN = 0.002  # the significance at which uncertainty joins confidence
COVERED = {
    "groups": "a row of a new group",
    "stretches of time": "later rows, as long as the log does not drift",
}


class ErrorGuarantee(RuleOnFamiliarRows):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        if evidence.held_out_labels is None or evidence.unseen_labels is None:
            raise DemurError("a bound on the error counts errors, so it needs labels; pass y")
        self._labels, self._unseen_labels = evidence.held_out_labels, evidence.unseen_labels
        self._chance, self._units = 1 - evidence.settings.confidence, evidence.units
        needed = rows_needed(self.limit, self._chance)
        self.covers = COVERED.get(evidence.units, "")
        if evidence.few_groups is not None:
            count = len(np.unique(evidence.few_groups))
            self.covers = (
                f"further rows of {count} held-out group{'s' * (count > 1)} only: a new group may "
                f"fare worse, and a bound for one needs {needed:,} unseen groups"
            )
        if (have := len(evidence.unseen)) < needed:
            raise DemurError(
                f"{self._promise} needs at least {needed:,} independent {self._units} that "
                f"training has not seen, and there are {have:,}; {self._remedy(needed)}"
            )

    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        """Low confidence, plus uncertainty where the held-out rows show that it finds errors."""
        rows, score = self.evidence.held_out, top_score(graph, "rule_score")
        nodes, sources, weights = low_confidence(graph)
        values = values_with(graph, [*nodes, score], rows, *sources, score.name)
        wrong = graph.choose(graph.run(rows).probability) != self._labels
        share = _weight_of_second(values[:, :-1] @ weights, values[:, -1], wrong)
        return [
            *nodes,
            score,
            layer(ABSTENTION_SCORE, [*sources, score.name], [*weights, share], 0),
        ]

    def threshold(self, graph: Graph) -> float:
        held_out = _answerable(graph, self.evidence.held_out, self._labels)
        scores, wrong = _answerable(graph, self.evidence.unseen, self._unseen_labels)
        scale = len(self.evidence.unseen) / len(self.evidence.held_out)
        if (groups := self.evidence.few_groups) is not None:
            groups = groups[_passing(graph, self.evidence.unseen)]
        found = certified_threshold(
            *held_out, scores, wrong, self.limit, self._chance, scale, groups
        )
        if found is None:
            raise DemurError(self._refusal(scores, wrong))
        return found

    @property
    def _promise(self) -> str:
        return f"an error of at most {100 * self.limit:g}% with {1 - self._chance:.0%} confidence"

    def _remedy(self, needed: int) -> str:
        have = len(self.evidence.unseen)
        more = f"about {math.ceil(10 * needed / have) / 10:g} times as many" if have else "new"
        least = math.ceil(100 * (1 - self._chance ** (1 / have))) if have else 100
        if 100 * self.limit < least < 50:
            return f"give {more} {self._units}, or allow an error of {least}% or more"
        return f"give {more} {self._units}, or allow more error"

    def _refusal(self, scores: Floats, wrong: Flags) -> str:
        surest = wrong[np.argsort(scores)][: max(1, len(wrong) // 2)]
        error = float(surest.mean()) if len(surest) else 1.0
        cause = (
            f"{self._promise} cannot be shown on {len(self.evidence.unseen):,} unseen "
            f"{self._units}, of which the surest half has {error:.1%} wrong"
        )
        if error >= self.limit:
            return f"{cause}; allow more error, or train a better model"
        needed = max(2 * rows_needed(self.limit, self._chance, error), 2 * len(wrong))
        return f"{cause}; {self._remedy(needed)}"


def rows_needed(limit: float, chance: float, error: float = 0.0) -> int:
    """How many answered rows show that the error is below the limit, if it is `error`."""
    rows = math.ceil(math.log(chance) / math.log1p(-limit))
    while binom.cdf(math.ceil(error * rows), rows, limit) > chance:
        rows = math.ceil(rows * 1.05)
    return rows


def certified_threshold(
    held_out_scores: Floats,
    held_out_wrong: Flags,
    scores: Floats,
    wrong: Flags,
    limit: float,
    chance: float,
    scale: float = 1.0,
    groups: Integers | None = None,
) -> float | None:
    """The highest threshold whose error is shown to be within the limit, or None.

    The held-out rows alone choose what is tested. Each stands for `scale` of the other rows.
    If those come from a few `groups`, they count for less the more the groups differ.
    """
    if len(held_out_scores) == 0:
        return None
    thresholds = thresholds_between(held_out_scores)
    places = np.linspace(len(thresholds) - 1, 0, min(_THRESHOLDS, len(thresholds)))
    thresholds = thresholds[places.round().astype(int)[::-1]]

    # Few rows can prove nothing, so testing starts where success is likeliest.
    rows, errors = _counts(held_out_scores, _smoothed(held_out_scores, held_out_wrong), thresholds)
    rows, errors = rows * scale, errors * scale
    best = int(np.argmax((limit * rows - errors - 0.5) / np.sqrt(np.maximum(rows, 1))))
    enough = 1.2 * rows_needed(limit, chance)
    best = max(best, min(int(np.searchsorted(rows, enough)), len(rows) - 1))
    early_chance = _EARLY_START_SHARE * chance
    early = np.searchsorted(rows, max(rows[best] / 2, 1.2 * rows_needed(limit, early_chance)))
    chances = np.zeros(len(thresholds))
    chances[best] = chance - early_chance
    chances[min(early, best)] += early_chance

    rows, errors = _counts(scores, wrong, thresholds)
    if groups is not None:
        effect = _design_effect(scores, wrong, groups, thresholds)
        rows, errors = np.floor(rows / effect), np.ceil(errors / effect)
    found, level = None, 0.0
    for threshold, p_value, added in zip(
        thresholds, binom.cdf(errors, rows, limit), chances, strict=True
    ):
        level += added
        if level > 0 and p_value <= level:
            found = float(threshold)  # and its chance passes on to the next
        else:
            level = 0.0
    return found


def _counts(scores: Floats, wrong: Flags | Floats, thresholds: Floats) -> tuple[Floats, Floats]:
    """Rows answered and errors among them, at each threshold."""
    order = np.argsort(scores)
    answered = np.searchsorted(scores[order], thresholds, side="right")
    return answered.astype(float), np.append(0.0, np.cumsum(wrong[order]))[answered]


def _design_effect(scores: Floats, wrong: Flags, groups: Integers, thresholds: Floats) -> Floats:
    """At each threshold, the error's variance between groups over its binomial one, at least 1.

    Counts divided by this are the effective ones of Korn and Graubard's interval for surveys.
    """
    each = [_counts(scores[groups == g], wrong[groups == g], thresholds) for g in np.unique(groups)]
    if len(each) < 2:
        return np.ones(len(thresholds))
    rows, errors = np.array(each).transpose(1, 0, 2)  # groups × thresholds
    error = errors.sum(axis=0) / np.maximum(rows.sum(axis=0), 1)
    between = ((errors - error * rows) ** 2).sum(axis=0) * len(each) / (len(each) - 1)
    binomial = rows.sum(axis=0) * error * (1 - error)
    return np.asarray(np.maximum(between / np.maximum(binomial, 1e-9), 1))


def _passing(graph: Graph, features: Floats) -> Flags:
    """The rows that some threshold answers: in range, familiar, and with nothing saturated."""
    familiar = graph.values(features, ABSTENTION_SCORE)[0][:, 0] <= highest_threshold(graph)
    stopped = graph.encoding.declines(features) | graph.saturated(features)
    return np.asarray(familiar & ~stopped)


def _answerable(graph: Graph, features: Floats, labels: Integers) -> tuple[Floats, Flags]:
    """The abstention score and the error of each passing row."""
    passing = _passing(graph, features)
    scores, probability = graph.values(features[passing], ABSTENTION_SCORE, PROBABILITY)
    return scores[:, 0], graph.choose(probability) != labels[passing]


def _fit(values: Floats, wrong: Flags) -> tuple[Floats, Floats]:
    """A logistic model of errors: its weights, and its probability for each row."""
    # Ten times larger values leave a hundredth of the penalty, whose option scikit-learn renamed.
    spread = np.maximum(values.std(axis=0), 1e-9) / 10
    standard = (values - values.mean(axis=0)) / spread
    model = LogisticRegression().fit(standard, wrong)
    return model.coef_[0] / spread, model.predict_proba(standard)[:, 1]


def _smoothed(scores: Floats, wrong: Flags) -> Floats:
    """Each row's chance of error: halfway between a smooth curve and what happened."""
    if wrong.all() or not wrong.any():
        return wrong.astype(float)
    return (_fit(scores[:, None], wrong)[1] + wrong) / 2


def _weight_of_second(first: Floats, second: Floats, wrong: Flags) -> float:
    """The weight of a second sign of error beside the first, or 0 unless it clearly helps."""
    if min(wrong.sum(), (~wrong).sum()) < 20:
        return 0.0
    _, alone = _fit(first[:, None], wrong)
    weights, together = _fit(np.column_stack([first, second]), wrong)
    gain = len(wrong) * (log_loss(wrong, alone) - log_loss(wrong, together))
    clear = chi2.sf(2 * gain, df=1) < _CLEAR_GAIN and weights.min() > 0
    return float(min(weights[1] / weights[0], 10 * first.std() / second.std())) if clear else 0.0
