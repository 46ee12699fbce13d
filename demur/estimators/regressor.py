"""The teacher as a scikit-learn regressor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from demur.data.tables.rows import Rows, with_fewer_held_out
from demur.estimators.base import PREDICTING_MEMBERS, BayesianEstimator
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Schema
from demur_train.progress import Progress
from demur_train.tasks.regression import Regression
from demur_train.teachers.fitting import History
from demur_train.teachers.regression import FEWEST_HELD_OUT, RegressionFit, chooses_prior
from demur_train.teachers.teacher import Teacher


class BayesianRegressor(RegressorMixin, BayesianEstimator):  # type: ignore[misc]
    """A Bayesian neural network that predicts a number, and the noise at that input.

    It takes the parameters and the rows that `BayesianClassifier` takes. All that it returns is in
    the target's units. For an interval that is calibrated, distill it: `fit` leaves 7.5% of the
    rows unseen for that, or up to 15% if they are few, in groups or in the order of time.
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
        self,
        schema: Schema,
        encoding: Encoding,
        training: Rows,
        validation: Rows,
        seed: int,
        progress: Progress,
    ) -> tuple[Teacher, History]:
        """It sets aside rows of its own, on which to choose a prior and to scale the noise."""
        rows, settings = training.followed_by(validation), self.settings
        training, held_out = map(rows.take, rows.parts(seed))
        if min(len(training), len(held_out)) < FEWEST_HELD_OUT:
            training, held_out = rows, rows.take(np.arange(0))
        elif settings.early_stopping and not chooses_prior(settings):  # it never trains on them
            training, held_out = with_fewer_held_out(training, held_out)
        first, second = ((encoding.inputs(x.features), x.targets) for x in (training, held_out))
        dependent = rows.groups is not None and rows.grouping != "copies"
        task = self._task(schema, rows)
        fit = RegressionFit(
            schema, encoding, first, second, dependent, task, settings, seed, progress
        )
        return fit.best()
