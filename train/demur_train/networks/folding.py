"""The pass that folds normalisation, dropout masks and ReLUs into the layers beside them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import NO_PADDING, Activation, Affine, Conv, Dense, Operation
from demur_train.networks.parameters import Nodes


def fold(nodes: Nodes, keep: Collection[str] = ()) -> Nodes:
    """The same function in fewer operations, with float32 arrays.

    An operation merges with its one source if nothing else reads that, and the two are affine
    maps, or a layer and its ReLU. An `Affine` that changes nothing goes. Quantised operations and
    those named in `keep` stay as they are.
    """
    readers = Counter(source for node in nodes for source in node.sources)
    kept = {*keep, *(node.name for node in nodes if node.quantization)}
    folded: dict[str, Operation] = {}
    aliases: dict[str, str] = {}
    for node in nodes:
        if not aliases.keys().isdisjoint(node.sources):
            node = replace(node, sources=tuple(aliases.get(name, name) for name in node.sources))
        if node.name not in kept and readers[node.name] and _is_identity(node):
            aliases[node.name] = node.sources[0]
            readers[node.sources[0]] += readers[node.name] - 1
            continue
        while len(node.sources) == 1 and (first := folded.get(node.sources[0])):
            free = readers[first.name] == 1 and kept.isdisjoint((first.name, node.name))
            if not (free and (merged := _merged(first, node))):
                break
            del folded[first.name]
            node = merged
        folded[node.name] = node
    return tuple(map(_in_float32, folded.values()))


def _merged(first: Operation, second: Operation) -> Operation | None:
    """One operation that computes `second` from the sources of `first`, if there is one."""
    name, sources = second.name, first.sources
    match first, second:
        case Affine(), Affine(gain=gain, offset=offset):
            return Affine(name, sources, first.gain * gain, first.offset * gain + offset)
        case Dense(relu=False) | Conv(relu=False), Affine(gain=gain, offset=offset):
            weights, bias = first.weights * gain, first.bias * gain + offset
            return replace(first, name=name, weights=weights, bias=bias)
        case Dense() | Conv(), Activation(function="relu"):
            return replace(first, name=name, relu=True)
        case Dense(relu=False), Dense():
            weights, bias = first.weights @ second.weights, first.bias @ second.weights
            return replace(second, sources=sources, weights=weights, bias=bias + second.bias)
        case Affine(), Dense():
            weights, bias = first.gain[:, None] * second.weights, first.offset @ second.weights
            return replace(second, sources=sources, weights=weights, bias=bias + second.bias)
        # Padding is added after the offset, so an offset would reach the border's sums wrongly.
        case Affine(), Conv() if second.padding == NO_PADDING or not first.offset.any():
            weights = second.weights * _by_weight(first.gain, second)
            bias = (second.weights * _by_weight(first.offset, second)).sum(axis=(0, 1, 2))
            return replace(second, sources=sources, weights=weights, bias=bias + second.bias)
    return None


def _by_weight(by_channel: Floats, conv: Conv) -> Floats:
    """For each input of a group and each output, the number of the channel that it reads."""
    return np.repeat(by_channel.reshape(conv.groups, -1).T, len(conv.bias) // conv.groups, axis=1)


def _is_identity(node: Operation) -> bool:
    return isinstance(node, Affine) and bool((node.gain == 1).all()) and not node.offset.any()


def _in_float32(node: Operation) -> Operation:
    wide = {
        field: array.astype(np.float32)
        for field in ("weights", "bias", "gain", "offset")
        if (array := getattr(node, field, None)) is not None and array.dtype != np.float32
    }
    return replace(node, **wide) if wide and not node.quantization else node
