"""The cost of each kind of mistake, from stated costs or from a decision threshold."""

import math

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, suggest
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Label, class_column
from demur_train.settings import AbstentionSettings


def mistake_costs(settings: AbstentionSettings, classes: tuple[Label, ...]) -> Floats | None:
    """True classes × answers, or None where all mistakes are alike."""
    known = class_column(classes)
    costs = 1 - np.eye(len(classes))
    if settings.decision_threshold is not None:
        # Answering "positive" above a threshold t is cheapest when a miss costs 1 - t, and a
        # false alarm t.
        positive = positive_class(settings, classes, "--decision-threshold")
        costs[positive] *= 1 - settings.decision_threshold
        costs[1 - positive] *= settings.decision_threshold
        return costs
    if settings.positive is not None:
        positive_class(settings, classes, "--positive")
    # A cost for one answer wins over a cost for all, in whichever order they come.
    entries = [_read_cost(entry, known) for entry in settings.mistake_costs]
    for place, cost in sorted(entries, key=lambda entry: len(entry[0])):
        costs[place] = cost
    np.fill_diagonal(costs, 0)
    return costs if entries else None


def positive_class(settings: AbstentionSettings, classes: tuple[Label, ...], option: str) -> int:
    """Its index. `option` is the setting that needs it."""
    known = class_column(classes)
    if len(known.categories) != 2:
        raise DemurError(
            f"{option} needs two classes, and there are {len(classes)}; use --mistake-costs instead"
        )
    if settings.positive is None:
        if known.categories in (("0", "1"), ("False", "True")):
            return 1
        names = '" or "'.join(known.categories)
        raise DemurError(f'{option} needs --positive; pass "{names}"')
    if (index := known.index(settings.positive)) == UNKNOWN_CATEGORY:
        hint = suggest(settings.positive, known.categories)
        raise DemurError(f'--positive: there is no class "{settings.positive}"; {hint}')
    return index


def _read_cost(entry: str, known: Column) -> tuple[tuple[int, ...], float]:
    """`TRUE=COST` or `TRUE:ANSWER=COST`, where the names may hold `=` and `:` themselves."""
    names, _, number = entry.rpartition("=")
    colons = [place for place, letter in enumerate(names) if letter == ":"]
    readings = [[names], *([names[:place], names[place + 1 :]] for place in colons)]
    places = [tuple(map(known.index, reading)) for reading in readings]
    places = [place for place in places if UNKNOWN_CATEGORY not in place]
    try:
        cost = float(number)
    except ValueError:
        cost = math.nan
    if not places or not 0 < cost < math.inf:
        first, second = known.categories[:2]
        raise DemurError(
            f'--mistake-costs: "{entry}" is not a class and a cost above 0; write "{first}=10" for '
            f'missing that class, or "{first}:{second}=10" for taking it for another'
        )
    return places[0], cost
