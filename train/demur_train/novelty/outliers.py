"""Synthetic outliers: rows that share some structure with the training rows, and break the rest.

A class that training never saw keeps the columns' correlations, but lies between or beside the
known classes. A faulty sensor breaks the correlations. There are kinds of outlier for both.
"""

from collections.abc import Callable

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding

# From three draws of rows × size, and a strength from 0 to 1 for each row, to the changed rows.
Change = Callable[[Floats, Floats, np.random.Generator], Floats]

_SPANNING_ROWS = 256


def _gaussian(drawn: Floats, _: Floats, random: np.random.Generator) -> Floats:
    """From one normal distribution, a little wider than the data, as random sums of rows."""
    mean = drawn[0].mean(axis=0)
    spanning = drawn[1, :_SPANNING_ROWS] - mean
    mixes = random.standard_normal((drawn.shape[1], len(spanning)), np.float32)
    return np.asarray(mean + 1.1 * mixes @ spanning / len(spanning) ** 0.5)


def _blend(drawn: Floats, strength: Floats, _: np.random.Generator) -> Floats:
    """Between two rows, which fills the gaps between clusters."""
    return np.asarray(drawn[0] + (0.25 + 0.25 * strength) * (drawn[1] - drawn[0]))


def _step(drawn: Floats, strength: Floats, _: np.random.Generator) -> Floats:
    """Moved along the difference of two other rows, by a twentieth of it or more."""
    return np.asarray(drawn[0] + np.exp(-3 * strength**2) * (drawn[1] - drawn[2]))


def _noise(drawn: Floats, strength: Floats, random: np.random.Generator) -> Floats:
    noise = random.standard_normal(drawn[0].shape, np.float32) * drawn[1].std(axis=0).mean()
    return np.asarray(drawn[0] + (0.1 + 0.9 * strength**2) * noise)


def _swap(drawn: Floats, strength: Floats, random: np.random.Generator) -> Floats:
    """Some values are another row's."""
    swapped = random.random(drawn[0].shape) < 0.15 + 0.35 * strength
    return np.asarray(np.where(swapped, drawn[1], drawn[0]))


# The shares, and the sizes above, were set by trial on tables with a class left out.
KINDS: dict[Change, float] = {
    _gaussian: 3,
    _step: 2,
    _blend: 1,
    _noise: 0.3,
    _swap: 0.3,
}
_WITH_REAL_VALUES = 0.3  # of each kind but `_noise`
_OTHER_CATEGORY = 0.3  # the chance that a category is another row's


def _take_real_values(changed: Floats, real: Floats) -> None:
    """In some rows, each value becomes the real one of the same rank in its column.

    Otherwise the head would learn to spot values that no column takes, such as a negative count,
    and not how the columns go together.
    """
    count = int(_WITH_REAL_VALUES * len(changed))
    np.put_along_axis(changed[:count], changed[:count].argsort(0), np.sort(real[:count], 0), 0)


def outliers(inputs: Floats, encoding: Encoding, count: int, random: np.random.Generator) -> Floats:
    """About `count` float32 network inputs within the guard's range, made from real `inputs`."""
    numbers, shape = len(encoding.numeric), inputs.shape[1:]
    limits = (np.stack([encoding.low, encoding.high]) - encoding.center) * encoding.gain
    low, high = np.sort(limits[:, encoding.numeric], axis=0)
    parts = []
    for change, share in KINDS.items():
        size = max(round(count * share / sum(KINDS.values())), 2)
        drawn = inputs[random.integers(len(inputs), size=(3, size))]
        # Categories and missing values have nothing in between, so whole columns are swapped.
        swapped = random.random((size, encoding.columns)) < _OTHER_CATEGORY
        swapped = swapped[:, encoding.input_columns].reshape(size, *[1] * (len(shape) - 1), -1)
        rows = np.where(swapped, drawn[1], drawn[0])
        if numbers:
            strength = random.random((size, 1), np.float32)
            changed = change(drawn[..., :numbers].reshape(3, size, -1), strength, random)
            if change is not _noise:
                _take_real_values(changed, drawn[0, ..., :numbers].reshape(size, -1))
            rows[..., :numbers] = changed.reshape(size, *shape[:-1], numbers).clip(low, high)
        parts.append(rows)
    return np.concatenate(parts)
