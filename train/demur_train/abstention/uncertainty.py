"""Rules on uncertainty alone."""

import math
from collections.abc import Sequence

from demur_runtime.graph import Graph
from demur_runtime.graph.operations import HalfSigmoid, Operation
from demur_train.abstention.rare_classes import sparing_rare_classes
from demur_train.abstention.rule import Rule, threshold_for_share


class AbstainRate(Rule):
    """The most uncertain share of rows abstains."""

    def doubt(self, graph: Graph) -> Sequence[Operation]:
        return sparing_rare_classes(graph, super().doubt(graph), self.evidence, self.limit)

    def threshold(self, graph: Graph) -> float:
        return threshold_for_share(graph, self.evidence.held_out, self.limit)


class UncertaintyLimit(Rule):
    """A row abstains if any class's uncertainty is above the limit."""

    def threshold(self, graph: Graph) -> float:
        return math.log(self.limit / (0.5 - self.limit)) if has_log_scores(graph) else self.limit


def has_log_scores(graph: Graph) -> bool:
    """Whether scores are the logit of twice the uncertainty, and not the uncertainty itself."""
    return any(isinstance(node, HalfSigmoid) for node in graph.nodes)
