"""Plots of how well a model classifies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn import metrics

from demur.evaluation.classification.tables import JUDGES
from demur.plotting import BLUE, GUIDE, INK, SERIES, VERMILION, add_legend, new_plot, plain
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.schema import Label

MOST_CLASSES = 30

_POINTS_IN_A_CURVE = 150
_MOST_CLASSES_WITH_COUNTS = 7


def training_curves(history: Mapping[str, Sequence[float]]) -> Figure:
    figure, axes = new_plot("Training the teacher", "Epoch", "Loss")
    curves = {"loss": "Training, with the prior", "validation_loss": "Validation"}
    for (key, label), style in zip(curves.items(), SERIES, strict=False):
        if values := history.get(key):
            size = 3 if len(values) < 20 else 0
            axes.plot(range(1, len(values) + 1), values, label=label, ms=size, **style)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    add_legend(figure)
    return figure


def ranking_curves(
    probability: Floats, labels: Integers, classes: Sequence[Label]
) -> dict[str, Figure]:
    """ROC and precision-recall: of the second of two classes, or of each against the rest."""
    counts = np.bincount(labels, minlength=len(classes))
    judged = [1] if len(classes) == 2 else np.argsort(-counts, kind="stable")[:MOST_CLASSES]
    pairs = {k: (labels == k, probability[:, k]) for k in judged if 0 < counts[k] < len(labels)}
    if not pairs:
        return {}
    roc, roc_axes = new_plot("ROC", "False positive rate", "True positive rate")
    roc_axes.plot([0, 1], [0, 1], **GUIDE)
    precision, precision_axes = new_plot("Precision and recall", "Recall", "Precision")
    if len(classes) == 2:
        precision_axes.axhline(counts[1] / len(labels), **GUIDE)
    for axes, curve in ((roc_axes, _roc), (precision_axes, _precision_recall)):
        _draw_curves(axes, {classes[k]: curve(*pair) for k, pair in pairs.items()})
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for figure in (roc, precision):
        add_legend(figure, columns=2)
    return {"roc": roc, "precision_recall": precision}


def confusion(counts: Sequence[Sequence[int]], classes: Sequence[Label]) -> Figure:
    table = np.array(counts)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    figure, axes = new_plot("Answers by true class", "Answer", "True class")
    # The root makes rare mistakes visible beside the diagonal.
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    few = len(classes) <= _MOST_CLASSES_WITH_COUNTS
    names = [plain(label, 11) for label in classes]
    upright = max(map(len, names)) * (len(names) + 1) > 36
    axes.set_xticks(range(len(names) + 1), [*names, "?"], rotation=90 * upright)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(labelsize=8.5 if len(names) < 15 else 6.5)
    axes.grid(False)
    for (row, column), count in np.ndenumerate(table) if few else ():
        colour = "white" if shares[row, column] > 0.35 else INK
        axes.text(column, row, f"{count:,}", ha="center", va="center", fontsize=8, color=colour)
    return figure


def reliability(evaluation: Mapping[str, Any], judge: str, two_classes: bool) -> Figure:
    """The teacher's has the range of its members, and the model's the plain network beside it."""
    x, y = ("Probability", "Frequency") if two_classes else ("Confidence", "Accuracy")
    figure, axes = new_plot(f"Reliability of the {judge}", x, y)
    axes.plot([0, 1], [0, 1], **GUIDE)
    for name in ("teacher",) if judge == "teacher" else ("model", "plain"):
        if name not in evaluation:
            continue
        bins, style = evaluation[name]["reliability"], style_of(name)
        rows, confidence, frequency = (
            np.array(bins[key], float) for key in ("rows", "confidence", "frequency")
        )
        filled = rows > 0
        axes.plot(confidence[filled], frequency[filled], label=JUDGES[name], ms=2.5, **style)
        sizes = 70 * np.sqrt(rows / rows.max())
        axes.scatter(confidence, frequency, sizes, style["color"], marker=style["marker"], lw=0)
        if name == "teacher":
            spread = evaluation[name]["members_reliability"]
            low, high = (np.array(spread[key], float)[filled] for key in ("lowest", "highest"))
            axes.fill_between(
                confidence[filled],
                low,
                high,
                color=style["color"],
                alpha=0.18,
                lw=0,
                label="Members",
            )
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    add_legend(figure)
    return figure


def style_of(judge: str) -> dict[str, Any]:
    return SERIES[list(JUDGES).index(judge)]


Curve = tuple[Floats, Floats, float]  # x, y and the area


def _roc(truth: Flags, score: Floats) -> Curve:
    x, y, _ = metrics.roc_curve(truth, score, drop_intermediate=False)
    return *_thinned(x, y), float(metrics.auc(x, y))


def _precision_recall(truth: Flags, score: Floats) -> Curve:
    y, x, _ = metrics.precision_recall_curve(truth, score)
    return *_thinned(x, y), float(-np.diff(x) @ y[:-1])


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Points at even distances along the curve."""
    along = np.append(0, np.cumsum(np.hypot(np.diff(x), np.diff(y))))
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _POINTS_IN_A_CURVE)))
    return x[kept], y[kept]


def _draw_curves(axes: Axes, curves: Mapping[Label, Curve]) -> None:
    if len(curves) <= len(SERIES):
        for (name, (x, y, area)), style in zip(curves.items(), SERIES, strict=False):
            axes.plot(x, y, label=f"Class {plain(name, 10)}: {area:.3f}", ms=0, **style)
        return
    weakest = min(curves, key=lambda name: curves[name][2])
    for name, (x, y, area) in curves.items():
        if name == weakest:
            label = f"Weakest, {plain(name, 12)}: {area:.3f}"
            axes.plot(x, y, "--", color=VERMILION, zorder=3, label=label)
        else:
            axes.plot(x, y, color=BLUE, linewidth=0.7, alpha=0.5)
    axes.plot([], [], color=BLUE, linewidth=0.7, label="Other classes")
