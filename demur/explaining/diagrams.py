"""Plots of an explanation."""

from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from demur import plotting
from demur.explaining.maps import mean_map, row_map, subject_of
from demur.explaining.overview import FEWEST_IN_A_BIN, relevance_by_value
from demur.explaining.relevance import Relevance
from demur.plotting import BLUE, GREY, GUIDE, INK, SERIES, VERMILION, plain
from demur_runtime.arrays import Floats

_Named = tuple[str, pd.DataFrame]

_MOST_CATEGORIES = 12
_ROWS_ON_A_PAGE = 40
_MAPPED_ROWS = 12
_MEMBER: dict[str, Any] = {"color": BLUE, "marker": "o", "markersize": 3.5, "alpha": 0.5, "mew": 0}
_MEAN: dict[str, Any] = {"color": VERMILION, "marker": "|", "markersize": 11, "mew": 2}


def row_diagram(why: Relevance, row: int, columns: int) -> Figure:
    """Each member's relevance, for the columns that matter most to the answer or uncertainty."""
    members = why.of_members(row)
    leaders = np.column_stack([why.behind_doubt(row), why.behind_answer(row)]).ravel()
    shown = pd.unique(leaders)[:columns]
    shown = shown[np.argsort(-why.variance[row, shown], kind="stable")]
    low, high = members.probability.min(), members.probability.max()
    subject, spec = subject_of(why, row)
    title = f"{subject}: {why.probability[row]:{spec}} ({low:{spec}} to {high:{spec}})"
    figure, axes = plotting.new_plot(title, "Relevance", height=_height(len(shown)))
    places = np.tile(np.arange(len(shown)), len(members.relevance))
    axes.axvline(0, **GUIDE)
    axes.plot(members.relevance[:, shown].ravel(), places, linestyle="none", **_MEMBER)
    axes.plot(why.relevance[row, shown], range(len(shown)), linestyle="none", **_MEAN)
    names = [f"{plain(why.columns[c], 17)} = {plain(why.value_text(row, c), 12)}" for c in shown]
    plotting.name_rows(axes, names)
    marks = [plotting.legend_mark("A member", **_MEMBER), plotting.legend_mark("Mean", **_MEAN)]
    plotting.add_legend(figure, marks)
    return figure


def ranking_diagram(why: Relevance, by: str, columns: int) -> Figure:
    """`by` is `doubt` or `answer`."""
    shares = why.ranking()[f"{by}_share"].nlargest(columns)
    title, x = {
        "doubt": ("What drives the uncertainty", "Share of the variance"),
        "answer": ("What drives the answers", "Share of the relevance"),
    }[by]
    figure, axes = plotting.new_plot(title, x, height=_height(len(shares)))
    axes.barh(range(len(shares)), shares, 0.65, color=VERMILION if by == "doubt" else BLUE)
    plotting.in_percent(axes.xaxis)
    axes.grid(False, axis="y")
    plotting.name_rows(axes, [plain(name) for name in shares.index])
    return figure


def value_diagram(why: Relevance, column: int) -> Figure:
    """Median and quartiles of relevance by value, apart for each class if there are few."""
    categories, name = why.schema.columns[column].categories, plain(why.columns[column], 30)
    groups = [
        (f"For class {plain(label, 11)}", rows)
        for k, label in enumerate(why.schema.classes)
        if (rows := why.explained == k).any()
    ]
    if not 0 < len(groups) <= len(SERIES):
        groups = [("For each row's answer", np.ones(len(why.explained), bool))]
    values, relevance = why.features[:, column], why.relevance[:, column]
    tables = [
        (label, relevance_by_value(values[rows], relevance[rows], bool(categories)))
        for label, rows in groups
    ]
    x, y = ("Relevance", "") if categories else ("Value", "Relevance")
    figure, axes = plotting.new_plot(name, x, y)
    if all(table.empty for _, table in tables):
        note = f"No value has {FEWEST_IN_A_BIN} rows to show"
        axes.text(0.5, 0.5, note, ha="center", color=GREY, transform=axes.transAxes)
        return figure
    if categories:
        _draw_categories(axes, tables, categories)
    else:
        _draw_numbers(axes, tables)
    plotting.add_legend(figure, columns=2)
    return figure


def weights_diagram(why: Relevance, columns: int) -> Figure:
    """The range, quartiles and median over each column's weights, most uncertain first."""
    *layer, input_columns = why.first_layer()
    names = why.ranking().index[:columns]
    figure, panels = plotting.new_panels(
        "Weights of the first layer", ["Mean", "Deviation"], _height(len(names))
    )
    inputs = [input_columns == why.columns.index(name) for name in names]
    for axes, weights, colour in zip(panels, layer, (BLUE, VERMILION), strict=True):
        ends = np.array([np.quantile(weights[each], np.linspace(0, 1, 5)) for each in inputs]).T
        axes.hlines(range(len(names)), ends[0], ends[4], colour, linewidth=1)
        axes.hlines(range(len(names)), ends[1], ends[3], colour, linewidth=5)
        axes.plot(ends[2], range(len(names)), "|", color=INK, markersize=8)
    plotting.name_rows(panels[0], [plain(name, 18) for name in names])
    return figure


def write_overview(why: Relevance, by_value: Relevance, file: BinaryIO) -> None:
    """A PDF of the rankings, the first layer, and a page for each column, most uncertain first.

    The columns' pages are drawn from the rows of `by_value`. Signals and images get maps: of
    all rows, and of the most uncertain ones.
    """
    with plotting.saving(), PdfPages(file) as pages:
        if why.propagation.schema.spatial_shape:
            pages.savefig(mean_map(why))
            for row in np.argsort(-why.uncertainty, kind="stable")[:_MAPPED_ROWS]:
                pages.savefig(row_map(why, row))
            return
        for by in ("doubt", "answer"):
            pages.savefig(ranking_diagram(why, by, _ROWS_ON_A_PAGE))
        if why.propagation.is_chain:
            pages.savefig(weights_diagram(why, _ROWS_ON_A_PAGE))
        for name in why.ranking().index:
            pages.savefig(value_diagram(by_value, why.columns.index(name)))


def _draw_numbers(axes: Axes, tables: list[_Named]) -> None:
    axes.axhline(0, **GUIDE)
    for (label, table), style in zip(tables, SERIES, strict=False):
        numbers, colour = table.dropna(), style["color"]
        axes.plot(numbers["value"], numbers["median"], label=label, markersize=3.5, **style)
        axes.fill_between(
            numbers["value"], numbers["lower"], numbers["upper"], color=colour, alpha=0.15, lw=0
        )
        for median in table.loc[table["value"].isna(), "median"]:
            axes.axhline(median, color=colour, linestyle=(0, (6, 4)), linewidth=1)
    if any(table["value"].isna().any() for _, table in tables):
        axes.plot([], [], color=GREY, linestyle=(0, (6, 4)), linewidth=1, label="Where missing")


def _draw_categories(axes: Axes, tables: list[_Named], categories: tuple[str, ...]) -> None:
    known = {float(index): plain(name) for index, name in enumerate(categories)}
    names = {-2.0: "(missing)", **known}
    tables = [(label, table.set_index(table["value"].fillna(-2))) for label, table in tables]
    rows = pd.concat([table["rows"] for _, table in tables]).groupby(level=0).sum()
    shown = rows.nlargest(_MOST_CATEGORIES).index
    offsets: Floats = np.linspace(-0.4, 0.4, len(tables) + 2)[1:-1]
    axes.axvline(0, **GUIDE)
    for (label, table), style, offset in zip(tables, SERIES, offsets, strict=False):
        found, places = table.reindex(shown), np.arange(len(shown)) + offset
        axes.hlines(places, found["lower"], found["upper"], style["color"], linewidth=1.5)
        axes.plot(found["median"], places, style["marker"], color=style["color"], label=label, ms=4)
    plotting.name_rows(axes, [names.get(value, "(unknown)") for value in shown])


def _height(rows: int) -> float:
    return max(plotting.HEIGHT, 0.9 + 0.2 * rows)
