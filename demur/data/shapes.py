"""Decides whether the rows of an array are a table's, signals or images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.errors import DemurError
from demur_train.settings.teacher import Network

# These are judgements. Neighbouring pixels correlate by 0.5 in scikit-learn's digits, 0.8 in MNIST.
_NARROWEST_IMAGE = 8
_ALIKE = 0.3
_MOST_COLOURS = 4
_ROWS_TO_LOOK_AT = 500
_VALUES_TO_LOOK_AT = 25_000_000  # that many rows at the limit on inputs


def shape_for(x: NDArray[Any], network: Network) -> tuple[int, ...] | None:
    """The channels-last shape in which a convolutional network reads a row; None for a table."""
    shape = x.shape[1:]
    if network == "dense" or x.dtype.kind not in "biuf" or not (shape and x.size):
        return None
    if network == "auto" and len(shape) not in (2, 3):
        return None
    if len(shape) > 3 or (len(shape) == 3 and shape[0] <= _MOST_COLOURS < min(shape[1:])):
        raise DemurError(
            f"rows of the shape {shape} are neither readings × channels nor height × width × "
            "channels; put the channels last with numpy.moveaxis, or pass --network dense"
        )
    return (*shape, 1) if len(shape) == 1 or (len(shape) == 2 and _is_image(x)) else shape


def _is_image(x: NDArray[Any]) -> bool:
    """Whether the last axis is a width, along which neighbours are alike, and not channels."""
    if x.shape[2] < _NARROWEST_IMAGE:
        return False
    step = 1 + max(len(x) // _ROWS_TO_LOOK_AT, x.size // _VALUES_TO_LOOK_AT)
    some = np.nan_to_num(x[::step].astype(float), posinf=0, neginf=0)
    is_alike = np.square(np.diff(some)).mean() < 2 * (1 - _ALIKE) * some.var()
    return bool(x.shape[1] == x.shape[2] or (is_alike and x.shape[1] < 4 * x.shape[2]))
