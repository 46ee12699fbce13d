"""The operations of a graph. Each `apply` defines what every format must compute.

A value is rows × width, or members × rows × width downstream of a `Dense` that holds
several members. The arithmetic is float64, so that it is exact for a fixed-point graph and
the rounding of a float32 format can be measured against it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats

GAP_FLOOR = -16.0


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """Computes the value `name` from the values named in `sources`."""

    name: str
    sources: tuple[str, ...]

    @abstractmethod
    def apply(self, *values: Floats) -> Floats: ...

    @property
    def macs(self) -> int:
        """Multiply-adds for one row."""
        return 0


@dataclass(frozen=True, eq=False)
class Dense(Operation):
    """A dense layer over its sources, side by side."""

    weights: Floats  # inputs × outputs, or members × inputs × outputs
    bias: Floats  # outputs, or members × outputs
    relu: bool

    def __post_init__(self) -> None:
        shape = self.weights.shape
        if len(shape) not in (2, 3) or self.bias.shape != (*shape[:-2], shape[-1]):
            raise ValueError(f"{self.name}: weights and bias differ in shape")
        if not (np.isfinite(self.weights).all() and np.isfinite(self.bias).all()):
            raise ValueError(f"{self.name}: weights must be finite")

    def apply(self, *values: Floats) -> Floats:
        joined = values[0] if len(values) == 1 else np.concatenate(values, axis=-1)
        total: Floats = joined @ self.weights
        total += self.bias[..., None, :]
        return np.maximum(total, 0.0, out=total) if self.relu else total

    @property
    def macs(self) -> int:
        return self.weights.size


@dataclass(frozen=True, eq=False)
class Gaps(Operation):
    """Each logit minus the top one, then the runner-up's gap: classes + 1 values, floored."""

    def apply(self, *values: Floats) -> Floats:
        (logits,) = values
        gaps = np.maximum(logits - logits.max(axis=-1, keepdims=True), GAP_FLOOR)
        runner_up = np.sort(gaps, axis=-1)[..., [-2]]
        return np.concatenate([gaps, runner_up], axis=-1)


@dataclass(frozen=True, eq=False)
class Anchor(Operation):
    """`offset + slope * min(gap, runner-up's gap)` for each class, from offsets and `Gaps`.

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


@dataclass(frozen=True, eq=False)
class Largest(Operation):
    """The largest value of each row, with width 1."""

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        largest: Floats = value.max(axis=-1, keepdims=True)
        return largest


@dataclass(frozen=True, eq=False)
class Round(Operation):
    """To the nearest multiple of `2 ** -fraction`, ties upwards, saturating at the limits.

    Only fixed-point graphs hold this operation.
    """

    fraction: int
    low: float
    high: float

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        rounded: Floats = np.clip(round_to_grid(value, self.fraction), self.low, self.high)
        return rounded


@dataclass(frozen=True, eq=False)
class Softmax(Operation):
    """Logits to probabilities."""

    def apply(self, *values: Floats) -> Floats:
        (logits,) = values
        return softmax(logits)


@dataclass(frozen=True, eq=False)
class HalfSigmoid(Operation):
    """Scores to uncertainties: a probability's standard deviation lies between 0 and 0.5."""

    def apply(self, *values: Floats) -> Floats:
        (scores,) = values
        return half_sigmoid(scores)


@dataclass(frozen=True, eq=False)
class Mean(Operation):
    """The mean over members."""

    def apply(self, *values: Floats) -> Floats:
        (members,) = values
        mean: Floats = members.mean(axis=-3)
        return mean


@dataclass(frozen=True, eq=False)
class Spread(Operation):
    """The standard deviation over members, with their number as the divisor."""

    def apply(self, *values: Floats) -> Floats:
        (members,) = values
        spread: Floats = members.std(axis=-3)
        return spread


def round_to_grid(values: Floats, fraction: int) -> Floats:
    steps = np.floor(np.ldexp(values.astype(np.float64), fraction) + 0.5)
    return np.asarray(np.ldexp(steps, -fraction))


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return np.asarray(powers)


def half_sigmoid(scores: Floats) -> Floats:
    return np.asarray(0.5 / (1.0 + np.exp(np.minimum(-scores, 80.0))))


OPERATIONS = (Dense, Gaps, Anchor, Largest, Round, Softmax, HalfSigmoid, Mean, Spread)
