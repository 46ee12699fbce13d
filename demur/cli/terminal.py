"""Writes to the terminal: lines, tables and progress, with users' text kept as text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import rich.progress
from rich.console import Console
from rich.table import Table

from demur.wording import printable
from demur_train.progress import Progress


def plain_console(stderr: bool = False) -> Console:
    # Users' names are text, never markup.
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # a log wraps nothing, so its paths can be copied
    return console


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars in a terminal, and a line for each stage in a log."""
    # Standard error is shut while TensorFlow starts, which would tear the bars.
    console = plain_console(stderr=not plain_console().is_terminal)
    tasks: dict[str, rich.progress.TaskID] = {}
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
                if not console.is_terminal:
                    console.print(f"{stage} ...")
            bars.update(tasks[stage], completed=done, total=total)

        yield report


def plain_table(first: str, *numeric: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for title in numeric:
        table.add_column(title, justify="right")
    return table


def show_lines(lines: Mapping[str, str]) -> None:
    for title, text in lines.items():
        plain_console().print(f"{title:<10}{printable(text)}", soft_wrap=True)
