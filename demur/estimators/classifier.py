"""The teacher as a scikit-learn classifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from demur.data.tables.rows import Rows
from demur.estimators.base import PREDICTING_MEMBERS, BayesianEstimator
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Label, Schema
from demur_train.tasks.classification import Classification


class BayesianClassifier(ClassifierMixin, BayesianEstimator):  # type: ignore[misc]
    __doc__ = BayesianEstimator.__doc__

    def sample_proba(self, X: Any, n: int = 100, seed: int = 0) -> Floats:
        """Each of `n` members' probabilities: members × rows × classes."""
        inputs = self._inputs(X)
        return self.teacher_.sample_proba(inputs, n, seed)

    def moments(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        """The mean probability and the uncertainty over `n` members, each rows × classes."""
        inputs = self._inputs(X)
        return self.teacher_.moments(inputs, n, seed)

    def entropy_parts(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        """Each row's aleatoric and epistemic entropy in nats, over `n` members."""
        inputs = self._inputs(X)
        return self.teacher_.entropy_parts(inputs, n, seed)

    def predict_proba(self, X: Any) -> Floats:
        """The mean probability over 200 members, the same ones on each call."""
        self._require_rows(X)
        return self.moments(X, PREDICTING_MEMBERS)[0]

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _read_targets(self, y: NDArray[Any]) -> tuple[tuple[Label, ...], Integers, None]:
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DemurError("y holds one class; a classifier needs rows of two classes or more")
        return tuple(classes.tolist()), labels, None

    def _task(self, schema: Schema, training: Rows) -> Classification:
        return Classification(len(schema.classes))
