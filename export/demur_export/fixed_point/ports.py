"""The edges of a fixed-point graph: the numbers that go in, and those that come out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat, value_formats
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_export.job import Outline, UnsuitedError
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import (
    DOUBT,
    LOGITS,
    SCORES,
    UNCERTAINTY,
    Graph,
    Outputs,
    costs_need_probabilities,
)
from demur_runtime.graph.operations import HalfClamp, round_to_grid, softmax


class Decisions(NamedTuple):
    """What a fixed-point format gives: it stops before the softmax and the sigmoid."""

    label: Integers  # rows; the first largest of the logits plus `grid_label_offsets`
    logits: Floats  # rows × classes
    scores: Floats  # rows × classes
    abstain: Flags  # rows

    def outputs(self, graph: Graph) -> Outputs:
        """The answer, after the steps that `graph` leaves to whoever reads the ports."""
        (last,) = (node for node in graph.nodes if node.name == UNCERTAINTY)
        probability, uncertainty = softmax(self.logits), last.apply(self.scores)
        return Outputs(probability.astype(np.float32), uncertainty.astype(np.float32), self.abstain)


def require_decisions_on_logits(outline: Outline) -> None:
    if costs_need_probabilities(outline.costs):
        raise UnsuitedError(
            "costs that depend on the wrong answer need probabilities, which integer and FPGA "
            "formats lack; give one cost for missing each class, or export float formats only"
        )
    if outline.counts_votes:
        raise UnsuitedError(
            "a rule that counts the members' votes has no fixed-point form; export the "
            "distilled model, or the members to a float format"
        )


def scores_are_uncertainty(graph: Graph) -> bool:
    """Whether a score needs only holding between 0 and 0.5, and no sigmoid."""
    return any(isinstance(node, HalfClamp) for node in graph.nodes)


def grid_label_offsets(graph: Graph) -> Floats:
    """What the costs of mistakes add to the logits before the largest is chosen."""
    return round_to_grid(graph.label_offsets(), value_formats(graph)[LOGITS].fraction)


def reference_decisions(graph: Graph, features: Floats) -> Decisions:
    logits, scores = graph.values(features, LOGITS, SCORES)
    label = (logits + grid_label_offsets(graph)).argmax(axis=1)
    return Decisions(label, logits, scores, graph.run(features).abstain)


def input_limits(graph: Graph) -> Floats:
    """2 × inputs: the range guard's lower and upper limits, rounded as the inputs are."""
    encoding = graph.encoding
    unmarked = replace(graph, encoding=replace(encoding, marks=()))  # a limit may equal a mark
    (limits,) = unmarked.values(np.stack([encoding.low, encoding.high]), ROUNDED_INPUTS)
    limits[:, len(encoding.numeric) :] = [[0], [1]]  # flags and one-hot slots
    return limits


def input_format(graph: Graph) -> NumberFormat:
    """The format of the input ports, which reaches one step past each of the guard's limits."""
    limits, rounded = input_limits(graph), value_formats(graph)[ROUNDED_INPUTS]
    low, high = limits.min() - rounded.step, limits.max() + rounded.step
    return NumberFormat.spanning(low, high, rounded.fraction)


def input_ports(graph: Graph, features: Floats) -> tuple[Floats, Flags]:
    """The ports `encoded` and `stray`. A number past a limit goes one step past it."""
    encoding, numeric = graph.encoding, graph.encoding.numeric
    (encoded,) = graph.values(features, ROUNDED_INPUTS)
    beyond = (features > encoding.high).astype(int) - (features < encoding.low)
    beyond[np.isin(features, np.array(encoding.marks, np.float32))] = 0  # missing, not out of range
    encoded[:, : len(numeric)] += beyond[:, numeric] * input_format(graph).step
    strays = encoding.strays(features)
    strays[:, numeric] &= beyond[:, numeric] == 0
    return encoded, np.asarray(strays.any(axis=1))


def grid_threshold(graph: Graph) -> float:
    """A short number on the doubt's grid that splits all doubts as the threshold does."""
    doubt = value_formats(graph)[DOUBT]
    bounded = min(max(float(graph.threshold), doubt.low - doubt.step), doubt.high)
    return bounded // doubt.step * doubt.step
