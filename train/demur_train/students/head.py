"""The head student's shape: what it reads and how wide it is, within a budget."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from demur_runtime.errors import DemurError
from demur_runtime.graph import INPUTS
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import needed_for
from demur_runtime.graph.operations import Dense, GlobalAveragePool, Layer, Operation, Reshape
from demur_train.networks.architecture import Shape, macs_of, random_network, shapes_of
from demur_train.networks.parameters import Nodes
from demur_train.tasks import HeadEnds

# Multiples of 8 fill the C kernels' vectors. Within a tier, more sources beat more width.
_FIRST_WIDTH_TIERS = ((64, 48, 32, 24), (16,), (8,))
_SECOND_WIDTHS = (32, 24, 16, 8)
_NARROW_WIDTHS = (8, 4, 2)
_MOST_DROPPED = 2  # sources given up before the head narrows to the last resorts
_WIDEST_INPUTS = 256  # that the head reads; on images, pixels cost more than they tell
_MOST_FEATURE_MAPS = 4  # the inputs, and a first, a middle and a last layer
_LOOK_UP_MARGIN = 0.85  # narrow layers take longer for each multiply-add
_SLIGHT_WORK = 1536  # multiply-adds whose time is lost in that of a call


def flat_activations(network: Nodes, input_shape: Shape) -> tuple[Nodes, list[str]]:
    """The names of flat values at several depths, from the inputs on, and the pooling they need.

    They are what the layers read. A feature map is represented by its channels' means, and of
    many maps only a few are taken, evenly spaced.
    """
    shapes, by_name = shapes_of(network, input_shape), {node.name: node for node in network}

    def unflattened(name: str) -> str:
        node = by_name.get(name)
        return unflattened(node.sources[0]) if isinstance(node, Reshape) else name

    layers = (node for node in network if isinstance(node, Layer))
    read = list(dict.fromkeys(unflattened(name) for layer in layers for name in layer.sources))
    maps = [name for name in read if len(shapes[name]) > 1]
    places = np.linspace(0, len(maps) - 1, min(len(maps), _MOST_FEATURE_MAPS)).round().astype(int)
    pools = {maps[i]: _channel_means(maps[i], shapes[maps[i]]) for i in places}
    names = [pools[n].name if n in pools else n for n in read if n in pools or n not in maps]
    return tuple(pools.values()), names


def _channel_means(name: str, shape: Shape) -> Operation:
    if math.prod(shape[:-1]) == 1:  # as after an imported network's own pooling
        return Reshape(f"{name}_means", (name,), shape[-1:])
    return GlobalAveragePool(f"{name}_means", (name,))


def untrained_head(
    classifier: Nodes,
    ends: HeadEnds,
    encoding: Encoding,
    budget: float,
    random: np.random.Generator,
) -> Nodes:
    """All that follows the logits, with the best head within `budget` times their multiply-adds.

    A category is one look-up on a CPU, so the head keeps to its share of that lesser work too.
    """
    pools, names = flat_activations(classifier, encoding.input_shape)
    read: tuple[Operation, ...] = (*pools, *ends.summary)
    shapes = shapes_of((*classifier, *read), encoding.input_shape)
    widths = {name: shapes[name][0] for name in (*names, read[-1].name)}
    if widths.get(INPUTS, 0) > _WIDEST_INPUTS:
        del widths[INPUTS]
    idle = len(encoding.slot_columns) - len(encoding.categorical)
    looked_up = sum(len(n.bias) for n in classifier if isinstance(n, Dense) and INPUTS in n.sources)
    classifier_macs = macs_of(classifier, encoding.input_shape)
    classifier_work = classifier_macs - idle * looked_up
    most_work = max(_LOOK_UP_MARGIN * budget * classifier_work, _SLIGHT_WORK) if idle else math.inf
    for sources, sizes in _candidates(widths, ends.width, ends.least_width):
        macs = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
        work = macs - idle * sizes[1] * (INPUTS in sources)
        if macs <= budget * classifier_macs and work <= most_work:
            head = random_network(sizes, random, sources=sources, prefix="head", output=ends.name)
            return (*needed_for(read, *sources), *head, *ends.outputs)
    raise DemurError(
        f"the smallest head needs {macs} multiply-adds, and the classifier has {classifier_macs}; "
        f"pass a --student-budget of {math.ceil(1000 * macs / classifier_macs) / 1000:g} or more"
    )


def _candidates(
    widths: dict[str, int], outputs: int, fewest_outputs: int
) -> Iterator[tuple[tuple[str, ...], list[int]]]:
    """Sources and layer widths, from the most wanted to the cheapest."""
    # The earliest values say least for their cost, so they are the first to go.
    choices = [tuple(widths)[start:] for start in range(len(widths))]

    def shape(sources: tuple[str, ...], *sizes: int) -> tuple[tuple[str, ...], list[int]]:
        return sources, [sum(widths[name] for name in sources), *sizes]

    fuller = choices[:-1][: _MOST_DROPPED + 1]
    for tier in _FIRST_WIDTH_TIERS:
        for sources, first, second in product(fuller, tier, _SECOND_WIDTHS):
            yield shape(sources, first, second, outputs)
    for width, sources in product(_NARROW_WIDTHS, choices[:-1]):
        yield shape(sources, width, width, outputs)
    for sources in choices:
        yield shape(sources, fewest_outputs)
