"""The `monitor` command."""

import json
from pathlib import Path
from typing import Any

import click

import demur
from demur.cli.options import PATH, run_argument, sheet_option

_MOST_COLUMNS = 10  # that are described; the JSON has all


@click.command()
@run_argument
@click.argument("data", type=PATH, nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@sheet_option
def monitor(run: Path, data: tuple[Path, ...], as_json: bool, sheet: str | None) -> None:
    """Say whether the rows of DATA drift from the training data.

    DATA is one or more files in the order of time, or - for standard input. It needs no labels.
    An alarm is a result, so the exit status is 0.
    """
    from demur.cli.terminal import show_lines

    found = demur.monitor(run, data, sheet)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    show_lines(_verdict(found))
    for place, column in enumerate(found["columns"][:_MOST_COLUMNS]):
        show_lines({"" if place else "Columns": f'"{column["name"]}" {column["change"]}'})
    if more := found["columns"][_MOST_COLUMNS:]:
        show_lines({"": f"and {len(more):,} more, which --json lists"})


def _verdict(found: dict[str, Any]) -> dict[str, str]:
    from demur.wording import some_of
    from demur_runtime.baseline import MEMORY

    rows = found["rows"]
    counted = f"{rows:,} {found['counted']}"
    if found["alarm"]:
        file = f" of {found['first_alarm_file']}" if found["first_alarm_file"] else ""
        end = "still on" if found["alarm_at_end"] else f"off after row {found['last_alarm_row']:,}"
        lines = {
            "Alarm": f"at row {found['first_alarm_row']:,}{file}; the rows differ from the "
            f"training data from about row {found['drift_from_row']:,}",
            "Extent": f"on for {found['rows_in_alarm']:,} of {counted}, and {end}",
        }
    else:
        few = ", which are too few to show any but a gross change" if rows < MEMORY else ""
        lines = {"No alarm": f"in {counted}{few}"}
    if names := found["unwatched_columns"]:
        lines["Unwatched"] = (
            f"{some_of(names)} wandered so widely in training that a shift within the training "
            "range may raise no alarm"
        )
    return lines
