"""Rows near and beyond the data, so that a student is right where the teacher is unsure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding
from demur_train.scaling import fit_encoding


class _Kind(NamedTuple):
    """A share of the rows, and the most of each change that one of them gets."""

    share: float
    blend: float = 0  # of the way to another row
    step: float = 0  # of the difference between two other rows, which keeps correlations
    swap: float = 0  # chance that a value is another row's
    noise: float = 0  # standard deviations, for each value on its own
    drift: float = 0  # standard deviations, for all values the same way
    overlay: float = 0  # of the way to the highest values of several rows


_KINDS = (
    _Kind(0.25),
    _Kind(0.2, blend=0.1, step=0.2, swap=0.04, noise=0.1),
    _Kind(0.14, blend=0.5),
    _Kind(0.12, step=0.6),
    _Kind(0.1, swap=0.4),
    _Kind(0.13, noise=1.4),
    _Kind(0.03, noise=0.5, drift=1.5),
    _Kind(0.03, noise=0.3, drift=0.7, overlay=1),
)
_REPEATS = 2  # beyond this, a real row is changed a little, or a student would learn it by heart
_ROWS_THAT_SHOW_THE_SPREAD = 5000


def synthetic_blocks(
    features: Floats,
    chances: Floats,
    encoding: Encoding,
    count: int,
    block: int,
    random: np.random.Generator,
) -> Iterator[Floats]:
    """`count` float32 rows, `block` at a time, of which each is a real row or a changed one.

    `chances` says how often each row of `features` is the one to start from.
    """
    sample = features[random.permutation(len(features))[:_ROWS_THAT_SHOW_THE_SPREAD]]
    spreads = 1 / fit_encoding(sample, encoding.categories).gain
    real, near, *far = _KINDS
    kept = min(real.share, _REPEATS * len(features) / count)
    kinds = np.array([_Kind(kept), near._replace(share=near.share + real.share - kept), *far])
    for start in range(0, count, block):
        size = min(block, count - start)
        most = kinds[random.choice(len(kinds), size, p=kinds[:, 0]), 1:]
        amounts = (most * random.random(most.shape)).astype(np.float32)
        starts = random.choice(len(features), size, p=chances)
        drawn = features[np.vstack([starts, random.integers(len(features), size=(3, size))])]
        yield _changed(drawn, encoding, spreads, amounts, random)


def _changed(
    drawn: Floats, encoding: Encoding, spreads: Floats, amounts: Floats, random: np.random.Generator
) -> Floats:
    """The first of each four rows in `drawn`, changed with the help of the other three."""
    blend, step, swap, noise, drift, overlay = amounts.T[:, :, None]
    numeric = encoding.categories == 0
    # Infinities would blend to NaN. Clipping changes nothing that the network sees.
    drawn = np.where(numeric, np.clip(drawn, encoding.low, encoding.high), drawn)
    rows, partners, others, _ = drawn
    jitter = noise * random.standard_normal(rows.shape, np.float32)
    jitter += drift * random.choice(np.array([-1, 1], np.float32), drift.shape)
    moves = np.nan_to_num(blend * (partners - rows) + step * (partners - others))
    moves += overlay * (np.fmax.reduce(drawn) - rows) + jitter * spreads
    # Categories and gaps have no values in between, so they are swapped instead.
    continuous = numeric & ~np.isnan(rows) & ~np.isnan(partners)
    swap_chance = swap + np.where(continuous, 0, blend + step / 2 + noise / 8)
    moved = np.where(numeric, rows + moves, rows)
    mixed: Floats = np.where(random.random(rows.shape, np.float32) < swap_chance, partners, moved)
    return mixed
