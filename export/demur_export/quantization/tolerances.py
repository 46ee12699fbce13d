"""How far a rounded model's answers are from the float model's, and how far they may be."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph, Outputs

LEAST_SPREAD = 1e-4  # keeps R² finite, and within reach, where the uncertainty hardly varies
CLEAR_LEAD = 2.0  # in log-odds over the next label: 88% against 12%


@dataclass(frozen=True)
class Distance:
    same_class: float  # share of rows
    probability_largest_error: float
    probability_rms_error: float
    uncertainty_largest_error: float
    uncertainty_rms_error: float
    uncertainty_r2: float  # against the float model's
    abstain_rate: float
    float_abstain_rate: float


@dataclass(frozen=True)
class RegressionDistance:
    added_error: float  # the value's squared error, as a share of the float model's variance
    value_rms_error: float  # in the target's units
    width_ratio: float  # of the intervals' mean widths, each calibrated for its own model
    uncertainty_r2: float
    abstain_rate: float
    float_abstain_rate: float


class Tolerance(NamedTuple):
    """What the manual promises, on held-out rows."""

    other_class: float  # the share of rows
    lost_r2: float  # of the uncertainty
    added_error: float  # in a regression; its RMSE grows by half of this

    def share_taken(self, reached: Distance | RegressionDistance) -> float:
        """Above 1, the promise is broken."""
        if isinstance(reached, RegressionDistance):
            lost_r2 = (1 - reached.uncertainty_r2) / self.lost_r2
            return max(reached.added_error / self.added_error, lost_r2)
        other_class, lost_r2 = 1 - reached.same_class, 1 - reached.uncertainty_r2
        return max(other_class / self.other_class, lost_r2 / self.lost_r2)


TOLERANCE = Tolerance(0.01, 0.005, 0.02)  # of every rounded format but one
INT8_TOLERANCE = Tolerance(0.01, 0.02, 0.1)  # of `tflite-int8`, which has no wider form to turn to
LARGEST_RMS_ERROR = 0.02  # of probability or uncertainty, past which even `c-int` is refused


def distance(rounded: Outputs, exact: Outputs, graph: Graph | None = None) -> Distance:
    """With a graph, the classes are those that its costs of mistakes choose."""
    probability = rounded.probability - exact.probability
    uncertainty = rounded.uncertainty - exact.uncertainty
    spread = max(float(exact.uncertainty.std()), LEAST_SPREAD)
    labels = [
        graph.choose(each.probability) if graph else each.probability.argmax(axis=1)
        for each in (rounded, exact)
    ]
    return Distance(
        same_class=float(np.mean(labels[0] == labels[1])),
        probability_largest_error=float(np.abs(probability).max()),
        probability_rms_error=rms(probability),
        uncertainty_largest_error=float(np.abs(uncertainty).max()),
        uncertainty_rms_error=rms(uncertainty),
        uncertainty_r2=1 - (rms(uncertainty) / spread) ** 2,
        abstain_rate=float(rounded.abstain.mean()),
        float_abstain_rate=float(exact.abstain.mean()),
    )


def regression_distance(rounded: Outputs, exact: Outputs, graph: Graph) -> RegressionDistance:
    """`graph` is the float model."""
    assert graph.quantity is not None
    got, wanted = rounded.numbers(), exact.numbers()
    width, float_width = (each["high"] - each["low"] for each in (got, wanted))
    error, least = rms(got["value"] - wanted["value"]), LEAST_SPREAD * graph.quantity.scale
    deviation = rms(float_width) / 2 / max(graph.quantity.interval_factor, LEAST_SPREAD)
    spread = max(float(exact.uncertainty.std()), least)
    return RegressionDistance(
        added_error=(error / max(deviation, least)) ** 2,
        value_rms_error=error,
        width_ratio=float(width.mean() / max(float_width.mean(), least)),
        uncertainty_r2=1 - (rms(rounded.uncertainty - exact.uncertainty) / spread) ** 2,
        abstain_rate=float(rounded.abstain.mean()),
        float_abstain_rate=float(exact.abstain.mean()),
    )


def clear_labels_changed(rounded: Outputs, exact: Outputs, graph: Graph) -> int:
    """How many rows the rounded model answers with a label that is clearly behind in float.

    In a regression, those whose interval does not even meet the float model's.
    """
    if graph.quantity:
        got, wanted = rounded.numbers(), exact.numbers()
        apart = (got["low"] > wanted["high"]) | (got["high"] < wanted["low"])
        return int(np.sum(apart & ~rounded.abstain))
    merit = np.log(exact.probability.clip(1e-30)) + graph.label_offsets()
    chosen = merit[np.arange(len(merit)), graph.choose(rounded.probability)]
    return int(np.sum((merit.max(axis=1) - chosen > CLEAR_LEAD) & ~rounded.abstain))


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


class Quantized(NamedTuple):
    """An integer model, and how far it is from the float one."""

    graph: Graph  # with the abstention rule's threshold set anew
    reached: Distance | RegressionDistance  # from the float model, on held-out rows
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
