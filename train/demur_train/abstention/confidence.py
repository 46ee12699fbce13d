"""A graph's confidence in its answer, from operations that every format has."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import MARGINS, PROBABILITY, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Largest, Operation
from demur_train.abstention.rule import margins_if_absent
from demur_train.networks.curves import bends, layer

_BEHIND = np.array([-5, -2.8, -1.6, -0.7, 0])  # logits behind the runner-up
_MASSES = np.array([1, 1.4, 2, 3, 5, 10])


def low_confidence(graph: Graph) -> tuple[list[Operation], list[str], Floats]:
    """Operations, and weights on their values, that rise as the answer's probability falls."""
    classes = graph.classes
    if member_count(graph):
        return [Largest("rule_top", (PROBABILITY,))], ["rule_top"], np.array([-1.0])
    nodes = margins_if_absent(graph)
    if classes == 2:
        # The log-odds against the answer, which under costs need not be the likelier class.
        shift = np.diff(graph.label_offsets())[0]
        nodes.append(layer("rule_odds", [MARGINS], [[1, -1], [-1, 1], [0, 0]], [-shift, shift]))
        return [*nodes, Largest("rule_top", ("rule_odds",))], ["rule_top"], np.array([-1.0])
    # The log-odds against the answer are the runner-up's margin plus the log of its rivals' mass:
    # the sum of exp(margin - the runner-up's margin). Straight pieces stand for exp and log.
    behind = np.vstack([np.eye(classes), -np.ones(classes)])
    reach = np.repeat(-_BEHIND[:-1], classes)
    nodes.append(
        layer("rule_rivals", [MARGINS], np.tile(behind, len(_BEHIND) - 1), reach, relu=True)
    )
    pieces = bends(_BEHIND, np.append(0, np.exp(_BEHIND[1:])))
    # The top class is no rival, and lies on the last straight piece, so it is taken out again.
    mass = np.concatenate([np.zeros(classes), [pieces.sum()], np.repeat(pieces, classes)])
    masses = np.outer(mass, np.ones(len(_MASSES) - 1))
    nodes.append(layer("rule_mass", [MARGINS, "rule_rivals"], masses, -1 - _MASSES[:-1], relu=True))
    weights = np.concatenate([np.zeros(classes), [1], bends(_MASSES, np.log(_MASSES))])
    return nodes, [MARGINS, "rule_mass"], weights
