"""Made-up rows for checks and self-tests, so that no export holds a row of the user's data."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding


def ordinary_rows(encoding: Encoding, count: int, seed: int = 0) -> Floats:
    """Features spread about each column's centre, with gaps where training had them."""
    random = np.random.default_rng(seed)
    shape = (count, encoding.columns)
    numbers = encoding.center + random.normal(scale=0.7, size=shape) / encoding.gain
    categories = random.integers(np.maximum(encoding.categories, 1), size=shape)
    rows = np.where(encoding.categories > 0, categories, numbers)
    rows = np.clip(rows.astype(np.float32), encoding.low, encoding.high)
    rows[encoding.optional & (random.random(shape) < 0.1)] = np.nan
    return np.asarray(rows)


def edge_rows(encoding: Encoding, columns: int = 32) -> Floats:
    """Features at and past the guard's limits: in up to `columns` columns singly, then in all."""
    infinity = np.float32(np.inf)
    largest = np.finfo(np.float32).max
    extremes = [
        encoding.low,
        encoding.high,
        np.nextafter(encoding.low, -infinity) - np.finfo(np.float32).tiny,
        np.nextafter(encoding.high, infinity) + np.finfo(np.float32).tiny,
        *(np.full(encoding.columns, each) for each in (np.nan, np.inf, -np.inf, largest, -1, 0.5)),
    ]
    edges = np.array(extremes, dtype=np.float32)
    chosen = np.unique(np.linspace(0, encoding.columns - 1, columns).round().astype(int))
    rows = ordinary_rows(encoding, len(chosen) * len(edges), seed=1)
    rows[np.arange(len(rows)), np.repeat(chosen, len(edges))] = edges[:, chosen].T.ravel()
    return np.concatenate([rows, edges])
