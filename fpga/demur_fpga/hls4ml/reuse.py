"""Chooses hls4ml's strategy, and how often each dense layer uses a multiplier for one row."""

from collections.abc import Mapping
from typing import NamedTuple

from hls4ml.backends import get_backend

from demur_fpga.settings import FpgaSettings
from demur_runtime.errors import DemurError
from demur_runtime.graph import NOVELTY

_MOST_UNROLLED = 4096  # multiplications; AMD's tools refuse to partition a longer array
_MOST_MULTIPLIERS = 1024  # in a layer that reuses them


class Reuse(NamedTuple):
    strategy: str
    factors: dict[str, int]


def plan_reuse(shapes: Mapping[str, tuple[int, ...]], settings: FpgaSettings) -> Reuse:
    """For layers of inputs × outputs.

    The largest layer sets the pace, and each other one gets its own nearest factor below that.
    Novelty's layers never set it, since users choose a factor for the widths that they set.
    """
    backend = get_backend(settings.hls_backend)
    sizes = {name: inputs * outputs for name, (inputs, outputs) in shapes.items()}
    valid = {name: backend.get_valid_reuse_factors(*shape) for name, shape in shapes.items()}
    largest = max((name for name in sizes if not name.startswith(NOVELTY)), key=sizes.__getitem__)
    least = dict.fromkeys(shapes, 1)
    pace = settings.reuse_factor
    if pace is None:
        if sizes[largest] > _MOST_UNROLLED and settings.strategy != "latency":
            least = {
                name: next(each for each in factors if sizes[name] <= each * _MOST_MULTIPLIERS)
                for name, factors in valid.items()
            }
        pace = least[largest]
    elif pace not in valid[largest]:
        inputs, outputs = shapes[largest]
        raise DemurError(
            f"--reuse-factor {pace} does not divide the largest layer, which is {inputs} × "
            f"{outputs} after pruning; choose from {', '.join(map(str, valid[largest]))}"
        )
    factors = {
        name: max(least[name], *(each for each in valid[name] if each <= pace)) for name in shapes
    }
    return Reuse(settings.strategy or ("resource" if pace > 1 else "latency"), factors)
