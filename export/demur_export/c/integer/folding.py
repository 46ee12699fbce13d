"""Removes the channels of an integer graph that are constant or that nothing reads.

No code of any other value changes. Trained networks have many such channels: half of the
multiply-adds of MLPerf Tiny's wake-word model are in them.
"""

from dataclasses import replace

import numpy as np

from demur_export.c.integer.weights import Matrix
from demur_export.quantization.equalizing import with_nodes
from demur_runtime.arrays import Flags, Integers
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, NOVELTY, SCORES, Graph
from demur_runtime.graph import operations as op

_BY_CHANNEL = op.Pool, op.GlobalAveragePool, op.GlobalMaxPool, op.Activation, op.Quantize
_CHANNEL_STEP = 4  # a convolution reads its channels four at a time


def without_constant_channels(graph: Graph) -> Graph:
    """Forwards, constants become biases; then backwards, channels go that this left unread."""
    names = [n.name for n in graph.nodes if _mixes_channels(n) and n.quantization]
    for name in (*names, *reversed(names)):
        graph = _narrowed(graph, name)
    return graph


def _narrowed(graph: Graph, name: str) -> Graph:
    """Narrow one layer, and the operations that carry its channels to the next layers."""
    (layer,) = (n for n in graph.nodes if isinstance(n, op.Layer) and n.name == name)
    chain: dict[str, op.Operation] = {name: layer}
    readers: list[op.Operation] = []
    for node in graph.nodes:
        if chain.keys() & node.sources:
            if _keeps_channels(graph, node):
                chain[node.name] = node
            elif _mixes_channels(node) or isinstance(node, op.Saturation):
                readers.append(node)
            else:
                return graph
    if chain.keys() & {LOGITS, SCORES, ABSTENTION_SCORE, NOVELTY} or chain.keys() & graph.members:
        return graph

    codes, constant = _constants(graph, chain)
    needed = np.zeros(len(layer.bias), bool)
    for reader in readers:
        for source in chain.keys() & reader.sources:
            needed |= _needed(graph, reader, source, codes[source], constant[source])
    step = _CHANNEL_STEP if any(isinstance(each, op.Conv) for each in readers) else 1
    kept = needed | (np.cumsum(~needed) <= (-needed.sum() % step if needed.any() else step))
    if kept.all():
        return graph
    changed = {name: _with_outputs(node, kept) for name, node in chain.items()}
    for reader in readers:
        if isinstance(reader, op.Layer):
            changed[reader.name] = _with_inputs(graph, reader, codes, kept)
    return with_nodes(graph, *changed.values())


def _mixes_channels(node: op.Operation) -> bool:
    plain = isinstance(node, op.Dense) or (isinstance(node, op.Conv) and node.groups == 1)
    return plain and isinstance(node, op.Layer) and not node.members


def _keeps_channels(graph: Graph, node: op.Operation) -> bool:
    channels = graph.shapes[node.name][-1]
    if isinstance(node, op.Conv):
        return node.groups == channels > 1 and node.weights.shape[-2] == 1
    same = graph.shapes[node.sources[0]][-1] == channels
    return same and bool(node.quantization) and isinstance(node, (*_BY_CHANNEL, op.Reshape))


def _constants(
    graph: Graph, chain: dict[str, op.Operation]
) -> tuple[dict[str, Integers], dict[str, Flags]]:
    """For each value, one code of each channel, and whether it has that always and everywhere."""
    values: dict[str, Integers] = {}
    fixed: dict[str, Flags] = {}  # the same for every row, though not at every position
    for name, node in chain.items():
        source = node.sources[0]
        if source in values:
            values[name] = node.apply_codes(graph.operands(node), values[source])
            fixed[name] = fixed[source]
        if isinstance(node, op.Layer):
            matrix = Matrix.of(graph, node)
            least, most = matrix.least, matrix.most
            values.setdefault(name, np.broadcast_to(least, (1, *graph.shapes[name])))
            fixed[name] = fixed.get(name, False) | (least == most)
    flat = {name: value.reshape(-1, value.shape[-1]) for name, value in values.items()}
    constant = {name: fixed[name] & (np.ptp(each, axis=0) == 0) for name, each in flat.items()}
    return {name: each[0] for name, each in flat.items()}, constant


def _needed(
    graph: Graph, reader: op.Operation, source: str, codes: Integers, constant: Flags
) -> Flags:
    quantization = graph.quantizations[source]
    if not isinstance(reader, op.Layer):
        least, most = op.Saturation.inner_codes(quantization)
        return ~constant | (codes < least) | (codes > most)
    if isinstance(reader, op.Conv) and np.any(reader.padding):
        constant = constant & (codes == quantization.zero_point)
    weights = reader.integers(graph.operands(reader)).weights
    read = np.asarray(np.moveaxis(weights, -2, 0).reshape(weights.shape[-2], -1).any(axis=1))
    sources = np.repeat(reader.sources, [graph.shapes[each][-1] for each in reader.sources])
    return np.asarray(read[sources == source].reshape(-1, len(codes)).any(axis=0) & ~constant)


def _with_outputs(node: op.Operation, kept: Flags) -> op.Operation:
    if isinstance(node, op.Reshape):
        return replace(node, shape=(*node.shape[:-1], int(kept.sum())))
    if not isinstance(node, op.Layer):
        return node
    scales = node.weight_scales
    if scales is not None and np.ndim(scales):
        scales = scales[kept]
    groups = {"groups": int(kept.sum())} if isinstance(node, op.Conv) and node.groups > 1 else {}
    arrays = {"weights": node.weights[..., kept], "bias": node.bias[kept], "weight_scales": scales}
    return replace(node, **arrays, **groups)  # type: ignore[arg-type]


def _with_inputs(
    graph: Graph, reader: op.Layer, codes: dict[str, Integers], kept: Flags
) -> op.Layer:
    """The layer without the other channels, whose constant products go into its bias."""
    stays, steps = [], []
    for source in reader.sources:
        count, zero_point = graph.shapes[source][-1], graph.quantizations[source].zero_point
        stays.append(kept if source in codes else np.ones(count, bool))
        steps.append((codes.get(source, 0) - zero_point) * ~stays[-1])
    operands = graph.operands(reader)
    weights, bias, _ = reader.integers(operands)
    bias = bias + (np.concatenate(steps) @ weights).reshape(-1, len(bias)).sum(axis=0)
    narrower = reader.weights[..., np.concatenate(stays), :]
    return replace(reader, weights=narrower, bias=bias * reader.sum_scales(operands))
