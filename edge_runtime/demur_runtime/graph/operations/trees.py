"""Decision trees, which the students `cart` and `xgboost` are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations.base import Operation
from demur_runtime.graph.quantization import Operand
from demur_runtime.stored import stored


@stored("trees", "roots", "first_output", "feature", "threshold", "left", "values", "bias")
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

    def integers(self, sources: Sequence[Operand]) -> Self:
        """The trees on codes: thresholds, values and bias are whole, and the sum is saturated."""
        inputs = [source.quantization for source in sources for _ in range(source.shape[-1])]
        scale, zero_point = np.array([(each.scale, each.zero_point) for each in inputs]).T
        threshold = np.ceil(self.threshold / scale[self.feature]) + zero_point[self.feature]
        return replace(
            self,
            threshold=threshold.clip(inputs[0].lowest, inputs[0].highest + 1).astype(np.float32),
            values=np.round(self.values / self.result.scale),
            bias=np.round(self.bias / self.result.scale) + self.result.zero_point,
        )

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        values = (each.astype(np.float64) for each in codes)
        return self.result.saturate(self.integers(sources).apply(*values))
