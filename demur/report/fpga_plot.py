"""What a budget of LUTs buys."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from demur.plotting import GUIDE, SERIES, add_legend, in_percent, new_plot


def against_luts(fpga: Mapping[str, Any]) -> Figure:
    figure, axes = new_plot("Accuracy and fidelity against logic", "LUTs, by estimate")
    luts = [point["luts"] for point in fpga["curve"]]
    for key, style in zip(("accuracy", "fidelity"), SERIES, strict=False):
        figures = [point[key] for point in fpga["curve"]]
        axes.scatter(luts, figures, 12, style["color"], marker=style["marker"], label=key.title())
    axes.axvline(fpga["max_luts"], linestyle="--", **GUIDE)
    axes.set_xscale("log")
    in_percent(axes.yaxis)
    add_legend(figure)
    return figure
