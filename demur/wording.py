"""Figures and names in words, as both the commands and the report give them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur.settings import Settings

Figures = Mapping[str, Any]
NOT_GIVEN = "not measurable"
COMPARED = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "ace": "ACE",
    "abstain_rate": "Abstains",
    "shifted_abstain_rate": "  on shifted rows",
    "out_of_range_abstain_rate": "  on rows out of range",
}
RUNTIME_NAMES = {"onnx": "ONNX Runtime", "tflite": "LiteRT", "c": "C"}


def rule_in_words(rule: Mapping[str, float], settings: "Settings", covers: str = "") -> str:
    ((name, limit),) = rule.items()
    share, sure = f"{100 * limit:g}%", f"{100 * settings.confidence:g}% confidence"
    if covers:
        sure += f", for {covers}"
    if settings.from_:  # demur cannot know what an imported network has seen
        sure += ", if the network was not trained on this table"
    return {
        "abstain_rate": f"abstain on the {share} most uncertain rows",
        "max_uncertainty": f"abstain above an uncertainty of {limit:g}",
        "max_error": f"keep the error among the answered rows within {share}, with {sure}",
        "max_dissent": f"abstain where more than {share} of the members would dissent",
        "abstain_cost": f"abstain where each answer is expected to cost more than {limit:g}",
    }[name]


def with_interval(judge: Figures, key: str) -> str:
    if judge[key] is None:
        return NOT_GIVEN
    interval = judge["intervals"].get(key)
    return f"{judge[key]:.3f}" + (f" ({interval[0]:.3f}-{interval[1]:.3f})" if interval else "")


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def some_of(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if names[6:] else "")


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
