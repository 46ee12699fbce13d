"""What a reviewer should know before trusting a model of any task."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from demur.wording import Figures

# These limits are judgements of what a reviewer would want to hear of, and none is measured.
WEAK_FIDELITY = 0.9
FEW_TEST_ROWS = 100
_MANY_OUT_OF_RANGE = 0.02
CHANCE_OR_SHIFT = "That can be chance, or a sign that these rows differ from the validation rows."


class Finding(NamedTuple):
    topic: Literal["quality", "uncertainty", "exports"]  # the question that it bears on
    title: str
    text: str


def few_rows(rows: int) -> Iterator[Finding]:
    if rows < FEW_TEST_ROWS:
        yield Finding(
            "quality",
            f"Only {rows} test rows",
            "Every figure here is rough, so read the intervals. More rows narrow them.",
        )


def weak_fidelity(evaluation: Figures) -> Iterator[Finding]:
    fidelity = evaluation["fidelity"]
    if fidelity is None:
        yield Finding(
            "uncertainty",
            "Fidelity cannot be measured",
            "The teacher's uncertainty does not vary over the test rows.",
        )
    elif fidelity < WEAK_FIDELITY:
        yield Finding(
            "uncertainty",
            "Weak fidelity",
            f"The student follows the teacher's uncertainty with an R² of {fidelity:.2f}, below "
            f"{WEAK_FIDELITY}. Distill again with a head, a larger --student-budget or more "
            "--student-rows.",
        )


def many_out_of_range(rate: float) -> Iterator[Finding]:
    if rate > _MANY_OUT_OF_RANGE:
        yield Finding(
            "uncertainty",
            "Many test rows lie outside the training data",
            f"{rate:.1%} hold a value out of range, a new category or an "
            "unexpected missing value, and so get no answer.",
        )


def rough_threshold(evaluation: Figures) -> Iterator[Finding]:
    if rough := evaluation.get("rough_rate"):
        yield Finding(
            "uncertainty",
            "The threshold is rough",
            f"It rests on few held-out rows, so it may decline from {rough[0]:.1%} to "
            f"{rough[1]:.1%} of new ordinary rows. More rows narrow that.",
        )
