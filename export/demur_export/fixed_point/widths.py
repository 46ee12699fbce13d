"""The search for the cheapest fixed-point model that stays close to the float one."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import threadpool_limits

from demur_export.fixed_point.distance import distance
from demur_export.fixed_point.lessons import Lessons, Strain
from demur_export.fixed_point.ports import require_decisions_on_logits
from demur_export.fixed_point.precision import LARGEST_INPUT, LONG, SHORT, Precision
from demur_export.fixed_point.trial_rows import lesson_rows, spaced_rows
from demur_export.fixed_point.tuning import prune
from demur_export.fixed_point.units import (
    holds_counts,
    with_equal_peaks,
    with_exact_counts,
    without_idle_units,
)
from demur_export.job import ExportJob, Outline, UnsuitedError
from demur_runtime.arrays import Floats
from demur_runtime.graph import PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op

_PROMISED_SAME_CLASS = 0.99
_MADE_UP_LENIENCE = 2.5  # made-up rows lie further from the data, and nearer to class boundaries
_TELLING_ROWS = 2000  # with fewer held-out rows, made-up ones have more say
_LARGE_MODEL_CAUTION = 2
_PRUNING_SHARE = 0.35  # of the allowed error; settling afterwards wins some back for rounding
_STUDENT_DEARNESS = 3.0  # uncertainty should add little logic to a classifier
_ATTEMPTS, _TUNED_ATTEMPTS = 6, 4
_TUNING_PART = 15  # of the steps of pruning, after each layer is rounded

# Effort follows from sizes and never from a clock, so that one job always gives one graph.
_MOST_STEPS = 6000
_FEWEST_STEPS = 400
_WEIGHT_STEPS = 90_000_000  # weights times steps
_WEIGHT_ROWS = 50_000_000  # weights times rows of the sample
_MOST_INPUT_VALUES = 16_000_000
_FURTHEST_ROWS = 256

_quantised: WeakKeyDictionary[ExportJob, Graph] = WeakKeyDictionary()


def quantise(job: ExportJob) -> Graph:
    """The job's graph in fixed point, with its threshold set anew. Formats share one search."""
    if job not in _quantised:
        require_decisions_on_logits(Outline.of(job.graph))
        with threadpool_limits(1):
            _quantised[job] = job.with_rounded_threshold(_Search(job).cheapest())
    return _quantised[job]


class _Search:
    def __init__(self, job: ExportJob) -> None:
        graph = _in_float32(job.graph)
        counts = holds_counts(graph, job.training) and holds_counts(graph, job.held_out)
        self._graph = graph = with_exact_counts(graph) if counts else graph
        work = sum(graph.macs) + sum(
            50 * len(node.roots) * node.depth for node in graph.nodes if isinstance(node, op.Trees)
        )
        self._steps = min(
            _MOST_STEPS, _WEIGHT_STEPS // work, work * 2, 200 + len(job.training) // 2
        )
        # No gradient passes through trees, and members should stay the networks that were drawn.
        if any(isinstance(node, op.Trees | op.Spread) for node in graph.nodes):
            self._steps = 0
        size = min(max(_WEIGHT_ROWS // work, 1024), 4096)
        count = max(min(8 * self._steps, _MOST_INPUT_VALUES // graph.encoding.width), 4 * size)
        rows, weight = lesson_rows(job.training, graph.encoding, count + size)
        rows = np.round(rows) if counts else rows
        self._lessons = Lessons.of(graph, rows[size:], weight[size:])
        self._sample = self._lessons[:size]
        self._made_up = Lessons.of(graph, rows[: size // 2][weight[: size // 2] == 1])
        self._held_out_rows = spaced_rows(job.held_out, min(4 * size, 4096))
        self._held_out = Lessons.of(graph, self._held_out_rows)
        near = self._lessons.inputs[self._lessons.weight[:, 0] >= 1][: 4 * size]
        rare = (_furthest_inputs(graph, each) for each in (job.training, job.held_out))
        self._covered = np.concatenate([near, self._held_out.inputs, *rare])
        if (largest := np.abs(self._covered).max()) > LARGEST_INPUT:
            raise UnsuitedError(
                f"an input reaches {largest:.3g}, which is too much for any bit width; scale the "
                "columns, as --scaling standard does, or export to a float format"
            )
        classifier = graph.nodes_for(PROBABILITY)
        self._dearness = {
            node.name: 1.0 if node in classifier else _STUDENT_DEARNESS
            for node in graph.nodes_for(PROBABILITY, UNCERTAINTY)
            if isinstance(node, op.Dense)
        }

    def cheapest(self) -> Graph:
        whole = with_equal_peaks(self._graph, self._covered)
        if self._steps >= _FEWEST_STEPS:
            pruned = prune(whole, self._lessons, self._dearness, self._pruning_strain, self._steps)
            pruned = with_equal_peaks(without_idle_units(pruned), self._covered)
            if fixed := self._rounded(pruned, self._steps // _TUNING_PART):
                return fixed
        return self._rounded(whole, steps=0) or self._finest(whole)

    def _rounded(self, graph: Graph, steps: int) -> Graph | None:
        """The graph at the highest price of logic found that stays within the tolerances."""
        before = self._strain(graph.nodes)
        if (spent := max(before)) > 0.95:
            return None
        # The output that has more room left counts for less.
        lean = min(max((before.classes + 0.02) / (before.uncertainty + 0.02), 0.1), 10)
        lessons = replace(self._lessons, class_allowance=self._lessons.class_allowance / lean)
        sample = lessons[: len(self._sample)]
        precision = Precision(graph, lessons, sample, self._covered, self._dearness)
        weights = sum(
            np.count_nonzero(node.weights) * self._dearness.get(node.name, 0)
            for node in graph.nodes
            if isinstance(node, op.Dense)
        )
        # Short values are quickest in C, but a column with rare huge values needs long ones.
        floor = max(self._strain(precision.with_finest_values(SHORT).nodes))
        most_bits = SHORT if floor < (1 + spent) / 2 else LONG
        # The loss that rounding adds is roughly the price times the logic.
        price, best = 0.4 * (1 - spent) / (weights + 100), None
        for _ in range(_TUNED_ATTEMPTS if steps else _ATTEMPTS):
            fixed = precision.fixed(price, steps, most_bits)
            strain = max(self._strain(fixed.nodes))
            passed = strain <= 1 and self._keeps_classes(fixed)
            room = 0.96 * (1 - spent) / max(strain - spent, 1e-3)
            if passed:
                best = fixed
            if best and (not passed or room < 1.1):
                break
            price *= min(room, 4) if passed else min(max(room, 0.02), 0.6)
        return best

    def _finest(self, graph: Graph) -> Graph:
        """For a model that is nearly undecided, or whose inputs differ widely in size."""
        precision = Precision(graph, self._lessons, self._sample, self._covered, self._dearness)
        fixed = precision.fixed(price=0)
        if max(self._strain(fixed.nodes)) > 2:
            fixed = precision.fixed(price=0, most_bits=LONG)
        reached = distance(fixed.run(self._held_out_rows), self._graph.run(self._held_out_rows))
        if max(reached.probability_rms_error, reached.uncertainty_rms_error) > 0.02:
            raise UnsuitedError(
                f"no bit width keeps this model close to float: the widest gives its class on "
                f"{reached.same_class:.1%} of rows, and its uncertainty with an R² of "
                f"{reached.uncertainty_r2:.3f}; rescale extreme columns, or export as float"
            )
        return fixed

    def _strain(self, nodes: Sequence[op.Operation]) -> Strain:
        real, made_up = self._held_out.strain(nodes), self._made_up.strain(nodes)
        lenience = 1 + (_MADE_UP_LENIENCE - 1) * min(len(self._held_out) / _TELLING_ROWS, 1)
        classes, uncertainty = np.maximum(real, np.divide(made_up, lenience)).tolist()
        # A large model is tuned briefly and on few rows, so its errors on new rows run higher.
        caution = _LARGE_MODEL_CAUTION if len(self._sample) < _TELLING_ROWS else 1
        return Strain(classes, caution * uncertainty)

    def _pruning_strain(self, nodes: Sequence[op.Operation]) -> Strain:
        return Strain(*(each / _PRUNING_SHARE for each in self._strain(nodes)))

    def _keeps_classes(self, fixed: Graph) -> bool:
        chosen = fixed.choose(fixed.run(self._held_out_rows).probability)
        same = np.mean(chosen == self._graph.choose(self._held_out.probability))
        return bool(same >= _PROMISED_SAME_CLASS)


def _furthest_inputs(graph: Graph, features: Floats) -> Floats:
    """Rows that a sample would miss, though much of a model's uncertainty lies on them."""
    inputs = graph.encoding.inputs(
        spaced_rows(features, _MOST_INPUT_VALUES // graph.encoding.width)
    )
    return inputs[np.argsort(np.linalg.norm(inputs, axis=1), kind="stable")[-_FURTHEST_ROWS:]]


def _in_float32(graph: Graph) -> Graph:
    nodes = (
        replace(node, weights=node.weights.astype(np.float32), bias=node.bias.astype(np.float32))
        if isinstance(node, op.Dense)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))
