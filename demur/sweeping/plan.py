"""Turns a config with lists and ranges into the candidates that a sweep tries."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur.settings import DistillStep, ExportStep, Settings, read_config, validated
from demur.sweeping.settings import MOST_TRIALS, SweepSettings
from demur_runtime.errors import DemurError, suggest


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def draw(self, random: np.random.Generator) -> float:
        """A whole number if both ends are, and otherwise one of four digits."""
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        ends = np.array([self.low, self.high + whole])
        value = np.exp(random.uniform(*np.log(ends))) if self.log else random.uniform(*ends)
        return min(max(math.floor(value) if whole else float(f"{value:.4g}"), self.low), self.high)


Axes = Mapping[str, list[Any] | Range]


@dataclass(frozen=True)
class Plan:
    data: tuple[Path, ...]
    sweep: SweepSettings
    seeds: tuple[int, ...]  # the first also splits the table, for every trial
    varied: tuple[str, ...]
    candidates: tuple[Settings, ...]


def read_plan(config: Path, changes: Mapping[str, Any]) -> Plan:
    """`changes` win over the sweep's own settings in `config`."""
    if not config.is_file():
        raise DemurError(f"there is no file {config}; check the path")
    values = read_config(config)
    known = ["data", *SweepSettings.model_fields, *Settings.model_fields]
    for name in values.keys() - known:
        raise DemurError(f'{config}: "{name}" is no setting; {suggest(name, known)}')
    for name in values.keys() & {"data", "test", "from_"}:
        values[name] = _beside(config, values[name])
    data = _listed(values.pop("data", []))
    if not data or not all(isinstance(path, Path) for path in data):
        raise DemurError(f'{config} names no table; add a line such as data = "table.csv"')
    own = {name: values.pop(name) for name in values.keys() & SweepSettings.model_fields}
    sweep = validated(SweepSettings, own | dict(changes))
    if sweep.metric == "fidelity" and not sweep.distill:
        raise DemurError("fidelity is a distilled model's; choose another metric, or distill")
    given = _listed(values.pop("seed", 0)) or [0]
    seeds = tuple(dict.fromkeys(validated(Settings, {"seed": seed}).seed for seed in given))
    axes = {name: axis for name in values if (axis := _axis(name, values[name])) is not None}
    _require_effect(axes, sweep)
    count = sweep.draws or math.prod(len(_choices(name, axis)) for name, axis in axes.items())
    if (trials := count * len(seeds) * (sweep.folds or 1)) > MOST_TRIALS:
        raise DemurError(
            f"{config} makes {trials:,} trials, and the limit is {MOST_TRIALS:,}; "
            "shorten its lists, or search at random with draws = 100"
        )
    candidates: dict[Settings, None] = {}
    for point in _drawn(axes, count, seeds[0]) if sweep.draws else _grid(axes):
        candidates.setdefault(_candidate({**values, **point, "seed": seeds[0]}))
        if len(candidates) == count:
            break
    return Plan(tuple(data), sweep, seeds, tuple(axes), tuple(candidates))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _beside(config: Path, value: Any) -> Any:
    """Paths start from the config's folder."""
    if isinstance(value, list):
        return [_beside(config, each) for each in value]
    return (config.parent / Path(value).expanduser()).resolve() if isinstance(value, str) else value


def _axis(name: str, value: Any) -> list[Any] | Range | None:
    """What a setting varies over, if it does. One that is a list itself takes a list of lists."""
    if isinstance(value, dict) and name != "mistake_costs":
        return _range(name, value)
    if not isinstance(value, list):
        return None
    if isinstance(Settings.model_fields[name].default, tuple):
        has_widths = name.endswith("hidden") and any(isinstance(each, str) for each in value)
        return value if has_widths or any(isinstance(each, list | dict) for each in value) else None
    if not value:
        raise DemurError(f'"{name}" is an empty list; give it a value, or leave it out')
    return value


def _range(name: str, value: dict[str, Any]) -> Range:
    try:
        found = Range(**value)
        if (0 if found.log else -1e15) < found.low < found.high < 1e15:
            return found
    except TypeError:
        pass
    raise DemurError(
        f'"{name}" is no range; write it as {{low = 0.001, high = 0.1, log = true}}, '
        "with low below high, and above 0 if log is true"
    )


def _require_effect(axes: Axes, sweep: SweepSettings) -> None:
    for name in axes:
        if name in ExportStep.model_fields:
            raise DemurError(f'trials export nothing, so "{name}" cannot vary; give it one value')
        if name in DistillStep.model_fields and not sweep.distill:
            raise DemurError(f'"{name}" has no effect without distilling; give it one value')


def _choices(name: str, axis: list[Any] | Range) -> list[Any]:
    if isinstance(axis, Range):
        raise DemurError(f'"{name}" is a range, which a grid cannot cover; add draws = 20')
    return axis


def _grid(axes: Axes) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*(_choices(name, axis) for name, axis in axes.items())):
        yield dict(zip(axes, values, strict=True))


def _drawn(axes: Axes, count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Enough points to find `count` different ones. A larger count starts with the same points."""
    random = np.random.default_rng(seed)
    for _ in range(20 * count):
        yield {
            name: axis.draw(random) if isinstance(axis, Range) else axis[random.integers(len(axis))]
            for name, axis in axes.items()
        }


def _candidate(values: dict[str, Any]) -> Settings:
    """Without what only another kind of teacher reads, so that no work is done twice."""
    whole = validated(Settings, values)
    idle = whole.without_effect()
    needed = {name: values[name] for name in values if name not in idle}
    return validated(Settings, needed | {"teacher": whole.teacher})
