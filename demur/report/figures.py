"""Every plot that a run has the figures for."""

from typing import Any

from matplotlib.figure import Figure

from demur.report import quality_plots, regression_plots, signal_plots, uncertainty_plots
from demur.report.fpga_plot import against_luts
from demur.report.settings import ReportSettings
from demur.report.view import RunView
from demur.run.files import RunFiles
from demur.settings import validated

_COLUMNS_WITH_A_PLOT = 6


def report_figures(run: RunFiles, **settings: Any) -> dict[str, Figure]:
    """The report's plots as Matplotlib figures, by name."""
    view = RunView(run, validated(ReportSettings, settings))
    return model_figures(view) | cost_figures(view)


def cost_figures(view: RunView) -> dict[str, Figure]:
    """The plots that need a benchmark or an export."""
    figures, evaluation = {}, view.metrics.get("evaluation")
    runtimes = view.metrics.get("latency", {}).get("runtimes")
    if runtimes and evaluation and view.labelled and evaluation["fidelity"] is not None:
        figures["latency"] = uncertainty_plots.fidelity_against_latency(evaluation, runtimes)
    if "curve" in view.metrics.get("fpga", {}):
        figures["luts"] = against_luts(view.metrics["fpga"])
    return figures


def model_figures(view: RunView) -> dict[str, Figure]:
    figures = {}
    if "training" in view.metrics:
        figures["training"] = quality_plots.training_curves(view.metrics["training"])
    if view.labelled:
        figures |= _TASK_PLOTS[view.schema.task](view)
    if view.has_model:
        teacher, student = view.uncertainties
        figures["student"] = uncertainty_plots.student_against_teacher(teacher, student)
    return figures | _explained(view)


def _classification(view: RunView) -> dict[str, Figure]:
    classes, figures = view.schema.classes, _signals(view) if view.schema.spatial_shape else {}
    if view.has_model:
        figures |= quality_plots.ranking_curves(view.outputs.probability, view.test.labels, classes)
    if evaluation := view.metrics.get("evaluation"):
        for judge in ("model", "teacher"):
            plot = quality_plots.reliability(evaluation, judge, len(classes) == 2)
            figures[f"reliability_{judge}"] = plot
        figures["abstention"] = uncertainty_plots.error_against_share_answered(evaluation, classes)
        if len(classes) <= quality_plots.MOST_CLASSES:
            counts = evaluation["model"]["confusion"]
            figures["confusion"] = quality_plots.confusion(counts, classes)
    return figures


def _regression(view: RunView) -> dict[str, Figure]:
    figures, coverage = {}, view.run.settings.coverage
    if view.has_model:
        given = view.outputs, view.test.targets
        figures["values"] = regression_plots.true_against_predicted(
            *given, view.schema.target, coverage
        )
        figures["intervals"] = regression_plots.error_against_width(*given, coverage)
    if evaluation := view.metrics.get("evaluation"):
        figures["abstention"] = regression_plots.error_against_share_answered(evaluation)
    return figures


_TASK_PLOTS = {"classification": _classification, "regression": _regression}


def _signals(view: RunView) -> dict[str, Figure]:
    figures, schema = signal_plots.typical_rows(view.schema, view.run.split.training), view.schema
    rows = view.most_uncertain
    for place, (row, label) in enumerate(zip(rows.features, rows.labels, strict=True), start=1):
        title = f"Uncertain: {schema.classes[label]}"
        figures[f"uncertain_{place}"] = signal_plots.row_plot(schema, row, title)
    return figures


def _explained(view: RunView) -> dict[str, Figure]:
    why = view.overview
    if isinstance(why, str):
        return {}
    figures = {"doubt": why.plot_ranking("doubt")}
    if not view.schema.spatial_shape:
        figures = {"answers": why.plot_ranking("answer"), **figures}
        if why.propagation.is_chain:
            figures["first_layer"] = why.plot_first_layer()
        for place, name in enumerate(why.ranking().index[:_COLUMNS_WITH_A_PLOT], start=1):
            figures[f"column_{place}"] = (view.true_positives or why).plot_column(name)
    if view.explained_rows:
        why, rows = view.explained_rows
        figures |= {f"row_{row + 1}": why.plot_row(row) for row in range(len(rows))}
    return figures
