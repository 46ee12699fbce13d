"""The search for a fixed-point model in little logic, with and without a budget of LUTs.

A fixed-point graph has fixed-point constants, and a `Round` wherever bits are dropped.
Its float64 reference makes no other error, so it defines each bit that a design must compute.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import threadpool_limits

from demur_export.job import ExportJob, Outline, UnsuitedError
from demur_export.quantization import require_decisions_on_logits
from demur_export.quantization.rows import afforded, calibration_rows, spaced_rows
from demur_fpga.search.finishing import finished, with_rounded_weights, without_idle_units
from demur_fpga.search.goals import (
    LEAST_FIDELITY,
    USUAL_PRICE,
    CloseToFloat,
    Goal,
    Trial,
    WithinBudget,
)
from demur_fpga.search.lowering import (
    holds_counts,
    lowered,
    outputs_of,
    require_operations,
    with_exact_counts,
    with_shortcuts,
)
from demur_fpga.search.roundings import Roundings
from demur_fpga.settings import FpgaSettings
from demur_runtime.arrays import Flags, Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op


class Effort(NamedTuple):
    """It follows from sizes and never from a clock, so that one job always gives one design."""

    epochs: int
    most_steps: int
    work: float  # multiply-adds of all forward passes, which limit the steps of a large model
    learning_rate: float  # in errors that the float model tolerates
    most_rows: int


# Set by trial on MAGIC and Letter, for about 10 s without a budget and 100 s with one.
_QUICK = Effort(30, 9000, 2.2e10, 0.08, 60_000)
_THOROUGH = Effort(80, 96_000, 2.5e11, 0.25, 120_000)

_MOST_MACS = 2_000_000  # a larger model would take the search and the simulation many minutes
_START_BITS = (6, 8, 10, 13, 16)
_BATCH_SIZE, _SMALLEST_BATCH, _BATCH_MACS = 192, 32, 8e6
_FEWEST_STEPS = 20  # in an epoch
_MOST_INPUT_VALUES = 16_000_000
_REAL_SHARE = 0.7  # real rows for each synthetic one, of which some are real too
_SHIFTED_WEIGHT = 0.1  # on shifted rows it matters most that the design abstains
_LABEL_MEMBERS, _LABEL_BLOCK = 64, 2048  # each block draws its own members
_STUDENT_COST_WEIGHT = 1.4  # without a budget, uncertainty should add little to a classifier
_SMALL_BUDGET = 8000  # LUTs; larger designs are trained in smaller steps
_MARGIN = 1.05  # another budget makes another search, which may end a little larger
_FURTHEST = 5.0  # times a tolerance; no design that is further off ships


class Found(NamedTuple):
    graph: Graph  # with the abstention rule's threshold set anew
    curve: list[dict[str, float]]  # with a budget: the best accuracy that each size reached


_found: WeakKeyDictionary[ExportJob, Found] = WeakKeyDictionary()


def require_fixed_point_form(outline: Outline, settings: FpgaSettings) -> None:
    if outline.is_regression and settings.max_luts:
        raise DemurError("--max-luts trains classifiers only; for a regression, pass --max-luts 0")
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
        settings = FpgaSettings.among(job.settings)
        require_fixed_point_form(Outline.of(job.graph), settings)
        budget = settings.max_luts or None
        with threadpool_limits(1):
            trials = _Search(job, budget).trials()
        best = _smallest(trials) if budget is None else _most_accurate(trials, budget)
        graph = job.with_rounded_threshold(without_idle_units(best.graph))
        _found[job] = Found(graph, [] if budget is None else _curve(trials))
    return _found[job]


class _Search:
    def __init__(self, job: ExportJob, budget: int | None) -> None:
        graph = lowered(job.graph)
        graph = with_shortcuts(graph) if budget else graph
        counts = holds_counts(graph, job.training) and holds_counts(graph, job.held_out)
        self._graph = graph = with_exact_counts(graph) if counts else graph
        self._job, self._budget = job, budget
        self._effort = effort = _QUICK if budget is None else _THOROUGH
        work = graph.macs_for(*outputs_of(graph)) + 10 * graph.values_in_a_row
        self._batch_size = int(np.clip(_BATCH_MACS / work, _SMALLEST_BATCH, _BATCH_SIZE))
        # A network of few weights needs few steps.
        steps = min(effort.most_steps * min(work / 4000, 1), effort.work / work / self._batch_size)
        self._steps = max(int(steps / effort.epochs), _FEWEST_STEPS)
        count = min(effort.most_rows, _MOST_INPUT_VALUES // graph.encoding.size)
        count = min(count, self._steps * effort.epochs * self._batch_size // 4)
        fresh = 2 * afforded(graph, 4096)
        synthetic, shifted = job.synthetic(fresh + count)
        synthetic = np.round(synthetic) if counts else synthetic
        real = spaced_rows(job.training, int(_REAL_SHARE * count))
        real = np.tile(real, (min(max(int(_REAL_SHARE * count) // len(real), 1), 64), 1))
        self._rows = np.concatenate([synthetic[fresh:], real])
        self._shifted: Flags = np.pad(shifted[fresh:], (0, len(real)))

        judged = job, graph, synthetic[:fresh], shifted[:fresh]
        self._close = CloseToFloat(*judged)
        self._goal: Goal = self._close if budget is None else WithinBudget(*judged, budget)
        near = synthetic[: fresh // 2][~shifted[: fresh // 2]]
        held_out = spaced_rows(job.held_out, fresh // 2)
        covered = np.concatenate(
            [calibration_rows(job), _extreme_rows(job.training), held_out, near]
        )
        self._roundings = Roundings(graph, graph.encoding.inputs(covered), counts)

    def trials(self) -> list[Trial]:
        """A plainly rounded design, then one from each epoch of training."""
        start, plain, tolerated = self._plain()
        goal, effort = self._goal, self._effort
        trials = [plain if goal is self._close else goal.judged(plain.graph)]
        # The noise of training grows with the number of weights that a design keeps.
        tolerated *= min(_SMALL_BUDGET / (self._budget or 1), 1) ** 0.75
        goal.price = USUAL_PRICE / plain.luts

        def review(graph: Graph | None) -> tuple[Mapping[str, float], float]:
            if graph is not None:
                trials.append(goal.judged(finished(graph)))
                goal.steer(trials[-1], (len(trials) - 1) / effort.epochs)
            weights = {name: goal.weights[name] / goal.allowances[name] for name in goal.outputs}
            return weights, goal.price

        learned = {}
        for node in (each for each in start.nodes if isinstance(each, op.Round)):
            learned[node.name, "fraction"] = flags = self._roundings.learned[node.name]
            # Only under a budget may values saturate. Flags and tables have no range to learn.
            learned[node.name, "integer"] = (flags | np.less(node.low, 0)) & bool(self._budget)
        classifier = start.nodes_for(LOGITS)
        student = [node.name for node in start.nodes if node not in classifier]
        self._job.tune(
            replace(start, threshold=goal.threshold),
            start.encoding.inputs(self._rows),
            self._targets(),
            review,
            learned=learned,
            cost_weights={} if self._budget else dict.fromkeys(student, _STUDENT_COST_WEIGHT),
            score_scale=goal.score_scale,
            epochs=effort.epochs,
            steps=self._steps,
            batch_size=self._batch_size,
            learning_rate=effort.learning_rate * tolerated,
        )
        if self._budget and not _fitting(trials, self._budget):
            # So no budget is refused that the design without one would meet.
            trials.append(goal.judged(_smallest(_Search(self._job, None).trials()).graph))
        return trials

    def _plain(self) -> tuple[Graph, Trial, float]:
        """The coarsest plain rounding that is well within the tolerances, or else the closest.

        Also the error that the model just tolerates in a value, as a share of its usual size.
        """
        tried = []
        has_steps = any(isinstance(node, op.Trees) for node in self._graph.nodes)
        for bits in _START_BITS:
            start = self._roundings.graph(bits)
            trial = self._close.judged(finished(with_rounded_weights(start, bits + 3)))
            tried.append((max(trial.ratios.values()), start, trial, bits))
            if tried[-1][0] < 0.5 or (len(tried) > 1 and tried[-1][0] > 0.8 * tried[-2][0]):
                break
        worst, start, trial, bits = min(tried, key=lambda each: each[0])
        if worst > _FURTHEST * (10 if has_steps else 1) and self._budget is None:
            raise UnsuitedError(
                f"no bit width keeps this model close to float: the closest is {worst:.0f} times "
                "as far off as allowed; rescale extreme columns, or export to a float format"
            )
        # Trees change leaves at the least change of their inputs, so no design does much better.
        self._close.limits = {name: max(1, 1.5 * each) for name, each in trial.ratios.items()}
        tolerated = 2.0**-bits / np.clip(worst, 0.01, 1) ** 0.5
        return start, self._close.judged(trial.graph), float(tolerated)

    def _targets(self) -> dict[str, tuple[Floats, Floats]]:
        """For each output, what is wanted on each row, and how much that row counts."""
        wanted = self._goal.values(self._graph, self._rows)
        if self._budget is not None:
            blocks = np.array_split(self._rows, len(self._rows) // _LABEL_BLOCK + 1)
            drawn = [self._job.teacher(x, _LABEL_MEMBERS, 1 + i) for i, x in enumerate(blocks)]
            wanted[PROBABILITY], wanted[UNCERTAINTY] = map(np.concatenate, zip(*drawn, strict=True))
        near, alike = np.where(self._shifted, _SHIFTED_WEIGHT, 1.0), np.ones(len(self._rows))
        if self._graph.quantity:  # its errors are unbounded, so far rows would drown the others
            usual = np.quantile(self._goal.exact[UNCERTAINTY], 0.999)
            near /= np.maximum(wanted[UNCERTAINTY][:, 0] / usual, 1) ** 2
        return {
            name: (each, alike if name == ABSTENTION_SCORE else near)
            for name, each in wanted.items()
        }


def _extreme_rows(features: Floats) -> Floats:
    """For some 256 features, the rows with the least and the greatest, which a sample may miss."""
    some = np.ma.masked_invalid(features[:, :: features.shape[1] // 256 + 1])
    return features.take(np.union1d(some.argmin(axis=0), some.argmax(axis=0)), axis=0)


def _passing(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if max(trial.ratios.values()) <= 1]


def _fitting(trials: list[Trial], budget: int) -> list[Trial]:
    return [trial for trial in _passing(trials) if round(trial.luts) <= budget]


def _smallest(trials: list[Trial]) -> Trial:
    return min(_passing(trials), key=lambda trial: trial.luts)


def _most_accurate(trials: list[Trial], budget: int) -> Trial:
    if fitting := _fitting(trials, budget):
        return max(fitting, key=lambda trial: (trial.accuracy, trial.fidelity))
    needs = f"a fidelity of {LEAST_FIDELITY}, every class and the abstentions on unfamiliar rows"
    if _passing(trials):
        least = round(_smallest(trials).luts)
        raise DemurError(
            f"no design within {budget:,} LUTs keeps {needs}; the smallest found that does takes "
            f"{least:,}, so pass --max-luts {round(least * _MARGIN)} or more"
        )
    raise DemurError(
        f"no design of any size keeps {needs}: the best fidelity found is "
        f"{max(trial.fidelity for trial in trials):.3f}; distill with a larger --student-budget, "
        "or leave out --max-luts"
    )


def _curve(trials: list[Trial]) -> list[dict[str, float]]:
    """The designs that no smaller one matches in both accuracy and fidelity."""
    kept: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: trial.luts):
        if not any(k.accuracy >= trial.accuracy and k.fidelity >= trial.fidelity for k in kept):
            kept.append(trial)
    return [{"luts": round(t.luts), "accuracy": t.accuracy, "fidelity": t.fidelity} for t in kept]
