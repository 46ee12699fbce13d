"""What a reviewer should know before trusting a run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from scipy.special import bdtrc

from demur.evaluation.classification import by_class
from demur.evaluation.intervals import FEWEST_GROUPS, TAILS
from demur.evaluation.tables import class_errors_in_words
from demur.evaluation.verdict import is_missed
from demur.report.leakage import Leak
from demur.wording import some_of
from demur_runtime.schema import Label, Schema

Metrics = Mapping[str, Any]

# These limits are judgements of what a reviewer would want to hear of, and none is measured.
WEAK_FIDELITY = 0.9
FEW_TEST_ROWS = 100

_ROWS_TO_JUDGE_ABSTAINING = 10  # wrong ones, and declined ones
_LOW_RECALL = 0.1
_ROWS_TO_JUDGE_A_CLASS = 5
_POOR_CALIBRATION = 0.05
_ROWS_TO_JUDGE_CALIBRATION = 500  # on fewer, a perfect model shows as large an error
_LOST_ACCURACY = 0.02
_MANY_OUT_OF_RANGE = 0.02
_SAME_CLASS = 0.98
_LEAKS_NAMED = 3
_RULES_ON_ALL_ERRORS = {"abstain_rate", "max_uncertainty"}
_CHANCE_OR_SHIFT = "That can be chance, or a sign that these rows differ from the validation rows."


class Finding(NamedTuple):
    topic: Literal["quality", "uncertainty", "exports"]  # the question that it bears on
    title: str
    text: str


def findings(
    metrics: Metrics, schema: Schema, leaks: Sequence[Leak], has_costs: bool
) -> list[Finding]:
    found = list(_leaks(schema, leaks))
    if (evaluation := metrics.get("evaluation")) and not schema.classes:
        found += [*_regression(evaluation), *_abstention(evaluation)]
    elif evaluation and evaluation["model"]["accuracy"] is None:
        found += [*_fidelity(evaluation), *_abstention(evaluation)]  # the rows have no labels
    elif evaluation:
        found += [*_quality(evaluation, has_costs), *_classes(evaluation, schema.classes)]
        found += [*_uncertainty(evaluation, schema.classes), *_abstention(evaluation)]
    return [*found, *export_findings(metrics)]


def _regression(evaluation: Metrics) -> Iterator[Finding]:
    model, wanted = evaluation["model"], evaluation["wanted_coverage"]
    if (model["intervals"]["rmse"] or [model["rmse"]])[-1] >= evaluation["spread"]:
        yield Finding(
            "quality",
            "The model is no better than a constant",
            f"Its RMSE is {model['rmse']:.4g}, and that of the test rows' mean "
            f"{evaluation['spread']:.4g}; chance can explain any gain. Look for more telling "
            "columns or more rows.",
        )
    yield from _few_rows(evaluation["rows"])
    if (model["intervals"]["coverage"] or [model["coverage"]])[-1] < wanted:
        yield Finding(
            "uncertainty",
            "The test rows fall short of --coverage",
            f"The interval holds {model['coverage']:.1%} of their values, and not {wanted:.1%}. It "
            f"was calibrated on {evaluation['calibration_rows']:,} rows. {_CHANCE_OR_SHIFT}",
        )
    yield from (*_fidelity(evaluation), *_out_of_range(model["guard_rate"]))


def _beats_majority(evaluation: Metrics, has_costs: bool) -> bool:
    """Beyond chance. Costs trade accuracy away on purpose, so there the ranking is judged."""
    model = evaluation["model"]
    score, baseline = "accuracy", evaluation["majority_share"]
    if has_costs and model["auroc"] is not None:
        score, baseline = "auroc", 0.5
    return bool((model["intervals"][score] or [model[score]])[0] > baseline)


def _only_lacks_groups(evaluation: Metrics) -> bool:
    """Whether the model clearly wins on these very rows, which come from too few groups."""
    rows, groups = evaluation["rows"], evaluation.get("groups") or FEWEST_GROUPS
    right = round(evaluation["model"]["accuracy"] * rows)
    by_chance = bdtrc(right - 1, rows, evaluation["majority_share"])  # as many right, or more
    return bool(groups < FEWEST_GROUPS and by_chance < TAILS[0])


def _leaks(schema: Schema, leaks: Sequence[Leak]) -> Iterator[Finding]:
    advice = "Check that it is known when a prediction is due; if not, build again with --drop."
    for each in leaks[:_LEAKS_NAMED]:
        effect = f"it gives the right class for {each.precision:.0%} of held-out rows"
        if each.rare_class is not None:
            effect = (
                f'it picks out {each.recall:.0%} of the rows of "{schema.classes[each.rare_class]}"'
                f", and is right in {each.precision:.0%} of its picks"
            )
        title = f'"{schema.names[each.column]}" nearly gives the label away'
        yield Finding("quality", title, f"Alone, {effect}. {advice}")
    if rest := [f'"{schema.names[each.column]}"' for each in leaks[_LEAKS_NAMED:]]:
        yield Finding("quality", "More columns do the same", f"{some_of(rest)}.")


def _quality(evaluation: Metrics, has_costs: bool) -> Iterator[Finding]:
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
    if teacher["accuracy"] - model["accuracy"] > max(_LOST_ACCURACY, 3 / rows):
        yield Finding(
            "quality",
            "The model is less accurate than its teacher",
            f"{model['accuracy']:.1%} against {teacher['accuracy']:.1%}. Distill again with more "
            "--student-rows or --student-epochs.",
        )
    yield from _few_rows(rows)


def _few_rows(rows: int) -> Iterator[Finding]:
    if rows < FEW_TEST_ROWS:
        yield Finding(
            "quality",
            f"Only {rows} test rows",
            "Every figure here is rough, so read the intervals. More rows narrow them.",
        )


def _classes(evaluation: Metrics, classes: Sequence[Label]) -> Iterator[Finding]:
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


def _fidelity(evaluation: Metrics) -> Iterator[Finding]:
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


def _uncertainty(evaluation: Metrics, classes: Sequence[Label]) -> Iterator[Finding]:
    model = evaluation["model"]
    yield from _fidelity(evaluation)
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
            f"{1 - answered:.2%} of the answers are wrong ({in_classes}). {_CHANCE_OR_SHIFT}",
        )
    caught = model.get("flagged_or_declined")
    if sensitivity and caught is not None and caught < sensitivity:
        yield Finding(
            "uncertainty",
            "The test rows fall short of --min-sensitivity",
            f"{caught:.1%} of the positive rows are flagged or declined. {_CHANCE_OR_SHIFT}",
        )
    yield from _out_of_range(model["guard_rate"])


def _out_of_range(rate: float) -> Iterator[Finding]:
    if rate > _MANY_OUT_OF_RANGE:
        yield Finding(
            "uncertainty",
            "Many test rows lie outside the training data",
            f"{rate:.1%} hold a value out of range, a new category or an "
            "unexpected missing value, and so get no answer.",
        )


def _abstention(evaluation: Metrics) -> Iterator[Finding]:
    if rough := evaluation.get("rough_rate"):
        yield Finding(
            "uncertainty",
            "The threshold is rough",
            f"It rests on few held-out rows, so it may decline from {rough[0]:.1%} to "
            f"{rough[1]:.1%} of new ordinary rows. More rows narrow that.",
        )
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


def _budget(budget: Metrics) -> Iterator[Finding]:
    if why := budget.get("not_measured"):
        yield Finding("exports", "The cost on the device is only estimated", f"The reason: {why}.")
    lost = budget.get("unconstrained", {}).get("accuracy", 0) - budget.get("accuracy", 0)
    if lost > _LOST_ACCURACY:
        yield Finding(
            "quality",
            "The budget costs much accuracy",
            f"On validation rows, the model without a budget is right on {lost:.1%} more. Allow "
            "more if the chip has it, or leave out columns with --drop.",
        )


def export_findings(metrics: Metrics) -> Iterator[Finding]:
    yield from _budget(metrics.get("budget", {}))
    for name, reason in metrics.get("not_exported", {}).items():
        yield Finding("exports", f"The {name} export was left out", f"The reason: {reason}.")
    for name, export in metrics.get("exports", {}).items():
        if export["not_run"]:
            reason = f"The reason: {export['not_run']}."
            yield Finding("exports", f"The {name} export was not checked", reason)
        same, r2 = (export["details"].get(key, 1) for key in ("same_class", "uncertainty_r2"))
        if same < _SAME_CLASS or r2 < WEAK_FIDELITY:
            yield Finding(
                "exports",
                f"Rounding changes the answers of {name}",
                f"It gives the float model's class on {same:.1%} of held-out rows, and follows "
                f"its uncertainty with an R² of {r2:.2f}.",
            )
