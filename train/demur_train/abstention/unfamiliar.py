"""Makes a rule on errors or costs decline unfamiliar rows too.

Such a rule trusts the probabilities, which say nothing of rows that are unlike the training data.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import ABSTENTION_SCORE, NOVELTY_SCORE, Graph
from demur_runtime.graph.operations import Largest, Operation
from demur_train.abstention.rule import Rule, values_with
from demur_train.networks.curves import layer

_DECLINED = 0.01  # of ordinary rows: a choice, and a fifth of what the default rule declines
# An unfamiliar row gets the first score, and no threshold exceeds the second. The rules' own scores
# are log-odds of an error at most, so the second is reached only by an answer that is 95% wrong.
# The first is far above it, since rounding to 8 bits refits the weights, which flattens a step.
_UNFAMILIAR_SCORE, _HIGHEST_THRESHOLD = 12.0, 3.0
_STEEPNESS = 10.0  # the score rises within a tenth of a unit of the novelty head's log-odds


class RuleOnFamiliarRows(Rule):
    """Unfamiliar rows abstain whatever the threshold, and held-out rows alone say which they are.

    So a guarantee that is then tested on unseen rows covers the rule as a whole.
    """

    def scoring(self, graph: Graph) -> Sequence[Operation]:
        nodes = self.score_nodes(graph)
        if not graph.has_novelty:
            return nodes
        own = [*nodes[:-1], replace(nodes[-1], name="rule_own")]
        held_out = self.evidence.held_out
        scores, novelty = values_with(graph, own, held_out, "rule_own", NOVELTY_SCORE).T
        limit, lowest = unfamiliar_above(novelty), min(scores.min(), 0) - 1
        rise = [[1, 0], [0, _UNFAMILIAR_SCORE - lowest]]
        return [
            *own,
            layer("rule_familiar", [NOVELTY_SCORE], [-_STEEPNESS], _STEEPNESS * limit + 1, True),
            layer("rule_unfamiliar", ["rule_familiar"], [-1], 1, relu=True),
            layer("rule_either", ["rule_own", "rule_unfamiliar"], rise, [0, lowest]),
            Largest(ABSTENTION_SCORE, ("rule_either",)),
        ]

    def with_threshold(self, graph: Graph) -> Graph:
        graph = super().with_threshold(graph)
        return replace(graph, threshold=min(graph.threshold, highest_threshold(graph)))

    def unfamiliar(self, graph: Graph) -> float:
        return 1 - 2 * _DECLINED  # with room for the rounding of an 8-bit novelty


def highest_threshold(graph: Graph) -> float:
    """A row whose score is above this abstains, whatever threshold the rule finds."""
    return _HIGHEST_THRESHOLD if graph.has_novelty else np.inf


def unfamiliar_above(novelty: Floats) -> float:
    """Few rows show no such quantile, and then only a row beyond them all is unfamiliar."""
    return float(np.quantile(novelty, 1 - _DECLINED, method="higher"))
