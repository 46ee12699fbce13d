"""Ranks candidates by the mean of their trials, and writes the ranking and the best config."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from demur.data.tables.writing import as_text, write_csv, writing
from demur.settings import Settings
from demur.sweeping.settings import LOWER_IS_BETTER
from demur.sweeping.trial import Outcome


@dataclass(frozen=True)
class Standing:
    """A candidate's place. One with a failed trial has none, since its mean would flatter it."""

    settings: Settings
    varied: dict[str, str]
    trials: tuple[str, ...]
    metrics: dict[str, float | None]  # means over seeds and folds
    spread: float | None  # the standard deviation of the ranking metric over those
    error: str | None
    rank: int | None = None
    best_trade_off: bool = False  # no other candidate is as good and as cheap, and better in one


def standing(
    settings: Settings, varied: Sequence[str], trials: Mapping[str, Outcome], metric: str
) -> Standing:
    shown = {name: _shown(settings, name) for name in varied}
    error = next((each["error"] for each in trials.values() if "error" in each), None)
    if error is not None:
        return Standing(settings, shown, tuple(trials), {}, None, error)
    figures = [each["metrics"] for each in trials.values()]
    values = {name: [each[name] for each in figures] for name in figures[0]}
    means = {
        name: None if None in each else statistics.fmean(each) for name, each in values.items()
    }
    if means[metric] is None:
        error = f"its validation rows give no {metric}; choose another metric, or fewer folds"
    spread = statistics.stdev(values[metric]) if len(figures) > 1 and not error else None
    return Standing(settings, shown, tuple(trials), means, spread, error)


def ranked(standings: Sequence[Standing], metric: str) -> list[Standing]:
    """The best first, the cheaper of equals first, and those that failed last."""
    sign = 1 if metric in LOWER_IS_BETTER else -1

    def merit(each: Standing) -> tuple[float, float]:
        return sign * (each.metrics[metric] or 0), each.metrics["cost"] or 0

    placed, last_best = [], (math.inf, math.inf)
    for rank, each in enumerate(sorted((s for s in standings if not s.error), key=merit), start=1):
        best = merit(each)[1] < last_best[1] or merit(each) == last_best
        last_best = merit(each) if best else last_best
        placed.append(replace(each, rank=rank, best_trade_off=best))
    return placed + [each for each in standings if each.error]


def write_ranking(standings: Sequence[Standing], metric: str, path: Path) -> None:
    others = [name for name in standings[0].metrics if name != metric]
    rows = [
        {
            "rank": each.rank,
            **{name: as_text(value) for name, value in each.varied.items()},
            metric: _rounded(each.metrics.get(metric)),
            f"{metric}_spread": _rounded(each.spread),
            **{name: _rounded(each.metrics.get(name)) for name in others},
            "best_trade_off": int(each.best_trade_off),
            "trials": " ".join(each.trials),
            "error": as_text(each.error or ""),
        }
        for each in standings
    ]
    with writing(path) as file:
        write_csv(pa.Table.from_pylist(rows), file)


def write_config(settings: Settings, path: Path) -> None:
    """The settings that were given, as TOML, whose values are written as JSON's are."""
    values = settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    lines = [f"{name.strip('_')} = {_as_toml(value)}\n" for name, value in values.items()]
    with writing(path) as file:
        file.write("".join(lines).encode())


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)


def _as_toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _shown(settings: Settings, name: str) -> str:
    if name not in settings.model_fields_set:  # another kind of teacher's
        return ""
    value = getattr(settings, name)
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
