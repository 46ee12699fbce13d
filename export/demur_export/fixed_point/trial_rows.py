"""The rows on which fixed-point formats are calibrated and checked."""

import numpy as np

from demur_export.job import ExportJob
from demur_export.reference_rows import edge_rows
from demur_runtime.arrays import Floats


def spaced_rows(rows: Floats, count: int) -> Floats:
    """At most `count` rows, evenly spaced, since a table may be sorted."""
    return rows.take(np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int), axis=0)


def mixed_rows(rows: Floats, count: int) -> Floats:
    """Rows that each take their columns from two given rows, so many lie between classes."""
    random = np.random.default_rng(0)
    first, second = random.choice(rows, size=(2, count))
    return np.asarray(np.where(random.random(first.shape) < 0.5, first, second))


def trial_rows(job: ExportJob, count: int) -> Floats:
    """Up to `count` held-out rows, a quarter as many at 10 times the range, and edge cases."""
    encoding = job.graph.encoding
    near = spaced_rows(job.held_out, max(count // 4, 1))
    with np.errstate(over="ignore"):
        far = encoding.center + np.float32(10) * (near - encoding.center)
    far = np.where(encoding.categories > 0, near, far)
    return np.concatenate([spaced_rows(job.held_out, count), far, edge_rows(encoding)])
