"""The pass that turns a float graph into a graph of 8-bit weights and 8-bit or 16-bit codes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur_export.fixed_point.number_format import unsupported
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_export.tflite.integer import grids
from demur_export.tflite.integer import operations as coded
from demur_export.tflite.integer.grids import Grid
from demur_export.tflite.integer.weights import round_layer
from demur_runtime.arrays import Floats
from demur_runtime.graph import DOUBT, INPUTS, LOGITS, PROBABILITY, SCORES, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

INPUT_CODES = "input_codes"

_LOWERED = (op.Dense, op.Margins, op.Anchor, op.Largest, op.Softmax)


class Recipe(NamedTuple):
    bits: int
    split: int = 1  # above 1, each number has a second input, for what the first rounds away
    logit_share: float = 1.0  # narrows the logits' range, which settles closer calls
    damping: float = 3e-3  # of the mean variance; keeps rare inputs' weights near the trained ones
    bands: int = 1  # above 1, a hidden unit has so many codes, each for a part of its range


class _Part(NamedTuple):
    """A coded value. A value of the float graph is one or more of these, side by side."""

    name: str
    grid: Grid


def quantised(graph: Graph, rows: Floats, recipe: Recipe) -> Graph:
    """Calibrated on the features `rows`. The threshold is still the float model's."""
    for node in graph.nodes_for(LOGITS, SCORES, DOUBT):
        if type(node) not in _LOWERED:
            raise unsupported(node)
    return _Pass(graph, rows, recipe).result()


class _Pass:
    """Goes through the layers in order, so that each is fitted to the codes it will be given."""

    def __init__(self, graph: Graph, rows: Floats, recipe: Recipe) -> None:
        self.graph, self.recipe, self.bits = graph, recipe, recipe.bits
        self.source_nodes = graph.nodes_for(LOGITS, SCORES, DOUBT)
        names = [INPUTS, *(node.name for node in self.source_nodes)]
        self.exact = dict(zip(names, graph.values(rows, *names), strict=True))
        self.encoding = grids.rescaled(graph.encoding, self.exact[INPUTS], self.bits, recipe.split)
        self.nodes: list[op.Operation] = []
        self.codes = {INPUTS: self.encoding.inputs(rows)}
        self.parts = {INPUTS: [self._inputs(recipe.split)]}

    def result(self) -> Graph:
        for node in self.source_nodes:
            self.parts[node.name] = self._lower(node)
        for name in (LOGITS, SCORES, DOUBT):
            (part,) = self.parts[name]
            step, zero = (float(each[0]) for each in part.grid)
            self.nodes.append(coded.Decode(name, (part.name,), step, zero))
        tail = [node for node in self.graph.nodes if node.name in (PROBABILITY, UNCERTAINTY)]
        return replace(self.graph, encoding=self.encoding, nodes=(*self.nodes, *tail))

    def _inputs(self, split: int) -> _Part:
        fraction = grids.input_fraction(self.bits)
        limit = (2 ** (self.bits - 1) - 1) / 2**fraction
        step, numeric = np.full(self.encoding.width, 2.0**-fraction), self.encoding.numeric
        step[: len(numeric)] *= self.graph.encoding.gain[numeric] / self.encoding.gain[numeric]
        if split > 1:
            step = np.concatenate([step, step[: len(numeric)] / split])
            fraction += split.bit_length() - 1
        grid = Grid(step, np.zeros_like(step))
        self._add(op.Round(ROUNDED_INPUTS, (INPUTS,), fraction, -limit, limit), grid)
        return self._add(
            coded.Steps(INPUT_CODES, (ROUNDED_INPUTS,), fraction, len(numeric), split), grid
        )

    def _lower(self, node: op.Operation) -> list[_Part]:
        name = f"{node.name}_codes"
        sources = [part for source in node.sources for part in self.parts[source]]
        match node:
            case op.Dense():
                return [self._dense(node, name, sources)]
            case op.Margins():
                return self._gaps(node.name, *sources)
            case op.Anchor():
                return [self._anchor(node, name, *sources)]
            case op.Softmax():
                step, _ = sources[0].grid
                softmax = coded.CodedSoftmax(name, (sources[0].name,), step[0], self.bits)
                return [self._add(softmax, grids.uniform_grid(len(step), *softmax.grid))]
        return [self._top(name, sources)]

    def _dense(self, node: op.Dense, name: str, sources: list[_Part]) -> _Part:
        given = np.concatenate([self.exact[source] for source in node.sources], axis=1)
        weights, target = node.weights, given @ node.weights + node.bias
        readers = [type(each) for each in self.source_nodes if node.name in each.sources]
        if node.name == LOGITS and set(readers) <= {op.Margins, op.Softmax}:
            weights, target = _centered(given, weights, target)
            grid = grids.logit_grid(target, self.bits, self.recipe.logit_share)
        elif node.relu:
            grid = grids.relu_grid(self.exact[node.name], self.bits)
            if set(readers) != {op.Dense}:  # its codes are compared with each other
                grid = grid._replace(step=np.full_like(grid.step, grid.step.max()))
            else:
                bands = self.recipe.bands
                grid, floors = grids.in_bands(grid, bands, self.bits)
                weights, target = np.tile(weights, bands), np.tile(target, bands) - floors
        else:
            grid = (grids.score_grid if node.name == SCORES else grids.shared_grid)(
                target, self.bits
            )
        ends = np.cumsum([self.exact[source].shape[1] for source in node.sources])
        # A number's second input, and a unit's higher bands, have the weights of the first.
        widths = (sum(len(part.grid.step) for part in self.parts[each]) for each in node.sources)
        blocks = [
            np.resize(block, (width, block.shape[1]))
            for block, width in zip(np.split(weights, ends[:-1]), widths, strict=True)
        ]
        return self._layer(name, sources, np.concatenate(blocks), grid, target)

    def _gaps(self, name: str, logits: _Part) -> list[_Part]:
        top = self._top(f"{name}_top", [logits])
        second = self._add(coded.RunnerUp(f"{name}_second", (logits.name,)), top.grid)
        parts = []
        for part in (logits, second):
            width = len(part.grid.step)
            grid = grids.gap_grid(width, logits.grid.step[0], self.bits)
            weights = np.concatenate([np.eye(width), -np.ones((1, width))])
            multiplier = (part.grid.step / grid.step).astype(np.float32)
            # Weights this large leave the bias fine enough to put a gap of 0 on the top code.
            bias = np.round(127 * grid.zero / multiplier)
            layer = coded.CodedDense(
                f"{name}_of_{part.name}",
                (part.name, top.name),
                127 * weights,
                bias,
                multiplier / 127,
                self.bits,
            )
            parts.append(self._add(layer, grid))
        return parts

    def _anchor(
        self, node: op.Anchor, name: str, offsets: _Part, gaps: _Part, second: _Part
    ) -> _Part:
        nearest = self._add(coded.Smaller(f"{node.name}_gap", (gaps.name, second.name)), gaps.grid)
        each = np.eye(len(gaps.grid.step))
        offset_weights = each if len(offsets.grid.step) > 1 else np.ones((1, len(each)))
        weights = np.concatenate([offset_weights, node.slope * each])
        # The saturated gaps of far classes would pull a fit to the float scores away from the rest.
        target = np.concatenate([self._decoded(offsets), self._decoded(nearest)], axis=1) @ weights
        grid = grids.score_grid(self.exact[node.name], self.bits)
        return self._layer(name, [offsets, nearest], weights, grid, target)

    def _top(self, name: str, sources: list[_Part]) -> _Part:
        step, zero = sources[0].grid
        return self._add(coded.Top(name, tuple(p.name for p in sources)), Grid(step[:1], zero[:1]))

    def _layer(
        self, name: str, sources: list[_Part], weights: Floats, grid: Grid, target: Floats
    ) -> _Part:
        codes = np.concatenate([self.codes[part.name] for part in sources], axis=1)
        steps = np.concatenate([part.grid.step for part in sources])
        rounded = round_layer(
            codes,
            weights * steps[:, None] / grid.step,
            target / grid.step + grid.zero,
            self.recipe.damping,
        )
        names = tuple(part.name for part in sources)
        return self._add(coded.CodedDense(name, names, *rounded, self.bits), grid)

    def _decoded(self, part: _Part) -> Floats:
        return np.asarray((self.codes[part.name] - part.grid.zero) * part.grid.step)

    def _add(self, node: op.Operation, grid: Grid) -> _Part:
        self.nodes.append(node)
        self.codes[node.name] = node.apply(*(self.codes[source] for source in node.sources))
        return _Part(node.name, grid)


def _centered(given: Floats, weights: Floats, logits: Floats) -> tuple[Floats, Floats]:
    """Shifts each row's logits, which changes no gap, so that those that count lie about zero."""
    weights = weights - weights.mean(axis=1, keepdims=True)
    logits = logits - logits.mean(axis=1, keepdims=True)
    if logits.shape[1] == 2:
        return weights, logits
    middle = np.sort(logits, axis=1)[:, -2:].mean(axis=1, keepdims=True)
    centered = given - given.mean(axis=0)
    covariance = centered.T @ centered
    damping = np.eye(len(covariance)) * (0.01 * covariance.diagonal().mean() + 1e-9)
    shift = np.linalg.solve(covariance + damping, centered.T @ middle)
    return weights - shift, logits - centered @ shift - middle.mean()
