"""The rule that takes the cheapest action."""

from collections.abc import Sequence

import numpy as np

from demur_runtime.graph import ABSTENTION_SCORE, MARGINS, PROBABILITY, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Largest, Operation
from demur_train.abstention.rule import margins_if_absent
from demur_train.abstention.unfamiliar import RuleOnFamiliarRows
from demur_train.networks.curves import layer


class CheapestAction(RuleOnFamiliarRows):
    """A row abstains if each answer's expected cost is above the cost of abstaining."""

    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        costs = 1 - np.eye(graph.classes) if self.costs is None else self.costs
        nodes: list[Operation]
        if graph.classes == 2 and not member_count(graph):
            # Each answer is the cheaper beyond some log-odds, so no format needs a softmax.
            worth = np.clip(self.limit / costs.max(axis=1), 1e-6, 1 - 1e-9)
            weights = [[-1, 1], [1, -1], [0, 0]]
            savings = layer("rule_savings", [MARGINS], weights, np.log(worth / (1 - worth)))
            nodes = [*margins_if_absent(graph), savings]
        else:
            nodes = [layer("rule_savings", [PROBABILITY], -costs / self.limit, 1)]
        best = Largest("rule_best_saving", ("rule_savings",))
        return [*nodes, best, layer(ABSTENTION_SCORE, [best.name], [-1], 0)]

    def threshold(self, graph: Graph) -> float:
        return 0.0
