"""Rounds a float graph without training: each bit and digit must save more loss than it costs."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur_export.quantization.expanding import readers_of
from demur_export.quantization.rounding import sampled_patches
from demur_fpga.ports import ROUNDED_INPUTS
from demur_fpga.search.goals import CloseToFloat
from demur_fpga.search.roundings import Roundings
from demur_fpga.search.sensitivity import sensitivities
from demur_fpga.search.signed_digits import with_few_digits
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward

# A rough form of the estimate in `resources`.
_UNSHARED, _CARRY_BITS, _DIGITS = 0.65, 2.7, 1.4
_LUTS_FOR_A_BIT, _LUTS_FOR_ANOTHER_READER, _USUAL_BITS = 1.5, 8.0, 10.0
_SHARED_SENSITIVITY = 0.03  # of the mean, so that rows on which a unit is idle count a little
_FINEST = 3  # bits beyond the plain rounding


class PostTraining:
    """`start` is the float `graph` with its roundings. Each of `rows` has an importance."""

    def __init__(
        self,
        graph: Graph,
        start: Graph,
        roundings: Roundings,
        goal: CloseToFloat,
        rows: Floats,
        importance: Mapping[str, Floats],
    ) -> None:
        self._graph, self._start, self._learned = graph, start, roundings.learned
        self._exact = forward(graph.nodes, {INPUTS: graph.encoding.inputs(rows).astype(np.float64)})
        self._outputs = list(goal.outputs)
        self._floats = {node.name: node for node in graph.nodes}
        names = [INPUTS, *(name for name in self._floats if name in self._learned)]
        found = sensitivities(graph, self._exact, names, self._outputs, goal.loss)
        shares = np.array([importance[name] for name in self._outputs], np.float32)[..., None]
        self._sensitivities = {name: each * shares for name, each in found.items()}

    def rounded(self, luts_for_loss: Mapping[str, float]) -> Graph:
        """The graph with the least LUTs plus each output's loss times its worth in LUTs."""
        worth = np.array([luts_for_loss[name] for name in self._outputs], np.float32)
        nodes: dict[str, op.Operation] = {}
        values = {INPUTS: self._exact[INPUTS]}
        for node in self._start.nodes:
            if isinstance(node, op.Layer):
                exact = self._floats[node.name.removesuffix("_sum")]
                assert isinstance(exact, op.Layer)
                bits = np.concatenate([self._bits(name, nodes) for name in node.sources])
                prices = _UNSHARED * (bits + _CARRY_BITS)
                node = self._layer(
                    node, exact, values, self._sensitivity(exact.name, worth), prices
                )
            elif isinstance(node, op.Round) and self._learned[node.name].any():
                name = INPUTS if node.name == ROUNDED_INPUTS else node.name
                node = self._rounding(node, self._sensitivity(name, worth))
            values = forward([node], values, nodes.values())
            nodes[node.name] = node
        return replace(self._start, nodes=tuple(nodes.values()))

    def _sensitivity(self, name: str, worth: Floats) -> Floats:
        """Rows × channels, for one position of one member, in LUTs."""
        value = self._exact[name]
        each = np.tensordot(worth, self._sensitivities[name], 1)
        each *= each.size / value.size
        if getattr(self._floats.get(name), "relu", False):
            active = (value > 0).swapaxes(0, int(name in self._graph.members))
            each *= active.reshape(len(each), -1, each.shape[1]).mean(axis=1)
        usual = each.mean(axis=0) + _SHARED_SENSITIVITY * each.mean() + 1e-6
        return np.asarray(each + _SHARED_SENSITIVITY * usual)

    def _rounding(self, node: op.Round, sensitivity: Floats) -> op.Round:
        """A step adds `sensitivity * step ** 2 / 12`, and halving it costs a bit in each reader."""
        luts = np.full(sensitivity.shape[1], _LUTS_FOR_A_BIT)
        for reader in readers_of(self._start, node.name):
            if isinstance(reader, op.Layer):
                terms = reader.weights.size / reader.weights.shape[-2]
                luts += _UNSHARED * _DIGITS * terms / self._start.members.get(node.name, 1)
            else:
                luts += _LUTS_FOR_ANOTHER_READER
        ratio = sensitivity.mean(axis=0) / luts
        best = np.log2((ratio if np.ndim(node.fraction) else ratio.mean()) * math.log(4) / 12) / 2
        top = node.high + np.ldexp(1.0, -node.fraction)
        best = np.clip(np.round(best), 1 - np.log2(top), node.fraction + _FINEST).astype(int)
        fraction = np.where(self._learned[node.name], best, node.fraction)[()]
        return replace(node, fraction=fraction, high=top - np.ldexp(1.0, -fraction))

    def _layer(
        self,
        node: op.Layer,
        exact: op.Layer,
        values: Mapping[str, Floats],
        sensitivity: Floats,
        prices: Floats,
    ) -> op.Layer:
        weights, bias = node.weights.astype(np.float64), node.bias.astype(np.float64)
        for member in np.ndindex(bias.shape[:-1]):
            flat = np.vstack([weights[member].reshape(-1, bias.shape[-1]), bias[member]])
            inputs, rows = self._read(node, values, member)
            sums = self._read(exact, self._exact, member)[0] @ flat
            flat = with_few_digits(
                flat, inputs, sums, sensitivity[rows], np.resize(prices, len(flat) - 1)
            )
            weights[member], bias[member] = flat[:-1].reshape(weights[member].shape), flat[-1]
        return replace(node, weights=weights, bias=bias)

    def _read(
        self, layer: op.Layer, values: Mapping[str, Floats], member: tuple[int, ...]
    ) -> tuple[Floats, Integers]:
        """What a member's weights meet, with a 1 for the bias; and the row of each of those."""
        parts = (values[n][member if n in self._start.members else ()] for n in layer.sources)
        read = np.concatenate(list(parts), axis=-1)
        rows: Integers = np.arange(len(read))
        if isinstance(layer, op.Conv):
            read, rows = sampled_patches(layer, read)
        return np.c_[read.reshape(len(rows), -1), np.ones(len(rows))], rows

    def _bits(self, name: str, nodes: Mapping[str, op.Operation]) -> Floats:
        node, bits = nodes[name], np.array(_USUAL_BITS)
        if isinstance(node, op.Round):
            bits = np.log2(np.ldexp(node.high - node.low, node.fraction) + 1)
        return np.resize(bits, self._start.shapes[name][-1])
