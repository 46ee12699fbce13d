"""How far a fixed-point model's answers are from the float model's."""

from dataclasses import dataclass

import numpy as np

from demur_export.fixed_point.lessons import LEAST_SPREAD
from demur_runtime.arrays import Floats
from demur_runtime.graph import Outputs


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


def distance(fixed: Outputs, exact: Outputs) -> Distance:
    probability = fixed.probability - exact.probability
    uncertainty = fixed.uncertainty - exact.uncertainty
    spread = max(float(exact.uncertainty.std()), LEAST_SPREAD)
    same_class = fixed.probability.argmax(axis=1) == exact.probability.argmax(axis=1)
    return Distance(
        same_class=float(same_class.mean()),
        probability_largest_error=float(np.abs(probability).max()),
        probability_rms_error=rms(probability),
        uncertainty_largest_error=float(np.abs(uncertainty).max()),
        uncertainty_rms_error=rms(uncertainty),
        uncertainty_r2=1 - (rms(uncertainty) / spread) ** 2,
        abstain_rate=float(fixed.abstain.mean()),
        float_abstain_rate=float(exact.abstain.mean()),
    )


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
