"""Plots quality against cost, with the best trade-offs marked by their rank."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from demur.data.tables.writing import writing
from demur.plotting import to_bytes
from demur.sweeping.ranking import Standing
from demur.sweeping.settings import LOWER_IS_BETTER


def write_plot(standings: Sequence[Standing], metric: str, path: Path) -> None:
    points = [(each.metrics["cost"] or 1, each.metrics[metric] or 0, each) for each in standings]
    best = [point for point in points if point[2].best_trade_off]
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="multiply-adds and tree comparisons a row")
    axes.set_ylabel(f"{metric} ({'lower' if metric in LOWER_IS_BETTER else 'higher'} is better)")
    costs, values, _ = zip(*points, strict=True)
    spreads = [each.spread or 0 for each in standings]
    axes.errorbar(costs, values, spreads, fmt="o", color="0.65", markersize=4, label="candidate")
    costs, values, _ = zip(*reversed(best), strict=True)
    axes.step(costs, values, "o-", where="post", zorder=3, label="best trade-off, with its rank")
    for cost, value, each in best:
        axes.annotate(str(each.rank), (cost, value), xytext=(5, 5), textcoords="offset points")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with writing(path) as file:
        file.write(to_bytes(figure, "svg"))
