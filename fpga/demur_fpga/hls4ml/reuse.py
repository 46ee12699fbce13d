"""Chooses hls4ml's strategy, and how often each dense layer uses a multiplier for one row."""

import math
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from hls4ml.backends import get_backend

from demur_fpga.settings import FpgaSettings

_MOST_UNROLLED = 4096  # multiplications; AMD's tools refuse to partition a longer array
_MOST_MULTIPLIERS = 1024  # in a layer that reuses them


class Reuse(NamedTuple):
    strategy: str
    factors: dict[str, int]


def padded_channels(shape: tuple[int, ...], factor: int | None) -> int:
    """For weights of this shape, the fewest input channels with which hls4ml takes the factor.

    The factor must divide the inputs, or be their number times a divisor of the outputs.
    """
    *kernel, channels, outputs = shape
    if factor is None or factor > math.prod(shape):
        return channels
    inputs = (each * math.prod(kernel) for each in count(channels))
    fitting = (
        n for n in inputs if n % factor == 0 or (factor % n == 0 and n * outputs % factor == 0)
    )
    return next(fitting) // math.prod(kernel)


def plan_reuse(shapes: Mapping[str, tuple[int, ...]], settings: FpgaSettings) -> Reuse:
    """For layers of inputs × outputs. Each gets its nearest factor that keeps to the pace."""
    backend = get_backend(settings.hls_backend)
    sizes = {name: inputs * outputs for name, (inputs, outputs) in shapes.items()}
    valid = {name: backend.get_valid_reuse_factors(*shape) for name, shape in shapes.items()}
    pace = settings.reuse_factor or 1
    is_large = max(sizes.values()) > _MOST_UNROLLED
    if is_large and settings.reuse_factor is None and settings.strategy != "latency":
        pace = max(
            next(each for each in factors if sizes[name] <= each * _MOST_MULTIPLIERS)
            for name, factors in valid.items()
        )
    factors = {name: max(each for each in valid[name] if each <= pace) for name in shapes}
    return Reuse(settings.strategy or ("resource" if pace > 1 else "latency"), factors)
