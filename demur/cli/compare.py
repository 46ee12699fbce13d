"""The `compare` command."""

import json
from pathlib import Path
from typing import Any

import click

import demur
from demur.cli.options import PATH, data_argument, sheet_option

# Each figure's title and format, and whether more is better (1), worse (-1) or neither.
_FIGURES = {
    "accuracy": ("Accuracy", ".1%", 1),
    "rmse": ("RMSE", ".4g", -1),
    "mae": ("Mean absolute error", ".4g", -1),
    "coverage": ("Within the interval", ".1%", 0),
    "width": ("Width of the interval", ".4g", 0),
    "abstain_rate": ("Abstains", ".1%", 0),
    "answered_accuracy": ("Accuracy where it answers", ".1%", 1),
    "answered_rmse": ("RMSE where it answers", ".4g", -1),
    "errors_caught": ("Errors declined", ".1%", 1),
    "auroc": ("AUROC", ".3f", 1),
    "log_loss": ("Log loss", ".3f", -1),
    "brier": ("Brier score", ".3f", -1),
}


@click.command()
@click.argument("first", metavar="RUN", type=PATH)
@click.argument("second", metavar="RUN", type=PATH)
@data_argument
@click.option("--json", "as_json", is_flag=True, help="Print all figures as JSON.")
@sheet_option
def compare(first: Path, second: Path, data: Path, as_json: bool, sheet: str | None) -> None:
    """Score two runs on the same labelled rows, with intervals."""
    found = demur.compare(first, second, data, sheet)
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        _show(found)


def _show(found: dict[str, Any]) -> None:
    from demur.cli.terminal import plain_console, plain_table, show_lines
    from demur.evaluation.intervals import FEWEST_GROUPS
    from demur.wording import with_interval

    rows, difference = f"{found['rows']:,}", found["difference"]
    if found["groups"]:
        rows += f", in {found['groups']:,} independent groups"
    if left_out := found["training_rows_left_out"]:
        rows += f"; {left_out:,} more served to train a run, and are left out"
    first, second = (f"{run['path']}, model {run['model_id']}" for run in found["runs"])
    show_lines({"First": first, "Second": second, "Rows": rows})
    if (found["groups"] or found["rows"]) < FEWEST_GROUPS:
        few = f"unclear, since an interval for a difference needs {FEWEST_GROUPS} groups or more"
        show_lines({"Better": few})
    table = plain_table("With 95% intervals", "First", "Second", "Second minus first", "Better")
    for key, (title, spec, sign) in _FIGURES.items():
        if key in difference:
            low, high = difference["intervals"][key] or (0, 0)
            better = {1: "second", -1: "first", 0: "unclear"}[sign * ((low > 0) - (high < 0))]
            cells = (with_interval(each, key, spec) for each in (*found["runs"], difference))
            table.add_row(title, *cells, better if sign else "")
    plain_console().print(table)
