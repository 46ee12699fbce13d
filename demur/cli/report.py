"""The `report` command."""

from pathlib import Path
from typing import Any

import click

import demur
from demur.cli.options import PATH, given, run_argument, settings_options, working
from demur.report.settings import ReportSettings


@click.command()
@run_argument
@click.option("--out", type=PATH, help="The file to write, in place of RUN/report.html.")
@settings_options(ReportSettings)
def report(run: Path, out: Path | None, **options: Any) -> None:
    """Show the whole run on one page that opens offline."""
    click.echo(working(demur.open_run(run).report, out, **given(options, ReportSettings)))
