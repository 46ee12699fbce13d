"""The teacher as a scikit-learn regressor."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from demur.data.tables.rows import Rows
from demur.estimators.base import PREDICTING_MEMBERS, BayesianEstimator, Fit
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Schema
from demur_train.tasks.regression import Regression
from demur_train.teachers.fitting import History
from demur_train.teachers.teacher import Teacher

_FEWEST_HELD_OUT, _MOST_HELD_OUT, _HELD_OUT_MEMBERS = 8, 2000, 32
_WEAK_PRIOR, _LONGER = 0.01, 3  # set by trial on splits of Yacht and Energy that are not reported


class BayesianRegressor(RegressorMixin, BayesianEstimator):  # type: ignore[misc]
    """A Bayesian neural network that predicts a number, and the noise at that input.

    It takes the parameters and the rows that `BayesianClassifier` takes. All that it returns is in
    the target's units. For an interval that is calibrated, distill it.
    """

    def moments(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        """Each row's mean value over `n` members, and their standard deviation: the uncertainty."""
        value, uncertainty, _ = self._in_units(X, n, seed)
        return value, uncertainty

    def noise(self, X: Any) -> Floats:
        """The standard deviation of the target at each row, which more rows would not lessen."""
        return self._in_units(X, PREDICTING_MEMBERS, 0)[2]

    def sample(self, X: Any, n: int = 100, seed: int = 0) -> Floats:
        """Each of `n` members' values: members × rows."""
        inputs = self._inputs(X)
        means = self.teacher_.sample_proba(inputs, n, seed)[..., 0].astype(np.float64)
        return np.asarray(self._regression.offset + self._regression.scale * means)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean over 200 members, the same ones on each call.

        With `return_std`, also the deviation of a new value from it: uncertainty and noise in one.
        """
        self._require_rows(X)
        if not return_std:  # in float64, so that a row's answer does not depend on its batch
            inputs = self._inputs(X)
            blocks = np.split(inputs, range(8192, len(inputs), 8192))
            count = self.teacher_.size or PREDICTING_MEMBERS
            drawn = (self.teacher_.sample_proba(block, count, 0)[..., 0] for block in blocks)
            mean = np.concatenate([each.mean(axis=0, dtype=np.float64) for each in drawn])
            return self._regression.offset + self._regression.scale * mean
        value, uncertainty, noise = self._in_units(X, PREDICTING_MEMBERS, 0)
        return value, np.hypot(uncertainty, noise)

    @property
    def _regression(self) -> Regression:
        assert isinstance(self.teacher_.task, Regression)
        return self.teacher_.task

    def _in_units(self, X: Any, n: int, seed: int) -> tuple[Floats, Floats, Floats]:
        inputs = self._inputs(X)
        mean, spread = self._regression.scale * np.array(
            self.teacher_.moments(inputs, n, seed), float
        )
        return self._regression.offset + mean[:, 0], spread[:, 0], mean[:, 1]

    def _read_targets(self, y: NDArray[Any]) -> tuple[tuple[()], Integers, Floats]:
        try:
            values = np.asarray(y, np.float64)
        except (TypeError, ValueError) as error:
            raise DemurError(f"y must hold numbers ({error}); or use BayesianClassifier") from None
        if len(values) < 2:
            raise DemurError(f"y holds {len(values)} sample; a regression needs more rows")
        Regression.of(values)  # refuses a missing value, also one that would be held out
        return (), np.zeros(len(values), int), values

    def _task(self, schema: Schema, training: Rows) -> Regression:
        return Regression.of(training.targets)

    def _trained(
        self, fit: Fit, inputs: Floats, targets: NDArray[Any], seed: int
    ) -> tuple[Teacher, History]:
        """The noise is scaled on the held-out rows.

        Where the target has little noise, the members may disagree by more than their mean errs.
        The prior then holds the fit back, so a weaker one is tried, for longer.
        """
        teacher, history = fit()
        if len(inputs) < _FEWEST_HELD_OUT:
            return teacher, history
        task, settings = teacher.task, self.settings
        assert isinstance(task, Regression)
        inputs, targets = inputs[:_MOST_HELD_OUT], targets[:_MOST_HELD_OUT]

        def error(mean: Floats) -> float:
            return float(np.abs(task.standardised(targets) - mean[:, 0]).mean())

        mean, spread = teacher.moments(inputs, _HELD_OUT_MEMBERS, seed)
        adapts = settings.teacher == "vi" and settings.kl_weight is None and not settings.epochs
        if adapts and inputs.ndim == 2 and spread[:, 0].mean() > error(mean):
            other = fit(kl_weight=_WEAK_PRIOR, epochs=_LONGER * len(history["loss"]))
            moments = other[0].moments(inputs, _HELD_OUT_MEMBERS, seed)
            if error(moments[0]) < error(mean):
                (teacher, history), (mean, spread) = other, moments
        return replace(teacher, task=task.with_noise_from(mean, spread, targets)), history
