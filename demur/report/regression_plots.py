"""Plots of a regression's values and intervals. Each mark stands for several rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from demur.plotting import BLUE, GUIDE, INK, SERIES, add_legend, in_percent, new_plot, plain
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import Outputs

_MOST_BINS, _FEWEST_ROWS = 15, 10  # in a bin


def true_against_predicted(outputs: Outputs, truth: Floats, target: str, coverage: float) -> Figure:
    figure, axes = new_plot("True against predicted", f"Predicted {plain(target)}", "True value")
    bins = _bins(outputs.probability[:, 0])
    value, low, high = np.array([outputs.probability[rows].mean(axis=0) for rows in bins]).T
    axes.fill_between(value, low, high, color=BLUE, alpha=0.15, lw=0, label="Mean interval")
    axes.axline((value[0], value[0]), slope=1, **GUIDE)
    shares = [(1 - coverage) / 2, 0.5, (1 + coverage) / 2]
    least, middle, most = np.array([np.quantile(truth[rows], shares) for rows in bins]).T
    label = f"Median and middle {coverage:.0%}"
    axes.errorbar(value, middle, [middle - least, most - middle], fmt="o", ms=3, c=INK, label=label)
    add_legend(figure, columns=2)
    return figure


def error_against_width(outputs: Outputs, truth: Floats, coverage: float) -> Figure:
    title, y = "Error against interval", f"Error that {coverage:.0%} of rows stay within"
    figure, axes = new_plot(title, "Half the interval's width", y)
    value, _, high = outputs.probability.T
    half, errors = high - value, np.abs(truth - value)
    points = [(half[rows].mean(), np.quantile(errors[rows], coverage)) for rows in _bins(half)]
    axes.plot(*zip(*points, strict=True), "o", color=BLUE, ms=4)
    axes.axline((0, 0), slope=1, **GUIDE)
    return figure


def error_against_share_answered(evaluation: Mapping[str, Any]) -> Figure:
    figure, axes = new_plot("Error against share answered", "Rows answered", "RMSE")
    model = evaluation["model"]
    curve = evaluation["shares_answered"], model["rmse_by_share_answered"]
    axes.plot(*curve, label="Model", ms=0, **SERIES[0])
    if model["answered_rmse"] is not None:
        chosen = 1 - model["abstain_rate"], model["answered_rmse"]
        axes.plot(*chosen, "*", color=INK, ms=13, clip_on=False, label="The chosen rule")
    axes.set(xlim=(0, 1.03), ylim=(0, None))
    in_percent(axes.xaxis)
    add_legend(figure)
    return figure


def _bins(keys: Floats) -> list[Integers]:
    return np.array_split(np.argsort(keys), np.clip(len(keys) // _FEWEST_ROWS, 1, _MOST_BINS))
