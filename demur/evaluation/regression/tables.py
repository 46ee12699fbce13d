"""A regression's figures as text, which both the terminal and the report show."""

from collections.abc import Sequence

from demur.evaluation.text import TERMINAL_SUBGROUPS, Block, TextTable, subgroup_pages
from demur.wording import Figures, with_interval
from demur_runtime.schema import Label

_FIGURES = {
    "rmse": ("RMSE", ".4g"),
    "answered_rmse": ("  among the answered", ".4g"),
    "mae": ("Mean absolute error", ".4g"),
    "r2": ("R²", ".3f"),
    "log_likelihood": ("Log-likelihood", ".3f"),
    "coverage": ("Inside the interval", ".1%"),
    "answered_coverage": ("  among the answered", ".1%"),
    "width": ("Mean width", ".4g"),
    "abstain_rate": ("Abstains", ".1%"),
    "shifted_abstain_rate": ("  on shifted rows", ".1%"),
    "faulty_abstain_rate": ("  on faulty rows", ".1%"),
    "out_of_range_abstain_rate": ("  on rows out of range", ".1%"),
}


def summary(evaluation: Figures, _: Sequence[Label], rule: str, fidelity: str) -> list[Block]:
    return [summary_lines(evaluation) | {"Rule": rule, "Fidelity": fidelity}]


def details(evaluation: Figures, _: Sequence[Label]) -> list[Block]:
    return [*figure_tables(evaluation, TERMINAL_SUBGROUPS)]


def summary_lines(evaluation: Figures) -> dict[str, str]:
    model = evaluation["model"]
    interval = (
        f"holds {model['coverage']:.1%} of true values, where {evaluation['wanted_coverage']:.1%} "
        f"is wanted; {model['width']:.4g} wide on average"
    )
    abstains = f"on {model['abstain_rate']:.1%} of {evaluation['rows']:,} rows"
    if model["answered_rmse"] is not None:
        abstains += f"; its answers have an RMSE of {model['answered_rmse']:.4g}"
    if covers := evaluation["rule_covers"]:
        interval += f". It covers {covers}"
    return {
        "RMSE": f"{model['rmse']:.4g} (teacher {evaluation['teacher']['rmse']:.4g}, "
        f"a constant {evaluation['spread']:.4g})",
        "Interval": interval,
        "Abstains": abstains,
    }


def figure_tables(evaluation: Figures, width: int) -> list[TextTable]:
    """All rows, and then each column of `--by` with at most `width` subgroups to a table."""
    whole = TextTable(["With 95% intervals", "Model"], []), {"Model": evaluation["model"]}
    pages = [whole, *subgroup_pages(evaluation, width)]
    for table, judges in pages:
        for key, (name, spec) in _FIGURES.items():
            if all(key in each for each in judges.values()):
                table.rows.append([name, *(with_interval(x, key, spec) for x in judges.values())])
    return [table for table, _ in pages]
