"""The search for a fixed-point model in little logic, with and without a budget of LUTs.

A fixed-point graph has its constants on binary grids and a `Round` wherever bits are dropped.
Its float64 reference makes no other error, so it defines each bit that a design must compute.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import threadpool_limits

from demur_export.job import ExportJob, Outline, UnsuitedError
from demur_export.quantization import require_decisions_on_logits
from demur_fpga.search.finishing import without_unused_units
from demur_fpga.search.goals import Trial
from demur_fpga.search.lowering import require_operations
from demur_fpga.search.stages import Search
from demur_fpga.settings import FpgaSettings
from demur_runtime.errors import DemurError
from demur_runtime.graph import UNCERTAINTY, Graph

_MOST_MACS = 2_000_000  # a larger model would take the search and the simulation many minutes
_SAFE = 0.9  # of the allowed error; on a few thousand new rows, a fidelity differs by about 0.01
# A refusal suggests a fidelity this far below the one reached, since a search that aims lower also
# spends less logic on it.
_MARGIN = 0.02
_FURTHER_SEARCHES = 2  # for a budget that can be met
# On MAGIC, the LUTs that a design needs go as its squared error to about the power of -1.2.
_LUTS_FOR_ERROR, _GROWTH = 1.2, (1.15, 5.0)


class Found(NamedTuple):
    graph: Graph  # with the abstention rule's threshold set anew
    curve: list[dict[str, float]]  # with a budget: the best accuracy that each size reached


_found: WeakKeyDictionary[ExportJob, Found] = WeakKeyDictionary()


def require_fixed_point_form(outline: Outline) -> None:
    require_decisions_on_logits(outline)
    require_operations(outline.nodes)
    if outline.macs > _MOST_MACS:
        raise UnsuitedError(
            f"the model takes {outline.macs:,} multiply-adds a row, and the limit for an FPGA "
            f"design is {_MOST_MACS:,}; choose a smaller network, or another format"
        )


def search(job: ExportJob) -> Found:
    """The job's model in fixed point. Formats share one search."""
    if job not in _found:
        require_fixed_point_form(Outline.of(job.graph))
        settings = FpgaSettings.among(job.settings)
        with threadpool_limits(1):
            stages = Search(job)
            if settings.max_luts:
                graph, curve = _within(stages, settings.max_luts, settings.min_fidelity)
            else:
                graph, curve = stages.close_to_float(), []
        _found[job] = Found(job.with_rounded_threshold(without_unused_units(graph)), curve)
    return _found[job]


def _within(stages: Search, budget: int, fidelity: float) -> Found:
    trials = stages.within(budget)
    if not (fitting := _fitting(trials, budget)):
        raise _refusal(stages, budget, fidelity, trials)
    best = max(fitting, key=lambda trial: (trial.ratios[UNCERTAINTY] <= _SAFE, trial.accuracy))
    return Found(best.graph, _curve(trials))


def _passing(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.worst <= 1]


def _fitting(trials: list[Trial], budget: int) -> list[Trial]:
    return [trial for trial in _passing(trials) if round(trial.luts) <= budget]


def _refusal(stages: Search, budget: int, fidelity: float, trials: list[Trial]) -> DemurError:
    """It names a budget whose search was run and passed, where a few tries find one."""
    needs = f"a fidelity of {fidelity:g}, every class and the abstentions on unfamiliar rows"
    reached = max((trial.fidelity for trial in trials if trial.luts <= budget), default=0)
    lower = math.floor(100 * reached - 100 * _MARGIN) / 100
    other = f"--min-fidelity {lower:g}, or " if lower > 0 and reached < fidelity else ""
    if not _passing(trials):
        return DemurError(
            f"no design that was tried keeps {needs} all at once. The best fidelity alone was "
            f"{max(trial.fidelity for trial in trials):.3f}; distill with a larger "
            "--student-budget, lower --min-fidelity, or leave out --max-luts"
        )
    least, tried = min(trial.luts for trial in _passing(trials)), budget
    for _ in range(_FURTHER_SEARCHES):
        last = min(trials[-5:], key=lambda trial: trial.worst)
        growth = np.clip(_GROWTH[0] * last.worst**_LUTS_FOR_ERROR, *_GROWTH)
        tried = _two_digits(min(max(last.luts, tried, least / 20) * growth, least))
        if _fitting(trials := stages.within(tried), tried):
            break
        least = min([least, *(trial.luts for trial in _passing(trials))])
    else:
        tried = _two_digits(max(least, tried * _GROWTH[0]))
    return DemurError(
        f"no design within {budget:,} LUTs keeps {needs}; pass --max-luts {tried} or more, or "
        f"{other}build again with this budget and no --hidden, since a narrower teacher takes less "
        "logic to follow"
    )


def _two_digits(luts: float) -> int:
    unit = 10 ** max(len(str(int(luts))) - 2, 0)
    return int(np.ceil(luts / unit) * unit)


def _curve(trials: list[Trial]) -> list[dict[str, float]]:
    """The designs that no smaller one matches in both accuracy and fidelity."""
    kept: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: trial.luts):
        if not any(k.accuracy >= trial.accuracy and k.fidelity >= trial.fidelity for k in kept):
            kept.append(trial)
    return [{"luts": round(t.luts), "accuracy": t.accuracy, "fidelity": t.fidelity} for t in kept]
