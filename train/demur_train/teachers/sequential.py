"""Builds a graph and its posterior layer by layer, for networks that were trained elsewhere."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Activation, Affine, Dense, Operation
from demur_train.teachers.posterior import Dropout, Factor, Gaussian, StochasticGraph


class Sequential:
    """Each method adds an operation on flat values. Once folded, they are dense layers alone."""

    def __init__(self, width: int) -> None:
        self.width = width  # of the last value
        self.nodes: list[Operation] = []
        self.posterior: list[Factor] = []
        self._hidden_layers = 0
        self._takes_relu = False  # a dense layer has come since the last ReLU

    def dense(self, weights: Floats, bias: Floats, scales: Floats | None = None) -> None:
        """With `scales`, the layer is a `Gaussian` one."""
        self.nodes.append(layer := Dense(*self._next("dense"), weights, bias, relu=False))
        if scales is not None and scales.any():
            self.posterior.append(Gaussian(layer.name, scales.astype(np.float32)))
        self.width, self._takes_relu = len(bias), True

    def affine(self, gain: Floats, offset: Floats) -> None:
        self.nodes.append(Affine(*self._next("affine"), gain, offset))

    def dropout(self, rate: float) -> None:
        if rate:
            self.affine(np.ones(self.width), np.zeros(self.width))
            self.posterior.append(Dropout(self.nodes[-1].name, rate))

    def relu(self) -> None:
        if self.nodes and isinstance(self.nodes[-1], Activation):
            return
        if not self._takes_relu:
            self.dense(np.eye(self.width), np.zeros(self.width))
        self._hidden_layers, self._takes_relu = self._hidden_layers + 1, False
        self.nodes.append(Activation(f"hidden{self._hidden_layers}", self._next("")[1], "relu"))

    def graph(self) -> StochasticGraph:
        """The operations so far, and a last one that only gives the logits their name."""
        if not self._takes_relu:
            self.dense(np.eye(self.width), np.zeros(self.width))
        logits = Affine(LOGITS, self._next("")[1], np.ones(self.width), np.zeros(self.width))
        return StochasticGraph((*self.nodes, logits), tuple(self.posterior))

    def _next(self, kind: str) -> tuple[str, tuple[str]]:
        """A new operation's name and source."""
        return f"{kind}{len(self.nodes) + 1}", (self.nodes[-1].name if self.nodes else INPUTS,)


def with_decoding(
    graph: StochasticGraph, columns: Integers, gain: Floats, offset: Floats
) -> StochasticGraph:
    """The graph on encoded inputs. Each of those adds `gain` times itself to one of `columns`.

    The network's own inputs are these sums plus `offset`.
    """
    if np.array_equal(columns, np.arange(len(offset))):
        return graph.followed_by(INPUTS, Affine("decoded", (INPUTS,), gain, offset))
    weights = gain[:, None] * (columns[:, None] == np.arange(len(offset)))
    return graph.followed_by(INPUTS, Dense("decoded", (INPUTS,), weights, offset, relu=False))


def with_outputs_at(graph: StochasticGraph, places: list[int]) -> StochasticGraph:
    """With each logit moved to its place. The last operation must only name the logits."""
    *nodes, last = graph.nodes
    moved = Dense(LOGITS, last.sources, np.eye(len(places))[places], np.zeros(len(places)), False)
    return replace(graph, nodes=(*nodes, moved))
