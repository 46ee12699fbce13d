"""The classes of `--unknown`: kept out of training, so that their rows show what is declined."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, listed
from demur_runtime.schema import UNKNOWN_CATEGORY, Label, class_column
from demur_runtime.stored import stored

KNOWN = -1


@stored("unknown_class", "name", "features")
@dataclass(frozen=True, eq=False)
class UnknownClass:
    """The rows of a class that the model is not trained on, and should decline."""

    name: str
    features: Floats


def unknown_places(
    target: "pd.Series[Any]", names: Sequence[str], marks: Collection[str]
) -> Integers:
    """Each row's place in `names`, or `KNOWN` if its class is another or it has none."""
    if not names:
        return np.full(len(target), KNOWN)
    places = class_column(dict.fromkeys(names)).encode(target, frozenset(marks))
    return np.where(np.isnan(places) | (places == UNKNOWN_CATEGORY), KNOWN, places).astype(int)


def by_class(features: Floats, places: Integers, names: Sequence[str]) -> tuple[UnknownClass, ...]:
    """For rows of unknown classes only."""
    distinct = list(dict.fromkeys(names))
    return tuple(UnknownClass(distinct[k], features[places == k]) for k in np.unique(places))


def joined(parts: Sequence[UnknownClass]) -> tuple[UnknownClass, ...]:
    """One entry for each class, of which several files may hold rows."""
    return tuple(
        UnknownClass(name, np.concatenate([each.features for each in parts if each.name == name]))
        for name in dict.fromkeys(each.name for each in parts)
    )


def require_found(
    names: Sequence[str], found: Sequence[UnknownClass], classes: Sequence[Label]
) -> None:
    for name in names:
        if all(each.name != name for each in found):
            raise DemurError(
                f'--unknown: no row has the class "{name}"; spell it as in the target, '
                f"whose other classes are {listed(classes)}"
            )


def require_untrained(names: Sequence[str], classes: Sequence[Label]) -> None:
    for name in names:
        if class_column(classes).index(name) != UNKNOWN_CATEGORY:
            raise DemurError(
                f'--unknown: the model was trained on the class "{name}"; name a class that it '
                "never saw, or build again with --unknown"
            )
