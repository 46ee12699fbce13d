"""From flat logits and scores to probabilities, uncertainties and the abstention score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.integer_softmax import PROBABILITIES, softmax_codes
from demur_runtime.graph.operations.base import Operation, Selection
from demur_runtime.graph.operations.elementwise import sigmoid
from demur_runtime.graph.quantization import Addition, Operand, rounding_division
from demur_runtime.stored import stored

# A class this far behind has a probability near 1e-7, so a wider margin says nothing more.
MARGIN_FLOOR = -16.0
LARGEST_EXPONENT = 20.0  # in size; float32 holds the square of such a power


@stored("margins")
@dataclass(frozen=True, eq=False)
class Margins(Operation):
    """Each logit minus the top one, then the runner-up's margin: classes + 1 values, floored."""

    def apply(self, *values: Floats) -> Floats:
        (logits,) = values
        margins = np.maximum(logits - logits.max(axis=-1, keepdims=True), MARGIN_FLOOR)
        runner_up = np.sort(margins, axis=-1)[..., [-2]]
        return np.concatenate([margins, runner_up], axis=-1)

    @property
    def floor_code(self) -> int:
        return int(self.result.codes(MARGIN_FLOOR))

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        """Differences of codes, so the margins keep the scale of the logits."""
        self._require(sources[0].quantization.scale == self.result.scale)
        behind = codes[0] - codes[0].max(axis=-1, keepdims=True)
        margins = np.maximum(behind + self.result.zero_point, self.floor_code)
        return np.concatenate([margins, np.sort(margins, axis=-1)[..., [-2]]], axis=-1)


@stored("anchor", "slope")
@dataclass(frozen=True, eq=False)
class Anchor(Operation):
    """`offset + slope * min(margin, runner-up's margin)` for each class.

    A probability's spread falls off exponentially with that margin, so a head has to learn only
    the offset. One offset may serve all classes.
    """

    slope: float

    def apply(self, *values: Floats) -> Floats:
        offset, margins = values
        if offset.shape[-1] not in (1, margins.shape[-1] - 1) or margins.shape[-1] < 3:
            raise ValueError(f"{self.name}: needs one offset, or one for each class")
        anchored: Floats = offset + self.slope * np.minimum(margins[..., :-1], margins[..., -1:])
        return anchored

    def addition(self, sources: Sequence[Operand]) -> Addition:
        """Of the offset and the smaller margin, whose scale takes up the slope."""
        offsets, margins = (source.quantization for source in sources)
        return Addition.of(offsets, replace(margins, scale=margins.scale * self.slope), self.result)

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        offsets, margins = codes
        smaller = np.minimum(margins[..., :-1], margins[..., -1:])
        return self.addition(sources).apply(offsets, smaller)


@stored("largest")
@dataclass(frozen=True, eq=False)
class Largest(Selection):
    """The largest value of each row, with width 1."""

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        largest: Floats = value.max(axis=-1, keepdims=True)
        return largest


@stored("softmax")
@dataclass(frozen=True, eq=False)
class Softmax(Operation):
    """Logits to probabilities."""

    def apply(self, *values: Floats) -> Floats:
        (logits,) = values
        return softmax(logits)

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        self._require(self.result == PROBABILITIES[sources[0].quantization.bits])
        return softmax_codes(codes[0], sources[0].quantization)


@stored("half_sigmoid")
@dataclass(frozen=True, eq=False)
class HalfSigmoid(Operation):
    """Scores to uncertainties: a probability's standard deviation lies between 0 and 0.5."""

    def apply(self, *values: Floats) -> Floats:
        (scores,) = values
        return half_sigmoid(scores)


@stored("half_clamp")
@dataclass(frozen=True, eq=False)
class HalfClamp(Operation):
    """Scores that estimate uncertainty directly, held between 0 and 0.5."""

    def apply(self, *values: Floats) -> Floats:
        (scores,) = values
        return np.clip(scores, 0.0, 0.5)


@stored("exponential", "channel")
@dataclass(frozen=True, eq=False)
class Exponential(Operation):
    """e to the power of one channel, with width 1: from a regression's score to a deviation."""

    channel: int

    def apply(self, *values: Floats) -> Floats:
        (scores,) = values
        if not 0 <= self.channel < scores.shape[-1]:
            raise ValueError(f"{self.name}: its source has no channel {self.channel}")
        held = scores[..., [self.channel]].clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
        return np.asarray(np.exp(held))


@dataclass(frozen=True, eq=False)
class MemberStatistic(Operation):
    """Takes members × rows × shape, and removes the members' axis."""


@stored("member_mean")
@dataclass(frozen=True, eq=False)
class Mean(MemberStatistic):
    """The mean over members."""

    def apply(self, *values: Floats) -> Floats:
        (members,) = values
        mean: Floats = members.mean(axis=0)
        return mean

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        self._require(sources[0].quantization == self.result)
        return rounding_division(codes[0].sum(axis=0), len(codes[0]))


@stored("member_spread")
@dataclass(frozen=True, eq=False)
class Spread(MemberStatistic):
    """The standard deviation over members, with their number as the divisor."""

    def apply(self, *values: Floats) -> Floats:
        (members,) = values
        spread: Floats = members.std(axis=0)
        return spread

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        """`isqrt(n * sum(x²) - sum(x)²) / n`, rounded."""
        self._require(sources[0].quantization == self.result)
        (members,) = codes
        count = len(members)
        squares = count * np.square(members).sum(axis=0) - np.square(members.sum(axis=0))
        root = np.sqrt(squares).astype(np.int64)
        return rounding_division(root - (root * root > squares), count) + self.result.zero_point


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return np.asarray(powers)


def half_sigmoid(scores: Floats) -> Floats:
    return 0.5 * sigmoid(scores)
