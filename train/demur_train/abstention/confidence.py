"""A graph's confidence in its answer, from operations that every format has."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import PROBABILITY, Graph
from demur_runtime.members import member_count
from demur_runtime.operations import Largest, Operation
from demur_train.abstention.rule import GAPS, gaps_if_absent, layer, values_with

_RIVAL_REACH = (1.0, 2.0, 4.0)  # in logits below the runner-up


def low_confidence(graph: Graph, features: Floats) -> tuple[list[Operation], list[str], Floats]:
    """Operations, and weights on their values, that rise as the answer's probability falls."""
    classes = graph.classes
    if member_count(graph):
        return [Largest("rule_top", (PROBABILITY,))], ["rule_top"], np.array([-1.0])
    nodes = gaps_if_absent(graph)
    if classes == 2:
        # The log-odds against the answer, which under costs need not be the likelier class.
        shift = np.diff(graph.label_offsets())[0]
        nodes.append(layer("rule_odds", [GAPS], [[1, -1], [-1, 1], [0, 0]], [-shift, shift]))
        return [*nodes, Largest("rule_top", ("rule_odds",))], ["rule_top"], np.array([-1.0])
    # With no softmax at hand, the log-odds are the runner-up's gap, plus a fitted amount for each
    # class that is close behind it.
    behind = np.vstack([np.eye(classes), -np.ones(classes)])
    reach = np.repeat(_RIVAL_REACH, classes)
    nodes.append(layer("rule_rivals", [GAPS], np.tile(behind, len(_RIVAL_REACH)), reach, relu=True))
    values = values_with(graph, nodes, features, GAPS, "rule_rivals")
    gaps, rivals = np.split(values, [classes + 1], axis=1)
    odds = np.log(np.exp(np.sort(gaps[:, :-1], axis=1)[:, :-1]).sum(axis=1))
    totals = rivals.reshape(len(rivals), -1, classes).sum(axis=2)
    design = np.column_stack([gaps[:, -1], totals])
    # The runner-up's gap is the answer where there are no rivals, and the rest is a correction.
    centered = design - design.mean(axis=0)
    ridge = 1e-3 * len(design) * np.eye(design.shape[1])
    fitted = np.linalg.solve(centered.T @ centered + ridge, centered.T @ (odds - gaps[:, -1]))
    weights = np.concatenate([np.zeros(classes), [1 + fitted[0]], np.repeat(fitted[1:], classes)])
    return nodes, [GAPS, "rule_rivals"], weights
