"""What a reviewer should know before trusting a classifier."""

from collections.abc import Iterator, Sequence

from scipy.special import bdtrc

from demur.evaluation.classification.outcomes import by_class
from demur.evaluation.classification.tables import class_errors_in_words
from demur.evaluation.classification.verdict import is_missed
from demur.evaluation.findings import (
    CHANCE_OR_SHIFT,
    Finding,
    few_rows,
    many_out_of_range,
    rough_threshold,
    weak_fidelity,
)
from demur.evaluation.intervals import FEWEST_GROUPS, TAILS
from demur.wording import Figures, some_of
from demur_runtime.schema import Label

# These limits are judgements of what a reviewer would want to hear of, and none is measured.
_ROWS_TO_JUDGE_ABSTAINING = 10  # wrong ones, and declined ones
_LOW_RECALL = 0.1
_ROWS_TO_JUDGE_A_CLASS = 5
_POOR_CALIBRATION = 0.05
_ROWS_TO_JUDGE_CALIBRATION = 500  # on fewer, a perfect model shows as large an error
LOST_ACCURACY = 0.02
_RULES_ON_ALL_ERRORS = {"abstain_rate", "max_uncertainty"}


def findings(evaluation: Figures, classes: Sequence[Label], has_costs: bool) -> Iterator[Finding]:
    if evaluation["model"]["accuracy"] is None:  # the rows have no labels
        yield from weak_fidelity(evaluation)
    else:
        yield from (*_quality(evaluation, has_costs), *_classes(evaluation, classes))
        yield from _uncertainty(evaluation, classes)
    yield from (*rough_threshold(evaluation), *_against_confidence(evaluation))


def _beats_majority(evaluation: Figures, has_costs: bool) -> bool:
    """Beyond chance. Costs trade accuracy away on purpose, so there the ranking is judged."""
    model = evaluation["model"]
    score, baseline = "accuracy", evaluation["majority_share"]
    if has_costs and model["auroc"] is not None:
        score, baseline = "auroc", 0.5
    return bool((model["intervals"][score] or [model[score]])[0] > baseline)


def _only_lacks_groups(evaluation: Figures) -> bool:
    """Whether the model clearly wins on these very rows, which come from too few groups."""
    rows, groups = evaluation["rows"], evaluation.get("groups") or FEWEST_GROUPS
    right = round(evaluation["model"]["accuracy"] * rows)
    by_chance = bdtrc(right - 1, rows, evaluation["majority_share"])  # as many right, or more
    return bool(groups < FEWEST_GROUPS and by_chance < TAILS[0])


def _quality(evaluation: Figures, has_costs: bool) -> Iterator[Finding]:
    model, teacher, rows = evaluation["model"], evaluation["teacher"], evaluation["rows"]
    unproven = not _beats_majority(evaluation, has_costs)
    if unproven and _only_lacks_groups(evaluation):
        yield Finding(
            "quality",
            "The test rows come from too few groups",
            f"The model is right on {model['accuracy']:.1%} of them, but {evaluation['groups']} "
            "groups say little of how it will do on another. Evaluate it on more people, devices "
            "or days.",
        )
    elif unproven:
        yield Finding(
            "quality",
            "The model is no better than the majority class",
            f"It is right on {model['accuracy']:.1%} of the test rows, and always naming the "
            f"largest class on {evaluation['majority_share']:.1%}; chance can explain any gain. "
            "Look for more telling columns or more rows. For a rare class, set --mistake-costs.",
        )
    if teacher["accuracy"] - model["accuracy"] > max(LOST_ACCURACY, 3 / rows):
        yield Finding(
            "quality",
            "The model is less accurate than its teacher",
            f"{model['accuracy']:.1%} against {teacher['accuracy']:.1%}. Distill again with more "
            "--student-rows or --student-epochs.",
        )
    yield from few_rows(rows)


def _classes(evaluation: Figures, classes: Sequence[Label]) -> Iterator[Finding]:
    """A figure over all rows hides what happens to a rare class."""
    limit = evaluation["rule"].get("max_error")
    unfound, wrong = [], []
    for each in by_class(evaluation["model"], classes):
        rows, error = each["rows"], each["answered_error"]
        if rows and each["recall"] <= (_LOW_RECALL if rows >= _ROWS_TO_JUDGE_A_CLASS else 0):
            unfound.append(f'{each["recall"] * rows:,.0f} of the {rows:,} in "{each["class"]}"')
        answered = round(rows * (1 - (each["abstain_rate"] or 0)))
        if answered >= _ROWS_TO_JUDGE_A_CLASS and error > min(0.5, 2 * (limit or 1)):
            wrong.append(f'{error:.1%} of the {answered:,} in "{each["class"]}"')
    if unfound:
        yield Finding(
            "quality",
            "A class is hardly ever found",
            f"Of the test rows, the model rightly answers {some_of(unfound)}. The others are "
            "declined or taken for another class. To favour a class, raise its --mistake-costs.",
        )
    if wrong:
        bound = " --max-error bounds only the error over all classes." if limit else ""
        remedy = "--min-sensitivity" if len(classes) == 2 else "--mistake-costs"
        yield Finding(
            "uncertainty",
            "The answers are often wrong for a class",
            f"Of the answered rows, the model is wrong on {some_of(wrong)}.{bound} "
            f"To protect a class, set {remedy}.",
        )


def _uncertainty(evaluation: Figures, classes: Sequence[Label]) -> Iterator[Finding]:
    model = evaluation["model"]
    yield from weak_fidelity(evaluation)
    if evaluation["rows"] >= _ROWS_TO_JUDGE_CALIBRATION and model["ece"] > _POOR_CALIBRATION:
        yield Finding(
            "uncertainty",
            "The probabilities are poorly calibrated",
            f"They are off by {model['ece']:.1%} on average, so do not read them as chances.",
        )
    answered, in_classes = model["answered_accuracy"], class_errors_in_words(model, classes)
    sensitivity = evaluation["rule"].get("min_sensitivity")
    telling = evaluation["rows"] * min(model["abstain_rate"], 1 - model["accuracy"])
    if answered is None:
        yield Finding("uncertainty", "The model abstains on every test row", "Loosen the rule.")
    elif not sensitivity and telling >= _ROWS_TO_JUDGE_ABSTAINING and answered <= model["accuracy"]:
        yield Finding(
            "uncertainty",
            "Abstaining does not lower the error",
            f"{1 - answered:.1%} of the answered rows are wrong ({in_classes}), and "
            f"{1 - model['accuracy']:.1%} of all rows. --max-error also weighs confidence.",
        )
    if answered is not None and 1 - answered > evaluation["rule"].get("max_error", 1):
        yield Finding(
            "uncertainty",
            "The test rows exceed --max-error",
            f"{1 - answered:.2%} of the answers are wrong ({in_classes}). {CHANCE_OR_SHIFT}",
        )
    caught = model.get("flagged_or_declined")
    if sensitivity and caught is not None and caught < sensitivity:
        yield Finding(
            "uncertainty",
            "The test rows fall short of --min-sensitivity",
            f"{caught:.1%} of the positive rows are flagged or declined. {CHANCE_OR_SHIFT}",
        )
    yield from many_out_of_range(model["guard_rate"])


def _against_confidence(evaluation: Figures) -> Iterator[Finding]:
    if (caught := evaluation.get("against_confidence")) is None:  # format 1
        return
    errors = caught["errors"]
    # The other rules aim at something else, such as costs or one class's misses.
    if caught["catches_fewer_errors"] and evaluation["rule"].keys() & _RULES_ON_ALL_ERRORS:
        yield Finding(
            "uncertainty",
            "Confidence alone catches more errors",
            f"It declines {errors['confidence']:.1%} of them, and the rule {errors['rule']:.1%}. "
            "If unfamiliar rows never come, distill again with --abstain-on confidence.",
        )
    if missed := [each for each in caught["unknown"] if is_missed(each)]:
        shares = [f'{1 - each["rule"]:.1%} of "{each["class"]}"' for each in missed]
        yield Finding(
            "uncertainty",
            "An unknown class is mostly answered",
            f"The model answers {some_of(shares)}. Raise --abstain-rate, or add columns that "
            "tell such rows from the known classes.",
        )
