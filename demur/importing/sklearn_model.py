"""Reads scikit-learn's multilayer perceptron, alone or after scalers in a pipeline."""

import warnings
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from demur.importing.limits import UnsupportedError
from demur.importing.original import Original
from demur.importing.values import Constant, Value
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


def read_sklearn(model: Any) -> Original:
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    *scalers, network = (step for step in steps if step not in (None, "passthrough"))
    if not isinstance(network, MLPClassifier | MLPRegressor) or not hasattr(network, "coefs_"):
        raise DemurError(
            f"{type(network).__name__} is not a fitted MLPClassifier or MLPRegressor; pass one, "
            "alone or after a scaler, or wrap any other model with demur.from_sampler"
        )
    return _SklearnOriginal(model, scalers, network)


class _SklearnOriginal(Original):
    def __init__(self, model: Any, scalers: list[Any], network: MLPClassifier) -> None:
        super().__init__(f"the {type(network).__name__}", (network.n_features_in_,))
        self.is_regressor = isinstance(network, MLPRegressor)
        self._model, b, x = model, self.builder, self.builder.input
        for scaler in scalers:
            with self.reading(f"the step {type(scaler).__name__}"):
                x = self._scaled(x, scaler)
        functions = [network.activation] * (len(network.coefs_) - 1) + [network.out_activation_]
        with self.reading("a layer"):
            for weights, bias, name in zip(
                network.coefs_, network.intercepts_, functions, strict=True
            ):
                x = b.dense(x, Constant(weights), bias)
                if name == "softmax":
                    x = b.end(x, "softmax")
                elif name != "identity":
                    x = b.activation(x, "sigmoid" if name == "logistic" else name)
        self.finish(x)

    def steady_outputs(self, rows: Floats) -> Floats:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            predict = getattr(self._model, "predict_proba", self._model.predict)
            return np.asarray(predict(rows.astype(np.float64)))

    def _scaled(self, x: Value, scaler: Any) -> Value:
        if type(scaler) not in _SCALERS or getattr(scaler, "clip", False):
            raise UnsupportedError("is not a scaler that only multiplies and adds")
        if isinstance(scaler, preprocessing.MinMaxScaler):
            return self.builder.scale(x, scaler.scale_, scaler.min_)
        center = scaler.mean_ if getattr(scaler, "with_mean", False) else None
        center = getattr(scaler, "center_", center)
        gain = 1 / (1 if scaler.scale_ is None else scaler.scale_)
        return self.builder.scale(x, gain, 0 if center is None else -center * gain)
