"""From flat logits and scores to probabilities, uncertainties and the abstention score."""

from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations.base import Operation
from demur_runtime.graph.operations.elementwise import sigmoid
from demur_runtime.stored import stored

# A class this far behind has a probability near 1e-7, so a wider margin says nothing more.
MARGIN_FLOOR = -16.0


@stored("margins")
@dataclass(frozen=True, eq=False)
class Margins(Operation):
    """Each logit minus the top one, then the runner-up's gap: classes + 1 values, floored."""

    def apply(self, *values: Floats) -> Floats:
        (logits,) = values
        gaps = np.maximum(logits - logits.max(axis=-1, keepdims=True), MARGIN_FLOOR)
        runner_up = np.sort(gaps, axis=-1)[..., [-2]]
        return np.concatenate([gaps, runner_up], axis=-1)


@stored("anchor", "slope")
@dataclass(frozen=True, eq=False)
class Anchor(Operation):
    """`offset + slope * min(gap, runner-up's gap)` for each class, from offsets and `Margins`.

    A probability's spread falls off exponentially with that gap, so a head has to learn only
    the offset. One offset may serve all classes.
    """

    slope: float

    def apply(self, *values: Floats) -> Floats:
        offset, gaps = values
        if offset.shape[-1] not in (1, gaps.shape[-1] - 1) or gaps.shape[-1] < 3:
            raise ValueError(f"{self.name}: needs one offset, or one for each class")
        anchored: Floats = offset + self.slope * np.minimum(gaps[..., :-1], gaps[..., -1:])
        return anchored


@stored("largest")
@dataclass(frozen=True, eq=False)
class Largest(Operation):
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


@stored("member_spread")
@dataclass(frozen=True, eq=False)
class Spread(MemberStatistic):
    """The standard deviation over members, with their number as the divisor."""

    def apply(self, *values: Floats) -> Floats:
        (members,) = values
        spread: Floats = members.std(axis=0)
        return spread


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return np.asarray(powers)


def half_sigmoid(scores: Floats) -> Floats:
    return 0.5 * sigmoid(scores)
