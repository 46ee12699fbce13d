"""Prunes and fine-tunes a graph's dense layers towards the float model's answers, in NumPy."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from demur_export.fixed_point.gradients import backward, forward, from_layers, joined
from demur_export.fixed_point.lessons import Lessons, Strain
from demur_runtime.arrays import Floats
from demur_runtime.graph import PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

Judge = Callable[[Sequence[op.Operation]], Strain]

_BATCH_SIZE = 192
_PRUNING_RATE = 6e-4
_TUNING_RATE = 4e-4
_WARM_UP = 30  # steps
_WILDEST = 1.5  # times the usual size of a gradient
_ROUNDS = 40  # in which the pressure on weights adapts
_FIRST_PRESSURE = 5e-4
_SMALL_WEIGHT = 0.03  # the pull on a weight that is well above this fades


def fine_tune(graph: Graph, lessons: Lessons, layers: Collection[str], steps: int) -> Graph:
    """Train the named dense layers, with the graph's roundings in place. Zeros stay zero."""
    descent = _Descent(graph, lessons, layers)
    free = descent.parameters != 0
    for step in range(steps):
        descent.step(free * np.float32(_TUNING_RATE * (1 - step / steps)))
    return descent.graph()


def prune(
    graph: Graph, lessons: Lessons, prices: Mapping[str, float], judge: Judge, steps: int
) -> Graph:
    """Drive as many weights to zero as keeps the strain at 1, the dearest layers' first.

    A logarithmic penalty pulls on the weights. It grows while `judge` finds room, and else eases.
    """
    descent = _Descent(graph, lessons, prices)
    pull = descent.per_parameter(lambda node: prices[node.name], bias=0)
    averaged = _Descent(graph, lessons, prices)  # without the jitter of single steps
    pressure, length = _FIRST_PRESSURE, max(steps // _ROUNDS, 1)
    for round_ in range(_ROUNDS):
        rate = _PRUNING_RATE * min(1, 1.05 * (1 - round_ / _ROUNDS) / 0.7)
        averaged.parameters[:] = 0
        for _ in range(length):
            descent.step(rate, pressure * pull)
            averaged.parameters += descent.parameters / length
        strain = judge(averaged.nodes)
        pressure *= min(max(max(*strain, 1e-3) ** -0.7, 0.6), 1.6)
        lean = ((strain.classes + 1e-3) / (strain.uncertainty + 1e-3)) ** 0.3
        descent.class_weight = min(max(descent.class_weight * lean, 0.1), 10)
    free = descent.parameters != 0
    for step in range(settling := steps // 4):
        descent.step(free * np.float32(_PRUNING_RATE / 3 * (1 - step / settling)))
    return descent.graph()


class _Descent:
    """Adam over one vector, of which the weights and biases in `nodes` are views."""

    def __init__(self, graph: Graph, lessons: Lessons, layers: Collection[str]) -> None:
        self.class_weight = 1.0
        self._graph, self._lessons = graph, lessons
        self._random = np.random.default_rng(0)
        nodes = graph.nodes_for(PROBABILITY, UNCERTAINTY)
        self._layers = [n for n in nodes if isinstance(n, op.Dense) and n.name in layers]
        self.parameters = self.per_parameter(lambda node: node.weights)
        start = 0
        for index, node in enumerate(self._layers):
            end = start + node.weights.size + node.bias.size
            block = self.parameters[start:end].reshape(-1, len(node.bias))
            self._layers[index], start = replace(node, weights=block[:-1], bias=block[-1]), end
        self.nodes = self._with_layers(nodes)
        self._changing = from_layers(self.nodes, layers)
        values = forward(self.nodes, lessons.inputs[:1024])
        # A weight that meets large values takes small steps.
        self._sizes = self.per_parameter(
            lambda node: np.sqrt(np.square(joined(node, values)).mean(axis=0))[:, None].clip(0.5),
            bias=1,
        )
        self._mean, self._square = np.zeros((2, len(self.parameters)), np.float32)
        self._steps, self._usual_size = 0, 0.0

    def per_parameter(
        self, weights: Callable[[op.Dense], Floats | float], bias: float | None = None
    ) -> Floats:
        parts = []
        for node in self._layers:
            parts.append(np.broadcast_to(weights(node), node.weights.shape).ravel())
            parts.append(node.bias if bias is None else np.full(len(node.bias), bias))
        return np.concatenate(parts, dtype=np.float32)

    def step(self, rate: Floats | float, pull: Floats | None = None) -> None:
        gradient = self._gradient() / self._sizes
        self._steps += 1
        # A batch with a wild row would undo many steps.
        norm = float(np.linalg.norm(gradient)) + 1e-12
        self._usual_size += max(0.05, 1 / self._steps) * (norm - self._usual_size)
        gradient *= min(_WILDEST * self._usual_size / norm, 1)
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (np.square(gradient) - self._square)
        # The floor also keeps idle parameters' averages clear of slow subnormal numbers.
        self._mean += 1e-20
        self._square += 1e-12
        unbiased = math.sqrt(1 - 0.99**self._steps) * min(self._steps / _WARM_UP, 1)
        stride = rate * unbiased / (np.sqrt(self._square) * self._sizes)
        self.parameters -= stride * self._mean
        if pull is not None and self._steps > _WARM_UP:
            size = np.abs(self.parameters)
            shrunk = size - stride * pull / (size * self._sizes + _SMALL_WEIGHT)
            np.copysign(np.maximum(shrunk, 0), self.parameters, out=self.parameters)

    def graph(self) -> Graph:
        return replace(self._graph, nodes=self._with_layers(self._graph.nodes))

    def _with_layers(self, nodes: Sequence[op.Operation]) -> tuple[op.Operation, ...]:
        layers = {node.name: node for node in self._layers}
        return tuple(layers.get(node.name, node) for node in nodes)

    def _gradient(self) -> Floats:
        start = int(self._random.integers(max(len(self._lessons) - _BATCH_SIZE, 1)))
        batch = self._lessons[start : start + _BATCH_SIZE]
        values = forward(self.nodes, batch.inputs)
        share = batch.weight * (2 / len(batch))
        slopes = {name: share * each for name, each in batch.residuals(values).items()}
        slopes[PROBABILITY] *= self.class_weight
        gradients = backward(self._changing, values, batch.seeds(values, slopes))
        parts = []
        for node in self._layers:
            at_sums = gradients[node.name]
            parts += [(joined(node, values).T @ at_sums).ravel(), at_sums.sum(axis=0)]
        return np.concatenate(parts)
