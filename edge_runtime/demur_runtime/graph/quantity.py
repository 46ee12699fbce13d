"""What a regression predicts: from a graph's standardised values to the target's units."""

import math
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.stored import stored


@stored("quantity", "offset", "scale", "interval_factor")
@dataclass(frozen=True)
class Quantity:
    """value = offset + scale · mean, and the interval is value ± interval_factor · deviation.

    The deviation is `scale · sqrt(uncertainty² + noise²)`.
    """

    offset: float
    scale: float
    interval_factor: float = 1.0  # conformal calibration sets it

    def __post_init__(self) -> None:
        numbers = (self.offset, self.scale, self.interval_factor)
        if not (all(map(math.isfinite, numbers)) and self.scale > 0 and self.interval_factor >= 0):
            raise ValueError(f"{self} is malformed")

    @property
    def width(self) -> float:
        """Half the interval's width for a standardised deviation of 1."""
        return self.scale * self.interval_factor

    @property
    def float32_step(self) -> float:
        """Between neighbouring values in float32. Float files widen the interval by this."""
        return float(np.spacing(np.float32(abs(self.offset) + self.scale)))

    def in_units(self, mean: Floats, uncertainty: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """From values of rows × 1: the value, low and high side by side, and the uncertainty."""
        value = self.offset + self.scale * mean.astype(np.float64)
        half = self.width * np.hypot(uncertainty, noise)
        return np.hstack([value, value - half, value + half]), self.scale * uncertainty
