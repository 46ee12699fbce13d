"""Figures and names in words, as both the commands and the report give them."""

from collections.abc import Callable, Mapping, Sized
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

if TYPE_CHECKING:
    from demur.settings import Settings

Figures = Mapping[str, Any]
NOT_GIVEN = "not measurable"
RUNTIME_NAMES = {"onnx": "ONNX Runtime", "tflite": "LiteRT", "c": "C"}

_SIGNALS = {
    "all": "most unfamiliar or uncertain",
    "uncertainty": "most uncertain",
    "confidence": "least confident",
    "novelty": "most unfamiliar",
}
_COSTS: dict[str, Callable[[int], str]] = {
    "flash_bytes": decimal,
    "ram_bytes": decimal,
    "instructions": "{:,}".format,
}
_MEASURES = {
    "accuracy": ("accuracy", ".1%"),
    "rmse": ("the RMSE", ".4g"),
    "agreement": ("agreement with the float model's labels", ".1%"),
    "rms_difference": ("the RMS difference from the float model", ".4g"),
}


def target_in_words(classes: Sized) -> str:
    return f"{len(classes)} classes" if len(classes) else "a number to predict"


def rule_in_words(rule: Mapping[str, float], settings: "Settings", covers: str = "") -> str:
    ((name, limit),) = rule.items()
    share, sure = f"{100 * limit:g}%", f"{100 * settings.confidence:g}% confidence"
    if covers:
        sure += f", for {covers}"
    if settings.from_:  # demur cannot know what an imported network has seen
        sure += ", if the network was not trained on this table"
    return {
        "abstain_rate": f"abstain on the {share} {_SIGNALS[settings.abstain_on]} rows",
        "max_uncertainty": f"abstain above an uncertainty of {limit:g}",
        "max_error": f"keep the error among the answered rows within {share}, with {sure}",
        "min_sensitivity": f"flag or decline at least {share} of the positive class, with {sure}",
        "max_dissent": f"abstain where more than {share} of the members would dissent",
        "abstain_cost": f"abstain where each answer is expected to cost more than {limit:g}",
    }[name]


def budget_in_words(budget: Figures) -> dict[str, str]:
    """What `c-int` takes of a microcontroller's budget, and what fitting into it cost."""

    def amounts(cost: Figures, limits: Figures) -> str:
        flash, ram, instructions = (
            show(cost[key]) + (f" (of {show(limits[key])})" if key in limits else "")
            for key, show in _COSTS.items()
        )
        return f"{flash} of flash, {ram} of RAM and {instructions} instructions a row"

    device, why = budget["device"], budget["not_measured"]
    basis = f"ESTIMATED for a {device}, since {why}" if why else f"on an emulated {device}"
    lines = {"Device": f"c-int takes {amounts(budget, budget['limits'])}, {basis}"}
    if whole := budget.get("unconstrained"):
        name, spec = _MEASURES[measure := budget["measure"]]
        lines["Budget"] = (
            f"{name} on {budget['rows']:,} validation rows is {budget[measure]:{spec}}, against "
            f"{whole[measure]:{spec}} for the model without a budget, in {amounts(whole, {})}"
        )
    elif budget["limits"]:
        lines["Budget"] = "the model fits as it is, so the budget cost no accuracy"
    return lines


def with_interval(judge: Figures, key: str, spec: str = ".3f") -> str:
    if judge[key] is None:
        return NOT_GIVEN
    if not (interval := judge["intervals"].get(key)):
        return format(judge[key], spec)
    low, high = (format(end, spec) for end in interval)
    return f"{judge[key]:{spec}} ({low}{' to ' if interval[0] < 0 else '-'}{high})"


def export_size(export: Figures) -> str:
    """A folder holds text, whose size says nothing of the flash or logic that it becomes."""
    return decimal(export["bytes"]) + ("" if "." in export["path"] else " of source text")


def processor(latency: Figures) -> str:
    """Format 1 saved only the architecture."""
    return str(latency.get("processor") or f"an unnamed {latency['machine']} processor")


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def some_of(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if names[6:] else "")


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
