"""Regression: a network's two logits are the standardised mean, and the noise on a log scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, MEAN, NOISE, SCORES, UNCERTAINTY
from demur_runtime.graph import operations as op
from demur_runtime.graph.tasks import Quantity
from demur_runtime.stored import stored
from demur_train.networks.curves import layer
from demur_train.networks.parameters import Nodes
from demur_train.settings import TeacherSettings
from demur_train.tasks import HeadEnds, Likelihood, Targets, Task, Tensor

_LEAST_NOISE = 0.003  # of the target's standard deviation, about as much as int8 can resolve
_LARGEST_TARGET = 1e30  # leaves float32 room for an interval
# The plain likelihood lets a network neglect the rows that it calls noisy. Weighting each row by
# noise ** (2 β) undoes that: this is β-NLL (Seitzer et al., 2022), with the β that they advise.
_BETA = 0.5
_FAR = 4.0  # in standard deviations; from there on an error counts linearly, as in Huber's loss
_MEAN_WEIGHT = 4.0  # against the head's losses; a judgement
# Of the uncertainty and the noise. By trial: with more on the first, the mean follows less closely.
_HEAD_WEIGHTS = (80.0, 2.0)
_SMALL_ERROR = 0.1  # of the noise; below it, the error of a distilled mean counts as its square


@stored("regression", "offset", "scale", "noise_floor", "noise_gain")
@dataclass(frozen=True)
class Regression(Task):
    """target = offset + scale · (first logit ± noise), noise = floor + gain · exp(second logit)."""

    offset: float
    scale: float
    noise_floor: float = _LEAST_NOISE
    noise_gain: float = 1.0

    @classmethod
    def of(cls, targets: Targets) -> Self:
        """For these training targets.

        A target of few distinct values was rounded, and the noise is at least that of rounding.
        Otherwise a network can claim no noise at all on the rows that it has learnt by heart.
        """
        values = _finite("training", targets)
        steps = np.diff(np.unique(values))
        if not len(steps):
            raise DemurError(
                f"the target is {values[0]:g} in every training row; a regression needs one that "
                "varies, so give more rows or choose another target"
            )
        scale = float(values.std())
        rounding = min(float(np.median(steps)) / scale, 1) / math.sqrt(12)
        return cls(2, float(values.mean()), scale, max(rounding, _LEAST_NOISE))

    @property
    def quantity(self) -> Quantity:
        return Quantity(self.offset, self.scale)

    def checked_targets(self, part: str, targets: Targets) -> Targets:
        return self.standardised(_finite(part, targets)).astype(np.float32)

    def standardised(self, targets: Targets) -> Floats:
        return np.asarray((targets - self.offset) / self.scale)

    def likelihood(self, targets: Targets, settings: TeacherSettings) -> Likelihood:
        if settings.class_weights:
            raise DemurError("--class-weights is for classes, and this is a regression; drop it")
        return _Normal(self, len(targets))

    def predict(self, logits: Floats) -> Floats:
        """The standardised mean and noise."""
        power = op.Exponential(NOISE, (LOGITS,), 1).apply(logits)
        return np.hstack([logits[:, :1], self.noise_floor + self.noise_gain * power])

    def with_noise_from(self, mean: Floats, spread: Floats, targets: Targets) -> tuple[Self, float]:
        """With the noise scaled to be likeliest on held-out rows, and their mean loss then.

        It takes the members' moments there. A network that has learnt its training rows closely
        understates the noise, and some of the pattern that it sees in it is chance. So the floor
        may rise too, up to the whole error.
        """
        errors = self.standardised(targets) - mean[:, 0]
        factors = np.geomspace(1 / 8, 16, 36)
        floors = self.noise_floor + np.linspace(0, 1, 11) * np.sqrt(np.mean(np.square(errors)))
        noise = floors[:, None, None] + factors[:, None] * (mean[:, 1] - self.noise_floor)
        losses = _losses(errors, np.hypot(noise, spread[:, 0])).mean(axis=-1)
        floor, factor = np.unravel_index(losses.argmin(), losses.shape)
        gain = self.noise_gain * float(factors[factor])
        return replace(self, noise_floor=float(floors[floor]), noise_gain=gain), float(losses.min())

    def member_outputs(self) -> Nodes:
        return (
            layer("member_value", [LOGITS], [1, 0], 0),
            op.Exponential("member_power", (LOGITS,), 1),
            op.Mean(MEAN, ("member_value",)),
            op.Spread(UNCERTAINTY, ("member_value",)),
            op.Mean("mean_power", ("member_power",)),
            layer(NOISE, ["mean_power"], [self.noise_gain], self.noise_floor),
            op.Largest(ABSTENTION_SCORE, (UNCERTAINTY,)),
        )

    def student_network(self, network: Nodes) -> Nodes:
        """The mean alone, which then has an integer format's codes to itself."""
        *earlier, last = network
        assert isinstance(last, op.Dense)
        scales = last.weight_scales
        scales = scales[:1] if scales is not None and scales.ndim else scales
        weights, bias = last.weights[:, :1].copy(), last.bias[:1]
        return (*earlier, replace(last, weights=weights, bias=bias, weight_scales=scales))

    def head_ends(self, has_dropout: bool) -> HeadEnds:
        outputs = (
            op.Largest(MEAN, (LOGITS,)),
            op.Exponential(UNCERTAINTY, (SCORES,), 0),
            op.Exponential(NOISE, (SCORES,), 1),
            op.Largest(ABSTENTION_SCORE, (SCORES,)),
        )
        return HeadEnds((op.Largest("estimate", (LOGITS,)),), 1.0, SCORES, 2, outputs, 2)

    def mean_loss(self, values: Mapping[str, Tensor], mean: Tensor) -> Tensor:
        """The mean's error as a share of the noise."""
        from demur_train.training.quiet_tensorflow import tf

        unit = (mean[:, 1] + tf.exp(tf.reduce_mean(tf.math.log(mean[:, 1])))) / 2
        errors = tf.sqrt(((values[LOGITS][:, 0] - mean[:, 0]) / unit) ** 2 + _SMALL_ERROR**2)
        return _MEAN_WEIGHT * tf.reduce_mean(errors)

    def head_targets(self, mean: Floats, spread: Floats) -> Floats:
        """The uncertainty and the noise."""
        return np.column_stack([spread[:, 0], mean[:, 1]])

    def spread_loss(self, values: Mapping[str, Tensor], spread: Tensor, variance: float) -> Tensor:
        """For an estimate e of either deviation s: s / e + log e, which is least at e = mean(s).

        It weighs relative errors, so rows far from the data do not drown the ordinary ones.
        """
        from demur_train.training.quiet_tensorflow import tf

        log_ratio = tf.math.log(spread + 1e-6) - values[SCORES]
        near = tf.minimum(log_ratio, 2.0)  # and straight beyond, which bounds the gradient
        return tf.reduce_mean(_HEAD_WEIGHTS * (tf.exp(near) * (1 + log_ratio - near) - log_ratio))


class _Normal(Likelihood):
    def __init__(self, task: Regression, rows: int) -> None:
        self._task, self.cases, self.rows = task, rows, np.arange(rows)

    def traced_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        from demur_train.training.quiet_tensorflow import tf

        power = tf.exp(tf.minimum(logits[..., 1], op.LARGEST_EXPONENT))
        noise = self._task.noise_floor + self._task.noise_gain * power
        size = tf.abs(targets - logits[..., 0]) / noise
        near = tf.minimum(size, _FAR)
        weights = tf.stop_gradient(tf.minimum(noise, _FAR) ** (2 * _BETA))
        weights /= tf.reduce_mean(weights)  # so that the prior keeps its weight
        return weights * (near * (size - near / 2) + tf.math.log(noise))

    def validate(self, mean: Floats, targets: Targets) -> tuple[Floats, dict[str, float]]:
        """At the best scale of the noise, since that is set afterwards."""
        errors, noise = self._task.standardised(targets) - mean[:, 0], mean[:, 1]
        factor = max(float(np.sqrt(np.mean(np.square(errors / noise)))), 1e-6)
        rmse = self._task.scale * float(np.sqrt(np.mean(np.square(errors))))
        return _losses(errors, factor * noise), {"rmse": rmse}


def _losses(errors: Floats, deviation: Floats) -> Floats:
    size = np.abs(errors) / deviation
    near = np.minimum(size, _FAR)
    return np.asarray(near * (size - near / 2) + np.log(deviation))


def _finite(part: str, targets: Targets) -> Floats:
    if targets.ndim != 1 or not (np.abs(targets) <= _LARGEST_TARGET).all():
        raise DemurError(
            f"the {part} targets hold a missing, infinite or huge value; give one number below "
            f"{_LARGEST_TARGET:g} for each row"
        )
    return targets.astype(np.float64)
