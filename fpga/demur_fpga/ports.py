"""The edges of a fixed-point graph: the numbers that go in, and those that come out."""

import math
from typing import NamedTuple

import numpy as np

from demur_fpga.number_format import NumberFormat, Range, chip_values, input_range, value_formats
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, Graph, Outputs
from demur_runtime.graph.operations import Round, round_to_fraction

ROUNDED_INPUTS = "rounded_inputs"
LARGEST_INPUT = 2.0**20  # one wild column must not widen every port without end


class Decisions(NamedTuple):
    """What a fixed-point format gives: it stops before the softmax and the sigmoid."""

    label: Integers  # rows; the first largest of the logits plus `fixed_label_offsets`
    logits: Floats  # rows × classes
    scores: Floats  # rows × classes
    abstain: Flags  # rows
    novelty: Floats  # rows × 1, or rows × 0 for a model without it

    def outputs(self, graph: Graph) -> Outputs:
        """The answer, after the steps that `graph` leaves to whoever reads the ports."""
        novelty = self.novelty[:, 0].astype(np.float32) if graph.has_novelty else None
        return Outputs(*graph.answer_from(self.logits, self.scores), self.abstain, novelty)


def fixed_label_offsets(graph: Graph) -> Floats:
    """What the costs of mistakes add to the logits before the largest is chosen."""
    return round_to_fraction(graph.label_offsets(), value_formats(graph)[LOGITS].fraction)


def reference_decisions(graph: Graph, features: Floats) -> Decisions:
    logits, scores, _, *novelty = graph.values(features, *chip_values(graph))
    label = (logits + fixed_label_offsets(graph)).argmax(axis=1)
    return Decisions(
        label, logits, scores, graph.run(features).abstain, *novelty or [logits[:, :0]]
    )


def guard_range(graph: Graph) -> Range:
    """For each input or channel, its step, and the range guard's limits rounded to that."""
    (rounding,) = (n for n in graph.nodes if isinstance(n, Round) and n.name == ROUNDED_INPUTS)
    low, high, finest = input_range(graph)
    fraction = np.minimum(finest, rounding.fraction)
    limits = np.clip([low, high], -2 * LARGEST_INPUT, 2 * LARGEST_INPUT)
    low, high = round_to_fraction(limits, fraction)
    return Range(low, high, fraction)


def input_format(graph: Graph) -> NumberFormat:
    """The format of the input ports, which reaches one step past each of the guard's limits."""
    low, high, fraction = guard_range(graph)
    step = np.ldexp(1.0, -fraction)
    return Range(low - step, high + step, fraction).format


def input_count(graph: Graph) -> int:
    return math.prod(graph.encoding.input_shape)


def input_ports(graph: Graph, features: Floats) -> tuple[Floats, Flags]:
    """The ports `encoded` and `stray`. A number past a limit goes one step past it."""
    encoding, (low, high, fraction) = graph.encoding, guard_range(graph)
    encoded = round_to_fraction(encoding.inputs(features), fraction).clip(low, high)
    shaped = features.reshape(len(features), *encoding.feature_shape)
    beyond = (shaped > encoding.high).astype(int) - (shaped < encoding.low)
    beyond[np.isin(shaped, np.array(encoding.marks, np.float32))] = 0  # missing, not out of range
    beyond *= encoding.categories == 0
    numbers = slice(len(encoding.numeric))
    encoded[..., numbers] += np.ldexp(beyond[..., encoding.numeric], -fraction[numbers])
    outside = encoding.values_out_of_range(features) & (beyond == 0)
    stray = outside.reshape(len(features), encoding.size).any(axis=1)
    stray |= encoding.pinned(features).any(axis=1)
    return encoded.reshape(len(features), input_count(graph)), np.asarray(stray)


def fixed_threshold(graph: Graph) -> float:
    """The number in the abstention score's format that splits scores as the threshold does."""
    score = value_formats(graph)[ABSTENTION_SCORE]
    bounded = min(max(float(graph.threshold), score.low - score.step), score.high)
    return bounded // score.step * score.step
