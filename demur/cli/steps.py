"""The commands that make a run, and those that repeat its steps."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import demur
from demur.cli.options import (
    PATH,
    Command,
    InSections,
    force_option,
    given,
    run_argument,
    settings_options,
    working,
)
from demur.settings import (
    DistillStep,
    EvaluateSettings,
    ExportStep,
    MembersSettings,
    Settings,
    TrainStep,
)

if TYPE_CHECKING:
    from demur.run.run import Run


def _starts_a_run(command: Command) -> Command:
    for decorate in (
        force_option,
        click.option("--config", type=PATH, help="A TOML or JSON file of settings; flags win."),
        click.option("--out", type=PATH, required=True, help="The folder of the run."),
        click.argument("data", type=PATH, nargs=-1, required=True),
    ):
        command = decorate(command)
    return command


@click.command()
@click.option("--out", type=PATH, default="demo-run", show_default=True, help="The run's folder.")
@force_option
def demo(out: Path, force: bool) -> None:
    """Build on a real table that scikit-learn ships."""
    from demur.cli import demo

    with tempfile.TemporaryDirectory() as folder:
        click.echo(f"{'Data':<10}{demo.CREDIT}")
        _build(demo.write_table(Path(folder)), out=out, force=force, target=demo.TARGET)


@click.command(cls=InSections)
@_starts_a_run
@settings_options(Settings)
def build(
    data: Sequence[Path], out: Path, config: Path | None, force: bool, **options: Any
) -> None:
    """Train, distill, export, evaluate, benchmark and report."""
    _build(data, out=out, config=config, force=force, **given(options))


@click.command(cls=InSections)
@_starts_a_run
@settings_options(TrainStep)
def train(
    data: Sequence[Path], out: Path, config: Path | None, force: bool, **options: Any
) -> None:
    """Start a run: read the table and train the teacher."""
    from demur.cli import summaries

    run = working(demur.train, data, out=out, config=config, force=force, **given(options))
    summaries.show_data(run.metrics["data"], bool(run.settings.from_))
    click.echo(f"\nNext: demur distill {out}")


@click.command(cls=InSections)
@run_argument
@settings_options(DistillStep)
def distill(run: Path, **options: Any) -> None:
    """Distill the teacher into a one-pass model."""
    from demur.cli import summaries

    summaries.show_cost(working(demur.open_run(run).distill, **given(options)).metrics)
    click.echo(f"\nNext: demur export {run}")


@click.command()
@run_argument
@settings_options(MembersSettings)
@settings_options(ExportStep)
def export(run: Path, **options: Any) -> None:
    """Write the model's formats, and check each by running it."""
    from demur.cli import summaries
    from demur.report.attention import export_findings

    metrics = working(demur.open_run(run).export, **given(options)).metrics
    metrics = metrics["members"] if options["members"] else metrics
    _show_exports(metrics, run)
    summaries.show_findings(list(export_findings(metrics)))


@click.command()
@run_argument
@click.argument("data", type=PATH, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print all figures as JSON.")
@settings_options(EvaluateSettings)
def evaluate(run: Path, data: Path | None, as_json: bool, **options: Any) -> None:
    """Score the model beside its teacher, on the test rows or on DATA."""
    from demur.cli import model_folders, summaries
    from demur.report.attention import findings

    if model_folders.is_model_folder(run):
        has_options = bool(given(options, EvaluateSettings))
        model_folders.evaluate_folder(run, data, as_json, has_options)
        return
    opened = demur.open_run(run)
    figures = working(opened.evaluate, data, **given(options, EvaluateSettings))
    if as_json:
        click.echo(json.dumps(figures, indent=2))
    else:
        schema, has_costs = opened.model.schema, opened.model.graph.costs is not None
        summaries.show_evaluation(figures, opened.settings, schema)
        summaries.show_details(figures, schema)
        summaries.show_findings(findings({"evaluation": figures}, schema, (), has_costs))


@click.command()
@run_argument
@click.option("--device", help="Count instructions, flash and RAM on cortex-m4 or cortex-m0.")
def bench(run: Path, device: str | None) -> None:
    """Time the model against Monte Carlo sampling."""
    from demur.cli import model_folders, summaries

    if model_folders.is_model_folder(run):
        model_folders.bench_folder(run, device)
        return
    figures = working(demur.open_run(run).bench, device)
    if device is None:
        summaries.show_latency(figures, in_full=True)
    else:
        summaries.show_device(figures, device, run)


@click.command()
@run_argument
def rules(run: Path) -> None:
    """Print a cart student as readable rules."""
    click.echo(demur.open_run(run).model.rules())


def _build(data: Path | Sequence[Path], **keywords: Any) -> None:
    from demur.cli import summaries
    from demur.report.settings import ReportSettings
    from demur.report.view import RunView

    run: Run = working(demur.build, data, **keywords)
    summaries.show_data(run.metrics["data"], bool(run.settings.from_))
    summaries.show_evaluation(run.metrics["evaluation"], run.settings, run.model.schema)
    summaries.show_cost(run.metrics)
    summaries.show_latency(run.metrics["latency"], in_full=False)
    _show_exports(run.metrics, run.path)
    summaries.show_findings(RunView(run, ReportSettings()).findings)
    click.echo(f"\nOpen {run.path / 'report.html'}; all figures are in {run.path / 'metrics.json'}")


def _show_exports(metrics: dict[str, Any], run: Path) -> None:
    from demur.cli import summaries

    summaries.show_exports(metrics, run)
    if "fpga" in metrics:
        summaries.show_fpga(metrics["fpga"])
