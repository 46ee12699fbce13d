"""The shapes that a smaller model may take. Each kind grows with one share, from 0 to 1."""

import math
from collections.abc import Callable
from typing import NamedTuple

from demur_runtime.graph.operations import Conv
from demur_train.networks.parameters import Nodes
from demur_train.students.pruning import hidden_layers

_LEAST_WIDTH = 4
_WIDE_INPUTS, _SPARSE_TILE = 256, 6  # the kernel for pixels pads a layer to a multiple of 6 units
_INPUTS_FOR_A_BOTTLENECK = 32  # with fewer, its code takes more flash than it saves
_UNITS_FOR_A_RANK = 3  # behind a bottleneck; a judgement


class Size(NamedTuple):
    widths: tuple[int, ...] | None  # of the hidden layers; None leaves the classifier as it is
    rank: int = 0  # of a bottleneck before the first layer, or 0
    heads: float = 0.0  # from the lean student and novelty score at 0, to the usual ones at 1


Kind = Callable[[float], Size]


def smaller_heads(share: float) -> Size:
    return Size(None, heads=share)


def smaller_classifiers(network: Nodes) -> list[Kind]:
    """For a prunable network. The first kind holds the least model, at a share of 0."""
    layers = hidden_layers(network)
    widths, inputs = [len(layer.bias) for layer in layers], len(layers[0].weights)
    is_conv = isinstance(layers[0], Conv)
    # Tiles hold two outputs, and convolutions read four channels at once.
    step = 4 if is_conv else 2
    first_step = _SPARSE_TILE if inputs >= _WIDE_INPUTS and not is_conv else step

    def scaled(width: int, share: float, step: int) -> int:
        return min(step * math.ceil(max(width * share, _LEAST_WIDTH) / step), width)

    def narrow(share: float) -> Size:
        later = (scaled(width, share, step) for width in widths[1:])
        return Size((scaled(widths[0], share, first_step), *later))

    def shallow(share: float) -> Size:
        return Size((scaled(widths[0], share, first_step),))

    def factorised(share: float) -> Size:
        rank = scaled(min(widths[0], inputs), share / 2, first_step)
        later = [scaled(width, share / 2 * _UNITS_FOR_A_RANK, step) for width in widths[:2]]
        return Size((max(later[0], rank), *later[1:]), rank)

    if is_conv:
        return [narrow]
    if inputs >= _INPUTS_FOR_A_BOTTLENECK:
        return [shallow, narrow, factorised]
    return [shallow, narrow]


def largest(kind: Kind, fits: Callable[[Size], bool]) -> Size | None:
    if not fits(kind(0)):
        return None
    low, high = 0.0, 1.0
    for _ in range(9):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(kind(middle)) else (low, middle)
    return kind(low)
