"""Augmentation of signals and images: changes that another recording of the same thing shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.encoding import Encoding

# Standard deviations, chosen on validation people of MotionSense and MIT-BIH, and on MNIST.
_SHIFT, _ALIGNED_SHIFT = 0.1, 0.02  # of a window's length
_IMAGE_SHIFT = 0.04
_STRETCH = 0.1  # in the logarithm of the speed
_IMAGE_STRETCH = 0.07
_IMAGE_TURN = 0.12  # radians
_SENSOR_TURN = 0.3  # radians about each axis
_AMPLITUDE = 0.15  # in the logarithm
_LEVEL = 0.5  # of the difference between the levels of two rows of one class
_OWN_CLASS, _ANY_CLASS = 0.8, 0.7  # see `_shape_moves`; cross-validated on the patients of DS1
_CHANGED_SHARE = 0.8
_ROWS_WARPED_ALIKE = 32  # which makes a warp one gather for all of them


@dataclass(frozen=True, eq=False)
class Distortion:
    """Shifts, stretches, turns and rescales rows of `encoding`'s shape, in the user's units."""

    encoding: Encoding
    aligned: bool = True  # a place in the window means something, so shifts are small
    triples: tuple[tuple[int, ...], ...] = ()  # channels that are a sensor's x, y and z
    reshapes: bool = False  # aligned signals also change in shape, as from one person to another

    def of_inputs(self, inputs: Floats, labels: Integers, random: np.random.Generator) -> Floats:
        """The same for encoded rows. A signal's level also moves as it does within its class."""
        center, gain = self.encoding.center, self.encoding.gain
        changed = np.empty_like(inputs)
        is_signal = len(self.encoding.spatial_shape) == 1
        has_classes = labels.dtype.kind in "iu"
        moves = _level_moves(inputs, labels, random) if is_signal and has_classes else None
        if self.reshapes:
            inputs = inputs + _shape_moves(inputs, labels, random)
        order = random.permutation(len(inputs))
        for rows in np.split(order, range(_ROWS_WARPED_ALIKE, len(order), _ROWS_WARPED_ALIKE)):
            if random.random() < _CHANGED_SHARE:
                block = (self._alike(inputs[rows] / gain + center, random) - center) * gain
                changed[rows] = block if moves is None else block + moves[rows]
            else:
                changed[rows] = inputs[rows]
        return changed

    def of_features(self, features: Floats, random: np.random.Generator) -> Floats:
        """Float32 rows × size, each of them changed."""
        shaped = features.reshape(len(features), *self.encoding.feature_shape)
        blocks = np.split(shaped, range(_ROWS_WARPED_ALIKE, len(shaped), _ROWS_WARPED_ALIKE))
        return np.concatenate([self._alike(b, random) for b in blocks]).reshape(features.shape)

    def _alike(self, rows: Floats, random: np.random.Generator) -> Floats:
        sides = self.encoding.spatial_shape
        rows = _resampled(rows, self._places(random))
        amplitude = np.exp(random.normal(0, _AMPLITUDE, (len(rows), *[1] * (len(sides) + 1))))
        if len(sides) > 1:
            return np.asarray(rows * amplitude.astype(np.float32))
        level = rows.mean(axis=1, keepdims=True)
        rows = level + (rows - level) * amplitude.astype(np.float32)
        if self.triples:  # one device holds all the sensors, so they turn together
            turns = Rotation.from_rotvec(random.normal(0, _SENSOR_TURN, (len(rows), 3))).as_matrix()
            mixing = np.tile(np.eye(rows.shape[-1], dtype=np.float32), (len(rows), 1, 1))
            for triple in self.triples:
                mixing[:, np.reshape(triple, (3, 1)), triple] = turns
            rows = rows @ mixing
        return np.asarray(rows)

    def _places(self, random: np.random.Generator) -> Floats:
        """Axes × positions: where in the old row each position of the new one lies."""
        sides = np.array(self.encoding.spatial_shape)[:, None]
        middle = (sides - 1) / 2
        places = np.indices(self.encoding.spatial_shape).reshape(len(sides), -1) - middle
        if len(sides) == 1:
            shift = np.round(random.normal(0, _ALIGNED_SHIFT if self.aligned else _SHIFT) * sides)
            # Interpolation dulls the highest frequencies, so half of the rows keep their speed.
            speed = np.exp(random.normal(0, _STRETCH) * random.integers(2))
            # Past its ends, a signal goes on as its mirror image.
            return np.asarray(
                2 * middle - np.abs(2 * middle - np.abs(places * speed + shift + middle))
            )
        if len(sides) == 2 and sides.max() <= 2 * sides.min():  # a spectrogram is not turned
            turn = Rotation.from_euler("z", random.normal(0, _IMAGE_TURN)).as_matrix()[:2, :2]
            places = turn @ places
        places *= np.exp(random.normal(0, _IMAGE_STRETCH, sides.shape))
        return np.asarray(places + middle + random.normal(0, _IMAGE_SHIFT * sides))


def sensor_triples(names: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    """The places of channels whose names differ only in an x, a y and a z, as `acc_x` or `gX`."""
    places = {name.lower(): place for place, name in enumerate(names)}
    spelt = (
        [f"{name[: x.start()]}{axis}{name[x.end() :]}" for axis in "xyz"]
        for name in places
        for x in re.finditer("x", name)
    )
    return tuple(tuple(map(places.__getitem__, axes)) for axes in spelt if {*axes} <= places.keys())


def _resampled(rows: Floats, places: Floats) -> Floats:
    """Linear interpolation at the same places in each row. Beyond an edge, the edge goes on."""
    sides = rows.shape[1:-1]
    flat, below = rows.reshape(len(rows), -1, rows.shape[-1]), np.floor(places).astype(int)
    total = np.zeros_like(flat)
    for corner in product((0, 1), repeat=len(sides)):
        at = below + np.array(corner)[:, None]
        weights = np.prod(1 - np.abs(places - at), axis=0).astype(np.float32)
        if weights.any():
            total += flat.take(np.ravel_multi_index(at, sides, "clip"), axis=1) * weights[:, None]
    return total.reshape(rows.shape)


def _level_moves(signals: Floats, labels: Integers, random: np.random.Generator) -> Floats:
    """Rows × 1 × channels. A baseline that wanders within a class then tells the network little."""
    levels = np.einsum("rtc->rc", signals)[:, None] / np.float32(signals.shape[1])
    return _differences(levels, labels, random) * _factors(len(levels), _LEVEL, random)


def _shape_moves(signals: Floats, labels: Integers, random: np.random.Generator) -> Floats:
    """Part of the difference between two signals of the row's class, and of any one from its mean.

    A network that sees a few people's shapes as they are learns to tell the people apart.
    """
    moves = _differences(signals, labels, random) * _factors(len(signals), _OWN_CLASS, random)
    places, factors = random.permutation(len(signals)), _factors(len(signals), _ANY_CLASS, random)
    for label in np.unique(labels):
        rows = labels == label
        moves[places[rows]] += factors[rows] * (signals[rows] - signals[rows].mean(axis=0))
    return np.asarray(moves)


def _differences(values: Floats, labels: Integers, random: np.random.Generator) -> Floats:
    """For each row, that between two random rows of its class."""
    differences = np.empty_like(values)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        differences[rows] = values[random.permutation(rows)] - values[random.permutation(rows)]
    return differences


def _factors(rows: int, spread: float, random: np.random.Generator) -> Floats:
    return random.normal(0, spread, (rows, 1, 1)).astype(np.float32)
