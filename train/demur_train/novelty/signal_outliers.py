"""Synthetic outliers for windows: real signals, changed far beyond what augmentation does.

An activity that training never saw is a known one in another posture, tempo or vigour, or a
mixture of two. A sensor that is mounted wrongly has its axes swapped or reversed.
"""

from collections.abc import Callable

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_runtime.graph.encoding import Encoding
from demur_train.inputs.distortion import Distortion
from demur_train.networks.architecture import values_of

# From two draws of rows × readings × channels, in the user's units, to the changed first one.
Change = Callable[[Floats, Floats, np.random.Generator], Floats]


def _remounted(rows: Floats, _: Floats, random: np.random.Generator) -> Floats:
    """Some channels reversed, and at least one."""
    chances = random.random((len(rows), 1, rows.shape[2]))
    return np.where((chances < 0.4) | (chances == chances.min(axis=2, keepdims=True)), -rows, rows)


def _relevelled(rows: Floats, others: Floats, random: np.random.Generator) -> Floats:
    """Each channel's level moved by about the spread of all its readings."""
    moves = random.normal(size=_level(rows).shape) * random.uniform(0.5, 2, (len(rows), 1, 1))
    return np.asarray(rows + moves * others.std(axis=(0, 1)))


def _tilted(rows: Floats, _: Floats, random: np.random.Generator) -> Floats:
    """The channels' levels exchanged or reversed, as gravity's are in another posture."""
    level = _level(rows)
    exchanged = np.take_along_axis(level, random.random(level.shape).argsort(axis=2), axis=2)
    return np.asarray(rows - level + exchanged * random.choice([-1, 1], level.shape))


def _noisy(rows: Floats, others: Floats, random: np.random.Generator) -> Floats:
    strength = random.uniform(0.3, 1, (len(rows), 1, 1)) * others.std(axis=(0, 1))
    return np.asarray(rows + strength * random.standard_normal(rows.shape))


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
_KINDS: dict[Change, float] = {
    _remounted: 1,
    _relevelled: 1.5,
    _tilted: 1.5,
    _noisy: 1,
    _rescaled: 1,
    _retimed: 1,
    _reversed: 1,
    _mixed: 1,
    _filtered: 1,
}
_LEVEL_JITTER = 0.3  # of the spread of the windows' levels
_ACTIVATION_NOISE = 0.5  # of each value's spread
_ROWS, _FEWEST_ROWS = 12_000, 1000  # ordinary ones, and as many outliers
_MACS_TO_SPEND = 1e10  # on their activations: a few seconds
_VALUES_IN_A_BLOCK = 1 << 20


def signal_examples(
    graph: Graph, sources: tuple[str, ...], training: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """The sources side by side, for ordinary windows and for equally many outliers.

    A few people's windows lie in tight clusters, outside which every new wearer would be novel.
    So most of the ordinary ones are augmented, and all activations get noise.
    """
    encoding, nodes = graph.encoding, graph.nodes_for(*sources)
    count = np.clip(_MACS_TO_SPEND / (2 * graph.macs_for(*sources) + 1), _FEWEST_ROWS, _ROWS)
    block = int(np.clip(_VALUES_IN_A_BLOCK // encoding.size, 50, _FEWEST_ROWS))

    def read(windows: Floats) -> Floats:
        return np.hstack(values_of(nodes, encoding.inputs(windows.astype(np.float32)), *sources))

    ordinary, outlying = [], []
    for _ in range(int(count // block)):
        drawn = encoding.inputs(training[random.integers(len(training), size=2 * block)])
        rows, others = np.split(drawn / encoding.gain + encoding.center, 2)
        ordinary.append(read(_varied(rows, encoding, random)))
        outlying.append(read(_changed(rows, others, random)))
    both = np.stack([np.concatenate(ordinary), np.concatenate(outlying)])
    both += _ACTIVATION_NOISE * both[0].std(axis=0) * random.standard_normal(both.shape, np.float32)
    return both[0], random.permutation(both[1])


def _varied(rows: Floats, encoding: Encoding, random: np.random.Generator) -> Floats:
    moves = _LEVEL_JITTER * _level(rows).std(axis=0) * random.normal(size=_level(rows).shape)
    varied = Distortion(encoding).of_features(rows, random) + moves
    return np.where(random.random((len(rows), 1, 1)) < 1 / 3, rows, varied)


def _changed(rows: Floats, others: Floats, random: np.random.Generator) -> Floats:
    ends = np.cumsum([*_KINDS.values()]) / sum(_KINDS.values()) * len(rows)
    parts = zip(_KINDS, *(np.split(x, ends[:-1].astype(int)) for x in (rows, others)), strict=True)
    return np.concatenate([change(some, partners, random) for change, some, partners in parts])


def _level(rows: Floats) -> Floats:
    return np.asarray(rows.mean(axis=1, keepdims=True))


def _factors(count: int, least: float, most: float, random: np.random.Generator) -> Floats:
    """Between `least` and `most`, or the inverse."""
    size = (count, 1, 1)
    return np.asarray(random.uniform(least, most, size) ** random.choice([-1, 1], size))
