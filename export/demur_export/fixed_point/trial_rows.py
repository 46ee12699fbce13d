"""The rows on which fixed-point formats are calibrated and checked."""

import numpy as np

from demur_export.job import ExportJob
from demur_export.reference_rows import edge_rows
from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding

_GIVEN_SHARE = 0.5
_REPEATS = 3
_SHIFTED_SHARE = 0.15
_SHIFTED_WEIGHT = 0.1


def spaced_rows(rows: Floats, count: int) -> Floats:
    """At most `count` rows, evenly spaced, since a table may be sorted."""
    return rows.take(np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int), axis=0)


def lesson_rows(rows: Floats, encoding: Encoding, count: int) -> tuple[Floats, Floats]:
    """Given rows, mixtures of two and shifted rows in no order, and how much each counts."""
    random = np.random.default_rng(0)
    first, second = random.choice(rows, size=(2, count))
    kind = random.random((count, 1))
    # A small table would be learned by heart, so more of its rows are mixed.
    is_mixed = kind > min(_GIVEN_SHARE, _REPEATS * len(rows) / count)
    is_shifted = kind > 1 - _SHIFTED_SHARE
    swapped = random.random(first.shape) < is_mixed * random.uniform(0, 0.3, (count, 1))
    noise = random.standard_normal(first.shape) * random.uniform(0, 1, (count, 1))
    noise = np.where(is_shifted, 1.5, 0.1 * is_mixed) * noise * (encoding.categories == 0)
    spread = np.nan_to_num(np.ma.masked_invalid(spaced_rows(rows, 4096)).std(axis=0).filled(0))
    with np.errstate(over="ignore"):
        lessons = (np.where(swapped, second, first) + noise * spread).astype(np.float32)
    return lessons, np.where(is_shifted[:, 0], _SHIFTED_WEIGHT, 1.0)


def far_rows(rows: Floats, encoding: Encoding) -> Floats:
    """The rows with each number 10 times as far from its column's centre."""
    with np.errstate(over="ignore"):
        far = encoding.center + np.float32(10) * (rows - encoding.center)
    return np.asarray(np.where(encoding.categories > 0, rows, far))


def trial_rows(job: ExportJob, count: int) -> Floats:
    """Up to `count` held-out rows, a quarter as many at 10 times the range, and edge cases."""
    encoding = job.graph.encoding
    far = far_rows(spaced_rows(job.held_out, max(count // 4, 1)), encoding)
    return np.concatenate([spaced_rows(job.held_out, count), far, edge_rows(encoding)])
