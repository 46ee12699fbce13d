"""The edges of a fixed-point graph: the numbers that go in, and those that come out."""

from typing import NamedTuple

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat, value_formats
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import DOUBT, LOGITS, SCORES, Graph, Outputs
from demur_runtime.operations import half_sigmoid, softmax


class Decisions(NamedTuple):
    """What a fixed-point format gives: it stops before the softmax and the sigmoid."""

    label: Integers  # rows; the first of the largest logits
    logits: Floats  # rows × classes
    scores: Floats  # rows × classes
    abstain: Flags  # rows

    def outputs(self) -> Outputs:
        probability, uncertainty = softmax(self.logits), half_sigmoid(self.scores)
        return Outputs(probability.astype(np.float32), uncertainty.astype(np.float32), self.abstain)


def reference_decisions(graph: Graph, features: Floats) -> Decisions:
    logits, scores = graph.values(features, LOGITS, SCORES)
    return Decisions(logits.argmax(axis=1), logits, scores, graph.run(features).abstain)


def input_limits(graph: Graph) -> Floats:
    """2 × inputs: the range guard's lower and upper limits, rounded as the inputs are."""
    encoding = graph.encoding
    (limits,) = graph.values(np.stack([encoding.low, encoding.high]), ROUNDED_INPUTS)
    limits[:, len(encoding.numeric) :] = [[0], [1]]  # flags and one-hot slots
    return limits


def input_format(graph: Graph) -> NumberFormat:
    """The format of the input ports, which reaches one step past each of the guard's limits."""
    limits, rounded = input_limits(graph), value_formats(graph)[ROUNDED_INPUTS]
    low, high = limits.min() - rounded.step, limits.max() + rounded.step
    return NumberFormat.spanning(low, high, rounded.fraction)


def grid_threshold(graph: Graph) -> float:
    """A short number on the doubt's grid that splits all doubts as the threshold does."""
    doubt = value_formats(graph)[DOUBT]
    bounded = min(max(float(graph.threshold), doubt.low - doubt.step), doubt.high)
    return bounded // doubt.step * doubt.step
