"""Synthetic rows near and beyond the data, on which students learn and formats are calibrated."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph.encoding import Encoding
from demur_train.inputs.distortion import Distortion
from demur_train.inputs.scaling import fit_encoding


class SyntheticRows(NamedTuple):
    features: Floats  # float32, rows × size
    shifted: Flags  # moved away from the data by noise or drift, and not mixed from real rows


class _Kind(NamedTuple):
    """A share of the rows, and the most of each change that one of them gets."""

    share: float
    blend: float = 0  # of the way to another row
    step: float = 0  # of the difference between two other rows, which keeps correlations
    swap: float = 0  # chance that a value is another row's
    splice: float = 0  # share of the columns, all neighbours, that are another row's
    noise: float = 0  # standard deviations, for each value on its own
    drift: float = 0  # standard deviations, for all values the same way
    wander: float = 0  # of the way to a level that wanders from one column to the next


class _Columns(NamedTuple):
    mean: Floats
    spread: Floats
    least: Floats
    low: Floats
    high: Floats
    numeric: Flags


# The shares and sizes were set by trial, for fidelity on the tables of the benchmarks.
_KINDS = (
    _Kind(0.27),
    _Kind(0.08, blend=0.1, step=0.2, swap=0.04, noise=0.1),
    _Kind(0.06, blend=0.5),
    _Kind(0.06, step=0.6),
    _Kind(0.02, swap=0.4),
    _Kind(0.38, splice=0.5),
    _Kind(0.07, noise=1.4),
    _Kind(0.02, noise=0.5, drift=1.5),
    _Kind(0.04, wander=1.2),
)
_REPEATS = 2  # beyond this, a real row is changed a little, or a student would learn it by heart
_ROWS_THAT_SHOW_THE_SPREAD = 5000
_ROWS_IN_A_BLOCK = 1024
_MOST_BLOCKS = 50  # distillation draws new members for each, which takes time
_VALUES_AT_ONCE = 1 << 19  # so that the many passes over wide rows stay in the cache
_SHIFTING_NOISE = 0.5  # kinds with less stay near the data


def synthetic_rows(features: Floats, encoding: Encoding, count: int) -> SyntheticRows:
    """`count` rows in no order, the same on each call, that start from all real rows alike."""
    random = np.random.default_rng(0)
    blocks = synthetic_blocks(features, None, encoding, count, random)
    return SyntheticRows(*map(np.concatenate, zip(*blocks, strict=True)))


def synthetic_blocks(
    features: Floats,
    chances: Floats | None,
    encoding: Encoding,
    count: int,
    random: np.random.Generator,
) -> Iterator[SyntheticRows]:
    """`count` float32 rows, a block at a time, of which each is a real row or a changed one.

    `chances` says how often each row of `features` is the one to start from.
    """
    sample = features[random.permutation(len(features))[:_ROWS_THAT_SHOW_THE_SPREAD]]
    columns = _columns(sample, encoding)
    real, near, *far = _KINDS
    kept = min(real.share, _REPEATS * len(features) / count)
    kinds = np.array([_Kind(kept), near._replace(share=near.share + real.share - kept), *far])
    shifts = np.array([False, False, *(k.noise >= _SHIFTING_NOISE or k.wander > 0 for k in far)])
    block = max(_ROWS_IN_A_BLOCK, count // _MOST_BLOCKS)
    step = max(_VALUES_AT_ONCE // encoding.size, 1)
    for start in range(0, count, block):
        size = min(block, count - start)
        chosen = random.choice(len(kinds), size, p=kinds[:, 0])
        most = kinds[chosen, 1:]
        amounts = (most * random.random(most.shape)).astype(np.float32)
        starts = random.choice(len(features), size, p=chances)
        triples = np.vstack([starts, random.integers(len(features), size=(2, size))])
        rows = np.empty((size, encoding.size), np.float32)
        for some in np.split(np.arange(size), range(step, size, step)):
            drawn, unreal = features[triples[:, some]], chosen[some] > 0
            if encoding.spatial_shape and unreal.any():
                drawn[0, unreal] = Distortion(encoding).of_features(drawn[0, unreal], random)
            rows[some] = _changed(drawn, columns, amounts[some], random)
        yield SyntheticRows(rows, shifts[chosen])


def _columns(sample: Floats, encoding: Encoding) -> _Columns:
    """In a window or an image, each position has the constants of its channel."""
    readings = sample.reshape(-1, encoding.columns)
    standard = fit_encoding(readings, encoding.categories)
    least = np.fmin.reduce(np.clip(readings, encoding.low, encoding.high))
    numeric, spread = encoding.categories == 0, 1 / standard.gain
    each: tuple[Any, ...] = (standard.center, spread, least, encoding.low, encoding.high, numeric)
    return _Columns(*(np.resize(constants, encoding.size) for constants in each))


def _changed(
    drawn: Floats,
    columns: _Columns,
    amounts: Floats,
    random: np.random.Generator,
) -> Floats:
    """The first of each three rows in `drawn`, changed with the help of the other two."""
    blend, step, swap, splice, noise, drift, wander = amounts.T[:, :, None]
    numeric = columns.numeric
    # Infinities would blend to NaN. Clipping changes nothing that the network sees.
    drawn = np.where(numeric, np.clip(drawn, columns.low, columns.high), drawn)
    rows, partners, others = drawn
    normal = random.standard_normal(rows.shape, np.float32)
    jitter = noise * normal
    jitter += drift * random.choice(np.array([-1, 1], np.float32), drift.shape)
    moves = np.nan_to_num(blend * (partners - rows) + step * (partners - others))
    moves += wander * (_wandering(normal, columns, random) - rows) + jitter * columns.spread
    # Categories and missing values have no values in between, so they are swapped instead.
    continuous = numeric & ~np.isnan(rows) & ~np.isnan(partners)
    swap_chance = swap + np.where(continuous, 0, blend + step / 2 + noise / 8)
    moved = np.where(numeric, rows + moves, rows)
    swapped = random.random(rows.shape, np.float32) < swap_chance
    # Neighbours tend to belong together, as pixels or a window's readings do.
    places = np.linspace(0, 1, rows.shape[1], endpoint=False, dtype=np.float32)
    places = places + random.random(splice.shape, np.float32)
    swapped |= places - np.floor(places) < splice  # far quicker than % 1
    return np.asarray(np.where(swapped, partners, moved))


def _wandering(steps: Floats, columns: _Columns, random: np.random.Generator) -> Floats:
    """Rows on a random walk around the means, as from sensors whose baseline has moved."""
    walks = np.cumsum(steps, axis=1) * np.float32(2 / math.sqrt(steps.shape[1]))
    walks += random.uniform(-1, 2, (len(steps), 1)) - walks.mean(axis=1, keepdims=True)
    return np.asarray(np.fmax(columns.mean + walks * columns.spread, columns.least))
