"""The default rule: a stated share of ordinary rows abstains, by one signal or by all three."""

from collections.abc import Sequence

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import ABSTENTION_SCORE, MARGINS, NEVER, NOVELTY_SCORE, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Largest, Operation
from demur_train.abstention.confidence import low_confidence
from demur_train.abstention.rare_classes import sparing_rare_classes
from demur_train.abstention.rule import (
    Rule,
    margins_if_absent,
    threshold_for_share,
    top_score,
    values_with,
)
from demur_train.networks.curves import bends, layer, upper_quantiles
from demur_train.students.laplace_head import DIRECTIONS

# Of confidence, uncertainty and novelty. Set by trial with a class left out: more weight on novelty
# declines more of that class, and catches fewer ordinary errors.
_WEIGHTS_FOR_TABLES, _WEIGHTS_FOR_SIGNALS = (1.2, 0.6, 1.0), (0.8, 0.4, 1.0)
_WEIGHTS_FOR_TWO_CLASSES = (2.2, 0.7, 1.0)  # of a table, where novelty finds few errors
# The novelty of images says nothing of errors, so confidence counts more. Set by trial on ResNet-8.
_WEIGHTS_FOR_IMAGES = (1.2, 0.4, 1.0)
_WEIGHTS_WITH_LAPLACE = (1.2, 0.1, 1.0)  # for images too. Its uncertainty mostly repeats confidence
# A table's novelty is a distance, whose tail is long. Its term is raised to this power, so that a
# far row is declined however sure the model is.
_DISTANCE_POWER = 1.5
_TAILS = np.array([0.8, 0.3, 0.08, 0.01])  # where each signal's curve is exact


class AbstainRate(Rule):
    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        scoring: Sequence[Operation]
        match self._signal(graph):
            case "uncertainty":
                scoring = [top_score(graph, ABSTENTION_SCORE)]
            case "confidence":
                nodes, sources, weights = low_confidence(graph)
                scoring = [*nodes, layer(ABSTENTION_SCORE, sources, weights, 0)]
            case "novelty":
                scoring = [Largest(ABSTENTION_SCORE, (NOVELTY_SCORE,))]
            case _:
                scoring = self._combined(graph)
        return sparing_rare_classes(graph, scoring, self.evidence, self.limit)

    def threshold(self, graph: Graph) -> float:
        return threshold_for_share(graph, self.evidence.held_out, self.limit)

    def unfamiliar(self, graph: Graph) -> float:
        """With all signals, where novelty alone would decline the row at this rate."""
        return {"novelty": -1.0, "all": 1 - self.limit}.get(self._signal(graph), NEVER)

    def _signal(self, graph: Graph) -> str:
        """A model of format 1 has no novelty, and keeps the rule that it was built with."""
        signal = self.evidence.settings.abstain_on
        return signal if graph.has_novelty or signal == "confidence" else "uncertainty"

    def _combined(self, graph: Graph) -> list[Operation]:
        if member_count(graph) or (graph.classes == 2 and graph.costs is not None):
            nodes, sources, closeness = low_confidence(graph)
        else:  # the runner-up's margin, which needs no further operation
            nodes, sources = margins_if_absent(graph), [MARGINS]
            closeness = np.eye(graph.classes + 1)[-1]
        nodes = [*nodes, top_score(graph, "rule_score")]
        sources = [*sources, "rule_score", NOVELTY_SCORE]
        picks = np.zeros((3, len(closeness) + 2))  # each signal from the sources
        picks[0, :-2], picks[1:, -2:] = closeness, np.eye(2)
        return self._summed(graph, nodes, sources, picks)

    def _summed(
        self, graph: Graph, nodes: Sequence[Operation], sources: Sequence[str], picks: Floats
    ) -> list[Operation]:
        """Fisher's method, weighted: the sum over the signals of `-log(tail)`.

        A signal's tail is the share of held-out rows on which it is higher than on this row.
        """
        signals = picks @ values_with(graph, nodes, self.evidence.held_out, *sources).T
        hinges, starts, slopes = [], [], []
        axes = len(graph.encoding.spatial_shape)
        of_table = _WEIGHTS_FOR_TWO_CLASSES if graph.classes == 2 else _WEIGHTS_FOR_TABLES
        of_image = _WEIGHTS_WITH_LAPLACE if DIRECTIONS in graph.shapes else _WEIGHTS_FOR_IMAGES
        weights = (of_table, _WEIGHTS_FOR_SIGNALS, of_image)[axes]
        powers = 1, 1, 1 if axes else _DISTANCE_POWER
        for pick, signal, weight, power in zip(picks, signals, weights, powers, strict=True):
            knots, tails = upper_quantiles(signal, _TAILS)
            hinges += [pick] * (len(knots) - 1)
            starts += [*knots[:-1]]
            slopes += [*(weight * bends(knots, (-np.log(tails)) ** power))]
        above = layer("rule_above", sources, np.transpose(hinges), -np.array(starts), relu=True)
        return [*nodes, above, layer(ABSTENTION_SCORE, [above.name], slopes, 0)]
