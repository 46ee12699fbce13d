"""The `predict` command."""

from pathlib import Path

import click

from demur.cli.options import (
    PATH,
    data_argument,
    run_argument,
)


@click.command()
@run_argument
@data_argument
@click.option("--backend", default="auto", show_default=True, help="numpy, or an exported format.")
@click.option("--out", type=PATH, help="The CSV file to write, in place of standard output.")
@click.option("--reasons", is_flag=True, help="Add a last column that says why a row abstains.")
def predict(run: Path, data: Path, backend: str, out: Path | None, reasons: bool) -> None:
    """Answer each row of DATA, as CSV."""
    from demur.predictions import predict_file

    abstain = predict_file(run, data, backend, out, reasons).abstain
    if out is not None:
        click.echo(f"{out}: {len(abstain):,} rows, of which {abstain.sum():,} abstain", err=True)
