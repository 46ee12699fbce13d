"""The head for a large network with a Laplace posterior on its last layer.

That posterior shakes all logits in proportion to one number: the length of the last layer's inputs
once they are whitened. So the head first estimates that length, and then spends its other weights
on how the margins turn it into each class's spread. The length is a sum of ReLUs along the
principal directions, since a normal vector's 1-norm follows its 2-norm closely.
"""

from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Dense
from demur_train.networks.architecture import random_network
from demur_train.tasks import HeadEnds
from demur_train.teachers.posterior import Kronecker

DIRECTIONS, _LENGTH = "head_directions", "head_length"
# All were set by trial on held-out rows of DS-CNN and ResNet-8, for fidelity within 16 kB of flash.
MOST_MACS, EPOCHS = 5560, 76
_SHARE_OF_LENGTH = 0.98  # of its variance, that the directions should hold
_LENGTHS = 2  # the integer kernels compute two outputs for the price of one
_WIDTHS, _LEAN_WIDTHS = (40, 16), (8, 8)
_RATE, _RATE_OF_LENGTH = 0.015, 0.0015
_MARGIN_GAIN, _EARLY_GAIN, _LEAST_VARIANCE = 2.0, 0.1, 1e-3


def laplace_layers(
    factor: Kronecker,
    widths: dict[str, int],
    ends: HeadEnds,
    macs: float,
    random: np.random.Generator,
) -> tuple[Dense, ...]:
    """`widths` are those of the pooled values from early to late, and last of the margins."""
    *earlier, last, margins = widths
    hidden = _WIDTHS
    if macs < MOST_MACS / 2:
        hidden, earlier = _LEAN_WIDTHS, []
    sizes, sources = [_LENGTHS + widths[margins], *hidden, ends.width], (_LENGTH, margins)
    rest = random_network(sizes, random, sources=sources, prefix="head", output=ends.name)
    early = sum(widths[name] for name in earlier)
    spare = macs - sum(layer.macs for layer in rest) - _LENGTHS * early
    afforded = max(int(spare / (widths[last] + _LENGTHS)) // 4 * 4, 4)
    count = min(_directions_needed(factor), afforded, widths[last] + 1)
    # These directions sum to zero, so their ReLUs sum to half of the 1-norm.
    weights = np.eye(widths[last], count, dtype=np.float32)
    weights -= weights.mean(axis=1, keepdims=True)
    directions = Dense(DIRECTIONS, (last,), weights, np.zeros(count, np.float32), True)
    read = (DIRECTIONS, *earlier)
    (length,) = random_network([count + early, _LENGTHS], random, sources=read, output=_LENGTH)
    length.weights[:count, 0], length.weights[count:] = count**-0.5, 0
    length.bias[0] = -np.sqrt(count / (2 * np.pi))  # the mean of that sum
    return directions, length, *rest


def laplace_training(head: tuple[Dense, ...], real: dict[str, Floats]) -> dict[str, Any]:
    """The scalings and rates of `train_alone`, given what the head reads on real rows."""
    from demur_train.students.kept_training import uniform_scaling  # imports TensorFlow

    directions, length, first, *_ = head
    (last,), margins = directions.sources, first.sources[-1]
    scalings = {name: _EARLY_GAIN * uniform_scaling(real[name]) for name in length.sources[1:]}
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(real[last].T, bias=True)))
    variances = variances.clip(0) + (_LEAST_VARIANCE * variances.mean() or 1)
    scalings[last] = (axes / np.sqrt(variances))[:, ::-1]
    scalings[margins] = _MARGIN_GAIN * uniform_scaling(real[margins])
    rates = {layer.name: _RATE for layer in head}
    return {
        "scalings": scalings,
        "rates": rates | dict.fromkeys((DIRECTIONS, _LENGTH), _RATE_OF_LENGTH),
    }


def _directions_needed(factor: Kronecker) -> int:
    """A direction's mean part of the squared length is the share by which the rows narrowed it.

    The variance of that part is in proportion to its square.
    """
    parts = 1 - np.mean(np.square(factor.scales / factor.prior_scale), axis=1)
    shares = np.cumsum(np.square(parts))
    return int(np.searchsorted(shares, _SHARE_OF_LENGTH * shares[-1])) // 8 * 8 + 8
