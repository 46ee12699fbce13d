"""A fixed-point graph as trainable arrays: its values, its logic, and the graph they stand for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import INPUTS, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward
from demur_train.differentiable import traced
from demur_train.parameters import Key
from demur_train.quantization_aware.quantizers import Widths, few_digits, power_of_two, rounded
from demur_train.quiet_tensorflow import Tensor, tf

Arrays = Mapping[Key, Tensor]

# The LUTs that the loss counts. They are a smooth, rough form of the FPGA formats' own estimate.
_CARRY_BITS = 2.0  # by which an adder is wider than its input
_UNSHARED = 0.7  # the share of adders that is left when common sums are shared
_LUTS_FOR_A_BIT = 1.5  # to saturate a value
_DIGITS_FOR_AN_OCTAVE = 0.45  # a weight has about this * log2(1 + |weight| / tolerance) digits

# Rates in bits for each step, and limits. They were set by trial on MAGIC and Letter.
_SHARED_RATE, _OWN_RATE, _WIDTH_RATE = 0.01, 0.004, 0.006
_FINEST = 2.0  # bits by which a value or a weight may become finer than it started
_QUIETEST = 0.25  # of a layer's mean size; a weight on a quieter input takes no larger steps

import os  # TUNE
_PULL = float(os.environ.get("PULL", 1)); _DAMP = float(os.environ.get("DAMP", 1))  # TUNE
_K = float(os.environ.get("RK", 1)); _SHARED_RATE *= _K; _OWN_RATE *= _K * float(os.environ.get("OWN", 1)); _WIDTH_RATE *= _K  # TUNE


class QuantizedNetwork:
    """Each `Round` has learned widths, and each weight a learned tolerance.

    A weight's log tolerance is the sum of a term for its input, one for its output and its own.
    The shared terms learn quickly from many weights. `coarser` moves all precisions by so many
    bits at once.
    """

    def __init__(
        self,
        graph: Graph,
        sample: Floats,
        learning_rate: float,
        learned: Mapping[Key, Flags],
    ) -> None:
        self._graph, self._learned = graph, learned
        self._layers = [node for node in graph.nodes if isinstance(node, op.Layer)]
        self._rounds = [node for node in graph.nodes if isinstance(node, op.Round)]
        self.start: dict[Key, Floats] = {}
        self.rates: dict[Key, Floats] = {}
        self._first_tolerance: dict[str, Floats] = {}
        values = forward(graph.nodes, {INPUTS: sample.astype(np.float64)})
        for layer in self._layers:
            self._add_layer(layer, values, learning_rate)
        for node in self._rounds:
            integer = np.log2(node.high + np.ldexp(1.0, -node.fraction))
            for field, start in (("fraction", node.fraction), ("integer", integer)):
                self._add(node, field, start, _WIDTH_RATE * learned[node.name, field])

    def values(self, arrays: Arrays, inputs: Tensor, coarser: Tensor) -> dict[str, Tensor]:
        weights = {}
        for layer in self._layers:
            exact, tolerance = self._weights(layer, arrays, coarser)
            weights[layer.name, "weights"] = few_digits(exact, tolerance).weights
            weights[layer.name, "bias"] = arrays[layer.name, "bias"]
        rewrites = {}
        for node in self._rounds:
            widths, wanted = self._widths(node, arrays, coarser)
            rewrites[node.name] = partial(rounded, widths=widths, wanted_fraction=wanted)
        nodes = [
            op.Concatenate(node.name, node.sources) if node.name in rewrites else node
            for node in self._graph.nodes
        ]
        return traced(nodes, {INPUTS: inputs}, weights, rewrites)

    def luts(
        self, arrays: Arrays, coarser: Tensor, damping: Tensor, cost_weights: Mapping[str, float]
    ) -> Tensor:
        """The logic, plus `damping` times a pull of each array to its rounded self.

        At a damping of 1, a weight changes a digit only if that lowers the loss. This ends the
        oscillation that straight-through gradients cause (Nagel et al., 2022).
        """
        total, bits = 0.0, {INPUTS: tf.zeros(self._graph.shapes[INPUTS][-1:])}
        for node in self._graph.nodes:
            *positions, channels = self._graph.shapes[node.name]
            copies = math.prod(positions) * cost_weights.get(node.name, 1.0)
            read = tf.concat([bits[source] for source in node.sources], axis=0)
            if isinstance(node, op.Round):
                widths, _ = self._widths(node, arrays, coarser)
                read = tf.broadcast_to(widths.bits, [channels])
                off = arrays[node.name, "integer"] - tf.stop_gradient(widths.integer)
                copies *= self._graph.members.get(node.name, 1) * _LUTS_FOR_A_BIT
                total += copies * tf.reduce_sum(read + damping * 8 * off**2)
            elif isinstance(node, op.Layer):
                exact, log_tolerance = self._weights(node, arrays, coarser)
                nearest, count = map(tf.stop_gradient, few_digits(exact, log_tolerance))
                tolerance = power_of_two(log_tolerance)
                size = tf.abs(_PULL * exact - (_PULL - 1) * tf.stop_gradient(exact))
                digits = _DIGITS_FOR_AN_OCTAVE / math.log(2) * tf.math.log1p(size / tolerance)
                off = (exact - nearest) / tf.stop_gradient(tolerance)
                digits += _DAMP * damping * tf.minimum(off**2, 1.0)
                adder = copies * _UNSHARED * (read[:, None] + _CARRY_BITS)
                total += tf.reduce_sum(digits * tf.stop_gradient(adder) + count * adder)
            elif isinstance(node, op.Margins | op.Anchor | op.Largest):
                total += copies * 2 * _LUTS_FOR_A_BIT * tf.reduce_sum(read)
            if channels % read.shape[0]:
                read = tf.reduce_mean(read, keepdims=True)
            bits[node.name] = tf.tile(read, [channels // read.shape[0]])
        return total

    def quantized(self, arrays: Arrays, coarser: Tensor) -> dict[Key, Tensor]:
        """What `graph` takes."""
        found = {}
        for layer in self._layers:
            found[layer.name, "weights"] = few_digits(*self._weights(layer, arrays, coarser))[0]
            found[layer.name, "bias"] = arrays[layer.name, "bias"]
        for node in self._rounds:
            widths, _ = self._widths(node, arrays, coarser)
            found[node.name, "fraction"], found[node.name, "integer"], _ = widths
        return found

    def graph(self, quantized: Mapping[Key, Floats]) -> Graph:
        """With rounded weights and widths, and biases that are still real numbers."""
        nodes = []
        for node in self._graph.nodes:
            own = {f: a.astype(np.float64) for (name, f), a in quantized.items() if name == node.name}
            if isinstance(node, op.Layer):
                node = replace(node, weights=own["weights"], bias=own["bias"])
            elif isinstance(node, op.Round):
                fraction, top = own["fraction"].astype(int), 2.0 ** own["integer"]
                low, high = np.where(node.low < 0, -top, 0)[()], top - np.ldexp(1.0, -fraction)
                node = replace(node, fraction=fraction[()], low=low, high=high)
            nodes.append(node)
        return replace(self._graph, nodes=tuple(nodes))

    def _add_layer(self, layer: op.Layer, values: Mapping[str, Floats], rate: float) -> None:
        """Steps are in proportion to what a weight adds to its sum. Zero weights stay zero."""
        read = np.concatenate([_sizes(values[source]) for source in layer.sources])
        read = np.maximum(read, _QUIETEST * min(read.mean(), 1) + 1e-9)[:, None]
        size = float(_sizes(values[layer.name]).mean()) + 1e-9
        used = layer.weights != 0
        self._add(layer, "weights", layer.weights, rate * size / read * used)
        self._add(layer, "bias", layer.bias, rate * size)
        (rounding,) = (node for node in self._rounds if node.sources == (layer.name,))
        # The weights' errors then add up to about those of rounding their sum.
        terms = layer.weights.size / layer.bias.size
        step = np.ldexp(1.0, -np.asarray(rounding.fraction))
        self._first_tolerance[layer.name] = np.log2(step / read / math.sqrt(terms), dtype="f4")
        self._add(layer, "by_input", np.zeros_like(read), _SHARED_RATE)
        self._add(layer, "by_output", np.zeros(layer.bias.shape[-1]), _SHARED_RATE)
        self._add(layer, "by_weight", np.zeros_like(layer.weights), _OWN_RATE)

    def _add(
        self, node: op.Operation, field: str, start: Floats | float, rate: Floats | float
    ) -> None:
        self.start[node.name, field] = np.asarray(start, np.float32)
        self.rates[node.name, field] = np.asarray(rate, np.float32)

    def _weights(self, layer: op.Layer, arrays: Arrays, coarser: Tensor) -> tuple[Tensor, Tensor]:
        """The weights before rounding, and the logarithms of their tolerances."""
        terms = sum(arrays[layer.name, f"by_{each}"] for each in ("input", "output", "weight"))
        change = tf.clip_by_value(terms + coarser, -_FINEST, 24.0)
        return arrays[layer.name, "weights"], self._first_tolerance[layer.name] + change

    def _widths(self, node: op.Round, arrays: Arrays, coarser: Tensor) -> tuple[Widths, Tensor]:
        moves = np.asarray(self._learned[node.name, "fraction"], np.float32)
        wanted = arrays[node.name, "fraction"] - coarser * moves
        wanted = tf.minimum(wanted, self.start[node.name, "fraction"] + _FINEST)
        signed = np.asarray(node.low < 0, np.float32)
        return Widths.nearest(wanted, arrays[node.name, "integer"], signed), wanted


def _sizes(value: Floats) -> Floats:
    """Each channel's root mean square."""
    return np.asarray(np.sqrt(np.square(value).reshape(-1, value.shape[-1]).mean(axis=0)))
