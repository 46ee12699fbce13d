"""The pass that gives a graph 8-bit weights, and 8-bit or 16-bit activations.

Operations that are quantised already, as an imported int8 network's are, stay exactly as they are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur_export.job import UnsuitedError
from demur_export.quantization import equalizing, expanding, ranges
from demur_export.quantization.equalizing import UNIT_RANGE, Values
from demur_export.quantization.rounding import FINER, Source, rounded_layer
from demur_export.quantization.rows import far_rows, spaced_rows
from demur_export.quantization.trees import with_matched_thresholds
from demur_export.tasks import task_of
from demur_runtime.arrays import Floats
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    INPUTS,
    LOGITS,
    MARGINS,
    NEVER,
    NOVELTY,
    SATURATED,
    SCORES,
    UNCERTAINTY,
    Graph,
)
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.graph.forward import forward
from demur_runtime.graph.integer_softmax import LOGARITHMS, PROBABILITIES
from demur_runtime.graph.quantization import Quantization

_TABLE_RESULTS = {"sigmoid": PROBABILITIES[8], "tanh": Quantization(2.0**-7, 0, 8)}  # TFLite's
_KEEP_QUANTIZATION = (op.Selection, op.AveragePool, op.MemberStatistic)
_LEAST_IMPORTANCE = 0.1  # of the mean row's; it keeps the fit sound on certain rows too


class Recipe(NamedTuple):
    bits: int
    split: int = 1  # above 1, each number has a second input, for what the first rounds away
    # Of the logits' range. Less settles closer calls, and more keeps a sure answer's uncertainty.
    logit_share: float = 1.0
    bands: int = 1  # above 1, a hidden unit has so many codes, each for a part of its range
    stretch: float = 1.0  # above 1, codes also hold rows that lie so many times as far out
    fine_weights: bool = False  # with 16 bits: a second dense weight holds what each rounds away


def quantize(graph: Graph, rows: Floats, recipe: Recipe) -> Graph:
    """Calibrated on the features `rows`. The threshold is still the float model's."""
    if recipe.stretch > 1:
        far = far_rows(spaced_rows(rows, len(rows) // 16 + 1), graph.encoding, recipe.stretch)
        rows = np.concatenate([rows, far])
    graph = expanding.ending_in_logits_and_scores(graph)
    graph = expanding.with_convolutions(expanding.with_fused_relus(graph), recipe.bits)
    if _logits_may_shift(graph):
        graph = equalizing.with_centered_logits(graph, _values(graph, rows))
    if recipe.bands > 1:
        graph = equalizing.with_bands(graph, _values(graph, rows), recipe.bands)
    values = _values(graph, rows)
    graph, equalized = equalizing.with_equal_units(graph, values, recipe.bits)
    exact = _values(graph, rows)
    if INPUT_CODES not in graph.shapes:
        graph = equalizing.with_input_codes(graph, values, recipe.bits, recipe.split)
        exact[INPUT_CODES] = graph.nodes[0].apply(exact[INPUTS])
    del values  # gigabytes, for a large network
    return _Quantizer(graph, exact, equalized, recipe).result()


def _values(graph: Graph, rows: Floats) -> Values:
    return forward(graph.nodes, {INPUTS: graph.encoding.inputs(rows).astype(np.float64)})


def _logits_may_shift(graph: Graph) -> bool:
    """Whether a float dense layer makes the logits, and only their margins are read."""
    (layer,) = (node for node in graph.nodes if node.name == LOGITS)
    readers = expanding.readers_of(graph, LOGITS)
    return (
        isinstance(layer, op.Dense)
        and not (layer.quantization or layer.relu)
        and all(isinstance(reader, op.Margins | op.Softmax) for reader in readers)
    )


class _Quantizer:
    """Goes through the operations in order, so that each is fitted to the codes it is given."""

    def __init__(self, graph: Graph, exact: Values, equalized: list[str], recipe: Recipe) -> None:
        self.graph, self.exact, self.equalized = graph, exact, equalized
        self.bits, self.recipe = recipe.bits, recipe
        self.nodes: dict[str, op.Operation] = {}
        self.rounded = {INPUTS: exact[INPUTS]}
        self.aliases = {INPUTS: INPUT_CODES}  # values that others stand in for
        self.watched: list[str] = []  # a row abstains if one of these saturates
        weights = task_of(graph).importance(exact[UNCERTAINTY])
        self.importance = _LEAST_IMPORTANCE + weights / (weights.mean() + 1e-12)

    def result(self) -> Graph:
        tail = [node for node in self.graph.nodes if node.name in self.graph.answer_values]
        for node in self.graph.nodes:
            if node.quantization:
                self._add(node)
            elif node not in tail:
                sources = tuple(self.aliases.get(name, name) for name in node.sources)
                self._quantize(replace(node, sources=sources))
        if self.graph.classes > 2 and _logits_may_shift(self.graph):
            self._watch_logits()
        deciding = {node.name for node in self.graph.nodes_for(LOGITS, SCORES, ABSTENTION_SCORE)}
        watched = [name for name in self.watched if name in deciding or name not in self.exact]
        if watched:
            flag = Quantization(1, 0, self.bits)
            tail.insert(0, op.Saturation(SATURATED, tuple(watched), quantization=flag))
        return replace(self.graph, nodes=(*self.nodes.values(), *tail))

    def _quantize(self, node: op.Operation) -> None:
        source = self._of(node.sources[0])
        match node:
            case op.Layer():
                self._add(self._layer(self._widened(node)))
            case op.Add() | op.Multiply() | op.Anchor():
                self._add(self._widened(node), self._range(node, self.bits))
            case op.GlobalAveragePool():
                self._add(node, self._range(node, source.bits))
            case op.Concatenate():
                ends = [each.values([each.lowest, each.highest]) for each in self._all_of(node)]
                common = ranges.spanning(float(np.min(ends)), float(np.max(ends)), self.bits)
                common = source if {source} == set(self._all_of(node)) else common
                sources = tuple(self._converted(name, common) for name in node.sources)
                self._add(replace(node, sources=sources), common)
            case op.Activation():
                self._activation(node, source)
            case op.Margins():
                self._add(node, replace(source, zero_point=127 * (source.bits == 8)))
            case op.Softmax():
                self._add(self._widened(node), PROBABILITIES[self.bits])
            case op.Logarithm():
                self._add(node, LOGARITHMS)
            case op.Trees():
                self._add(self._trees(self._widened(node)), self._range(node, self.bits))
            case _ if isinstance(node, _KEEP_QUANTIZATION):
                self._add(node, source)
            case _:
                raise UnsuitedError(
                    f"the integer formats have no {type(node).__name__}; choose a float format"
                )

    def _layer(self, layer: op.Operation) -> op.Operation:
        assert isinstance(layer, op.Layer)
        importance = self.importance
        if layer.name == LOGITS and _logits_may_shift(self.graph):
            offsets = self.graph.label_offsets()
            result = ranges.for_logits(
                self.exact[LOGITS], self.bits, self.recipe.logit_share, offsets
            )
            # With zero between two codes, rounding never makes the two classes of a pair tie.
            layer = replace(layer, bias=layer.bias + result.scale / 2)
        else:
            result = self._range(layer, self.bits)
        sources, members = [], self.graph.members.get(layer.name)
        for name in layer.sources:
            pair = [self.exact[name], self.rounded[name]]
            # Two kinds of layer are rounded with no refit. One on margins that were cut off would
            # have its ReLU's bend moved. Of candidates only the largest counts, and a refit would
            # trade its precision for that of the others.
            on_margins = len(layer.sources) == 1 and isinstance(self.nodes[name], op.Margins)
            if (layer.relu and on_margins) or self._holds_candidates(layer):
                pair[0] = pair[1]
            if members and not self._has_members(name):
                pair = [np.broadcast_to(each, (members, *each.shape)) for each in pair]
            if members and not layer.members:  # they share the layer, so they are further rows
                pair = [np.concatenate(list(each)) for each in pair]
                importance = np.tile(self.importance, members)
            sources.append(Source(pair[0], pair[1], self._of(name).scale))
        if not (self.recipe.fine_weights and isinstance(layer, op.Dense)):
            return rounded_layer(layer, sources, result, importance)
        # The second weights meet coarser copies of the sources, so their steps count for less.
        pairs = zip(layer.sources, self._all_of(layer), strict=True)
        copies = [self._converted(x, replace(each, scale=each.scale * FINER)) for x, each in pairs]
        layer = rounded_layer(layer, sources, result, importance, fine=True)
        return replace(layer, sources=(*layer.sources, *copies))

    def _range(self, node: op.Operation, bits: int) -> Quantization:
        """The quantisation of a value that may saturate, which is watched where that matters."""
        values, readers = self.exact[node.name], expanding.readers_of(self.graph, node.name)
        if node.name == NOVELTY:
            return ranges.spanning(0, 1, bits)
        if (
            node.name == ABSTENTION_SCORE
            or self._holds_candidates(node)
            or (node.name == SCORES and task_of(self.graph).scores_may_saturate)
        ):
            is_compared = any(each.name == ABSTENTION_SCORE for each in (node, *readers))
            is_compared &= abs(self.graph.threshold) < NEVER
            return ranges.for_scores(values, bits, self.graph.threshold if is_compared else None)
        signed = not getattr(node, "relu", False)
        if isinstance(node, op.GlobalAveragePool | op.Multiply):
            signed = any(each.zero_point > each.lowest for each in self._all_of(node))
        is_capped = not signed and all(getattr(each, "function", "") == "relu6" for each in readers)
        if is_capped and values.max() * ranges.HEADROOM[bits] >= UNIT_RANGE:
            return ranges.spanning(0, UNIT_RANGE, bits)
        self.watched.append(node.name)
        if node.name in self.equalized:
            return ranges.spanning(0, UNIT_RANGE, bits)
        return ranges.with_headroom(values, bits, signed)

    def _holds_candidates(self, node: op.Operation) -> bool:
        """Whether the abstention score is the largest of its values, and nothing else reads it."""
        readers = expanding.readers_of(self.graph, node.name)
        return [(type(each), each.name) for each in readers] == [(op.Largest, ABSTENTION_SCORE)]

    def _activation(self, node: op.Activation, source: Quantization) -> None:
        if node.function in expanding.TABLES:
            result = _TABLE_RESULTS[node.function]
            table = result.codes(node.apply(source.values(np.arange(-128, 128))))
            self._add(replace(node, table=table), result)
            return
        lowest, highest = replace(node, quantization=source).limits
        was_relu = getattr(self.nodes[node.sources[0]], "relu", False)
        if highest == source.highest and (was_relu or lowest == source.lowest):
            self.aliases[node.name] = node.sources[0]
            self.exact[node.sources[0]] = self.exact[node.name]
        else:
            self._add(node, source)

    def _trees(self, node: op.Operation) -> op.Trees:
        assert isinstance(node, op.Trees)
        exact, rounded = (
            np.concatenate([values[name] for name in node.sources], axis=1)
            for values in (self.exact, self.rounded)
        )
        widths = [self.exact[name].shape[1] for name in node.sources]
        scales = np.repeat([each.scale for each in self._all_of(node)], widths)
        return with_matched_thresholds(node, exact, rounded, scales)

    def _watch_logits(self) -> None:
        """Logits saturate by design. That matters if two are at the top, or all at the bottom.

        So a layer gives the runner-up's code and the top code negated, and those are watched.
        """
        readers = (node for node in self.nodes.values() if node.sources == (LOGITS,))
        margins = next((node.name for node in readers if isinstance(node, op.Margins)), None)
        if margins is None:
            self._quantize(op.Margins(margins := MARGINS, (LOGITS,)))
        logits = self._of(LOGITS)
        self._add(top := op.Largest("top_logit", (LOGITS,)), logits)
        weights = np.zeros((self.graph.classes + 2, 2))
        weights[-2:] = [[1, 0], [1, -1]]
        result = replace(logits, zero_point=-128 * (self.bits == 8))
        bias = (np.array([0, -1]) - result.zero_point) * logits.scale
        scales = np.ones(2, np.float32)
        ends = op.Dense(
            "logit_ends", (margins, top.name), weights, bias, True, weight_scales=scales
        )
        self._add(ends, result)
        self.watched.append(ends.name)

    def _widened(self, node: op.Operation) -> op.Operation:
        """The operation on sources of the recipe's width, which an imported network's may lack."""
        sources = []
        for name, each in zip(node.sources, self._all_of(node), strict=True):
            if each.bits != self.bits:
                ends = each.values([each.lowest, each.highest])
                name = self._converted(name, ranges.spanning(ends[0], ends[1], self.bits))
            sources.append(name)
        return replace(node, sources=tuple(sources))

    def _converted(self, name: str, target: Quantization) -> str:
        if self._of(name) == target:
            return name
        for node in self.nodes.values():
            if isinstance(node, op.Quantize) and node.sources == (name,) and node.result == target:
                return node.name
        node = op.Quantize(f"{name}_as{len(self.nodes)}", (name,))
        self.exact[node.name] = self.exact[name]
        self._add(node, target)
        return node.name

    def _add(self, node: op.Operation, result: Quantization | None = None) -> None:
        node = replace(node, quantization=result or node.quantization)
        self.rounded = forward([node], self.rounded, self.nodes.values())
        self.nodes[node.name] = node

    def _has_members(self, name: str) -> bool:
        node = self.nodes[name]
        return (node.sources[0] if isinstance(node, op.Quantize) else name) in self.graph.members

    def _of(self, name: str) -> Quantization:
        return self.nodes[name].result

    def _all_of(self, node: op.Operation) -> list[Quantization]:
        return [self._of(name) for name in node.sources]
