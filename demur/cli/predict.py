"""The `predict` command."""

from pathlib import Path

import click

from demur.cli.options import PATH, run_argument, sheet_option


@click.command()
@run_argument
@click.argument("data", type=PATH, nargs=-1, required=True)
@click.option("--backend", default="auto", show_default=True, help="numpy, or an exported format.")
@click.option("--out", type=PATH, help="The CSV file to write, in place of standard output.")
@click.option("--reasons", is_flag=True, help="Add a last column that says why a row abstains.")
@click.option(
    "--carry",
    metavar="COLUMN,...",
    multiple=True,
    help="Copy these columns of DATA, such as an identifier, into the answers.",
)
@sheet_option
def predict(
    run: Path,
    data: tuple[Path, ...],
    backend: str,
    out: Path | None,
    reasons: bool,
    carry: tuple[str, ...],
    sheet: str | None,
) -> None:
    """Answer each row of DATA, as CSV.

    DATA is one or more files, or - for standard input.
    """
    from demur.answering.predictions import predict_files

    names = [name.strip() for listed in carry for name in listed.split(",") if name.strip()]
    rows, abstaining = predict_files(run, data, backend, out, reasons, sheet, names)
    if out is not None:
        click.echo(f"{out}: {rows:,} rows, of which {abstaining:,} abstain", err=True)
