"""The `sweep` command."""

from pathlib import Path
from typing import Any

import click

import demur
from demur.cli.options import PATH, given, settings_options, working
from demur.sweeping.settings import SweepSettings


@click.command()
@click.argument("config", type=PATH)
@click.option("--out", type=PATH, required=True, help="The sweep's folder; it resumes from there.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, in place of this machine.")
@settings_options(SweepSettings)
def sweep(config: Path, out: Path, scheduler: str | None, **options: Any) -> None:
    """Search over settings, and rank them on validation rows.

    CONFIG is a TOML or JSON file with data = "FILE" and settings, any of which may be a list.
    """
    from demur.cli.sweep_summary import show_sweep

    show_sweep(working(demur.sweep, config, out, scheduler, **given(options, SweepSettings)))
