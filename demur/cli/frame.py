"""The `frame` command."""

from pathlib import Path
from typing import Any

import click

import demur
from demur.cli.options import (
    PATH,
    data_argument,
    given,
    settings_options,
)
from demur.data.patients.settings import FrameSettings


@click.command()
@data_argument
@click.option("--out", type=PATH, required=True, help="The CSV file to write.")
@settings_options(FrameSettings)
def frame(data: Path, out: Path, **options: Any) -> None:
    """Turn hourly patient records into a table.

    DATA is a folder or archive of PhysioNet 2019 .psv files, or one long table.
    """
    from demur.cli import summaries

    summaries.show_framed(demur.frame(data, out, **given(options, FrameSettings)), out)
