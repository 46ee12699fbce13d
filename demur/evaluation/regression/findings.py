"""What a reviewer should know before trusting a regression."""

from collections.abc import Iterator, Sequence

from demur.evaluation.findings import (
    CHANCE_OR_SHIFT,
    Finding,
    few_rows,
    many_out_of_range,
    rough_threshold,
    weak_fidelity,
)
from demur.wording import Figures
from demur_runtime.schema import Label


def findings(evaluation: Figures, classes: Sequence[Label], has_costs: bool) -> Iterator[Finding]:
    model, wanted = evaluation["model"], evaluation["wanted_coverage"]
    if (model["intervals"]["rmse"] or [model["rmse"]])[-1] >= evaluation["spread"]:
        yield Finding(
            "quality",
            "The model is no better than a constant",
            f"Its RMSE is {model['rmse']:.4g}, and that of the test rows' mean "
            f"{evaluation['spread']:.4g}; chance can explain any gain. Look for more telling "
            "columns or more rows.",
        )
    yield from few_rows(evaluation["rows"])
    if (model["intervals"]["coverage"] or [model["coverage"]])[-1] < wanted:
        yield Finding(
            "uncertainty",
            "The test rows fall short of --coverage",
            f"The interval holds {model['coverage']:.1%} of their values, and not {wanted:.1%}. It "
            f"was calibrated on {evaluation['calibration_rows']:,} rows. {CHANCE_OR_SHIFT}",
        )
    yield from (*weak_fidelity(evaluation), *many_out_of_range(model["guard_rate"]))
    yield from rough_threshold(evaluation)
