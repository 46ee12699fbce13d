"""The `explain` command."""

from pathlib import Path
from typing import Any

import click

import demur
from demur.cli.options import (
    PATH,
    data_argument,
    given,
    run_argument,
    settings_options,
    sheet_option,
)
from demur.explaining.settings import ExplainSettings, PlotSettings
from demur.settings import validated


@click.command()
@run_argument
@data_argument
@click.option("--row", type=int, help="Explain only this row, counted from 1 after any header.")
@click.option(
    "--out",
    type=PATH,
    help="The CSV file to write, in place of standard output; with --row, a .png, .svg or .pdf "
    "file for the diagram.",
)
@click.option("--plots", type=PATH, help="A PDF file for the plots over all rows.")
@sheet_option
@settings_options(PlotSettings)
@settings_options(ExplainSettings)
def explain(
    run: Path,
    data: Path,
    row: int | None,
    out: Path | None,
    plots: Path | None,
    sheet: str | None,
    **options: Any,
) -> None:
    """Show the columns behind each answer, and behind the uncertainty."""
    from demur.cli.explain_files import FileExplainer

    if row is not None and plots is not None:
        raise demur.DemurError("--plots is for all rows; with --row, name the diagram in --out")
    plotted = validated(PlotSettings, given({"true_positives": options.pop("true_positives")}))
    if plotted.true_positives is not None and plots is None:
        raise demur.DemurError("--true-positives chooses the rows for --plots; add that")
    settings = validated(ExplainSettings, given(options, ExplainSettings))
    explainer = FileExplainer(demur.open_run(run), data, sheet, settings)
    if row is None:
        explainer.all_rows(out, plots, plotted.true_positives)
    else:
        explainer.one_row(row, out)
