"""The rows of features on which integer and fixed-point formats are calibrated and checked."""

import math

import numpy as np

from demur_export.job import ExportJob
from demur_export.reference_rows import edge_rows, range_rows, shifted_rows
from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, UNCERTAINTY, Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Layer

FEWEST_ROWS = 2000  # a share of 1% means little on fewer

_CALIBRATION_ROWS = 8192
_SCREENED_ROWS = 40_000
_JUDGED_ROWS = 5000
_MOST_VALUES = 1 << 24  # of all operations on all rows, which calibration holds in float64
_LEAST_AFFORDED, _FEWEST_EXTREME = 128, 64


def spaced_rows(rows: Floats, count: int) -> Floats:
    """At most `count` rows, evenly spaced, since a table may be sorted."""
    return rows.take(np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int), axis=0)


def afforded(graph: Graph, count: int) -> int:
    """So many rows, or fewer for a graph with large values."""
    return min(count, max(_MOST_VALUES // graph.values_in_a_row, _LEAST_AFFORDED))


def calibration_rows(job: ExportJob) -> Floats:
    """Training rows, with the extreme and the most uncertain ones that a sample would miss."""
    graph, training = job.graph, job.training
    count = afforded(graph, _CALIBRATION_ROWS)
    rows, lacking = spaced_rows(training, count), min(count, FEWEST_ROWS) - len(training)
    if lacking > 0:  # too few to show each unit's range, or to refit a layer
        synthetic, shifted = job.synthetic(lacking)
        rows = np.concatenate([rows, synthetic[~shifted]])
    least = FEWEST_ROWS // 2 if graph.quantizations else FEWEST_ROWS  # only heads are left to fit
    screened = spaced_rows(training, max(count * _SCREENED_ROWS // _CALIBRATION_ROWS, least))
    blocks = np.array_split(screened, math.ceil(len(screened) / count))
    *peaks, uncertainty = map(np.concatenate, zip(*(_peaks(graph, x) for x in blocks), strict=True))
    # How near a row comes to the largest value of any channel that is not faint.
    tops = [each.max(axis=0) for each in peaks]
    nearness = [
        x / np.maximum(top, top.mean() / 2 + 1e-30) for x, top in zip(peaks, tops, strict=True)
    ]
    scores = np.concatenate(nearness, axis=1).max(axis=1), uncertainty.max(axis=1)
    extreme, uncertain = (np.argsort(-each, kind="stable") for each in scores)
    extra = np.union1d(extreme[: max(len(rows) // 8, _FEWEST_EXTREME)], uncertain[: len(rows) // 8])
    return np.concatenate([rows, screened[extra]])


def _peaks(graph: Graph, features: Floats) -> list[Floats]:
    """As rows × channels, the largest sizes of the inputs, each ReLU layer and the uncertainty."""
    layers = [node.name for node in graph.nodes if isinstance(node, Layer) and node.relu]
    names = [INPUTS, *(name for name in layers if name not in graph.quantizations), UNCERTAINTY]
    peaks = []
    for name, value in zip(names, graph.values(features, *names), strict=True):
        sizes = np.abs(value.swapaxes(0, 1) if name in graph.members else value)
        peaks.append(sizes.max(axis=tuple(range(1, sizes.ndim - 1))).astype(np.float32))
    return peaks


def judged_rows(job: ExportJob) -> Floats:
    """Held-out rows, and training rows where those are too few."""
    count = max(afforded(job.graph, _JUDGED_ROWS), FEWEST_ROWS // 2)
    rows = spaced_rows(job.held_out, count)
    lacking = max(min(count, FEWEST_ROWS) - len(rows), 0)
    return np.concatenate([rows, spaced_rows(job.training, lacking)])


def unusual_rows(job: ExportJob, count: int) -> Floats:
    """Rows that the guard lets pass: half are shifted held-out rows, and half lie anywhere."""
    encoding, half = job.graph.encoding, math.ceil(afforded(job.graph, count) / 2)
    shifted = shifted_rows(encoding, spaced_rows(job.held_out, half))
    return np.concatenate([shifted, range_rows(encoding, half)])


def far_rows(rows: Floats, encoding: Encoding, times: float = 10) -> Floats:
    """The rows with each number so many times as far from its column's centre."""
    center = encoding.usual_row
    with np.errstate(over="ignore"):
        far = center + np.float32(times) * (rows - center)
    return np.asarray(np.where(np.resize(encoding.categories, encoding.size) > 0, rows, far))


def trial_rows(job: ExportJob, count: int) -> Floats:
    """Up to `count` held-out rows, half as many unusual ones, far ones and edge cases."""
    encoding, count = job.graph.encoding, afforded(job.graph, count)
    far = far_rows(spaced_rows(job.held_out, max(count // 8, 1)), encoding)
    ordinary, unusual = spaced_rows(job.held_out, count), unusual_rows(job, count // 2)
    return np.concatenate([ordinary, unusual, far, edge_rows(encoding)])
