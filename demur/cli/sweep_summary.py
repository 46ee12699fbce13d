"""What the `sweep` command prints."""

import shlex

from rich.table import Table

from demur.cli.terminal import plain_console
from demur.sweeping.search import BEST, PLOT, RANKING, Sweep

_SHOWN = 10


def show_sweep(sweep: Sweep) -> None:
    metric, standings = sweep.plan.sweep.metric, sweep.standings
    figures = [
        n
        for n in dict.fromkeys([metric, "accuracy", "rmse", "fidelity"])
        if n in standings[0].metrics
    ]
    table = Table("rank", *sweep.plan.varied, *figures, "cost", box=None, pad_edge=False)
    for each in [each for each in standings if each.rank][:_SHOWN]:
        values = ["" if each.metrics[n] is None else f"{each.metrics[n]:.4f}" for n in figures]
        values[0] += "" if each.spread is None else f" ± {each.spread:.4f}"
        rank = f"{each.rank}{'*' * each.best_trade_off}"
        table.add_row(rank, *each.varied.values(), *values, f"{each.metrics['cost']:,.0f}")
    console = plain_console()
    console.print(table)
    lines = [
        "* No other candidate is both better and cheaper. All figures are on validation rows.",
        f"\n{len(standings)} candidates in {sweep.trials} trials, {sweep.resumed} done before",
    ]
    if failed := [each for each in standings if each.error]:
        lines.append(f"{len(failed)} failed, the first because {failed[0].error}")
    build = ["demur", "build", *sweep.plan.data, "--config", sweep.path / BEST, "--out", "run"]
    lines.append(f"The whole ranking is in {sweep.path / RANKING}, and a plot in {PLOT} beside it")
    console.print(*lines, f"\nNext: {shlex.join(map(str, build))}", sep="\n", soft_wrap=True)
