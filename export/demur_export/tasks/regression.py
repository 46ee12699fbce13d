"""Exports of a regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur_export.lowering.builder import ROWS, Builder, T
from demur_export.lowering.guard import FLOAT16_STEP
from demur_export.tolerances import INT8_TOLERANCE, LEAST_SPREAD, Distance, Tolerance, rms
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import NOISE, UNCERTAINTY, Outputs
from demur_runtime.graph.tasks import Fields, Quantity

# Tolerances are for probabilities, which move by at most a quarter of a logit's error. A value
# moves by all of it.
_ROOM = 4
_PRUNING_ERROR = 0.03  # of the usual noise; about what rounding the weights to 8 bits costs


@dataclass(frozen=True)
class Regression:
    quantity: Quantity

    scores_may_saturate = False  # they set the interval

    @property
    def needs_float32(self) -> bool:
        """Whether float16 cannot hold the values to a hundredth of their spread."""
        scale, limits = self.quantity.scale, np.finfo(np.float16)
        largest = abs(self.quantity.offset) + scale
        step = max(largest * FLOAT16_STEP, float(limits.smallest_normal))
        return step > scale / 100 or largest + 10 * scale > float(limits.max)

    def ports(self, b: Builder[T], values: Sequence[T], abstain: T) -> dict[str, T]:
        """`Quantity.outputs`, with the interval widened by what float32 may round away."""
        (mean, uncertainty, noise), quantity = values, self.quantity
        value = b.apply("add", b.apply("mul", mean, quantity.scale), quantity.offset)
        variance = b.apply("add", *(b.apply("mul", each, each) for each in (uncertainty, noise)))
        half = b.apply("mul", b.apply("sqrt", variance), quantity.width)
        half = b.apply("add", half, quantity.float32_step)
        ports = {
            "value": value,
            UNCERTAINTY: b.apply("mul", uncertainty, quantity.scale),
            "abstain": abstain,
            "low": b.apply("sub", value, half),
            "high": b.apply("add", value, half),
        }
        return {name: b.reshape(port, (ROWS,)) for name, port in ports.items()}

    def allowed_errors(self, expected: Outputs, tolerance: float) -> Floats:
        """The numbers have no bound, and their rounding errors grow with them."""
        quantity = self.quantity
        sizes = np.abs(expected.probability - quantity.offset).max(axis=1) + quantity.scale
        return np.asarray(tolerance * _ROOM * sizes + 4 * quantity.float32_step)

    def c_self_test(self, expected: Outputs, tolerance: float) -> Fields:
        return self.quantity.fields(expected)

    def board_test(self, expected: Outputs, tolerance: float) -> tuple[float, Flags]:
        errors = self.allowed_errors(expected, tolerance)
        error = 4 * float(np.median(errors))
        # A board compares the floats' bits, which are in order only on one side of zero.
        return error, (errors <= error) & (np.abs(expected.probability).min(axis=1) > 2 * error)

    def pruning_error(self, values: Mapping[str, Floats]) -> float:
        return _PRUNING_ERROR * float(np.median(values[NOISE]))

    def importance(self, uncertainty: Floats) -> Floats:
        """No row counts more than another."""
        return np.zeros(len(uncertainty))

    def distance(self, rounded: Outputs, exact: Outputs) -> Distance:
        got, wanted = map(self.quantity.fields, (rounded, exact))
        width, float_width = (each["high"] - each["low"] for each in (got, wanted))
        error, least = rms(got["value"] - wanted["value"]), LEAST_SPREAD * self.quantity.scale
        deviation = rms(float_width) / 2 / max(self.quantity.interval_factor, LEAST_SPREAD)
        return RegressionDistance(
            *Distance.shared_figures(rounded, exact, least),
            added_error=(error / max(deviation, least)) ** 2,
            value_rms_error=error,
            width_ratio=float(width.mean() / max(float_width.mean(), least)),
        )

    def clear_answers_changed(self, rounded: Outputs, exact: Outputs) -> int:
        """How many answered rows have an interval that does not even meet the float model's."""
        got, wanted = map(self.quantity.fields, (rounded, exact))
        apart = (got["low"] > wanted["high"]) | (got["high"] < wanted["low"])
        return int(np.sum(apart & ~rounded.abstain))


@dataclass(frozen=True)
class RegressionDistance(Distance):
    added_error: float  # the value's squared error, as a share of the float model's variance
    value_rms_error: float  # in the target's units
    width_ratio: float  # of the intervals' mean widths, each calibrated for its own model

    clear_answer = "the answer beyond its interval"

    @property
    def is_far(self) -> bool:
        return INT8_TOLERANCE.share_taken(self) > 1

    def prediction_share(self, tolerance: Tolerance) -> float:
        return self.added_error / tolerance.added_error

    def shortfall(self, tolerance: Tolerance) -> str:
        return (
            f"adds {self.added_error:.1%} to the squared error and gives the "
            f"uncertainty with an R² of {self.uncertainty_r2:.3f}, where the limits are "
            f"{tolerance.added_error:.0%} and {1 - tolerance.lost_r2:g}"
        )
