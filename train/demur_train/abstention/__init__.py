"""Abstention rules. Each is compiled into the graph, so that every format abstains alike."""

from demur_runtime.errors import DemurError
from demur_train.abstention.costs import CheapestAction
from demur_train.abstention.disagreement import Disagreement
from demur_train.abstention.guarantee import ErrorGuarantee
from demur_train.abstention.rate import AbstainRate
from demur_train.abstention.regression import RegressionRule
from demur_train.abstention.rule import Evidence, Rule
from demur_train.abstention.sensitivity import SensitivityGuarantee
from demur_train.abstention.uncertainty import UncertaintyLimit
from demur_train.settings import AbstentionSettings

__all__ = ["Evidence", "Rule", "rule_for"]

# By the setting that chooses each.
_RULES: dict[str, type[Rule]] = {
    "abstain_rate": AbstainRate,
    "max_uncertainty": UncertaintyLimit,
    "max_error": ErrorGuarantee,
    "min_sensitivity": SensitivityGuarantee,
    "max_dissent": Disagreement,
    "abstain_cost": CheapestAction,
}


def rule_for(evidence: Evidence) -> Rule:
    """The rule that the settings choose. One that cannot be met is refused here, if that shows."""
    if not evidence.classes:
        return RegressionRule(evidence)
    if evidence.settings.coverage != AbstentionSettings.model_fields["coverage"].default:
        raise DemurError(
            "--coverage is for a regression, and the target is read as classes; build with "
            "--task regression, or drop --coverage"
        )
    return _RULES[evidence.settings.rule[0]](evidence)
