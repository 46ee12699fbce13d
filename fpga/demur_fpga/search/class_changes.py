"""How far a classifier's probabilities may move before too many rows change their class."""

import numpy as np

from demur_export.tolerances import TOLERANCE
from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph

_OTHER_CLASS = TOLERANCE.other_class / 2  # so that the promise holds on new rows
_PROBABILITY_ERROR = 0.015  # RMS, of the probability that is furthest off
_CLOSE_CALLS = 0.1  # the share of rows from which changes of class are forecast
_TINY = 1e-12


class ClassChanges:
    """Too few rows change class to count them, so the close calls' shifts forecast the share."""

    def __init__(self, graph: Graph, exact: Floats) -> None:
        self._graph, self._exact = graph, exact
        leads = np.diff(np.log(np.sort(exact, axis=1)[:, -2:] + _TINY))[:, 0]
        self._widest = max(float(np.quantile(leads, _CLOSE_CALLS)), 1e-6)
        self._close = leads <= self._widest

    @property
    def allowance(self) -> float:
        """About the most that twice the mean Kullback-Leibler divergence can be."""
        # Normal noise of this size on the top logit's lead changes the allowed share of classes.
        noise = min(_OTHER_CLASS * self._widest / (0.4 * float(self._close.mean())), 0.15)
        undecided = float(np.mean(1 - np.square(self._exact).sum(axis=1))) / 2
        return max(noise**2 * max(undecided, 1e-3), _TINY)

    def error_ratio(self, got: Floats) -> float:
        """The squared error of these probabilities, as a share of what is allowed."""
        exact = self._exact
        pair = np.argsort(exact[self._close], axis=1)[:, -2:]
        ratios = (got[self._close] + _TINY) / (exact[self._close] + _TINY)
        shifts = np.abs(np.diff(np.log(np.take_along_axis(ratios, pair, axis=1))))
        forecast = float(np.minimum(shifts / (2 * self._widest), 1).sum()) / len(got)
        counted = float(np.mean(self._graph.choose(got) != self._graph.choose(exact)))
        furthest = float(np.square(got - exact).max(axis=1).mean()) / _PROBABILITY_ERROR**2
        return max(max(forecast / _OTHER_CLASS, counted / TOLERANCE.other_class) ** 2, furthest)
