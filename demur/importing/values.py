"""A tensor of the original network, as a view of a value of the graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from demur.importing.limits import UnsupportedError
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.quantization import Quantization

Ending = Literal["softmax", "log_softmax", "sigmoid"]


@dataclass(frozen=True, eq=False)
class Value:
    """Reshaping and transposing only rearrange `places`, so they cost the graph nothing."""

    name: str
    # In the tensor's own shape, with a batch of 1: each number's flat place in the graph's value.
    places: Integers
    ending: Ending | None = None  # the tensor is this function of the value
    # Flat gains and offsets that wait until the next layer shows which axis holds the channels.
    scaling: tuple[Floats, Floats] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.places.shape[1:])

    @property
    def memory_order(self) -> list[int]:
        """The axes, from the one that changes slowest in the graph's value."""
        steps = [
            int(self.places.take(1, axis).flat[0]) if size > 1 else self.places.size
            for axis, size in enumerate(self.places.shape)
        ]
        return sorted(range(len(steps)), key=lambda axis: -steps[axis])

    def reshaped(self, shape: Sequence[int]) -> Self:
        if math.prod(shape) != self.places.size:
            raise UnsupportedError("mixes the rows of a batch")
        return replace(self, places=self.places.reshape(1, *shape))

    def transposed(self, axes: Sequence[int]) -> Self:
        if axes[0] != 0:
            raise UnsupportedError("moves the axis of the batch")
        return replace(self, places=self.places.transpose(axes))

    def with_axis_moved(self, source: int, target: int) -> Self:
        if source % self.places.ndim == 0:
            raise UnsupportedError("works across the rows of a batch")
        return replace(self, places=np.moveaxis(self.places, source, target))

    def scattered(self, constant: Floats) -> Floats:
        """A constant that broadcasts against the tensor, flat and in the graph's order."""
        try:
            spread = np.broadcast_to(constant, self.places.shape)
        except ValueError:
            raise UnsupportedError("changes the shape of a row") from None
        flat = np.empty(self.places.size)
        flat[self.places] = spread
        return flat


class Constant(NamedTuple):
    """Real numbers, and their quantisation if the original holds them as codes."""

    values: Floats
    scales: Floats | None = None  # one, with no axes, or one for each output
    zero_point: int = 0

    @property
    def quantization(self) -> Quantization | None:
        if self.scales is None or self.scales.size > 1:
            return None
        return Quantization(self.scales.item(), self.zero_point, 8)
