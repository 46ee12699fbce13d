"""Float-to-float passes that spare the integer kernels work: fewer units, and inputs at zero."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from demur_export.quantization.equalizing import Values, with_nodes
from demur_export.quantization.expanding import readers_of
from demur_export.quantization.rows import spaced_rows
from demur_export.reference_rows import shifted_rows
from demur_export.tasks import task_of
from demur_export.tolerances import LEAST_SPREAD
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import forward

_LOST_R2 = 0.0005  # of each output but the prediction; about what rounding to 8 bits costs
_SHIFTED_WEIGHT = 0.1  # of shifted rows, on which a unit that is idle on the data may wake
_FURTHEST_ZERO = 3.0  # in standard deviations from the centre; further, codes would be wasted

# The units that are kept, and the `mix` and `offset` that give all of the layer's from them.
_Fit = tuple[Integers, Floats, Floats]


def with_zero_centers(graph: Graph, rows: Floats) -> Graph:
    """Centre columns that are mostly 0, such as pixels, at 0, since kernels skip such inputs.

    If most columns are like that, the others follow, so that one kernel suits them all.
    """
    encoding, readers = graph.encoding, readers_of(graph, INPUTS)
    if encoding.spatial_shape or not all(map(_is_float_dense, readers)):
        return graph
    near = np.abs(encoding.center * encoding.gain) <= _FURTHEST_ZERO
    allowed = near & (encoding.categories == 0) & ~encoding.optional
    allowed &= (encoding.low <= 0) & (encoding.high >= 0)
    sparse = allowed & ((rows == 0).mean(axis=0) > 0.5)
    center = np.where(allowed if sparse.mean() > 0.5 else sparse, np.float32(0), encoding.center)
    shift = np.zeros(encoding.width)
    shift[: len(encoding.numeric)] = ((center - encoding.center) * encoding.gain)[encoding.numeric]
    changed = [_reading(graph, reader, INPUTS, np.eye(len(shift)), shift) for reader in readers]
    return replace(with_nodes(graph, *changed), encoding=replace(encoding, center=center))


def without_idle_units(graph: Graph, rows: Floats) -> Graph:
    """Remove the hidden dense units that the others of their layer can stand in for.

    A variational teacher leaves many units idle. From the last layer to the first, units go in the
    order of their loss to the next layer, until the outputs have moved as far as they may.
    """
    names = [
        node.name
        for node in graph.nodes_for(*graph.answer_values)
        if isinstance(node, op.Dense)
        and node.relu
        and all(map(_is_float_dense, (node, *readers_of(graph, node.name))))
    ]
    if not names or graph.members:
        return graph
    shifted = shifted_rows(graph.encoding, spaced_rows(rows, len(rows) // 4 + 1))
    inputs = graph.encoding.inputs(np.concatenate([rows, shifted])).astype(np.float64)
    shares = np.repeat([1, _SHIFTED_WEIGHT], [len(rows), len(shifted)])
    shares /= shares.sum()
    exact = forward(graph.nodes, {INPUTS: inputs})
    real = {name: value[: len(rows)] for name, value in exact.items()}
    prediction, *others = *graph.answer_values, *graph.scoring_values
    allowed = {name: _LOST_R2 * max(real[name].var(), LEAST_SPREAD**2) for name in others}
    allowed[prediction] = task_of(graph).pruning_error(real) ** 2

    def is_too_far(before: Graph, name: str, part: float, fit: _Fit) -> bool:
        nodes = with_units(before, name, fit).nodes
        place = [node.name for node in nodes].index(name)
        values = forward(nodes[place:], exact, nodes[:place])  # earlier layers are still whole
        errors = {each: shares @ np.square(values[each] - exact[each]) for each in allowed}
        return any(errors[each].mean() > part * allowed[each] for each in allowed)

    for count, name in enumerate(reversed(names), start=1):
        fits = list(_eliminations(graph, exact, name, shares))
        too_far = partial(is_too_far, graph, name, count / len(names))
        if removed := bisect_left(fits, True, key=too_far):
            graph = with_units(graph, name, fits[removed - 1])
    return graph


def _eliminations(graph: Graph, values: Values, name: str, shares: Floats) -> Iterator[_Fit]:
    """Ever fewer units, by the optimal brain surgeon (Hassibi and Stork, 1993)."""
    mean = shares @ values[name]
    centered = values[name] - mean
    covariance = (centered.T * shares) @ centered
    ridge = 1e-4 * covariance.diagonal().mean() + 1e-12
    inverse = np.linalg.inv(covariance + ridge * np.eye(len(mean)))
    outgoing = []
    for reader in readers_of(graph, name):
        assert isinstance(reader, op.Dense)
        outgoing.append(graph.weights_by_source(reader)[reader.sources.index(name)])
    weights, mix, kept = np.hstack(outgoing), np.eye(len(mean)), np.arange(len(mean))
    while len(kept) > 1:
        unit = int(np.argmin(np.square(weights).sum(axis=1) / inverse.diagonal()))
        others, pull = np.arange(len(kept)) != unit, inverse[:, [unit]] / inverse[unit, unit]
        mix, weights = ((each - pull * each[unit])[others] for each in (mix, weights))
        inverse, kept = (inverse - pull * inverse[unit])[np.ix_(others, others)], kept[others]
        if len(kept) % max(len(mean) // 64, 1) == 0:  # a wide layer goes in steps
            yield kept, mix, mean - mean[kept] @ mix


def with_units(graph: Graph, name: str, fit: _Fit) -> Graph:
    """The graph with only some units of a dense layer. `name` is the layer, or its rounding."""
    (kept, mix, offset), nodes = fit, {node.name: node for node in graph.nodes}
    changed: list[op.Operation] = [
        _reading(graph, reader, name, mix, offset) for reader in readers_of(graph, name)
    ]
    if isinstance(layer := nodes[name], op.Round):
        fraction, low, high = (np.take(x, kept) for x in (layer.fraction, layer.low, layer.high))
        changed.append(replace(layer, fraction=fraction, low=low, high=high))
        layer = nodes[layer.sources[0]]
    assert isinstance(layer, op.Dense)
    layer = replace(layer, weights=layer.weights[:, kept], bias=layer.bias[kept])
    return with_nodes(graph, layer, *changed)


def _reading(graph: Graph, layer: op.Operation, name: str, mix: Floats, offset: Floats) -> op.Dense:
    """The layer, for a source whose old value is `new value @ mix + offset`."""
    assert isinstance(layer, op.Dense)
    parts, place = graph.weights_by_source(layer), layer.sources.index(name)
    bias, parts[place] = layer.bias + offset @ parts[place], mix @ parts[place]
    return replace(layer, weights=np.concatenate(parts, axis=-2), bias=bias)


def _is_float_dense(node: op.Operation) -> bool:
    is_plain = not node.quantization and len(set(node.sources)) == len(node.sources)
    return isinstance(node, op.Dense) and is_plain
