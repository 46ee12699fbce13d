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
_LEAKS_NAMED = 3


def findings(
    metrics: Figures, schema: Schema, leaks: Sequence[Leak], has_costs: bool
) -> list[Finding]:
    found = list(_leaks(schema, leaks))
    if evaluation := metrics.get("evaluation"):
        found += TASKS[schema.task].findings(evaluation, schema.classes, has_costs)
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


def _budget(budget: Figures) -> Iterator[Finding]:
    if why := budget.get("not_measured"):
        yield Finding("exports", "The cost on the device is only estimated", f"The reason: {why}.")
    lost = budget.get("unconstrained", {}).get("accuracy", 0) - budget.get("accuracy", 0)
    if lost > LOST_ACCURACY:
        yield Finding(
            "quality",
            "The budget costs much accuracy",
            f"On validation rows, the model without a budget is right on {lost:.1%} more. Allow "
            "more if the chip has it, or leave out columns with --drop.",
        )


def export_findings(metrics: Figures) -> Iterator[Finding]:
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
