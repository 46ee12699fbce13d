"""Puts a rounding after each sum of a float graph, at a width from which training can start."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from demur_export.job import UnsuitedError
from demur_export.quantization.expanding import readers_of
from demur_export.tolerances import LEAST_SPREAD
from demur_fpga.number_format import input_range
from demur_fpga.ports import LARGEST_INPUT, ROUNDED_INPUTS
from demur_fpga.search.trees import with_fixed_leaves, with_fixed_thresholds
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import INPUTS, PROBABILITY, SCORES, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward

_SUMS = (op.Layer, op.Add, op.Anchor, op.GlobalAveragePool)
_SLOPE_FRACTION = 8
_HEADROOM = 1.5  # rows that the guard lets through can go beyond those that were seen
_FAINTEST = 1 / 16  # of a layer's largest peak; the least range, as a quiet unit may fire later
# Scores and their offsets cover every uncertainty that matters, whatever the rows show.
_SCORE_REACH, _OFFSET_REACH, _UNCERTAINTY_REACH = 31.0, 7.0, 0.49
# Tables double in size with each bit, and trees pass no gradient, so these widths are not learned.
_TABLE_STEP, _TREE_INPUT_STEP, _LEAF_STEP = 0.08, 2.0**-8, 0.03  # of the spread that each affects
_TABLE_FRACTIONS, _RULE_FRACTION = (7, 12), 10


class Roundings:
    """Ranges are set so that nothing saturates on the `covered` inputs.

    The inputs and a softmax keep their names, and are read as `rounded_NAME`. Any other value's
    name passes to its rounding.
    """

    def __init__(self, graph: Graph, covered: Floats, exact_inputs: bool) -> None:
        if (largest := np.abs(covered).max()) > LARGEST_INPUT:
            raise UnsuitedError(
                f"an input reaches {largest:.3g}, which is too much for any bit width; scale the "
                "columns, as --scaling standard does, or export to a float format"
            )
        self._graph, self._exact_inputs = graph, exact_inputs
        self._seen = forward(graph.nodes, {INPUTS: covered.astype(np.float64)})
        self._spread = max(float(self._seen[UNCERTAINTY].std()), LEAST_SPREAD)
        self._trees = [node for node in graph.nodes if isinstance(node, op.Trees)]
        # For each rounding, where its fraction may be learned.
        self.learned: dict[str, Flags] = {}

    def graph(self, bits: int) -> Graph:
        """With steps that are `bits` below each value's usual size, and float weights."""
        nodes: list[op.Operation] = [self._inputs(bits)]
        read_as = {INPUTS: ROUNDED_INPUTS}
        for node in self._graph.nodes:
            sources = tuple(read_as.get(each, each) for each in node.sources)
            if isinstance(node, op.Trees):
                nodes.append(replace(self._rounded_trees(node, sources, nodes), sources=sources))
            elif isinstance(node, op.Softmax) and readers_of(self._graph, node.name):
                read_as[node.name] = f"rounded_{node.name}"
                nodes += [replace(node, sources=sources), self._probabilities(node)]
            elif isinstance(node, _SUMS):
                nodes += self._rounded_sum(replace(node, sources=sources), bits)
            else:
                nodes.append(replace(node, sources=sources))
        return replace(self._graph, nodes=tuple(nodes))

    def _inputs(self, bits: int) -> op.Round:
        encoding = self._graph.encoding
        is_number = np.arange(encoding.width) < len(encoding.numeric)
        reach = np.abs(input_range(self._graph)[:2]).max(axis=0).clip(None, LARGEST_INPUT / 2)
        usual = np.median(np.abs(self._seen[INPUTS]).reshape(-1, encoding.width), axis=0)
        fraction = bits - _integer_bits(usual.clip(0.5))
        if self._exact_inputs:
            fraction = -np.log2(encoding.gain)[encoding.input_columns].astype(int)
        elif has_trees := any(INPUTS in node.sources for node in self._trees):
            fraction = np.minimum(fraction, -_integer_bits(usual.clip(0.5) * _TREE_INPUT_STEP))
        self.learned[ROUNDED_INPUTS] = is_number & (not self._exact_inputs and not has_trees)
        return _round(ROUNDED_INPUTS, INPUTS, fraction * is_number, _integer_bits(reach), is_number)

    def _probabilities(self, node: op.Softmax) -> op.Round:
        name = f"rounded_{node.name}"
        fraction = int(np.clip(-math.log2(_TABLE_STEP * self._spread) + 1, *_TABLE_FRACTIONS))
        model = self._graph.nodes_for(PROBABILITY, UNCERTAINTY)
        if self._trees or any(n not in model for n in readers_of(self._graph, PROBABILITY)):
            fraction = max(fraction, _RULE_FRACTION)
        self.learned[name] = np.array(False)
        return _round(name, node.name, np.array(fraction), np.array(1), np.array(False))

    def _rounded_sum(self, node: op.Operation, bits: int) -> Iterator[op.Operation]:
        """A format for each channel where only layers read them, and else one for all."""
        value, readers = self._seen[node.name], readers_of(self._graph, node.name)
        peak = np.abs(value).reshape(-1, value.shape[-1]).max(axis=0)
        has_relu = getattr(node, "relu", False)
        if has_relu or (readers and all(isinstance(each, op.Layer) for each in readers)):
            peak = np.maximum(peak, _FAINTEST * peak.max())
        else:
            peak = peak.max()
        usual = np.minimum(peak / 4, 4 * math.sqrt(np.square(value).mean()))
        reach = peak * (1 if has_relu else _HEADROOM)
        if isinstance(node, op.Anchor):
            slope = float(op.round_to_fraction(np.array(node.slope), _SLOPE_FRACTION))
            node, reach = replace(node, slope=slope), np.array(_SCORE_REACH)
        elif any(isinstance(each, op.Anchor) for each in readers):
            reach = np.maximum(reach, _OFFSET_REACH)
        elif node.name == SCORES:
            reach = np.maximum(reach, _UNCERTAINTY_REACH)
        if isinstance(node, op.Layer | op.Add):
            node = replace(node, relu=False)  # an unsigned format saturates at 0
        total = replace(node, name=f"{node.name}_sum")
        self.learned[node.name] = np.full(np.shape(peak), True)
        yield total
        fraction, integer = bits - _integer_bits(usual), _integer_bits(reach)
        yield _round(node.name, total.name, fraction, integer, np.array(not has_relu))

    def _rounded_trees(
        self, trees: op.Trees, sources: tuple[str, ...], earlier: list[op.Operation]
    ) -> op.Trees:
        fractions = {node.name: node.fraction for node in earlier if isinstance(node, op.Round)}
        seen = [self._seen[source] for source in trees.sources]
        steps = [
            np.resize(np.ldexp(1.0, -fractions[name]) if name in fractions else 0, each.shape[1])
            for name, each in zip(sources, seen, strict=True)
        ]
        trees = with_fixed_thresholds(trees, np.hstack(seen), np.concatenate(steps))
        terms = len(trees.roots) * trees.values.shape[1] / len(trees.bias)
        return with_fixed_leaves(trees, -int(math.log2(_LEAF_STEP * self._spread / terms**0.5)))


def _integer_bits(size: Floats) -> Integers:
    """The least exponent of a power of two above each size."""
    return np.asarray(np.frexp(np.maximum(size, 2.0**-24))[1], int)


def _round(
    name: str, source: str, fraction: Integers, integer: Integers, signed: Flags
) -> op.Round:
    fraction = np.maximum(fraction, 1 - integer)
    top = np.ldexp(1.0, integer)
    high = top - np.ldexp(1.0, -fraction)
    return op.Round(name, (source,), fraction[()], np.where(signed, -top, 0)[()], high[()])
