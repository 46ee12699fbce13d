"""Plots of how far a model's uncertainty can be trusted, and what it costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from demur.evaluation.classification.outcomes import by_class
from demur.evaluation.classification.tables import JUDGES, most_wrong_classes
from demur.plotting import BLUE, GUIDE, INK, SERIES, add_legend, in_percent, new_plot, plain
from demur.report.quality_plots import style_of
from demur.wording import RUNTIME_NAMES
from demur_runtime.arrays import Floats
from demur_runtime.schema import Label

Metrics = Mapping[str, Any]

_CELLS = 45


def student_against_teacher(teacher: Floats, student: Floats) -> Figure:
    figure, axes = new_plot(
        "Student against teacher", "Teacher's uncertainty", "Student's uncertainty"
    )
    top = 1.03 * max(float(teacher.max()), float(student.max()), 1e-3)
    counts = np.histogram2d(student, teacher, _CELLS, [[0, top], [0, top]])[0]
    image = axes.imshow(
        np.ma.masked_equal(counts, 0),
        cmap="viridis_r",
        norm="log",
        vmin=0.3,  # leaves out the palest yellow
        vmax=max(counts.max(), 10),
        origin="lower",
        extent=(0, top, 0, top),
        aspect="auto",
        interpolation="none",
        zorder=0.8,  # above the grid, and below the diagonal
    )
    axes.plot([0, top], [0, top], **GUIDE)
    bar = figure.colorbar(image, format="{x:,.0f}", aspect=30, pad=0.02)
    bar.set_label("Rows", fontsize=9, color=INK)
    bar.minorticks_off()
    bar.ax.tick_params(labelsize=8.5, length=2)
    return figure


def fidelity_against_latency(evaluation: Metrics, runtimes: Metrics) -> Figure:
    runtime = "c" if "c" in runtimes else next(iter(runtimes))
    times = {name: each["one_row"]["median_us"] for name, each in runtimes[runtime].items()}
    figure, axes = new_plot(
        "Fidelity against latency", f"One row in {RUNTIME_NAMES[runtime]}, µs", "Fidelity (R²)"
    )
    # Each point: the members, their time and their fidelity.
    points = [
        (count, times[f"members_{count}"], value)
        for count, value in evaluation["monte_carlo_fidelity"].items()
        if f"members_{count}" in times
    ]
    size = evaluation["reference_members"]
    if not points and f"members_{size}" in times:  # an ensemble is its own reference
        points = [(size, times[f"members_{size}"], 1.0)]
    if points:
        _, *line = zip(*points, strict=True)
        axes.plot(*line, label="Sampling, by members", markersize=5, **SERIES[1])
    for count, *place in points:
        offset: dict[str, Any] = {"xytext": (6, -10), "textcoords": "offset points"}
        axes.annotate(str(count), tuple(place), fontsize=8.5, color=INK, **offset)
    axes.plot(times["model"], evaluation["fidelity"], "*", color=BLUE, ms=14, label="This model")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    decades = np.log10([times["model"], *(time for _, time, _ in points)])
    axes.set_xlim(10 ** np.floor(decades.min() - 0.1), 10 ** np.ceil(decades.max() + 0.15))
    lowest = min(evaluation["fidelity"], *(value for *_, value in points), 0.9)
    axes.set_ylim(1 - 1.2 * (1 - lowest), 1 + 0.05 * (1 - lowest))
    add_legend(figure)
    return figure


def error_against_share_answered(evaluation: Metrics, classes: Sequence[Label]) -> Figure:
    """Over all rows for each judge, and in each class for the model."""
    figure, axes = new_plot("Error against share answered", "Rows answered", "Wrong answers")
    for name, label in JUDGES.items():
        if name in evaluation:
            errors = evaluation[name]["error_by_share_answered"]
            axes.plot(evaluation["shares_answered"], errors, label=label, ms=0, **style_of(name))
    model = evaluation["model"]
    if model["answered_accuracy"] is not None:
        chosen = 1 - model["abstain_rate"], 1 - model["answered_accuracy"]
        axes.plot(*chosen, "*", color=INK, ms=13, clip_on=False, label="The chosen rule")
    figures, curves = by_class(model, classes), model.get("class_errors_by_share_answered")
    style: dict[str, Any] = {"color": BLUE, "linewidth": 0.6, "ms": 3.5, "mfc": "white"}
    for k, marker in zip(most_wrong_classes(model, classes), "ov^sD", strict=False):
        # Format 1 has only the point of the chosen rule.
        x = evaluation["shares_answered"] if curves else [1 - model["abstain_rate"]]
        y = np.array(curves[k] if curves else [figures[k]["answered_error"]], float)
        axes.plot(x, y, marker=marker, label=f"Model, in {plain(classes[k], 11)}", **style)
    if "max_error" in evaluation["rule"]:
        axes.axhline(evaluation["rule"]["max_error"], label="Its limit", **GUIDE)
    axes.set_xlim(0, 1.03)
    axes.set_ylim(0, max(axes.get_ylim()[1], 0.01))
    for axis in (axes.xaxis, axes.yaxis):
        in_percent(axis)
    add_legend(figure, columns=2)
    return figure
