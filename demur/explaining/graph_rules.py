"""LRP through any graph: convolutions, pooling, sums and gates. Values are rows × shape."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur.explaining.rules import Rule, nonzero
from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph import operations as op
from demur_runtime.graph.operations.sliding import patches
from demur_train.networks.parameters import Nodes


def relevance_of_inputs(
    nodes: Nodes, rules: Mapping[str, Rule], values: Mapping[str, Floats], sent: Floats
) -> Floats:
    """From that of the logits. `rules` has one for each layer, by its name."""
    relevance: dict[str, Floats | float] = defaultdict(float, {LOGITS: sent})
    for node in reversed(nodes):
        below, above = [values[name] for name in node.sources], values[node.name]
        given = np.broadcast_to(relevance.pop(node.name, 0.0), above.shape)
        parts = _step_back(node, rules.get(node.name), below, above, given)
        for name, part in zip(node.sources, parts, strict=True):
            relevance[name] = relevance[name] + part
    return np.asarray(relevance[INPUTS])


def _step_back(
    node: op.Operation, rule: Rule | None, below: list[Floats], above: Floats, relevance: Floats
) -> list[Floats]:
    x = below[0]
    ends = np.cumsum([each.shape[-1] for each in below])[:-1]
    match node:
        case op.Dense() if rule:
            return np.split(rule(node, np.hstack(below).T, above.T, relevance.T).T, ends, axis=-1)
        case op.Conv() if rule:
            return [_convolution(node, rule, x, above, relevance)]
        case op.Pool():
            seen = patches(x, node.size, node.stride, node.padding)
            if isinstance(node, op.MaxPool):
                seen = (seen == above[:, :, :, None, None]).astype(x.dtype)
            return [_onto_image(node, _by_share(seen, (3, 4), relevance[:, :, :, None, None]), x)]
        case op.GlobalAveragePool() | op.GlobalMaxPool():
            axes = tuple(range(1, x.ndim - 1))
            parts = x == np.expand_dims(above, axes) if isinstance(node, op.Selection) else x
            return [_by_share(parts, axes, np.expand_dims(relevance, axes))]
        case op.Add():
            ratio = relevance / nonzero(below[0] + below[1])
            return [_unbroadcast(each * ratio, each) for each in below]
        case op.Multiply():  # a gate only scales the larger value; equal ones share alike
            weights = [each.size == above.size for each in below]
            return [
                _unbroadcast(relevance * w / max(sum(weights), 1), each)
                for w, each in zip(weights, below, strict=True)
            ]
        case op.Affine():
            return [x * node.gain * relevance / nonzero(above)]
        case op.Concatenate():
            return np.split(relevance, ends, axis=-1)
        case op.Pad():
            kept = (slice(a, a + n) for (a, _), n in zip(node.padding, x.shape[1:], strict=True))
            return [relevance[:, *kept]]
    return [relevance.reshape(x.shape)]  # an activation or a reshaping passes it on


def _convolution(node: op.Conv, rule: Rule, x: Floats, above: Floats, relevance: Floats) -> Floats:
    """Each group is a dense layer, whose rows are the patches at all positions."""
    seen = patches(x, node.size, node.stride, node.padding, node.dilation)
    shares, (inputs, outputs) = np.empty(seen.shape, x.dtype), node.weights.shape[-2:]
    outputs //= node.groups
    for group in range(node.groups):
        read, made = (slice(group * n, (group + 1) * n) for n in (inputs, outputs))
        weights = node.weights[..., made].reshape(-1, outputs)
        layer = replace(_DENSE, weights=weights, bias=node.bias[made], relu=node.relu)
        units = (each[..., made].reshape(-1, outputs).T for each in (above, relevance))
        found = rule(layer, seen[..., read].reshape(-1, len(weights)).T, *units)
        shares[..., read] = found.T.reshape(shares[..., read].shape)
    return _onto_image(node, shares, x)


def _onto_image(node: op.Conv | op.Pool, shares: Floats, image: Floats) -> Floats:
    """Adds up what each place of each patch has received."""
    padded = np.pad(np.zeros_like(image), ((0, 0), *node.padding, (0, 0)))
    (down, right), dilation = node.stride, getattr(node, "dilation", (1, 1))
    for top, left in np.ndindex(node.size):
        places = padded[:, top * dilation[0] :: down, left * dilation[1] :: right]
        places[:, : shares.shape[1], : shares.shape[2]] += shares[:, :, :, top, left]
    (top, _), (left, _) = node.padding
    return padded[:, top : top + image.shape[1], left : left + image.shape[2]]


def _by_share(parts: Floats, axes: tuple[int, ...], relevance: Floats) -> Floats:
    return np.asarray(parts * (relevance / nonzero(parts.sum(axis=axes, keepdims=True))))


def _unbroadcast(relevance: Floats, value: Floats) -> Floats:
    axes = tuple(axis for axis, size in enumerate(value.shape) if size == 1)
    return np.asarray(relevance.sum(axis=axes, keepdims=True))


_DENSE = op.Dense("group", (INPUTS,), np.zeros((1, 1)), np.zeros(1), False)
