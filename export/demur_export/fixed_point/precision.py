"""Gives each value and weight the bits that save more loss than their logic costs."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur_export.fixed_point.gradients import Values, backward, forward, from_layers, joined
from demur_export.fixed_point.lessons import Lessons
from demur_export.fixed_point.number_format import NumberFormat
from demur_export.fixed_point.rounding import ROUNDED_INPUTS, sum_name, with_roundings
from demur_export.fixed_point.signed_digits import with_few_digits
from demur_export.fixed_point.tables import with_tables
from demur_export.fixed_point.tuning import fine_tune
from demur_export.fixed_point.units import with_nodes
from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, PROBABILITY, SCORES, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

SHORT = 15  # bits that fit an int16, signed or not
LONG = 20

_FEWEST_BITS = 4
_LEAST_REACH = 2.0**-7
_WEIGHT_BITS = 16
_RULE_WEIGHT_BITS = 12
_RULE_HEADROOM_BITS = 2
_RULE_PROBABILITY_BITS = 10
LARGEST_INPUT = 2.0**20  # one wild column must not widen every port without end
_HEADROOM = 1.5  # rows that the guard lets through can go beyond the lessons
# Scores and their offsets cover every uncertainty that matters, whatever the lessons show.
_SCORE_REACH = 31.0
_OFFSET_REACH = 7.0
_ADDERS_FOR_A_WEIGHT = 1.1
_LUTS_FOR_A_BIT = 3  # to round, saturate and compare one value
_LUTS_FOR_A_TABLE_BIT = 100


class Precision:
    """Rounds one float graph, at any price of a LUT in units of the loss."""

    def __init__(
        self,
        graph: Graph,
        lessons: Lessons,
        sample: Lessons,
        covered: Floats,
        dearness: Mapping[str, float],
    ) -> None:
        """No value saturates on the inputs in `covered`.

        `dearness` scales the price in each layer that may be tuned. The other layers are rules.
        """
        self._graph, self._lessons, self._sample, self._dearness = graph, lessons, sample, dearness
        self._model = graph.nodes_for(PROBABILITY, UNCERTAINTY)
        self._rules = [node for node in graph.nodes if node not in self._model]
        self._seen = forward(graph.nodes, sample.inputs)
        self._extents = _extents(graph, covered)
        self._own_answers = replace(
            sample, probability=self._seen[PROBABILITY], uncertainty=self._seen[UNCERTAINTY]
        )
        self._losses: dict[tuple[str, NumberFormat], float] = {}

    def fixed(self, price: float, steps: int = 0, most_bits: int = SHORT) -> Graph:
        """The fixed-point graph. After each layer is rounded, later ones are tuned for `steps`."""
        formats = {name: self._format(name, price, most_bits) for name in self._extents}
        graph = with_roundings(self._graph, formats, self._seen)
        layers = [node.name for node in self._graph.nodes if isinstance(node, op.Dense)]
        unrounded = [sum_name(name) for name in layers if name in self._dearness]
        for name in layers:
            layer = next(node for node in graph.nodes if node.name == sum_name(name))
            assert isinstance(layer, op.Dense)
            bias_fraction = formats[name].fraction + 1
            if name not in self._dearness:
                graph = with_nodes(graph, _finely_rounded(layer, bias_fraction))
                continue
            values, sensitivity = self._sensitivity(graph, layer)
            prices = price * self._dearness[name] * _adder_bits(graph, layer, formats)
            inputs = joined(layer, values)
            rounded = with_few_digits(
                layer, inputs, sensitivity, prices, min(most_bits, _WEIGHT_BITS), bias_fraction
            )
            graph = with_nodes(graph, rounded)
            unrounded.remove(layer.name)
            if steps and unrounded:
                graph = fine_tune(graph, self._lessons, unrounded, steps)
        return with_tables(graph)

    def with_finest_values(self, most_bits: int) -> Graph:
        """With float weights: no price of logic does better within so many bits."""
        formats = {name: self._format(name, 0, most_bits) for name in self._extents}
        return with_roundings(self._graph, formats, self._seen)

    def _format(self, name: str, price: float, most_bits: int) -> NumberFormat:
        low, high = self._extents[name]
        whole = math.frexp(max(-low, high, _LEAST_REACH))[1] + (low < 0)
        if any(rule.name == name for rule in self._rules):
            fraction = max(SHORT - whole, 0)
            return NumberFormat(whole + _RULE_HEADROOM_BITS + fraction, fraction, signed=low < 0)
        # The loss knows nothing of what a rule needs.
        is_ruled = name == PROBABILITY and any(name in rule.sources for rule in self._rules)
        coarsest = max((_RULE_PROBABILITY_BITS if is_ruled else _FEWEST_BITS) - whole, 0)
        formats = [
            NumberFormat(max(whole + fraction, 2), fraction, signed=low < 0)
            for fraction in range(coarsest, max(most_bits - whole, coarsest) + 1)
        ]
        if not price:
            return formats[-1]
        bit_price = price * self._luts_for_a_bit(name)
        best, least = formats[0], math.inf
        for extra, each in enumerate(formats):
            if extra * bit_price >= least:
                break
            if (total := self._loss(name, each) + extra * bit_price) < least:
                best, least = each, total
        return best

    def _loss(self, name: str, target: NumberFormat) -> float:
        """What rounding this value alone adds."""
        if (name, target) not in self._losses:
            nodes = with_roundings(self._graph, {name: target}, self._seen).nodes
            values = forward(nodes, self._sample.inputs)
            self._losses[name, target] = self._own_answers.loss(values)
        return self._losses[name, target]

    def _luts_for_a_bit(self, name: str) -> float:
        is_table = any(isinstance(n, op.Softmax) and n.name == name for n in self._model)
        each = _LUTS_FOR_A_TABLE_BIT if is_table else _LUTS_FOR_A_BIT
        luts = float(each * self._graph.shapes[name][-1] * self._graph.members.get(name, 1))
        # Margins are as wide as the logits that they come from.
        alike = {name} | {
            node.name
            for node in self._model
            if isinstance(node, op.Margins) and name in node.sources
        }
        for node in self._model:
            if isinstance(node, op.Dense):
                parts = zip(node.sources, self._graph.weights_by_source(node), strict=True)
                weights = sum(np.count_nonzero(part) for source, part in parts if source in alike)
                luts += weights * _ADDERS_FOR_A_WEIGHT * self._dearness[node.name]
            elif isinstance(node, op.Trees) and name in (node.name, *node.sources):
                luts += len(node.left) / 8
        return luts

    def _sensitivity(self, graph: Graph, layer: op.Dense) -> tuple[Values, Floats]:
        """The values on the sample, and the loss for a squared error in each of a layer's sums."""
        nodes, random = graph.nodes_for(PROBABILITY, UNCERTAINTY), np.random.default_rng(0)
        values = forward(nodes, self._sample.inputs)
        squares = np.zeros_like(values[layer.name])
        # Random signs make the outputs' gradients add up in squares.
        for output in (PROBABILITY, UNCERTAINTY):
            signs = random.choice(np.array([-1, 1], np.float32), values[output].shape)
            seeds = self._sample.seeds(values, {PROBABILITY: signs, UNCERTAINTY: signs})
            gradients = backward(from_layers(nodes, [layer.name]), values, {output: seeds[output]})
            squares += np.square(gradients.get(layer.name, 0))
        return values, squares * self._sample.weight


def _extents(graph: Graph, inputs: Floats) -> dict[str, tuple[float, float]]:
    """The range that each rounded value must cover."""
    encoding, values = graph.encoding, forward(graph.nodes, inputs)
    limits = encoding.inputs(np.stack([encoding.low, encoding.high]))
    limits = limits.clip(-LARGEST_INPUT, LARGEST_INPUT)
    extents = {INPUTS: (float(limits.min()), max(float(limits.max()), 1))}
    read = {source for node in graph.nodes for source in node.sources}
    least_reach = {SCORES: 0.49}  # of a student that estimates uncertainty directly
    least_reach |= {n.sources[0]: _OFFSET_REACH for n in graph.nodes if isinstance(n, op.Anchor)}
    for node in graph.nodes:
        peak = float(np.abs(values[node.name]).max())
        if isinstance(node, op.Softmax) and node.name in read:
            extents[node.name] = (0, 1)
        elif isinstance(node, op.Dense) and node.relu:
            extents[node.name] = (0, peak)
        elif isinstance(node, op.Anchor):
            extents[node.name] = (-_SCORE_REACH, _SCORE_REACH)
        elif isinstance(node, op.Dense | op.Trees):
            reach = max(_HEADROOM * peak, least_reach.get(node.name, 0))
            extents[node.name] = (-reach, reach)
    return extents


def _adder_bits(graph: Graph, layer: op.Dense, formats: Mapping[str, NumberFormat]) -> Floats:
    """For each input of a layer, about how many LUTs a digit takes. Half the adders are shared."""
    known = {**formats, ROUNDED_INPUTS: formats[INPUTS]}
    typical = float(np.mean([each.bits for each in formats.values()]))
    bits = [known[source].bits if source in known else typical for source in layer.sources]
    widths: Floats = (
        np.repeat(np.add(bits, 3.0), [graph.shapes[each][-1] for each in layer.sources]) / 2
    )
    if layer.sources[0] == ROUNDED_INPUTS:
        widths[len(graph.encoding.numeric) : graph.encoding.width] = 1  # flags share tables
    return widths


def _finely_rounded(layer: op.Dense, bias_fraction: int) -> op.Dense:
    fraction = _RULE_WEIGHT_BITS - math.frexp(float(np.abs(layer.weights).max()))[1]
    weights = op.round_to_grid(layer.weights, fraction)
    return replace(layer, weights=weights, bias=op.round_to_grid(layer.bias, bias_fraction))
