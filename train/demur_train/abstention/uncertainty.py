"""The rule with a fixed limit on uncertainty."""

import math

from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.operations import HalfSigmoid
from demur_train.abstention.rule import Evidence, Rule


class UncertaintyLimit(Rule):
    """A row abstains if any class's uncertainty is above the limit."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        if self.limit >= 0.5:
            raise DemurError(
                f"--max-uncertainty {self.limit:g}: a probability's uncertainty is less than 0.5; "
                "pass a lower limit"
            )

    def threshold(self, graph: Graph) -> float:
        return math.log(self.limit / (0.5 - self.limit)) if has_log_scores(graph) else self.limit


def has_log_scores(graph: Graph) -> bool:
    """Whether scores are the logit of twice the uncertainty, and not the uncertainty itself."""
    return any(isinstance(node, HalfSigmoid) for node in graph.nodes)
