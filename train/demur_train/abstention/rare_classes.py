"""Keeps a rule that declines a share of the rows from declining most of a rare class.

Few rows teach a rare class, so all its answers score high, and would fit into that share.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from demur_runtime.arrays import Floats
from demur_runtime.graph import ABSTENTION_SCORE, MARGINS, NOVELTY_SCORE, PROBABILITY, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Largest, Operation
from demur_train.abstention.rule import Evidence, margins_if_absent, output_nodes
from demur_train.abstention.unfamiliar import unfamiliar_above
from demur_train.networks.curves import layer

_CLEAR_LEAD = {MARGINS: 0.5, PROBABILITY: 0.25}  # both are 62% against 38%
_FEWEST_ROWS, _FITTING_ROWS = 750, 50_000
_VALUES_TO_SPEND = 60_000_000  # of the graph on all those rows, which takes about a second


def sparing_rare_classes(
    graph: Graph, scoring: Sequence[Operation], evidence: Evidence, rate: float
) -> Sequence[Operation]:
    """`scoring`, whose last operation is the abstention score, lowered where a rare class leads.

    The new score is the largest, over the classes, of

        score - the class's relief - slope · how far the class is behind the top one

    So the relief counts in full at a clear lead, and not at all at a tie with a common class.
    An unfamiliar row gets no relief, or all that lies beyond a rare class would be answered as it.
    """
    scored = replace(graph, nodes=(*output_nodes(graph), *scoring))
    relief, threshold = _relief(scored, evidence, rate)
    if not relief.any():
        return scoring
    nodes = [*scoring[:-1], replace(scoring[-1], name="rare_score")]
    behind = np.vstack([np.eye(graph.classes), np.zeros(graph.classes)])
    if member_count(graph):
        sources, behind[-1] = [PROBABILITY, "rare_top"], -1
        nodes.append(Largest("rare_top", (PROBABILITY,)))
    else:
        sources = [MARGINS]
        nodes += [] if MARGINS in scored.shapes else margins_if_absent(graph)
    weights = np.vstack([np.ones(graph.classes), behind * relief.max() / _CLEAR_LEAD[sources[0]]])
    sources, bias = ["rare_score", *sources], -relief
    if any(NOVELTY_SCORE in node.sources for node in scoring):
        # One more candidate for the largest, which passes the threshold where rows turn unfamiliar.
        limit = unfamiliar_above(graph.values(evidence.held_out, NOVELTY_SCORE)[0])
        sources, weights = [*sources, NOVELTY_SCORE], block_diag(weights, 1)
        bias = np.append(bias, threshold - limit)
    by_class = layer("rare_scores", sources, weights, bias)
    return [*nodes, by_class, Largest(ABSTENTION_SCORE, (by_class.name,))]


def _relief(graph: Graph, evidence: Evidence, rate: float) -> tuple[Floats, float]:
    """How much higher a threshold on each rare class's answers alone is, and the common one.

    A class is rare if it is the answer for fewer rows than abstain, and for under a tenth as many
    as the most frequent one. Held-out rows hold too few of it, so training rows count too.
    Those score lower than new ones, so somewhat more than `rate` of new answers is declined.
    """
    count = int(np.clip(_VALUES_TO_SPEND // graph.values_in_a_row, _FEWEST_ROWS, _FITTING_ROWS))
    rows = np.concatenate([evidence.held_out[:count], evidence.training[:count]])
    probability, scores = graph.values(rows, PROBABILITY, ABSTENTION_SCORE)
    answers, relief = probability.argmax(axis=1), np.zeros(graph.classes)
    counts = np.bincount(answers, minlength=graph.classes)
    threshold = np.quantile(scores, 1 - rate)
    for rare in np.flatnonzero((counts > 0) & (counts < min(rate * len(rows), counts.max() / 10))):
        relief[rare] = max(np.quantile(scores[answers == rare], 1 - rate) - threshold, 0)
    return relief, float(threshold)
