"""Rows of features for checks and self-tests. All are float32, of rows × the encoding's size.

All but `shifted_rows` are synthetic, so that an export may hold them.
"""

import numpy as np

from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph.encoding import Encoding

_TINY = 2.0**-100  # past a limit of 0, and not subnormal even once a file has scaled it
_LARGEST_SHIFT = 6.0  # in scaled inputs, which have a spread of about 1


def ordinary_rows(encoding: Encoding, count: int, seed: int = 0) -> Floats:
    """Features spread about each column's centre, and missing where training saw that."""
    random = np.random.default_rng(seed)
    shape = (count, *encoding.feature_shape)
    inputs = random.normal(scale=0.7, size=shape)
    if encoding.spatial_shape:  # without a level of its own, each row would pool to the same means
        inputs += random.normal(scale=0.5, size=_one_position(encoding, count))
    categories = random.integers(np.maximum(encoding.categories, 1), size=shape)
    numbers = encoding.center + inputs / encoding.gain
    rows = _within_limits(encoding, np.where(encoding.categories > 0, categories, numbers))
    missing = encoding.optional & (random.random(shape) < 0.1)
    marks = np.where(
        encoding.categories > 0, np.nan, random.choice([np.nan, *encoding.marks], shape)
    )
    return _flat(encoding, np.where(missing, marks, rows))


def shifted_rows(encoding: Encoding, rows: Floats, seed: int = 0) -> Floats:
    """The given rows, each with some numeric columns moved as far as the guard lets them."""
    random = np.random.default_rng(seed)
    shape = _one_position(encoding, len(rows))
    values = rows.reshape(len(rows), *encoding.feature_shape)
    reach = _LARGEST_SHIFT * random.random((*shape[:-1], 1))
    moved = _within_limits(encoding, values + reach * random.uniform(-1, 1, shape) / encoding.gain)
    fixed = (encoding.categories > 0) | np.isin(values, np.array(encoding.marks, np.float32))
    return _flat(encoding, np.where(_some_columns(random, shape) & ~fixed, moved, values))


def range_rows(encoding: Encoding, count: int) -> Floats:
    """Rows that pass the guard, in which one column to all of them lie anywhere in their range."""
    random = np.random.default_rng(0)
    shape, levels = (count, *encoding.feature_shape), _one_position(encoding, count)
    # Half of the windows or images are noise, and the others have one level in each channel.
    noisy = random.random((*levels[:-1], 1)) < 0.5
    share = np.where(noisy, random.random(shape), random.random(levels))
    anywhere = _within_limits(encoding, (1 - share) * encoding.low + share * encoding.high)
    ordinary = ordinary_rows(encoding, count).reshape(shape)
    return _flat(encoding, np.where(_some_columns(random, levels), anywhere, ordinary))


def edge_rows(encoding: Encoding, columns: int = 32) -> Floats:
    """Features at and past the guard's limits: in up to `columns` places singly, then in all."""
    infinity, limits = np.float32(np.inf), np.finfo(np.float32)
    numbers = (np.nan, np.inf, -np.inf, limits.max, -1, 0.5, *encoding.marks)
    extremes = [
        encoding.low,
        encoding.high,
        np.nextafter(encoding.low, -infinity) - _TINY,
        np.nextafter(encoding.high, infinity) + _TINY,
        *(np.full(encoding.columns, each) for each in numbers),
        *([np.floor(encoding.center) + 0.5] if encoding.code_columns else []),
    ]
    edges = np.array([np.resize(each, encoding.size) for each in extremes], dtype=np.float32)
    chosen = np.unique(np.linspace(0, encoding.size - 1, columns).round().astype(int))
    rows = ordinary_rows(encoding, len(chosen) * len(edges), seed=1)
    rows[np.arange(len(rows)), np.repeat(chosen, len(edges))] = edges[:, chosen].T.ravel()
    return np.concatenate([rows, edges])


def _one_position(encoding: Encoding, count: int) -> tuple[int, ...]:
    """The shape of a number for each row and column, which broadcasts over positions."""
    return (count, *(1 for _ in encoding.spatial_shape), encoding.columns)


def _some_columns(random: np.random.Generator, shape: tuple[int, ...]) -> Flags:
    """Flags for one to all columns of each row, with a log-uniform count."""
    ranks = random.random(shape).argsort(axis=-1)
    return np.asarray(ranks + 1 <= (shape[-1] + 1) ** random.random((*shape[:-1], 1)))


def _within_limits(encoding: Encoding, values: Floats) -> Floats:
    whole = np.clip(np.round(values), np.ceil(encoding.low), np.floor(encoding.high)) + 0.0
    return np.where(encoding.whole, whole, np.clip(values, encoding.low, encoding.high))


def _flat(encoding: Encoding, rows: Floats) -> Floats:
    return rows.astype(np.float32).reshape(len(rows), encoding.size)
