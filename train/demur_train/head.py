"""The head student's shape: what it reads and how wide it is, within a budget."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, INPUTS, LOGITS, PROBABILITY, SCORES, UNCERTAINTY
from demur_runtime.operations import Anchor, Gaps, HalfSigmoid, Largest, Operation, Softmax
from demur_train.network import Network, random_network

GAPS = "gaps"

_OFFSETS = "offsets"
# Multiples of 8 fill the C kernels' vectors. Within a tier, more sources beat more width.
_FIRST_WIDTH_TIERS = ((64, 48, 32, 24), (16,), (8,))
_SECOND_WIDTHS = (32, 24, 16, 8)
_NARROW_WIDTHS = (8, 4, 2)
_MOST_DROPPED = 2  # sources given up before the head narrows to the last resorts


def untrained_head(classifier: Network, budget: float, random: np.random.Generator) -> Network:
    """The best head that costs at most `budget` times the classifier's multiply-adds."""
    classifier_macs = sum(layer.macs for layer in classifier)
    for sources, widths in _shapes(classifier):
        macs = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        if macs <= budget * classifier_macs:
            return random_network(widths, random, sources=sources, prefix="head", output=_OFFSETS)
    raise DemurError(
        f"the smallest head needs {macs} multiply-adds, and the classifier has {classifier_macs}; "
        f"pass a --student-budget of {math.ceil(1000 * macs / classifier_macs) / 1000:g} or more"
    )


def anchor_slope(classifier: Network) -> float:
    """With many classes most are far behind, where the spread falls as fast as the probability."""
    return 0.75 if len(classifier[-1].bias) == 2 else 1.0


def head_nodes(classifier: Network, head: Network) -> tuple[Operation, ...]:
    """The operations of a whole model."""
    return (
        *classifier,
        Gaps(GAPS, (LOGITS,)),
        *head,
        Anchor(SCORES, (_OFFSETS, GAPS), anchor_slope(classifier)),
        Largest(DOUBT, (SCORES,)),
        Softmax(PROBABILITY, (LOGITS,)),
        HalfSigmoid(UNCERTAINTY, (SCORES,)),
    )


def _shapes(classifier: Network) -> Iterator[tuple[tuple[str, ...], list[int]]]:
    """Sources and layer widths, from the most wanted to the cheapest."""
    classes = len(classifier[-1].bias)
    offsets = 1 if classes == 2 else classes
    source_widths = {
        INPUTS: len(classifier[0].weights),
        **{layer.name: len(layer.bias) for layer in classifier[:-1]},
        GAPS: classes + 1,
    }
    # The earliest values say least for their cost, so they are the first to go.
    choices = [tuple(source_widths)[start:] for start in range(len(source_widths))]

    def shape(sources: tuple[str, ...], *widths: int) -> tuple[tuple[str, ...], list[int]]:
        return sources, [sum(source_widths[name] for name in sources), *widths]

    fuller = choices[:-1][: _MOST_DROPPED + 1]
    for tier in _FIRST_WIDTH_TIERS:
        for sources, first, second in product(fuller, tier, _SECOND_WIDTHS):
            yield shape(sources, first, second, offsets)
    for width, sources in product(_NARROW_WIDTHS, choices[:-1]):
        yield shape(sources, width, width, offsets)
    for sources in choices:
        yield shape(sources, 1)
