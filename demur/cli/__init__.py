"""The `demur` command. Each command imports what it needs, so that `--help` is quick."""

import warnings
from typing import Any

import click

from demur.cli import compare, explain, frame, monitor, predict, report, steps, sweep
from demur_runtime import DemurError, __version__

_COMMANDS = (
    steps.demo,
    steps.build,
    steps.train,
    steps.distill,
    steps.export,
    steps.evaluate,
    steps.bench,
    report.report,
    predict.predict,
    monitor.monitor,
    compare.compare,
    explain.explain,
    steps.rules,
    frame.frame,
    sweep.sweep,
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(
    cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="demur")
def main() -> None:
    """Bayesian uncertainty on edge hardware, in one pass."""
