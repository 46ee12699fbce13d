"""A budget's limits, and what an integer model takes of them."""

import math
from typing import NamedTuple, Self

from demur.settings import BudgetSettings, flag
from demur_export.devices import Cost, device_cost
from demur_export.devices.estimates import estimated_cost
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import Graph

# For each field of `Cost`: its setting and its unit.
_LIMITS = {
    "flash_bytes": ("max_flash", "bytes of flash"),
    "ram_bytes": ("max_ram", "bytes of RAM"),
    "instructions": ("max_instructions", "instructions"),
}
_ADVICE_MARGIN = 1.05  # another training gives other kernels, and a slightly other size


class Measured(NamedTuple):
    cost: Cost
    not_measured: str | None  # why the cost is only an estimate


class Budget(NamedTuple):
    device: str
    limits: dict[str, int]  # by the fields of `Cost`

    @classmethod
    def of(cls, settings: BudgetSettings) -> Self:
        limits = {field: getattr(settings, name) for field, (name, _) in _LIMITS.items()}
        return cls(settings.device or "cortex-m4", {k: v for k, v in limits.items() if v})

    def share_taken(self, cost: Cost) -> float:
        """Of the tightest limit. Above 1, the model does not fit."""
        return max((getattr(cost, key) / most for key, most in self.limits.items()), default=0.0)

    def measure(self, integer: Graph, features: Floats) -> Measured:
        """On the emulated device, or from the shapes if the machine lacks the tools."""
        try:
            return Measured(device_cost(integer, self.device, features), None)
        except UnavailableError as error:
            return Measured(estimated_cost(integer, self.device), str(error))

    def refusal(self, least: Measured, subject: str, other_remedy: str = "") -> DemurError:
        needs, flags = [], []
        for key, most in self.limits.items():
            (name, unit), needed = _LIMITS[key], getattr(least.cost, key)
            if needed > most:
                needs.append(f"{needed:,} {unit}, and the budget is {most:,}")
                flags.append(f"{flag(name)} {_rounded_up(needed * _ADVICE_MARGIN)}")
        basis = "by estimate " if least.not_measured else ""
        return DemurError(
            f"on the {self.device}, {subject} takes {basis}{'; it takes '.join(needs)}; "
            f"pass {' '.join(flags)} or more{other_remedy}"
        )


def _rounded_up(amount: float) -> str:
    """To three digits, as a flag takes it."""
    step = 10 ** max(math.floor(math.log10(amount)) - 2, 0)
    whole = math.ceil(amount / step) * step
    return f"{whole / 1000:g}k" if whole >= 10_000 else str(whole)
