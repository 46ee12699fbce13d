"""Rows near and beyond the data, so that a student is right where the teacher is unsure."""

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding

# The shares of real rows, blends, swaps and noisy rows.
_SHARES = (0.4, 0.25, 0.2, 0.15)
_MOST_BLEND = 0.5
_MOST_SWAPPED = 0.4
_MOST_NOISE = 1.2  # standard deviations


def mixed_rows(
    features: Floats, encoding: Encoding, count: int, random: np.random.Generator
) -> Floats:
    """`count` float32 rows: real ones, blends of two, column swaps and real ones with noise."""
    rows, partners = features[random.integers(len(features), size=(2, count))]
    numeric = encoding.categories == 0
    # Infinities would blend to NaN. Clipping changes nothing that the network sees.
    rows, partners = (
        np.where(numeric, np.clip(each, encoding.low, encoding.high), each)
        for each in (rows, partners)
    )
    kind = random.choice(len(_SHARES), size=(count, 1), p=_SHARES)
    blend, swap, noise = (
        np.where(kind == number, random.uniform(0, most, (count, 1)), 0).astype(np.float32)
        for number, most in enumerate((_MOST_BLEND, _MOST_SWAPPED, _MOST_NOISE), start=1)
    )
    # Categories and gaps have no values in between, so they are swapped instead.
    continuous = numeric & ~np.isnan(rows) & ~np.isnan(partners)
    swap_chance = swap + np.where(continuous, 0, blend + noise / 4)
    jitter = noise * random.standard_normal(rows.shape, np.float32) / encoding.gain
    moved = np.where(continuous, rows + blend * (partners - rows) + jitter, rows)
    mixed: Floats = np.where(random.random(rows.shape) < swap_chance, partners, moved)
    return mixed
