"""Refuses a network whose answers show that it does not meet the table as it met its own data."""

import shlex
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Label

_FEWEST_ROWS = 30
# Log losses, as multiples of that of guessing by the classes' shares.
_USEFUL, _USELESS = 0.7, 2.0


def require_fit(probability: Floats, labels: Integers, classes: Sequence[Label]) -> None:
    """A weak network passes, and so does one that was trained with weights on its classes."""
    counts = np.bincount(labels, minlength=len(classes))
    if len(labels) < _FEWEST_ROWS or np.count_nonzero(counts) < 2:
        return
    losses = np.zeros((len(classes), len(classes)))  # true classes × outputs
    np.add.at(losses, labels, -np.log(np.maximum(probability, 1e-6)))
    loss, guessing = np.trace(losses), len(labels) * entr(counts / len(labels)).sum()
    meant, outputs = linear_sum_assignment(losses)
    if losses[meant, outputs].sum() < min(_USEFUL * guessing, loss / 2):
        order = [classes[index] for index in np.argsort(outputs)]
        raise DemurError(
            "the labels show that the network's outputs are in another order than the classes; "
            f"pass --classes {shlex.quote(','.join(map(str, order)))}, or in Python classes={order}"
        )
    right = probability.argmax(axis=1) == labels
    recall = np.mean(np.bincount(labels, right, len(classes))[counts > 0] / counts[counts > 0])
    chance = 1 / np.count_nonzero(counts)
    if loss > _USELESS * guessing and recall < chance + (1 - chance) / 2:
        raise DemurError(
            f"the network is right on {right.mean():.0%} of the rows and sure of its mistakes, so "
            "they are not what it was trained on; give its columns in its order, and if you "
            "scaled them for training, scale the table alike or put that scaling into the network"
        )
