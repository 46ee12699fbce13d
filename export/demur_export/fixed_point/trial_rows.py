"""The rows on which fixed-point formats are calibrated and checked."""

import numpy as np

from demur_export.job import ExportJob
from demur_export.reference_rows import edge_rows
from demur_runtime.arrays import Floats


def spaced_rows(rows: Floats, count: int) -> Floats:
    """At most `count` rows, evenly spaced, since a table may be sorted."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def trial_rows(job: ExportJob, count: int) -> Floats:
    """Up to `count` held-out rows, a quarter as many at 10 times the range, and edge cases."""
    encoding = job.graph.encoding
    near = spaced_rows(job.held_out, max(count // 4, 1))
    with np.errstate(over="ignore"):
        far = encoding.center + np.float32(10) * (near - encoding.center)
    far = np.where(encoding.categories > 0, near, far)
    return np.concatenate([spaced_rows(job.held_out, count), far, edge_rows(encoding)])
