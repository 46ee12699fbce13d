"""What a reviewer should know before trusting a run: of its data, its model and its exports."""

from collections.abc import Iterator, Sequence

from demur.evaluation.classification.findings import LOST_ACCURACY
from demur.evaluation.findings import WEAK_FIDELITY, Finding
from demur.evaluation.tasks import TASKS
from demur.report.leakage import Leak
from demur.wording import Figures, some_of
from demur_runtime.schema import Schema

# These limits are judgements of what a reviewer would want to hear of, and none is measured.
_SAME_CLASS = 0.98
_RISEN_RMSE = 1.1
_FAR_FEWER, _ROWS_TO_JUDGE_A_RATE = 0.2, 20  # of the rows that the rate should decline
_LEAKS_NAMED = 3


def findings(
    metrics: Figures, schema: Schema, leaks: Sequence[Leak], has_costs: bool
) -> list[Finding]:
    found = list(_leaks(schema, leaks))
    if evaluation := metrics.get("evaluation"):
        found += TASKS[schema.task].findings(evaluation, schema.classes, has_costs)
        found += _lax_threshold(evaluation)
    return [*found, *export_findings(metrics)]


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


def _lax_threshold(evaluation: Figures) -> Iterator[Finding]:
    asked, rate = evaluation["rule"].get("abstain_rate", 0), evaluation["model"]["abstain_rate"]
    if asked * evaluation["rows"] >= _ROWS_TO_JUDGE_A_RATE and rate < _FAR_FEWER * asked:
        yield Finding(
            "uncertainty",
            "The rule declines far fewer rows than asked",
            f"It declines {rate:.1%} of the test rows and not {asked:.1%}, so it may let odd rows "
            "pass too. Unusual validation rows, such as one person's, can take up the whole share. "
            "Train on more people, devices or days.",
        )


def _budgets(metrics: Figures) -> Iterator[Finding]:
    budget = metrics.get("budget", {})
    if why := budget.get("not_measured"):
        yield Finding("exports", "The cost on the device is only estimated", f"The reason: {why}.")
    yield from _lost_to_a_budget(budget, budget.get("unconstrained", {}), "validation", "the model")
    if (design := metrics.get("fpga", {}).get("evaluation")) and "evaluation" in metrics:
        whole = metrics["evaluation"]["model"]
        yield from _lost_to_a_budget(design["model"], whole, "test", "the FPGA design")


def _lost_to_a_budget(small: Figures, whole: Figures, rows: str, what: str) -> Iterator[Finding]:
    if "rmse" in whole and small["rmse"] > _RISEN_RMSE * whole["rmse"]:
        both = f"has an RMSE of {small['rmse']:.4g}, against {whole['rmse']:.4g}"
    elif whole.get("accuracy") and whole["accuracy"] - small["accuracy"] > LOST_ACCURACY:
        both = f"is right on {small['accuracy']:.1%}, against {whole['accuracy']:.1%}"
    else:
        return
    yield Finding(
        "quality",
        "The budget costs much accuracy",
        f"On {rows} rows, {what} {both} without a budget. Allow more if the chip has it, or leave "
        "out columns with --drop.",
    )


def export_findings(metrics: Figures) -> Iterator[Finding]:
    yield from _budgets(metrics)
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
