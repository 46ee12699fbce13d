"""The rule that abstains when too many members fall on the other side of the decision threshold."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from demur_runtime.arrays import Flags, Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, MARGINS, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Dense, Largest, Mean, Operation
from demur_train.abstention.rule import (
    Evidence,
    Rule,
    margins_if_absent,
    threshold_for_share,
    top_score,
    values_with,
)
from demur_train.abstention.uncertainty import has_log_scores
from demur_train.networks.curves import bends, layer

_DISTANCES = np.array([0.02, 0.1, 0.3, 0.7, 1.4, 2.5, 4, 6, 9])  # from the threshold, in log-odds
_LEVELS = np.geomspace(1e-3, 0.5, 8)  # of uncertainty
_FITTING_ROWS = 20_000
_VOTE_SLOPE = 2.0**14  # a vote turns from 0 to 1 within so small a step of log-odds


class Disagreement(Rule):
    """Sampled members count their votes. A distilled model estimates how the vote would go."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        if len(evidence.classes) != 2:
            raise DemurError(
                f"--max-dissent needs two classes, and there are {len(evidence.classes)}; "
                "choose another rule"
            )

    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        return _counted(graph) if member_count(graph) else self._estimated(graph)

    def threshold(self, graph: Graph) -> float:
        if members := member_count(graph):
            return (self._allowed(members) + 0.5) / members
        rows = self.evidence.held_out[:_FITTING_ROWS]
        return threshold_for_share(graph, rows, float(self._split_vote(graph, rows).mean()))

    def for_rounded(self, exact: Graph, rounded: Graph) -> Graph:
        """The teacher cannot vote on rescaled inputs, so the share is that of `exact`."""
        if member_count(exact):
            return self.with_threshold(rounded)
        rows = self.evidence.held_out[:_FITTING_ROWS]
        share = float(np.mean(exact.values(rows, ABSTENTION_SCORE)[0] > exact.threshold))
        return replace(rounded, threshold=threshold_for_share(rounded, rows, share))

    def _allowed(self, members: int) -> int:
        return math.floor(self.limit * members + 1e-9)

    def _split_vote(self, graph: Graph, features: Floats) -> Flags:
        teacher = self.evidence.teacher()
        members = self.evidence.settings.dissent_members
        members = min(members, teacher.size or members)
        samples = teacher.sample_proba(graph.encoding.inputs(features), members, seed=0)
        votes = graph.choose(samples).sum(axis=0)
        return np.asarray(np.minimum(votes, members - votes) > self._allowed(members))

    def _estimated(self, graph: Graph) -> list[Operation]:
        """The log of the members' spread in log-odds, over their distance from the threshold.

        That spread is about `uncertainty / (p (1 - p))`. A fit to the real votes then corrects
        for members that do not lie normally. Straight pieces stand for each curve.
        """
        center = _center(graph)
        sides = np.repeat([1.0, -1.0], len(_DISTANCES))
        knots = np.tile(np.append(0, _DISTANCES[:-1]), 2)
        weights = np.vstack([-sides, sides, 0 * sides])
        nodes = [*margins_if_absent(graph), top_score(graph, "rule_score")]
        nodes.append(layer("rule_distance", [MARGINS], weights, -sides * center - knots, relu=True))
        distances = np.append(0, _DISTANCES)
        away = []
        for side in (1, -1):
            p = expit(center + side * distances)
            away.append(bends(distances, np.log(p * (1 - p) * np.maximum(distances, 0.01))))
        if has_log_scores(graph):
            # A score is the logit of twice the uncertainty, and nearly its log where that is small.
            levels = np.array([-20.0, -3, -1, 1, 3])
            logs = np.log(expit(levels))
        else:
            levels, logs = _LEVELS, np.log(_LEVELS)
        ones = np.ones((1, len(levels) - 1))
        nodes.append(layer("rule_level", ["rule_score"], ones, -levels[:-1], relu=True))

        # Columns: the spread, the distance on each side, and that distance unbent.
        count = len(_DISTANCES)
        parts = np.zeros((2 * count + len(levels) - 1, 5))
        parts[2 * count :, 0] = bends(levels, logs)
        parts[:count, 1], parts[count : 2 * count, 2] = -away[0], -away[1]
        parts[0, 3] = parts[count, 4] = 1
        sources = ["rule_distance", "rule_level"]
        rows = self.evidence.training[:_FITTING_ROWS]
        split = self._split_vote(graph, rows)
        mix = np.array([1.0, 1, 1, 0, 0])
        if min(split.sum(), (~split).sum()) >= 100:
            values = values_with(graph, nodes, rows, *sources) @ parts
            mix = LogisticRegression(max_iter=1000).fit(values, split).coef_[0]
        # Slopes of at most 1 keep float32's rounding as small in the score as in the logits.
        return [
            *nodes,
            layer(ABSTENTION_SCORE, sources, parts @ mix / np.abs(parts @ mix).max(), 0),
        ]


def _center(graph: Graph) -> float:
    """The decision threshold, as the log-odds of the second class."""
    return float(-np.diff(graph.label_offsets())[0])


def _counted(graph: Graph) -> list[Operation]:
    """The share of members in the minority."""
    members = member_count(graph)

    def for_each_member(node: Dense) -> Dense:
        weights, bias = (np.stack([each] * members) for each in (node.weights, node.bias))
        return replace(node, weights=weights, bias=bias, members=len(weights))

    short = layer("rule_short", [LOGITS], [1, -1], _center(graph), relu=True)
    vote = layer("rule_vote", [short.name], [-_VOTE_SLOPE], 1, relu=True)
    return [
        for_each_member(short),
        for_each_member(vote),
        Mean("rule_share", (vote.name,)),
        layer("rule_shares", ["rule_share"], [[1, -1]], [0, 1]),
        Largest("rule_majority", ("rule_shares",)),
        layer(ABSTENTION_SCORE, ["rule_majority"], [-1], 1),
    ]
