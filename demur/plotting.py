"""The look that all plots share. Figures are made without pyplot, so no window is ever opened."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from demur.wording import printable

# From Okabe and Ito's palette for colour-blind readers. Series differ in dashes or marks too.
BLUE, VERMILION, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
INK, GREY, FAINT = "#1c2430", "#6b7480", "#e4e7eb"
SERIES: tuple[dict[str, Any], ...] = (
    {"color": BLUE, "linestyle": "-", "marker": "o"},
    {"color": VERMILION, "linestyle": "--", "marker": "s"},
    {"color": GREEN, "linestyle": ":", "marker": "^"},
    {"color": PURPLE, "linestyle": "-.", "marker": "D"},
)
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 1}
WIDTH, HEIGHT = 4.0, 3.3  # inches; at this size the text is legible on a phone


def new_plot(title: str, x: str, y: str = "", height: float = HEIGHT) -> tuple[Figure, Axes]:
    figure, (axes,) = new_panels(title, [x], height)
    axes.set_ylabel(y, fontsize=9, color=INK)
    return figure, axes


def new_panels(
    title: str, xs: Sequence[str], height: float = HEIGHT, width: float = WIDTH
) -> tuple[Figure, list[Axes]]:
    """Panels side by side with one y axis, and a label for each x axis."""
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=10.5, fontweight="bold", color=INK)
    panels = list(figure.subplots(1, len(xs), sharey=True, squeeze=False)[0])
    for axes, x in zip(panels, xs, strict=True):
        axes.set_xlabel(x, fontsize=9, color=INK)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(labelsize=8.5, color=GREY, labelcolor=INK, length=2)
        axes.locator_params(nbins=5 if len(xs) == 1 else 3)
        axes.grid(color=FAINT, linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, panels


def add_legend(figure: Figure, handles: Sequence[Any] = (), columns: int = 3) -> None:
    """Below the plot, where it hides nothing."""
    figure.legend(
        handles=handles or figure.axes[0].get_legend_handles_labels()[0],
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=8.5,
        columnspacing=1.2,
        handletextpad=0.5,
    )


def legend_mark(label: str, **style: Any) -> Line2D:
    return Line2D([], [], label=label, linestyle="none", **style)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """A row for each name, from the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)


def in_percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 8):g}%")


def plain(text: object, longest: int = 22) -> str:
    """A user's text, shortened in the middle, and never read as a formula."""
    shown = printable(str(text))
    if len(shown) > longest:
        end = (longest - 1) // 2
        shown = f"{shown[: longest - 1 - end]}…{shown[-end:]}"
    return shown.replace("$", r"\$")


@contextmanager
def saving() -> Iterator[None]:
    """SVG keeps text as text, so a browser finds letters that Matplotlib's font lacks."""
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "demur"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def to_bytes(figure: Figure, kind: str) -> bytes:
    """As `png`, `svg` or `pdf`. An SVG is the same each time."""
    stream = io.BytesIO()
    with saving():
        metadata = {"Date": None} if kind == "svg" else None
        figure.savefig(stream, format=kind, dpi=200, metadata=metadata)
    return stream.getvalue()
