"""The operations of a graph. Each `apply` defines what every format must compute.

A value is rows × width, or members × rows × width downstream of a `Dense` that holds
several members. The arithmetic is float64, so that it is exact for a fixed-point graph and
the rounding of a float32 format can be measured against it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur_runtime.arrays import Floats, Integers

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
class Trees(Operation):
    """The sum of decision trees over its sources, side by side and rounded to float32.

    The nodes of all trees share the arrays. A row goes to `left` if its input `feature` is below
    `threshold`, and else to `left + 1`. A leaf is its own `left`.
    """

    roots: Integers  # trees
    first_output: Integers  # trees: where a tree's leaf values are added
    feature: Integers  # nodes
    threshold: Floats  # nodes, float32
    left: Integers  # nodes; children come after their parent
    values: Floats  # nodes × the outputs of one tree
    bias: Floats  # outputs

    def __post_init__(self) -> None:
        nodes, places = len(self.left), np.arange(len(self.left))
        last_output = len(self.bias) - self.values.shape[-1]
        if not (
            self.feature.shape == self.threshold.shape == self.values.shape[:-1] == (nodes,)
            and self.roots.shape == self.first_output.shape == (len(self.roots),)
            and self.bias.ndim == 1
            and ((self.left == places) | ((self.left > places) & (self.left < nodes - 1))).all()
            and 0 <= self.roots.min() <= self.roots.max() < nodes
            and 0 <= self.first_output.min() <= self.first_output.max() <= last_output
            and self.feature.min() >= 0
            and all(np.isfinite(each).all() for each in (self.threshold, self.values, self.bias))
        ):
            raise ValueError(f"{self.name}: the trees are malformed")

    @cached_property
    def depth(self) -> int:
        """The most splits between a root and a leaf."""
        depth, level = 0, self.roots
        while len(level := level[self.left[level] != level]):
            depth, level = depth + 1, np.union1d(self.left[level], self.left[level] + 1)
        return depth

    def leaves(self, *values: Floats) -> Integers:
        """The node at which each row ends in each tree: rows × trees."""
        inputs = np.concatenate(values, axis=-1).astype(np.float32)
        if inputs.ndim != 2 or self.feature.max() >= inputs.shape[1]:
            raise ValueError(f"{self.name}: the trees read an input that is not there")
        nodes = np.broadcast_to(self.roots, (len(inputs), len(self.roots)))
        for _ in range(self.depth):
            nodes = self.children(nodes, inputs)
        return nodes

    def children(self, nodes: Integers, inputs: Floats) -> Integers:
        """Where rows go from these nodes, as rows × trees, given their float32 inputs."""
        below = np.take_along_axis(inputs, self.feature[nodes], axis=1) < self.threshold[nodes]
        left = self.left[nodes]
        children: Integers = left + (~below & (left != nodes))
        return children

    def apply(self, *values: Floats) -> Floats:
        leaves = self.leaves(*values)
        total = np.tile(self.bias.astype(np.float64), (len(leaves), 1))
        for first in np.unique(self.first_output):
            reached = self.values[leaves[:, self.first_output == first]]
            total[:, first : first + reached.shape[-1]] += reached.sum(axis=1, dtype=np.float64)
        return total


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
class Lookup(Operation):
    """A function as a table, with an entry for each number that a `Round` before it can give.

    Only fixed-point graphs hold this operation.
    """

    fraction: int
    low: float
    table: Floats  # from `low` upwards, in steps of `2 ** -fraction`

    def apply(self, *values: Floats) -> Floats:
        (value,) = values
        return np.asarray(self.table[np.ldexp(value - self.low, self.fraction).astype(int)])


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
class HalfClamp(Operation):
    """Scores that estimate uncertainty directly, held between 0 and 0.5."""

    def apply(self, *values: Floats) -> Floats:
        (scores,) = values
        return np.clip(scores, 0.0, 0.5)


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


OPERATIONS = (
    Dense,
    Trees,
    HalfClamp,
    Gaps,
    Anchor,
    Largest,
    Round,
    Lookup,
    Softmax,
    HalfSigmoid,
    Mean,
    Spread,
)
