"""The head student's shape: what it reads and how wide it is, within a budget."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, INPUTS, LOGITS, PROBABILITY, SCORES, UNCERTAINTY
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Anchor, HalfSigmoid, Largest, Margins, Operation, Softmax
from demur_train.network import Network, random_network
from demur_train.teachers.teacher import DropoutTeacher, Teacher

GAPS = "gaps"

_OFFSETS = "offsets"
# Multiples of 8 fill the C kernels' vectors. Within a tier, more sources beat more width.
_FIRST_WIDTH_TIERS = ((64, 48, 32, 24), (16,), (8,))
_SECOND_WIDTHS = (32, 24, 16, 8)
_NARROW_WIDTHS = (8, 4, 2)
_MOST_DROPPED = 2  # sources given up before the head narrows to the last resorts
_WIDEST_INPUTS = 256  # that the head reads
_LOOK_UP_MARGIN = 0.85  # narrow layers take longer for each multiply-add
_SLIGHT_WORK = 1536  # multiply-adds whose time is lost in that of a call


def untrained_head(
    classifier: Network, encoding: Encoding, budget: float, random: np.random.Generator
) -> Network:
    """The best head that costs at most `budget` times the classifier's multiply-adds.

    A category is one look-up on a CPU, so the head keeps to its share of that lesser work too.
    """
    idle = len(encoding.slot_columns) - len(encoding.categorical)
    classifier_macs = sum(layer.macs for layer in classifier)
    classifier_work = classifier_macs - idle * len(classifier[0].bias)
    most_work = max(_LOOK_UP_MARGIN * budget * classifier_work, _SLIGHT_WORK) if idle else math.inf
    for sources, widths in _shapes(classifier):
        macs = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        work = macs - idle * widths[1] * (INPUTS in sources)
        if macs <= budget * classifier_macs and work <= most_work:
            return random_network(widths, random, sources=sources, prefix="head", output=_OFFSETS)
    raise DemurError(
        f"the smallest head needs {macs} multiply-adds, and the classifier has {classifier_macs}; "
        f"pass a --student-budget of {math.ceil(1000 * macs / classifier_macs) / 1000:g} or more"
    )


def anchor_slope(teacher: Teacher) -> float:
    """With many classes most are far behind, where the spread falls as fast as the probability.

    Dropout shakes the logits so much that it falls only as the probability's root.
    """
    if teacher.classes == 2:
        return 0.75
    return 0.5 if isinstance(teacher, DropoutTeacher) else 1.0


def head_nodes(classifier: Network, head: Network, slope: float) -> tuple[Operation, ...]:
    """The operations of a whole model."""
    return (
        *classifier,
        Margins(GAPS, (LOGITS,)),
        *head,
        Anchor(SCORES, (_OFFSETS, GAPS), slope),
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
    if source_widths[INPUTS] > _WIDEST_INPUTS:
        del source_widths[INPUTS]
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
