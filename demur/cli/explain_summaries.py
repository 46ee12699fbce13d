"""Explanations in a terminal."""

import numpy as np

from demur.cli.terminal import plain_console, plain_table, show_lines
from demur.explaining.explanation import Explanation
from demur.explaining.students import StudentExplanation
from demur.model import Model
from demur.wording import printable
from demur_runtime.answer import RegressionAnswer
from demur_runtime.arrays import Floats
from demur_train.students.tree_rules import has_rules

_COLUMNS_SHOWN = 8
_STRIP = 25  # letters


def show_row(why: Explanation, number: int, model: Model | None) -> None:
    """`why` holds that one row."""
    members = why.of_members(0)
    chances, start = members.probability, why.propagation.settings.start
    subject = f'class "{why.label[0]}", with probability' if why.schema.classes else "the value"
    origin = "" if why.schema.classes else " from the training mean"
    lines = {
        f"Row {number}": f"{subject} {why.probability[0]:.3f} and "
        f"uncertainty {why.uncertainty[0]:.3f}",
        "Members": f"{len(chances)}, from {chances.min():.3f} to {chances.max():.3f}",
        "Output": f"{why.output[0]:.3f}{origin} = {why.relevance[0].sum():.3f} from the columns, "
        f"and {why.remainder[0]:.3f} absorbed by biases and epsilon",
    }
    if model is not None:
        said = model.predict(why.features[0])
        told = f"{said.value:.6g}" if isinstance(said, RegressionAnswer) else f'"{said.label}"'
        lines["Model"] = f"abstains: {said.reason}" if said.abstain else f"answers {told}"
    show_lines(lines)

    reach = float(np.abs(members.relevance).max())
    answer = {"Relevance": (why.relevance[0], "+.3f")}
    variance = {"Variance": (why.variance[0], ".3g"), "Share": (why.doubt_share[0], ".0%")}
    for title, order, figures in (
        ("Behind the answer", why.behind_answer(0), answer),
        ("Behind the uncertainty", why.behind_doubt(0), variance),
    ):
        table = plain_table(title, "Value", *figures)
        table.add_column(f"{-reach:<+10.3g}{'0':^{_STRIP - 20}}{reach:>+10.3g}", no_wrap=True)
        for column in order[:_COLUMNS_SHOWN]:
            table.add_row(
                printable(why.columns[column]),
                printable(why.value_text(0, column)),
                *(format(numbers[column], spec) for numbers, spec in figures.values()),
                _strip(members.relevance[:, column], reach),
            )
        plain_console().print("", table)
    plain_console().print("\nRelevance of one member (.), of several (:), and their mean (O).")
    if start != "margin":
        plain_console().print(
            f"--start {start} divides by the class's logit, so a negative logit reverses each sign."
        )


def show_student(why: StudentExplanation) -> None:
    """`why` holds one row."""
    plain_console().print()
    is_number = not why.model.schema.classes

    def shown(estimate: float) -> str:
        return f"{np.exp(estimate):.3g}" if is_number else f"{estimate:.3f}"

    whose = "" if is_number else f' for "{why.label[0]}"'
    estimate = f"{shown(why.estimate[0])}{whose}, from a mean of {shown(why.base[0])}"
    show_lines({"Student": f"estimates an uncertainty of {estimate}"})
    if has_rules(why.model.graph):
        table = plain_table("Its path", "Holds", "Estimate")
        for test, holds, reached in why.path(0):
            table.add_row(test, "yes" if holds else "no", shown(reached))
    else:
        table, moved = plain_table("Its splits on", "Contribution"), why.contributions[0]
        for place in np.argsort(-np.abs(moved), kind="stable")[:_COLUMNS_SHOWN]:
            change = f"× {np.exp(moved[place]):.3f}" if is_number else f"{moved[place]:+.4f}"
            table.add_row(printable(why.names[place]), change)
    plain_console().print("", table)


def show_ranking(why: Explanation, stderr: bool) -> None:
    table = plain_table(
        f"Over {len(why.output):,} rows", "Share of uncertainty", "Share of answers"
    )
    for name, uncertainty, answer in why.ranking()[: 2 * _COLUMNS_SHOWN].itertuples():
        table.add_row(printable(name), f"{uncertainty:.1%}", f"{answer:.1%}")
    plain_console(stderr).print(table)


def _strip(relevance: Floats, reach: float) -> str:
    """The members on an axis from `-reach` to `reach`."""
    middle = _STRIP // 2
    scaled = np.append(relevance, relevance.mean()) / (reach or 1)
    *members, mean = middle + np.round(middle * scaled).astype(int)
    letters = [" .:"[min(count, 2)] for count in np.bincount(members, minlength=_STRIP)]
    letters[middle] = letters[middle].replace(" ", "|")
    letters[mean] = "O"
    return "".join(letters)
