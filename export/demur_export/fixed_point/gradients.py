"""Runs a graph forwards and backwards in float32, straight through its roundings."""

from collections.abc import Collection, Sequence

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_runtime.graph import operations as op

Values = dict[str, Floats]


def forward(nodes: Sequence[op.Operation], inputs: Floats) -> Values:
    values = {INPUTS: inputs}
    for node in nodes:
        sources = [values[source] for source in node.sources]
        if isinstance(node, op.Round):  # several times quicker than the exact reference
            rounded = sources[0] * 2.0**node.fraction
            rounded += 0.5
            np.floor(rounded, out=rounded)
            rounded *= 2.0**-node.fraction
            values[node.name] = rounded.clip(node.low, node.high, out=rounded)
        else:
            values[node.name] = node.apply(*sources).astype(np.float32, copy=False)
    return values


def from_layers(nodes: Sequence[op.Operation], layers: Collection[str]) -> list[op.Operation]:
    """The named operations and all that depend on them, which is all that their gradients need."""
    reached = set(layers)
    for node in nodes:
        if not reached.isdisjoint(node.sources):
            reached.add(node.name)
    return [node for node in nodes if node.name in reached]


def backward(nodes: Sequence[op.Operation], values: Values, seeds: Values) -> Values:
    """The gradient at each of these operations, given those at the outputs.

    A `Dense` has its sum's. None passes through trees.
    """
    gradients, wanted = dict(seeds), {node.name for node in nodes}
    for node in reversed(nodes):
        if node.name not in gradients or isinstance(node, op.Trees):
            continue
        result = values[node.name]
        if isinstance(node, op.Dense) and node.relu:
            gradients[node.name] = gradients[node.name] * (result > 0)
        if wanted.isdisjoint(node.sources):
            continue
        sources = [values[source] for source in node.sources]
        parts = _at_sources(node, gradients[node.name], result, sources)
        for source, part in zip(node.sources, parts, strict=True):
            if source not in wanted:
                continue
            if part.ndim > values[source].ndim:  # members share their inputs
                part = part.sum(axis=0)
            gradients[source] = gradients[source] + part if source in gradients else part
    return gradients


def joined(node: op.Operation, values: Values) -> Floats:
    """An operation's sources, side by side."""
    sources = [values[source] for source in node.sources]
    return sources[0] if len(sources) == 1 else np.concatenate(sources, axis=-1)


def _at_sources(
    node: op.Operation, gradient: Floats, result: Floats, sources: list[Floats]
) -> list[Floats]:
    match node:
        case op.Dense():
            parts: list[Floats] = []
            start = 0
            for source in sources:
                weights = node.weights[..., start : (start := start + source.shape[-1]), :]
                parts.append(gradient @ weights.swapaxes(-1, -2))
            return parts
        case op.Round():
            return [gradient * ((sources[0] >= node.low) & (sources[0] <= node.high))]
        case op.Margins():
            return [_at_logits(gradient * (result > op.MARGIN_FLOOR), sources[0])]
        case op.Anchor():
            offsets, gaps = sources
            on_top = gradient * (gaps[:, :-1] > gaps[:, -1:])
            at_gaps = np.hstack([gradient - on_top, on_top.sum(axis=1, keepdims=True)])
            at_offsets = gradient.sum(axis=1, keepdims=True) if offsets.shape[1] == 1 else gradient
            return [at_offsets, node.slope * at_gaps]
        case op.Softmax():
            return [result * (gradient - (gradient * result).sum(axis=-1, keepdims=True))]
        case op.HalfSigmoid():
            return [gradient * result * (1 - 2 * result)]
        case op.HalfClamp():
            return [gradient * (result == sources[0])]
        case op.Mean():
            return [np.broadcast_to(gradient / len(sources[0]), sources[0].shape)]
        case op.Spread():
            deviations = sources[0] - sources[0].mean(axis=0)
            return [gradient * deviations / (len(deviations) * result + 1e-12)]
    raise NotImplementedError(f"{type(node).__name__} has no gradient")


def _at_logits(at_gaps: Floats, logits: Floats) -> Floats:
    rows, top = np.arange(len(logits)), logits.argmax(axis=1)
    others = logits.copy()
    others[rows, top] = -np.inf
    gradient = at_gaps[:, :-1].copy()
    gradient[rows, others.argmax(axis=1)] += at_gaps[:, -1]
    gradient[rows, top] -= at_gaps.sum(axis=1)
    return gradient
