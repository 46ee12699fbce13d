"""The `demur` command. Each command imports what it needs, so that `--help` is quick."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel

import demur
from demur.patients.settings import FrameSettings
from demur.settings import DistillStep, ExportStep, Settings, TrainStep, flag
from demur_runtime import DemurError, __version__

if TYPE_CHECKING:
    from demur.run import Run

Command = Callable[..., None]

_PATH = click.Path(path_type=Path)
_run_argument = click.argument("run", type=_PATH)
_data_argument = click.argument("data", type=_PATH)
_force_option = click.option("--force", is_flag=True, help="Replace an existing run.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DemurError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory; use fewer rows or columns") from error
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            remedy = "check the path, its permissions and the free space"
            raise click.ClickException(f"{place}{error.strerror or error}; {remedy}") from error


def _options(group: type[BaseModel]) -> Callable[[Command], Command]:
    """A flag for each setting. Values stay text, since the settings validate them."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(group.model_fields.items()):
            default, metavar = field.default, "VALUE"
            if isinstance(default, tuple):
                default, metavar = ",".join(map(str, default)), "A,B,..."
            elif get_origin(field.annotation) is Literal:
                metavar = "|".join(get_args(field.annotation))
            text = f"{field.description}" + (
                "" if default in (None, "") else f" [default: {default}]"
            )
            kind: dict[str, Any] = {"metavar": metavar}
            if field.annotation is bool:
                kind, text = {"is_flag": True}, f"{field.description}"
            command = click.option(flag(name), name, help=text, multiple=True, **kind)(command)
        return command

    return decorate


def _given(
    options: dict[str, tuple[str, ...]], group: type[BaseModel] = Settings
) -> dict[str, Any]:
    """The flags that were passed. A repeated list grows, and of other repeats the last counts."""
    lists = {n for n, field in group.model_fields.items() if isinstance(field.default, tuple)}
    return {
        name: ",".join(values) if name in lists else values[-1]
        for name, values in options.items()
        if values
    }


def _starts_a_run(command: Command) -> Command:
    for decorate in (
        _force_option,
        click.option("--config", type=_PATH, help="A TOML or JSON file of settings; flags win."),
        click.option("--out", type=_PATH, required=True, help="The folder of the run."),
        _data_argument,
    ):
        command = decorate(command)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="demur")
def main() -> None:
    """Bayesian uncertainty on edge hardware, in one pass."""


@main.command()
@click.option("--out", type=_PATH, default="demo-run", show_default=True, help="The run's folder.")
@_force_option
def demo(out: Path, force: bool) -> None:
    """Build on a real table that scikit-learn ships."""
    from demur import demo

    with tempfile.TemporaryDirectory() as folder:
        click.echo(f"{'Data':<10}{demo.CREDIT}")
        _build(demo.write_table(Path(folder)), out=out, force=force, target=demo.TARGET)


@main.command()
@_starts_a_run
@_options(Settings)
def build(data: Path, out: Path, config: Path | None, force: bool, **options: Any) -> None:
    """Train, distill, export, evaluate and benchmark."""
    _build(data, out=out, config=config, force=force, **_given(options))


@main.command()
@_starts_a_run
@_options(TrainStep)
def train(data: Path, out: Path, config: Path | None, force: bool, **options: Any) -> None:
    """Start a run: read the table and train the teacher."""
    from demur import terminal

    run = _working(demur.train, data, out=out, config=config, force=force, **_given(options))
    terminal.show_data(run.metrics["data"])
    click.echo(f"\nNext: demur distill {out}")


@main.command()
@_run_argument
@_options(DistillStep)
def distill(run: Path, **options: Any) -> None:
    """Distill the teacher into a one-pass model."""
    from demur import terminal

    terminal.show_macs(_working(demur.open_run(run).distill, **_given(options)).metrics["macs"])
    click.echo(f"\nNext: demur export {run}")


@main.command()
@_run_argument
@_options(ExportStep)
def export(run: Path, **options: Any) -> None:
    """Write the model's formats, and check each by running it."""
    from demur import terminal

    exported = _working(demur.open_run(run).export, **_given(options))
    terminal.show_exports(exported.metrics["exports"], run)


@main.command()
@_run_argument
@click.argument("data", type=_PATH, required=False)
def evaluate(run: Path, data: Path | None) -> None:
    """Measure accuracy and fidelity, on the test rows or on DATA."""
    from demur import terminal

    terminal.show_evaluation(_working(demur.open_run(run).evaluate, data))


@main.command()
@_run_argument
def bench(run: Path) -> None:
    """Time the model against Monte Carlo sampling."""
    from demur import terminal

    terminal.show_latency(_working(demur.open_run(run).bench), in_full=True)


@main.command()
@_run_argument
@_data_argument
@click.option("--backend", default="auto", show_default=True, help="numpy, or an exported format.")
@click.option("--out", type=_PATH, help="The CSV file to write, in place of standard output.")
def predict(run: Path, data: Path, backend: str, out: Path | None) -> None:
    """Answer each row of DATA, as CSV."""
    from demur.predictions import predict_file

    abstain = predict_file(run, data, backend, out).abstain
    if out is not None:
        click.echo(f"{out}: {len(abstain):,} rows, of which {abstain.sum():,} abstain", err=True)


@main.command()
@_data_argument
@click.option("--out", type=_PATH, required=True, help="The CSV file to write.")
@_options(FrameSettings)
def frame(data: Path, out: Path, **options: Any) -> None:
    """Turn hourly patient records into a table.

    DATA is a folder or archive of PhysioNet 2019 .psv files, or one long table.
    """
    from demur import terminal

    terminal.show_framed(demur.frame(data, out, **_given(options, FrameSettings)), out)


def _working(step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    from demur import terminal

    with terminal.progress_bars() as progress:
        return step(*arguments, progress=progress, **keywords)


def _build(data: Path, **keywords: Any) -> None:
    from demur import terminal

    run: Run = _working(demur.build, data, **keywords)
    terminal.show_data(run.metrics["data"])
    terminal.show_evaluation(run.metrics["evaluation"])
    terminal.show_macs(run.metrics["macs"])
    terminal.show_latency(run.metrics["latency"], in_full=False)
    terminal.show_exports(run.metrics["exports"], run.path)
    click.echo(f"\nAll figures are in {run.path / 'metrics.json'}")
