"""Checks that a float export, run in its real runtime, does what the NumPy reference does."""

from collections.abc import Callable

import numpy as np

from demur_export.job import Check, ExportJob
from demur_export.reference_rows import edge_rows
from demur_runtime.arrays import Flags, Floats
from demur_runtime.backends import Backend
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import DOUBT, Graph
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_count
from demur_runtime.graph.operations import Trees

TOLERANCE = 1e-5
FLOAT_REMEDY = "float32 cannot follow a network with huge values, so train on scaled columns"

_HELD_OUT_ROWS = 5000
_TIE = 1e-4  # doubt this near the threshold may round to either side of it


def check_float(job: ExportJob, runtime: str, load: Callable[[], Backend]) -> Check:
    """Run the export that `load` opens on held-out and edge-case rows."""
    rows = np.concatenate([job.held_out[:_HELD_OUT_ROWS], edge_rows(job.graph.encoding)])
    try:
        backend = load()
        actual = backend(rows)
    except UnavailableError as error:
        return Check(runtime, not_run=str(error))
    expected = job.graph.run(rows)
    differences = [actual.probability - expected.probability]
    if _has_trees(job.graph):
        # The last bit of a probability can change a tree's leaf, so the trees are held to the
        # probabilities that this runtime gave them.
        expected = job.graph.run(rows, probability=actual.probability)
    differences.append(actual.uncertainty - expected.uncertainty)
    if member_count(job.graph) and hasattr(backend, "member_probabilities"):
        # On the edge rows, the members show in their mean and their spread.
        held_out = job.held_out[:_HELD_OUT_ROWS]
        (members,) = job.graph.values(held_out, MEMBER_PROBABILITY)
        differences.extend(backend.member_probabilities(held_out) - members)
    largest = float(np.abs(np.concatenate(differences)).max())
    other_decisions = int(np.sum((actual.abstain != expected.abstain) & ~tied(job.graph, rows)))
    if not largest <= TOLERANCE or other_decisions:
        raise DemurError(
            f"in {runtime} the export differs from the model by {largest:.1e} (the limit is "
            f"{TOLERANCE:g}) and abstains differently on {other_decisions} rows, so it was not "
            f"kept; {FLOAT_REMEDY}, or leave this format out of --to"
        )
    return Check(runtime, len(rows), largest)


def unsteady(graph: Graph, features: Floats) -> Flags:
    """Rows that no stored answer can test, since rounding may change their leaf or decision."""
    rows = tied(graph, features)
    if _has_trees(graph):
        probability, uncertainty, _ = graph.run(features)
        for nudge in (1 - TOLERANCE, 1 + TOLERANCE):
            moved = graph.run(features, probability=probability * nudge).uncertainty
            rows |= (moved != uncertainty).any(axis=1)
    return rows


def _has_trees(graph: Graph) -> bool:
    return any(isinstance(node, Trees) for node in graph.nodes)


def tied(graph: Graph, features: Floats) -> Flags:
    """Rows whose abstention rests on the last bits of float32 arithmetic."""
    (doubt,) = graph.values(features, DOUBT)
    near: Flags = np.abs(doubt[:, 0] - graph.threshold) <= _TIE
    return near & ~graph.encoding.strays(features).any(axis=1)
