"""Relevance and its variance, drawn over an image or along a signal."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from demur import plotting
from demur.explaining.relevance import Relevance, shares
from demur.plotting import BLUE, GREY, GUIDE, VERMILION, plain
from demur_runtime.arrays import Floats
from demur_runtime.schema import Schema


def subject_of(why: Relevance, row: int) -> tuple[str, str]:
    """For a title: what a row's relevance speaks for, and the format of its number."""
    return (f"Class {plain(why.label[row], 12)}", ".2f") if why.schema.classes else ("Value", ".4g")


def row_map(why: Relevance, row: int) -> Figure:
    subject, spec = subject_of(why, row)
    title = f"{subject}: {why.probability[row]:{spec}}"
    panels = {
        "Input": why.features[row],
        "Relevance": why.relevance[row],
        "Variance": why.variance[row],
    }
    return _drawn(why.propagation.schema, f"{title} ± {why.uncertainty[row]:.2f}", panels)


def mean_map(why: Relevance) -> Figure:
    """Over all rows, as `ranking` weighs them. It shows no single row."""
    panels = {
        "Share of relevance": shares(np.abs(why.relevance)).mean(axis=0),
        "Share of variance": shares(why.uncertainty @ why.doubt_share),
    }
    return _drawn(why.propagation.schema, "Where answers and uncertainty come from", panels)


def _drawn(schema: Schema, title: str, panels: dict[str, Floats]) -> Figure:
    figure, all_axes = plotting.new_panels(title, list(panels), 2.8, 2.3 * len(panels))
    if len(schema.shape) == 2:  # signals stand above one another, each on its own scale
        figure.clear(keep_observers=True)
        figure.suptitle(title, x=0.01, ha="left", fontsize=10.5, fontweight="bold")
        figure.set_size_inches(1.5 * plotting.WIDTH, 1.3 * len(panels) + 0.4)
        all_axes = list(figure.subplots(len(panels), sharex=True))
    for axes, (name, flat) in zip(all_axes, panels.items(), strict=True):
        values = flat.reshape(schema.shape)
        values = np.moveaxis(values, 0, -1) if schema.planes else values
        (_draw_signal if values.ndim == 2 else _draw_image)(axes, name, values)
    return figure


def _draw_signal(axes: Axes, name: str, values: Floats) -> None:
    axes.set_ylabel(name, fontsize=8)
    axes.tick_params(labelsize=8)
    if name == "Input":
        axes.plot(values, color=GREY, linewidth=0.8)
        return
    colour = VERMILION if "ariance" in name else BLUE
    axes.fill_between(range(len(values)), values.sum(axis=1), color=colour, linewidth=0)
    axes.axhline(0, **GUIDE)


def _draw_image(axes: Axes, name: str, values: Floats) -> None:
    """The channels' relevance adds up. Red speaks for the class, and blue against it."""
    axes.grid(False)
    axes.set(xticks=[], yticks=[])
    flat, reach = values.sum(axis=-1), np.abs(values.sum(axis=-1)).max() or 1
    aspect: Any = "equal" if max(flat.shape) < 2 * min(flat.shape) else "auto"
    if name == "Input":
        scaled = (values - values.min()) / (np.ptp(values) or 1)
        axes.imshow(scaled if values.shape[-1] == 3 else flat, "gray", aspect=aspect)
        return
    colours, least = ("RdBu_r", -reach) if name == "Relevance" else ("Oranges", 0)
    image = axes.imshow(flat, colours, aspect=aspect, vmin=least, vmax=reach)
    axes.figure.colorbar(image, ax=axes, shrink=0.7).ax.tick_params(labelsize=7)
