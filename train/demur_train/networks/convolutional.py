"""The default convolutional network, adapted to the input's shape and the amount of data.

Each layer halves the positions by its stride, which costs a quarter of what pooling after a
full convolution does. The sizes were chosen on validation people of MotionSense and MIT-BIH and on
validation rows of MNIST, among networks whose integer C fits in 64 kB.
"""

import math
from collections.abc import Sequence

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS
from demur_runtime.graph.operations import Conv, GlobalAveragePool, Operation, Reshape, same_padding
from demur_train.networks.architecture import Shape, random_network
from demur_train.networks.parameters import Nodes

_FILTERS = (16, 32, 32, 32, 32, 32)
_POOLED_FILTERS = 48  # of a last layer whose positions are averaged, so that its width is cheap
_HIDDEN = 32
_LAST_LENGTH, _LAST_SIDE = 8, 4  # layers are added until a signal or an image is this small
_MOST_POSITIONS = 256  # after the first layer, whose stride grows on large inputs
_MOST_FIRST_WEIGHTS = 6000  # with many channels, the first kernel shrinks
_FEW_ROWS, _WIDTH_FOR_FEW_ROWS = 500, 0.75
_ALIGNED_SHARE = 0.05  # a judgement: heart beats have 0.5, and windows cut blindly 0.001
_ROWS_THAT_SHOW_ALIGNMENT = 4000


def convolutional_network(
    input_shape: Shape,
    outputs: int,
    random: np.random.Generator,
    *,
    aligned: bool = True,
    width: float = 1.0,
    hidden: Sequence[int] = (),
) -> Nodes:
    """An untrained network for readings × channels, or height × width × channels.

    Unless the rows are `aligned`, it averages over the positions. `width` multiplies the filters
    and units, so the weights and multiply-adds go with about its square.
    """
    is_signal = len(input_shape) == 2
    shape = (1, *input_shape) if is_signal else input_shape
    nodes: list[Operation] = [Reshape("signal", (INPUTS,), shape)] if is_signal else []
    last_size = _LAST_LENGTH if is_signal else _LAST_SIDE
    for number, filters in enumerate(_FILTERS, start=1):
        step = _first_stride(shape, last_size) if number == 1 else 2
        stride = (step if shape[0] > last_size else 1, step if shape[1] > last_size else 1)
        sides = [math.ceil(side / each) for side, each in zip(shape, stride, strict=False)]
        is_last = number == len(_FILTERS) or (number > 1 and max(sides) <= last_size)
        filters = _scaled(_POOLED_FILTERS if is_last and not aligned else filters, width)
        reach = 2 * step + 1 if is_signal or (number == 1 and max(stride) > 1) else 3
        size = min(reach, shape[0]), min(reach, shape[1])
        if number == 1 and math.prod(size) * shape[2] * filters > _MOST_FIRST_WEIGHTS:
            size = min(step + 1, shape[0]), min(step + 1, shape[1])
        fan_in = math.prod(size) * shape[2]
        weights = random.normal(0, math.sqrt(2 / fan_in), (*size, shape[2], filters))  # He's
        arrays = weights.astype(np.float32), np.zeros(filters, np.float32)
        source, padding = nodes[-1].name if nodes else INPUTS, same_padding(shape, size, stride)
        nodes.append(
            Conv(f"conv{number}", (source,), *arrays, True, stride=stride, padding=padding)
        )
        shape = (*sides, filters)
        if is_last:
            break
    count, last = math.prod(shape) if aligned else shape[2], (nodes[-1].name,)
    nodes.append(Reshape("flat", last, (count,)) if aligned else GlobalAveragePool("flat", last))
    widths = [count, *(hidden or [_scaled(max(_HIDDEN, min(outputs, 64)), width)]), outputs]
    return (*nodes, *random_network(widths, random, sources=("flat",)))


def width_for(rows: int) -> float:
    return _WIDTH_FOR_FEW_ROWS if rows < _FEW_ROWS else 1.0


def is_aligned(signals: Floats, labels: Integers) -> bool:
    """Whether a place in the window means something, as in heart beats cut around their peak.

    Then each class's mean signal, or its mean magnitude, explains a share of the variance.
    """
    step = 1 + len(signals) // _ROWS_THAT_SHOW_ALIGNMENT
    signals, labels = signals[::step], labels[::step]
    centered = signals - signals.mean(axis=1, keepdims=True)
    magnitudes = np.abs(centered)
    for values in (centered, magnitudes - magnitudes.mean(axis=1, keepdims=True)):
        classes = [values[labels == label] for label in np.unique(labels)]
        explained = sum(len(rows) * np.square(rows.mean(axis=0)).mean() for rows in classes)
        # By chance, each class's mean explains as much as one row holds.
        if explained > (_ALIGNED_SHARE * len(values) + len(classes)) * np.square(values).mean():
            return True
    return False


def _first_stride(shape: Shape, last_size: int) -> int:
    axes = max(sum(side > last_size for side in shape[:2]), 1)
    return max(2, round((shape[0] * shape[1] / _MOST_POSITIONS) ** (1 / axes)))


def _scaled(count: int, width: float) -> int:
    """Multiples of 4 fill the integer kernels' tiles."""
    return 4 * max(1, round(count * width / 4))
