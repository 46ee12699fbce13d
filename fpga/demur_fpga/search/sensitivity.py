"""How much each output of a float graph suffers from a small error in each of its values."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, Graph
from demur_runtime.graph.forward import downstream_of, forward

_NUDGE = 0.01  # of a value's root mean square; about the error of a rounding
_WORK = 2e9  # multiply-adds of all passes; beyond that, channels are nudged in groups

# From an output's name, its changed values and its exact ones, to the loss on each row.
Loss = Callable[[str, Floats, Floats], Floats]


def sensitivities(
    graph: Graph, exact: Mapping[str, Floats], names: Iterable[str], outputs: list[str], loss: Loss
) -> dict[str, Floats]:
    """For each named value, outputs × rows × channels: the loss for a squared error of 1.

    This is the diagonal of the Gauss-Newton matrix, by finite differences. Errors at several
    positions or in several members get random signs, so that their losses add up.
    """
    random, found = np.random.default_rng(0), {}
    names, rows = list(names), len(exact[INPUTS])
    passes = _WORK / rows / len(names) / (graph.macs_for(*outputs) + 10 * graph.values_in_a_row)
    for name in names:
        later = downstream_of(graph.nodes, name)
        earlier = [node for node in graph.nodes if node not in later]
        value, channels = exact[name], graph.shapes[name][-1]
        size = _NUDGE * math.sqrt(np.square(value).mean()) + 1e-9
        nudges = np.where(random.random(value.shape) < 0.5, -size, size)
        found[name] = np.zeros((len(outputs), rows, channels), np.float32)
        for group in np.array_split(np.arange(channels), min(math.ceil(4 * passes), channels)):
            nudged = value.copy()
            nudged[..., group] += nudges[..., group]
            values = forward(later, {**exact, name: nudged}, earlier)
            losses = np.array([loss(each, values[each], exact[each]) for each in outputs])
            found[name][..., group] = losses[..., None] / (len(group) * size**2)
    return found
