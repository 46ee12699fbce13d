"""Whether readings show a SOFA score above 0, from the components that the records have."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from demur.data.patients.stays import Cohort
from demur_runtime.arrays import Flags, Floats
from demur_runtime.cells import fold_name
from demur_runtime.errors import DemurError


class _Component(NamedTuple):
    names: Sequence[str]
    scores: Callable[[Floats, float], Flags]
    limit: float  # of the first point
    # In the other common unit: the limit, and a median above which the values must be in it.
    other_unit: tuple[float, float] | None = None


_COMPONENTS = (
    _Component(("platelets",), np.less, 150, (150_000, 5_000)),
    _Component(("bilirubin_total", "bilirubin"), np.greater_equal, 1.2, (20, 4)),
    _Component(("creatinine",), np.greater_equal, 1.2, (110, 15)),
    _Component(("map",), np.less, 70),
    _Component(("pao2_fio2", "pao2/fio2"), np.less, 400),
    _Component(("gcs",), np.less, 15),
)


def sofa_test(cohort: Cohort) -> Callable[[Floats], Flags]:
    """For readings × columns: which readings earn a point in any organ."""
    places = {fold_name(column.name): i for i, column in enumerate(cohort.windows.columns)}
    found = []
    for component in _COMPONENTS:
        for place in [places[name] for name in component.names if name in places][:1]:
            values = np.concatenate([stay.readings[:, place] for stay in cohort.stays])
            values, limit = values[np.isfinite(values)], component.limit
            if component.other_unit and len(values) and np.median(values) > component.other_unit[1]:
                limit = component.other_unit[0]
            found.append((place, component.scores, limit))
    if not found:
        names = ", ".join(component.names[0] for component in _COMPONENTS)
        raise DemurError(f"the records have no component of SOFA; name some columns {names}")
    return lambda readings: np.any(
        [scores(readings[:, place], limit) for place, scores, limit in found], axis=0
    )
