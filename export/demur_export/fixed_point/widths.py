"""Chooses bit widths from the data: the coarsest that keep the model close to float."""

import math
from typing import NamedTuple

import numpy as np

from demur_export.fixed_point.distance import Distance, distance, rms
from demur_export.fixed_point.number_format import NumberFormat, unsupported
from demur_export.fixed_point.rounding import Precision, round_graph
from demur_export.fixed_point.trial_rows import mixed_rows, spaced_rows
from demur_export.job import ExportJob
from demur_runtime import operations as op
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import INPUTS, Graph

_PROMISED_SAME_CLASS = 0.99
# Calibration is stricter, so that the promise holds on new rows too.
_SAME_CLASS = 0.997
_SAME_CLASS_ON_MIXED = 0.995
_PROBABILITY_RMS_ERROR = 0.004
_UNCERTAINTY_R2 = 0.998

_CALIBRATION_ROWS = 8192
_MIXED_ROWS = 4096
_RESOLUTIONS = range(3, 15)  # bits below a value's typical size
_FINEST_FRACTION = 20
_HEADROOM = 2.0  # rows that the guard lets through can go beyond those of training
_LARGEST_INPUT = 1024.0  # one wild column must not widen every port without end


class _Extent(NamedTuple):
    low: float
    high: float
    typical: float


def quantise(job: ExportJob) -> Graph:
    """The job's graph in fixed point, with its threshold set anew."""
    rows = spaced_rows(job.training, _CALIBRATION_ROWS)
    extents = _extents(job.graph, rows)
    exact = job.graph.run(rows)
    # A small table has too few rows near a class boundary to show how often rounding crosses it.
    further = [
        (features, job.graph.run(features), share)
        for features, share in (
            (mixed_rows(rows, _MIXED_ROWS), _SAME_CLASS_ON_MIXED),
            (job.held_out, _PROMISED_SAME_CLASS),
        )
    ]
    for resolution in _RESOLUTIONS:
        fixed = round_graph(job.graph, _precision(job.graph, extents, resolution))
        reached = distance(fixed.run(rows), exact)
        if _is_close(reached) and all(
            distance(fixed.run(features), outputs).same_class >= share
            for features, outputs, share in further
        ):
            return job.with_threshold(fixed)
    raise DemurError(
        f"no bit width keeps this model close to float: the widest gives its class on "
        f"{reached.same_class:.1%} of rows, and its uncertainty with an R² of "
        f"{reached.uncertainty_r2:.3f}; train it again, or export to a float format"
    )


def _is_close(reached: Distance) -> bool:
    return (
        reached.same_class >= _SAME_CLASS
        and reached.probability_rms_error <= _PROBABILITY_RMS_ERROR
        and reached.uncertainty_r2 >= _UNCERTAINTY_R2
    )


def _extents(graph: Graph, rows: Floats) -> dict[str, _Extent]:
    """The range and typical size of each value that gets rounded."""
    for node in graph.nodes:
        if isinstance(node, op.Mean | op.Spread):
            raise unsupported(node)
    nodes = [node for node in graph.nodes if isinstance(node, op.Dense | op.Anchor)]
    inputs, *values = graph.values(rows, INPUTS, *(node.name for node in nodes))
    encoding = graph.encoding
    limits = encoding.inputs(np.stack([encoding.low, encoding.high]))
    limits = limits.clip(-_LARGEST_INPUT, _LARGEST_INPUT)
    extents = {INPUTS: _Extent(limits.min(), max(limits.max(), 1), min(rms(inputs), 1))}
    for node, value in zip(nodes, values, strict=True):
        low, high = _HEADROOM * value.min(), _HEADROOM * value.max()
        if isinstance(node, op.Dense) and node.relu:
            extents[node.name] = _Extent(0, high, rms(value))
        else:
            # Logits and scores are exponents, so their absolute error counts, however large.
            reach = max(-low, high)
            extents[node.name] = _Extent(-reach, reach, min(rms(value), 1))
    return extents


def _precision(graph: Graph, extents: dict[str, _Extent], resolution: int) -> Precision:
    def fraction(typical: float) -> int:
        bits = resolution - round(math.log2(typical)) if typical > 0 else 0
        return min(max(bits, 0), _FINEST_FRACTION)

    return Precision(
        values={
            name: NumberFormat.spanning(low, high, fraction(typical))
            for name, (low, high, typical) in extents.items()
        },
        weights={
            node.name: tuple(fraction(rms(part)) for part in graph.weights_by_source(node))
            for node in graph.nodes
            if isinstance(node, op.Dense)
        },
    )
