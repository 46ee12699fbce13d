"""A fixed-point graph as trainable arrays: its values, its logic, and the graph they stand for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import INPUTS, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward
from demur_train.networks.parameters import flatten, unflatten
from demur_train.quantization_aware.quantizers import Format, Widths, few_digits, power_of_two
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import split
from demur_train.training.quiet_tensorflow import Tensor, tf

Arrays = Mapping[str, Tensor]

# The LUTs that the loss counts. They are a smooth, rough form of the FPGA formats' own estimate.
_CARRY_BITS = 2.0  # by which an adder is wider than its input
_UNSHARED = 0.7  # the share of adders that is left when common sums are shared
_LUTS_FOR_A_BIT = 1.5  # to saturate a value
_DIGITS_FOR_AN_OCTAVE = 0.55  # a weight has about this * log2(1 + |weight| / tolerance) digits

# Rates in bits for each step, and limits. They were set by trial on MAGIC and Letter.
_SHARED_RATE, _OWN_RATE, _WIDTH_RATE = 0.01, 0.004, 0.006
_FINEST, _COARSEST = 2.0, 24.0  # bits by which a precision may move from its start
_RANGE_DAMPING = 2.0  # a width d from a whole number is charged 2 d² bits, so at most half a bit
_QUIETEST = 0.25  # of a layer's mean size; a weight on a quieter input takes no larger steps
_WIDER = 0.06  # bits added as widths are fixed, so that an undecided one falls on the wider side


class Steering(NamedTuple):
    """What changes between epochs."""

    coarser_weights: Tensor  # bits by which all tolerances move at once
    coarser_values: Tensor  # the same, for all fractions
    widths_learn: Tensor  # 1 or 0
    damping: Tensor  # from 0 to 1


class QuantizedNetwork:
    """Each `Round` has learned widths, and each weight a learned tolerance.

    A weight's log tolerance is the sum of a term for its input, one for its output and its own.
    The shared terms learn quickly from many weights. Each kind of array is one flat vector, which
    compiles several times as quickly.
    """

    def __init__(
        self, graph: Graph, sample: Floats, learning_rate: float, learned: Mapping[str, Flags]
    ) -> None:
        self._graph = graph
        self._layers = [node for node in graph.nodes if isinstance(node, op.Layer)]
        self._rounds = [node for node in graph.nodes if isinstance(node, op.Round)]
        self._parts: defaultdict[str, dict[str, Floats]] = defaultdict(dict)  # by kind and name
        rates: defaultdict[str, dict[str, Floats]] = defaultdict(dict)
        values = forward(graph.nodes, {INPUTS: sample.astype(np.float64)})
        for node in (each for each in graph.nodes if isinstance(each, op.Layer | op.Round)):
            for kind, start, rate in self._arrays(node, values, learning_rate, learned):
                self._parts[kind][node.name] = part = np.asarray(start, np.float32)
                rates[kind][node.name] = np.broadcast_to(rate, part.shape)
        self.start = {kind: flatten(parts) for kind, parts in self._parts.items()}
        self.rates = {kind: flatten(parts) for kind, parts in rates.items()}
        self._first_tolerance, self._signed = self.start.pop("tolerance"), self.start.pop("signed")
        self._places = {kind: self._places_of_weights(kind) for kind in ("by_input", "by_output")}

    def traced(
        self, arrays: Arrays, inputs: Tensor, steering: Steering
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The graph's values, and its LUTs plus `damping` times a pull toward rounded arrays.

        At a damping of 1, a weight changes a digit only if that lowers the loss. This ends the
        oscillation that straight-through gradients cause (Nagel et al., 2022).
        """
        log_tolerance, damping = self._tolerances(arrays, steering), steering.damping
        widths, wanted = self._widths(arrays, steering)
        exact, tolerance = arrays["weights"], power_of_two(log_tolerance)
        weights, count = few_digits(exact, log_tolerance)
        parameters = {
            (name, field): each
            for field, flat in (("weights", weights), ("bias", arrays["bias"]))
            for name, each in split(flat, self._parts[field]).items()
        }
        fields = [split(each, self._parts["fraction"]) for each in Format.of(widths, wanted)]
        rewrites = {n: Format(*(each[n] for each in fields)).round for n in fields[0]}
        nodes = [
            op.Concatenate(node.name, node.sources) if node.name in rewrites else node
            for node in self._graph.nodes
        ]
        values = traced(nodes, {INPUTS: inputs}, parameters, rewrites)

        digits = _DIGITS_FOR_AN_OCTAVE / math.log(2) * tf.math.log1p(tf.abs(exact) / tolerance)
        off = (exact - tf.stop_gradient(weights)) / tf.stop_gradient(tolerance)
        digits += damping * tf.minimum(off**2, 1.0)
        off = arrays["integer"] - tf.stop_gradient(widths.integer)
        bits = widths.bits + steering.widths_learn * damping * _RANGE_DAMPING * off**2
        read, copies, others = self._prices()
        adders = copies * (tf.gather(bits, read) + _CARRY_BITS)
        adders = tf.gather(adders, self._places["by_input"])
        luts = tf.reduce_sum(digits * tf.stop_gradient(adders) + count * adders)
        return values, luts + tf.reduce_sum(others * bits)

    def quantized(self, arrays: Arrays, steering: Steering) -> dict[str, Tensor]:
        """What `graph` takes."""
        fraction, integer, _ = self._widths(arrays, steering)[0]
        weights = few_digits(arrays["weights"], self._tolerances(arrays, steering)).weights
        return {
            "weights": weights,
            "bias": arrays["bias"],
            "fraction": fraction,
            "integer": integer,
        }

    def graph(self, quantized: Mapping[str, Floats]) -> Graph:
        """With rounded weights and widths, and biases that are still real numbers."""
        weights, biases, fractions, integers = (
            unflatten(np.asarray(quantized[kind], np.float64), self._parts[kind])
            for kind in ("weights", "bias", "fraction", "integer")
        )
        nodes = []
        for node in self._graph.nodes:
            if isinstance(node, op.Layer):
                node = replace(node, weights=weights[node.name], bias=biases[node.name])
            elif isinstance(node, op.Round):
                fraction, top = fractions[node.name].astype(int), 2.0 ** integers[node.name]
                low, high = np.where(node.low < 0, -top, 0)[()], top - np.ldexp(1.0, -fraction)
                node = replace(node, fraction=fraction[()], low=low, high=high)
            nodes.append(node)
        return replace(self._graph, nodes=tuple(nodes))

    def _arrays(
        self,
        node: op.Layer | op.Round,
        values: Mapping[str, Floats],
        rate: float,
        learned: Mapping[str, Flags],
    ) -> Iterator[tuple[str, ArrayLike, ArrayLike]]:
        """Each array's kind, start and learning rate."""
        if isinstance(node, op.Round):
            integer = np.log2(node.high + np.ldexp(1.0, -node.fraction))
            yield "fraction", node.fraction, _WIDTH_RATE * learned[node.name]
            # Flags and the inputs of tables have no range to learn.
            yield "integer", integer, _WIDTH_RATE * (learned[node.name] | np.less(node.low, 0))
            yield "signed", np.less(node.low, 0), 0
            return
        # Steps are in proportion to what a weight adds to its sum. Zero weights stay zero.
        read = np.concatenate([_sizes(values[source]) for source in node.sources])
        read = np.maximum(read, _QUIETEST * min(read.mean(), 1) + 1e-9)[:, None]
        size = float(_sizes(values[node.name]).mean()) + 1e-9
        # A layer that only picks values costs no adders, and a step or two would silence it.
        picks = np.isin(node.weights, (0, 1)).all()
        rate *= not picks
        yield "weights", node.weights, rate * size / read * (node.weights != 0)
        yield "bias", node.bias, rate * size * (node.bias != 0)
        # At first, the weights' errors add up to about those of rounding their sum.
        (rounding,) = (each for each in self._rounds if each.sources == (node.name,))
        step = np.ldexp(1.0, -np.asarray(rounding.fraction))
        tolerance = np.log2(step / read / math.sqrt(node.weights.size / node.bias.size))
        tolerance = -_COARSEST - 1 if picks else tolerance
        yield "tolerance", np.broadcast_to(tolerance, node.weights.shape), 0
        yield "by_input", np.zeros_like(read), _SHARED_RATE
        yield "by_output", np.zeros(node.bias.shape[-1]), _SHARED_RATE
        yield "by_weight", np.zeros_like(node.weights), _OWN_RATE

    def _tolerances(self, arrays: Arrays, steering: Steering) -> Tensor:
        """The base-2 logarithm of each weight's."""
        shared = sum(tf.gather(arrays[kind], places) for kind, places in self._places.items())
        change = shared + arrays["by_weight"] + steering.coarser_weights
        return self._first_tolerance + tf.clip_by_value(change, -_FINEST, _COARSEST)

    def _widths(self, arrays: Arrays, steering: Steering) -> tuple[Widths, Tensor]:
        """Also the fractions before they are rounded."""

        def held(kind: str, coarser: Tensor) -> Tensor:
            learn, fixed = steering.widths_learn, tf.stop_gradient(arrays[kind])
            change = ((1 - learn) * _WIDER - coarser) * np.float32(self.rates[kind] > 0)
            return fixed + learn * (arrays[kind] - fixed) + change

        wanted = held("fraction", steering.coarser_values)
        wanted = tf.minimum(wanted, self.start["fraction"] + _FINEST)
        return Widths.nearest(wanted, held("integer", 0), self._signed), wanted

    def _prices(self) -> tuple[Integers, Floats, Floats]:
        """For each input of a layer, the place of its width and the adders that a digit there
        stands for. Then the LUTs of a bit of each width, apart from adders."""
        others = np.zeros_like(self.start["fraction"])
        places = self._numbered("fraction")
        inputs, adders = [], []
        for node in self._graph.nodes:
            *positions, channels = self._graph.shapes[node.name]
            copies = math.prod(positions)
            if isinstance(node, op.Round):
                read = np.resize(places[node.name], channels)
                np.add.at(others, read, copies * self._graph.members.get(node.name, 1))
            else:
                read = np.concatenate([places[source] for source in node.sources])
            if isinstance(node, op.Layer):
                inputs.append(read)
                adders.append(np.full(len(read), copies * _UNSHARED, np.float32))
            elif isinstance(node, op.Margins | op.Anchor | op.Largest):
                np.add.at(others, read, copies * 2)
            places[node.name] = np.resize(read, channels)  # as wide as what it is made from
        return np.concatenate(inputs), np.concatenate(adders), _LUTS_FOR_A_BIT * others

    def _numbered(self, kind: str) -> dict[str, Integers]:
        """The place of each entry in the flat vector of its kind."""
        places = unflatten(np.arange(float(len(self.start[kind]))), self._parts[kind])
        return {name: each.astype(np.int32) for name, each in places.items()}

    def _places_of_weights(self, kind: str) -> Integers:
        """For each weight, the place of its input or of its output among those of all layers."""
        places = self._numbered(kind)
        full = (np.broadcast_to(places[node.name], node.weights.shape) for node in self._layers)
        return np.concatenate([each.ravel() for each in full])


def _sizes(value: Floats) -> Floats:
    """Each channel's root mean square."""
    return np.asarray(np.sqrt(np.square(value).reshape(-1, value.shape[-1]).mean(axis=0)))
