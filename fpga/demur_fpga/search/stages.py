"""The two stages of the search: rounding after training, and quantisation-aware training."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur_export.job import ExportJob, UnsuitedError
from demur_export.quantization.pruning import without_idle_units
from demur_export.quantization.rows import afforded, calibration_rows, spaced_rows
from demur_fpga.search.budget import WithinBudget
from demur_fpga.search.finishing import finished, with_rounded_weights
from demur_fpga.search.goals import CloseToFloat, Goal, Trial
from demur_fpga.search.lowering import (
    holds_counts,
    lowered,
    outputs_of,
    with_exact_counts,
    with_shortcuts,
)
from demur_fpga.search.post_training import PostTraining
from demur_fpga.search.roundings import Roundings
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph import NOVELTY, UNCERTAINTY, Graph

# Effort follows from sizes and never from a clock, so that one job always gives one design.
# These were set by trial on MAGIC and Letter, for a few seconds, and a minute more of training.
_ATTEMPTS = (7, 12)  # at rounding, the fewest and the most
_JUDGED_ROWS, _PRUNING_ROWS, _ROUNDING_ROWS = 4096, 2048, 3000
_EPOCHS, _MOST_STEPS, _MOST_ROWS = 70, 90_000, 150_000
_WORK = 2e11  # multiply-adds of all forward passes, which limit the steps of a large model
_LEARNING_RATE = 0.25  # in errors that the float model tolerates
_SMALL_BUDGET = 8000  # LUTs; the noise of training grows with a design, so steps shrink beyond it
_BATCH_SIZE, _SMALLEST_BATCH, _BATCH_MACS = 192, 32, 8e6
_FEWEST_STEPS = 20  # in an epoch

_START_BITS = (6, 8, 10, 13, 16)
_MOST_INPUT_VALUES = 16_000_000
_REAL_SHARE = 0.7  # real rows for each synthetic one, of which some are real too
# On unfamiliar rows it matters most that the design abstains, so its answer counts less there.
_UNFAMILIAR, _UNFAMILIAR_WEIGHT = (0.8, 0.99), 0.1
_SYNTHETIC_WEIGHT, _REAL_WEIGHT = 0.7, 1.4  # with a budget
_PRUNING_SHARE = 0.4  # of the tolerances; the rest is left to rounding
_FURTHEST = 5.0  # times a tolerance; no design that is further off ships


class Search:
    """Both stages start from a plain rounding, at one width that changes almost nothing."""

    def __init__(self, job: ExportJob) -> None:
        exact = lowered(job.graph)
        self._counts = holds_counts(exact, job.training) and holds_counts(exact, job.held_out)
        self._job, self._exact = job, with_exact_counts(exact) if self._counts else exact
        self._fresh = fresh = 2 * afforded(exact, _JUDGED_ROWS)
        self._judged = synthetic, shifted = self._synthetic(0, fresh)
        self._close = CloseToFloat(job, self._exact, synthetic, shifted)
        rows = spaced_rows(job.training, afforded(exact, _PRUNING_ROWS))
        pruned = without_idle_units(self._exact, rows)
        self._graph = pruned if self._close.share_taken(pruned) < _PRUNING_SHARE else self._exact
        near = synthetic[: fresh // 2][~shifted[: fresh // 2]]
        covered = calibration_rows(job), _extreme_rows(job.training), near
        covered_rows = np.concatenate([*covered, spaced_rows(job.held_out, fresh // 2)])
        self._covered = self._graph.encoding.inputs(covered_rows)
        self._roundings = Roundings(self._graph, self._covered, self._counts)
        self._bits, self.plain = self._plain_rounding()

    def close_to_float(self) -> Graph:
        """The smallest design found that is within the tolerances."""
        goal, plain, start = self._close, self.plain, self._roundings.graph(self._bits)
        if plain.worst > _FURTHEST * (10 if start.has_trees else 1):
            raise UnsuitedError(
                f"no bit width keeps this model close to float: the closest is {plain.worst:.0f} "
                "times as far off as allowed; rescale extreme columns, or export to a float format"
            )
        # Trees change leaves at the least change of their inputs, so no design does much better.
        goal.limits = {name: max(1, 1.5 * each) for name, each in plain.ratios.items()}
        goal.price = goal.first_price / plain.luts
        rows, importance = self._telling_rows()
        rounder = PostTraining(self._graph, start, self._roundings, goal, rows, importance)
        best = plain
        for attempt in range(1, _ATTEMPTS[1] + 1):
            trial = goal.judged(finished(rounder.rounded(goal.luts_for_loss())))
            best = trial if trial.worst <= 1 and trial.luts < best.luts else best
            if attempt >= _ATTEMPTS[0] and best is not plain:
                break
            goal.steer(trial, attempt / _ATTEMPTS[1])
        return best.graph

    def within(self, budget: int) -> list[Trial]:
        """Designs that are judged for a budget: the plain one, and one from each epoch."""
        graph, goal = (
            with_shortcuts(self._graph),
            WithinBudget(self._job, self._exact, *self._judged, budget),
        )
        roundings = Roundings(graph, self._covered, self._counts)
        start, trials = roundings.graph(self._bits), [goal.judged(self.plain.graph)]
        goal.price = goal.first_price / self.plain.luts

        def review(trained: Graph | None) -> Mapping[str, float]:
            if trained is not None:
                trials.append(goal.judged(finished(trained)))
                goal.steer(trials[-1], (len(trials) - 1) / _EPOCHS)
            return goal.luts_for_loss()

        steps, batch_size = _schedule(graph)
        count = min(_MOST_ROWS, _MOST_INPUT_VALUES // graph.encoding.size)
        count = min(count, steps * _EPOCHS * batch_size // 4)
        rows, shifted = self._rows(count)
        wanted = goal.wanted(rows)
        importance = self._importance(goal, wanted, shifted, real=count)
        # Each row is drawn as often as it is likely to move the weights, which quiets the steps.
        chances = _chances(importance[UNCERTAINTY] * np.linalg.norm(wanted[UNCERTAINTY], axis=1))
        drawn = np.searchsorted(chances.cumsum(), np.arange(0.5, len(rows) - 1))
        targets = {
            name: (values[drawn], (weights / chances)[drawn])
            for name, (values, weights) in goal.targets(rows, wanted, importance).items()
        }
        tolerated = 2.0**-self._bits / np.clip(self.plain.worst, 0.01, 1) ** 0.5
        self._job.tune(
            replace(start, threshold=goal.threshold),
            start.encoding.inputs(rows[drawn]),
            targets,
            review,
            learned=roundings.learned,
            score_scale=goal.score_scale,
            epochs=_EPOCHS,
            steps=steps,
            batch_size=batch_size,
            learning_rate=_LEARNING_RATE * tolerated * min(_SMALL_BUDGET / budget, 1) ** 0.75,
        )
        return trials

    def _plain_rounding(self) -> tuple[int, Trial]:
        """The fewest bits that are well within the tolerances, or else the closest."""
        tried: list[tuple[int, Trial]] = []
        for bits in _START_BITS:
            rounded = with_rounded_weights(self._roundings.graph(bits), bits + 3)
            tried.append((bits, trial := self._close.judged(finished(rounded))))
            if trial.worst < 0.5 or (len(tried) > 1 and trial.worst > 0.8 * tried[-2][1].worst):
                break
        return min(tried, key=lambda each: each[1].worst)

    def _synthetic(self, skipped: int, count: int) -> tuple[Floats, Flags]:
        rows, shifted = self._job.synthetic(skipped + count)
        return (np.round(rows) if self._counts else rows)[skipped:], shifted[skipped:]

    def _rows(self, count: int) -> tuple[Floats, Flags]:
        """So many synthetic rows that are not judged, then real ones; and which are shifted."""
        synthetic, shifted = self._synthetic(self._fresh, count)
        real = spaced_rows(self._job.training, int(_REAL_SHARE * count))
        real = np.tile(real, (min(max(int(_REAL_SHARE * count) // len(real), 1), 64), 1))
        return np.concatenate([synthetic, real]), np.pad(shifted, (0, len(real)))

    def _telling_rows(self) -> tuple[Floats, dict[str, Floats]]:
        """An importance sample: most of the error of rounding lies on the few uncertain rows."""
        count = afforded(self._graph, 4 * _ROUNDING_ROWS) // 4
        rows, shifted = self._rows(3 * count)
        wanted = self._close.wanted(rows)
        importance = self._importance(self._close, wanted, shifted)
        chances = _chances(importance[UNCERTAINTY] * np.square(wanted[UNCERTAINTY]).sum(axis=1))
        chances = np.minimum(chances * count / len(rows), 1)
        kept = np.random.default_rng(0).random(len(rows)) < chances
        shares = kept.mean() / chances[kept]
        return rows[kept], {name: each[kept] * shares for name, each in importance.items()}

    def _importance(
        self, goal: Goal, wanted: Mapping[str, Floats], shifted: Flags, real: int | None = None
    ) -> dict[str, Floats]:
        """How much each row counts for each output. The rows from `real` on are real ones."""
        novelty = np.maximum(wanted[NOVELTY][:, 0] if NOVELTY in wanted else 0, shifted)
        near = np.interp(novelty, _UNFAMILIAR, (1, _UNFAMILIAR_WEIGHT))
        if real:  # fidelity is measured on all real rows, and the unfamiliar ones decide it
            near[:real], near[real:] = near[:real] * _SYNTHETIC_WEIGHT, _REAL_WEIGHT
        if self._exact.quantity:  # its errors are unbounded, so far rows would drown the others
            usual = np.quantile(goal.exact[UNCERTAINTY], 0.999)
            near /= np.maximum(wanted[UNCERTAINTY][:, 0] / usual, 1) ** 2
        answers = self._exact.answer_values
        return {name: near if name in answers else np.ones(len(near)) for name in wanted}


def _chances(sizes: Floats) -> Floats:
    """With a mean of 1: half go by size, and half to all rows alike."""
    sizes = sizes.astype(np.float64) + 1e-12
    return np.asarray((sizes / sizes.mean() + 1) / 2)


def _schedule(graph: Graph) -> tuple[int, int]:
    """The steps in an epoch, and the rows in a batch. A network of few weights needs few steps."""
    work = graph.macs_for(*outputs_of(graph)) + 10 * graph.values_in_a_row
    batch_size = int(np.clip(_BATCH_MACS / work, _SMALLEST_BATCH, _BATCH_SIZE))
    steps = min(_MOST_STEPS * min(work / 2500, 1), _WORK / work / batch_size)
    return max(int(steps / _EPOCHS), _FEWEST_STEPS), batch_size


def _extreme_rows(features: Floats) -> Floats:
    """For some 256 features, the rows with the least and the greatest, which a sample may miss."""
    some = np.ma.masked_invalid(features[:, :: features.shape[1] // 256 + 1])
    return features.take(np.union1d(some.argmin(axis=0), some.argmax(axis=0)), axis=0)
