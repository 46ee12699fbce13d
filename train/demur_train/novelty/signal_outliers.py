"""Synthetic outliers for windows: real signals, changed far beyond what augmentation does.

An activity that training never saw is a known one in another posture, tempo or vigour, or a
mixture of two. A sensor that is mounted wrongly has its axes swapped or reversed.
"""

from collections.abc import Callable

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding

# From two draws of rows × readings × channels, in the user's units, to the changed first one.
Change = Callable[[Floats, Floats, np.random.Generator], Floats]


def _remounted(rows: Floats, _: Floats, random: np.random.Generator) -> Floats:
    """Some channels reversed, and at least one."""
    chances = random.random((len(rows), 1, rows.shape[2]))
    return np.where((chances < 0.4) | (chances == chances.min(axis=2, keepdims=True)), -rows, rows)


def _relevelled(rows: Floats, others: Floats, random: np.random.Generator) -> Floats:
    """Each channel's level moved by about the spread of all its readings."""
    moves = random.normal(size=(len(rows), 1, rows.shape[2])) * others.std(axis=(0, 1))
    watched = _level(others).std(axis=0) > 0.3 * others.std(axis=(0, 1))
    return np.asarray(rows + moves * np.where(watched, 1.3, 0.3))


def _rescaled(rows: Floats, _: Floats, random: np.random.Generator) -> Floats:
    return np.asarray(_level(rows) + (rows - _level(rows)) * _factors(len(rows), 1.8, 3.5, random))


def _retimed(rows: Floats, _: Floats, random: np.random.Generator) -> Floats:
    """Faster or slower about the middle, and mirrored at the ends."""
    end = rows.shape[1] - 1
    places = (np.arange(end + 1)[:, None] - end / 2) * _factors(len(rows), 1.4, 2.5, random)
    mirrored = end - np.abs(end - np.abs(places + end / 2))
    return np.take_along_axis(rows, mirrored.round().astype(int), axis=1)


def _reversed(rows: Floats, _: Floats, __: np.random.Generator) -> Floats:
    return rows[:, ::-1]


def _mixed(rows: Floats, others: Floats, random: np.random.Generator) -> Floats:
    """Each channel is one row's or the other's, or their blend."""
    share = random.choice([0, 0.5, 1], (len(rows), 1, rows.shape[2]))
    share = np.where(np.ptp(share, axis=2, keepdims=True) > 0, share, 0.5)
    return np.asarray(rows + share * (others - rows))


def _filtered(rows: Floats, _: Floats, random: np.random.Generator) -> Floats:
    """Another waveform of the same rhythm: smooth random gains and delays over frequency."""
    spectra = np.fft.rfft(rows - _level(rows), axis=1)
    octaves = np.log2(1 + np.arange(spectra.shape[1]))[:, None]
    size = (2, len(rows), 1, rows.shape[2])
    gain, delay = np.sin(
        octaves * random.uniform(0.5, 2, size) + random.uniform(0, 2 * np.pi, size)
    )
    return _level(rows) + np.fft.irfft(spectra * np.exp(0.8 * gain + 2j * delay), rows.shape[1], 1)


# The shares, and the sizes above, were set on validation people of MotionSense.
KINDS: dict[Change, float] = {
    _remounted: 1,
    _relevelled: 1,
    _rescaled: 1,
    _retimed: 1,
    _reversed: 1,
    _mixed: 1,
    _filtered: 1,
}


def signal_outliers(
    inputs: Floats, encoding: Encoding, count: int, random: np.random.Generator
) -> Floats:
    """About `count` float32 network inputs within the guard's range, made from real `inputs`."""
    parts = []
    for change, share in KINDS.items():
        size = max(round(count * share / sum(KINDS.values())), 2)
        drawn = inputs[random.integers(len(inputs), size=(2, size))]
        rows, others = drawn / encoding.gain + encoding.center
        parts.append(change(rows, others, random))
    return encoding.inputs(np.concatenate(parts, dtype=np.float32))


def _level(rows: Floats) -> Floats:
    return np.asarray(rows.mean(axis=1, keepdims=True))


def _factors(count: int, least: float, most: float, random: np.random.Generator) -> Floats:
    """Between `least` and `most`, or the inverse."""
    size = (count, 1, 1)
    return np.asarray(random.uniform(least, most, size) ** random.choice([-1, 1], size))
