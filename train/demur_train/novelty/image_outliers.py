"""Synthetic outliers for images and spectrograms: random members of a few broad families.

A fault filters the picture, bends its values, adds something to it, hides a part of it or
rearranges it. Each row draws its own kind and strength, so the head learns no single fault.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_train.networks.architecture import values_of

Random = np.random.Generator
# From a row of height × width × channels, and some other rows, to the changed row.
Change = Callable[[Floats, Floats, Random], Floats]

_TWO_CHANGES = 0.2  # the chance that a row gets a second one
# These were set by trial on DS-CNN and ResNet-8, with faults such as stripes, tints and clipping.
_REAL_ROWS, _OUTLIERS, _BLOCK = 2000, 3000, 1000  # that pass through the network
_QUICK_MACS = 5_000_000  # a network within this, with all those real rows, gets twice the outliers
_EXAMPLES = 30_000  # of each side, made from their activations
_MOVED, _SCATTERED = 0.7, 0.15


def _filtered(row: Floats, _: Floats, random: Random) -> Floats:
    """Smoothed or sharpened, by a width of its own along each axis."""
    widths = np.exp(random.uniform(-0.2, 1.3, 2)) * random.permutation([1, random.random() < 0.6])
    smooth = ndimage.gaussian_filter(row, (*widths, 0))
    return np.asarray(
        smooth if random.random() < 0.7 else row + random.uniform(1.5, 4) * (row - smooth)
    )


def _rescaled(row: Floats, others: Floats, random: Random) -> Floats:
    """Another gain about zero or about a mean, in all channels or in one."""
    pivot = (0, 0, row.mean(), others.mean(axis=0))[random.integers(4)]
    gain = np.exp(random.choice([-1.3, 1]) * random.uniform(0.5, 1.5))
    changed = pivot + gain * random.choice([1, -1], p=[0.9, 0.1]) * (row - pivot)
    chosen = np.arange(row.shape[-1]) == random.integers(row.shape[-1])
    return np.where(chosen | (random.random() < 0.75), changed, row)


def _bent(row: Floats, others: Floats, random: Random) -> Floats:
    """Through a random curve, or moved by an offset."""
    if random.random() < 0.4:
        return np.asarray(
            row + random.choice([-1, 1]) * random.uniform(1, 2.5) * _spread(others, random)
        )
    knots = np.quantile(others[:4], np.linspace(0, 1, 6))
    return np.asarray(np.interp(row, knots, random.choice(knots, 6)[:: random.choice([1, -1])]))


def _noisy(row: Floats, others: Floats, random: Random) -> Floats:
    """Noise that is dense or sparse, and that may be the same along an axis."""
    shape = [size if random.random() < 0.8 else 1 for size in row.shape]
    noise = random.standard_normal(shape) * np.exp(random.uniform(-1.3, 0.5))
    if random.random() < 0.3:
        noise *= 4 * (random.random(shape) < 0.06)
    return np.asarray(row + noise * _spread(others, random))


def _hidden(row: Floats, others: Floats, random: Random) -> Floats:
    """A band or a box of it, or all, holds one value."""
    sizes = [round(n * min(random.uniform(0.4, 1.4), 1)) or 1 for n in row.shape[:2]]
    starts = [random.integers(n - size + 1) for n, size in zip(row.shape, sizes, strict=False)]
    fills = (0, others.min(), others.max(), random.choice(others[0].ravel()), row.mean(axis=(0, 1)))
    changed = row.copy()
    changed[starts[0] :, starts[1] :][: sizes[0], : sizes[1]] = fills[random.integers(len(fills))]
    return changed


def _rearranged(row: Floats, _: Floats, random: Random) -> Floats:
    """Along one axis, its places are drawn anew, held, turned round or moved."""
    axis = random.choice([axis for axis, size in enumerate(row.shape) if size > 1] or [0])
    count = row.shape[axis]
    places, held = np.arange(count), round(count ** random.uniform(0.35, 1.1)) or 1
    orders = (
        random.permutation(count),
        np.minimum(places // held * held + random.integers(held), count - 1),
        places[::-1],
        np.roll(places, random.integers(count // 3, count - count // 3)),
    )
    return np.asarray(row.take(orders[random.choice(4, p=[0.35, 0.35, 0.2, 0.1])], axis))


def _mixed(row: Floats, others: Floats, random: Random) -> Floats:
    """A random sum of several rows, which keeps their covariance and loses their content."""
    some = others[: random.integers(3, len(others) + 1)] if len(others) > 2 else others
    mean, weights = others.mean(axis=0), random.standard_normal(len(some))
    weights *= random.uniform(0.7, 1.4) / np.linalg.norm(weights)
    return np.asarray(mean + np.tensordot(weights, some - mean, 1))


def _spread(others: Floats, random: Random) -> Floats:
    """Of all values, or of those in each column, since a spectrogram's columns differ widely."""
    return np.asarray(others.std(axis=(0, 1)) if random.random() < 0.5 else others.std())


_KINDS: tuple[Change, ...] = (
    *(_filtered, _rescaled, _rescaled, _bent, _noisy, _noisy),
    *(_hidden, _rearranged, _rearranged, _mixed),
)


def image_outliers(rows: Floats, low: Floats, high: Floats, random: Random) -> Floats:
    """An outlier for each row, within these limits of each channel."""
    changed = np.empty_like(rows)
    for place, row in enumerate(rows):
        others = rows[random.integers(len(rows), size=12)]
        for kind in random.integers(len(_KINDS), size=1 + (random.random() < _TWO_CHANGES)):
            row = _KINDS[kind](row, others, random).astype(np.float32)
        changed[place] = row.clip(low, high)
    return changed


def image_examples(
    graph: Graph, sources: tuple[str, ...], training: Floats, random: Random
) -> tuple[Floats, Floats]:
    """The sources side by side, for ordinary rows and for equally many outliers.

    The network is slow, so few rows pass through it, and more are made from their pooled values:
    what a fault did to one row is moved towards another, and some rows are scattered at random.
    """
    encoding, nodes = graph.encoding, graph.nodes_for(*sources)
    inputs = encoding.inputs(training[random.permutation(len(training))[:_REAL_ROWS]])
    low, high = np.sort(
        (np.stack([encoding.low, encoding.high]) - encoding.center) * encoding.gain, 0
    )
    is_doubled = len(inputs) == _REAL_ROWS and graph.macs_for(*sources) <= _QUICK_MACS
    count = _OUTLIERS * (1 + is_doubled)
    origins = np.resize(np.arange(len(inputs)), count)
    drawn = (
        image_outliers(inputs[x], low, high, random) for x in np.split(origins, count // _BLOCK)
    )
    faulty = np.concatenate([np.hstack(values_of(nodes, rows, *sources)) for rows in drawn])
    real = np.hstack(values_of(nodes, inputs, *sources))

    def some() -> Floats:
        return real[random.integers(len(real), size=_EXAMPLES)]

    def amounts(least: float, most: float, share: float = 1) -> Floats:
        chosen = random.random((_EXAMPLES, 1)) < share
        return np.asarray(chosen * random.uniform(least, most, chosen.shape), np.float32)

    places, noise = random.integers(count, size=_EXAMPLES), amounts(0.3, 1.2, _SCATTERED)
    moved = faulty[places] + amounts(0, 0.6, _MOVED) * (some() - real[origins[places]])
    scattered = some() + noise * real.std(axis=0) * random.standard_normal(moved.shape, np.float32)
    ordinary = some() + amounts(0, 0.4) * (some() - some())
    least = np.minimum(real.min(axis=0), faulty.min(axis=0))
    return np.maximum(ordinary, least), np.maximum(np.where(noise > 0, scattered, moved), least)
