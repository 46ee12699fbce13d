"""How far a rounded model's answers are from the float model's, and how far they may be."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph, Outputs

LEAST_SPREAD = 1e-4  # keeps R² finite, and within reach, where the uncertainty hardly varies
CLEAR_LEAD = 2.0  # in log-odds over the next label: 88% against 12%


class Tolerance(NamedTuple):
    """What the manual promises, on held-out rows."""

    other_class: float  # the share of rows
    lost_r2: float  # of the uncertainty
    added_error: float  # in a regression; its RMSE grows by half of this

    def share_taken(self, reached: "Distance") -> float:
        """Above 1, the promise is broken."""
        return max(reached.prediction_share(self), (1 - reached.uncertainty_r2) / self.lost_r2)


TOLERANCE = Tolerance(0.01, 0.005, 0.02)  # of every rounded format but `tflite-int8`
INT8_TOLERANCE = Tolerance(0.01, 0.02, 0.1)  # of `tflite-int8`, which has no wider form to turn to
LARGEST_RMS_ERROR = 0.02  # of probability or uncertainty, past which even `c-int` is refused


@dataclass(frozen=True)
class Distance(ABC):
    """From the float model's answers. Each task adds figures for its prediction."""

    uncertainty_r2: float
    abstain_rate: float
    float_abstain_rate: float

    clear_answer: ClassVar[str]  # in words, what rounding must not change on any row

    @staticmethod
    def shared_figures(
        rounded: Outputs, exact: Outputs, least: float
    ) -> tuple[float, float, float]:
        """The three fields above. `least` is `LEAST_SPREAD` in the uncertainty's units."""
        spread = max(float(exact.uncertainty.std()), least)
        r2 = 1 - (rms(rounded.uncertainty - exact.uncertainty) / spread) ** 2
        return r2, float(rounded.abstain.mean()), float(exact.abstain.mean())

    @property
    @abstractmethod
    def is_far(self) -> bool:
        """Whether even `c-int`, which no other integer format can stand in for, is refused."""

    @abstractmethod
    def prediction_share(self, tolerance: Tolerance) -> float:
        """How much of its tolerance the prediction takes."""

    @abstractmethod
    def shortfall(self, tolerance: Tolerance) -> str:
        """The figures beside their limits, for a refusal."""


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


class Quantized(NamedTuple):
    """An integer model, and how far it is from the float one."""

    graph: Graph  # with the abstention rule's threshold set anew
    reached: Distance  # from the float model, on held-out rows
    saturated_rate: float  # the share of those that the guard passes, and that need larger codes
    unusual_rows: int  # shifted ones, and ones across the whole guarded range
    clear_labels_changed: int  # among those

    @property
    def details(self) -> dict[str, Any]:
        """The figures, as an export's check reports them."""
        return asdict(self.reached) | {
            "saturated_rate": self.saturated_rate,
            "unusual_rows": self.unusual_rows,
            "clear_labels_changed": self.clear_labels_changed,
        }

    def share_of(self, tolerance: Tolerance) -> float:
        """Above 1, the model is not kept."""
        return max(tolerance.share_taken(self.reached), 2.0 * bool(self.clear_labels_changed))
