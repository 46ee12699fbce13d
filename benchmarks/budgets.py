"""Accuracy against flash: each table's `c-int` without a budget, and within smaller ones."""

import argparse
import time
from pathlib import Path

from built_runs import trained
from demur.budget.search import fit_budget
from demur.model import Model, distill_by_rule
from demur.settings import DistillStep, ExportStep
from demur_train.progress import silent

BUDGETS = {"MNIST": ["32k", "20k"], "Gas": ["20k", "14k", "11k"]}
_MEMBERS = 200


def points(run, budgets):
    """The model without a budget is distilled once, where `demur distill` would each time."""
    teacher, rule, test = run.teacher, run.rule(run.teacher.schema_), run.split.test
    spread = teacher.moments(test.features, _MEMBERS)[1]
    settings = run.settings.changed(DistillStep, {"device": "cortex-m4", "max_flash": 0})
    start = time.process_time()
    whole = distill_by_rule(teacher, rule, settings, settings.seed, silent)

    def job_of(graph):
        return Model(whole.schema, graph, rule).rounding_job(ExportStep())

    for budget in ("none", *budgets):
        fit = whole.fit
        if budget != "none":
            start, limited = (
                time.process_time(),
                settings.changed(DistillStep, {"max_flash": budget}),
            )
            fit = fit_budget(
                whole.graph, teacher.teacher_, rule, limited, settings.seed, job_of, silent
            )
        figures, answer = fit.figures, fit.integer.graph.run(test.features)
        yield [
            budget,
            *(f"{figures[key]:,}" for key in ("flash_bytes", "ram_bytes", "instructions")),
            "-".join(map(str, figures["widths"])),
            f"{(answer.probability.argmax(axis=1) == test.labels).mean():.2%}",
            f"{1 - ((answer.uncertainty - spread) ** 2).mean() / spread.var():.2f}",
            str(figures.get("trainings", 0)),
            f"{time.process_time() - start:.0f}",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--tables", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--budgets", nargs="+", help="in place of each table's own")
    arguments = parser.parse_args()
    print(
        "| Table | Budget | Flash, bytes | RAM, bytes | Instructions | Hidden widths | Accuracy "
        "| R² of the uncertainty | Trainings | CPU time, s |\n" + "|---" * 10 + "|"
    )
    for name in arguments.tables:
        run = trained(name, arguments.data, arguments.runs)
        for cells in points(run, arguments.budgets or BUDGETS[name]):
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
