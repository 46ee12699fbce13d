"""Checks that a float export, run in its real runtime, does what the NumPy reference does."""

from collections.abc import Callable

import numpy as np

from demur_export.job import Check, ExportJob
from demur_export.reference_rows import edge_rows, range_rows, shifted_rows
from demur_export.tasks import task_of
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import ABSTENTION_SCORE, Graph, Outputs
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_ports

TOLERANCE = 1e-5
NOVELTY_WEIGHT = 0.1  # novelty is a rank, steep in the distance, so it gets ten times the room
FLOAT_REMEDY = "float32 cannot follow a network with huge values, so train on scaled columns"

# These keep a check to a few seconds: a large model is run on fewer rows.
_MOST_ROWS, _FEWEST_ROWS = 5000, 200
_MULTIPLY_ADDS = 2e9
_TIE = 1e-4  # an abstention score this near the threshold may round to either side of it


def check_float(job: ExportJob, runtime: str, load: Callable[[], Backend]) -> Check:
    """Run the export that `load` opens on held-out, edge-case, shifted and whole-range rows."""
    graph, encoding = job.graph, job.graph.encoding
    count = int(np.clip(_MULTIPLY_ADDS / max(sum(graph.macs), 1), _FEWEST_ROWS, _MOST_ROWS))
    held_out = job.held_out[:count]
    edges = edge_rows(encoding, columns=min(32, count // 25))
    # An imported network is not clipped at the guard's limits, so rows beyond them are far ones.
    beyond = encoding.declines(edges) & bool(encoding.reach)
    near, shifted = np.concatenate([held_out, edges[~beyond]]), held_out[: count // 5]
    far = np.concatenate(
        [shifted_rows(encoding, shifted), range_rows(encoding, count // 5), edges[beyond]]
    )
    rows = np.concatenate([near, far])
    try:
        backend = load()
        actual = backend(rows)
    except UnavailableError as error:
        return Check(runtime, not_run=str(error))

    expected = graph.run(rows)
    errors = unexplained = _errors(graph, actual, expected)
    if graph.has_trees:
        # The last bit of a probability can change a tree's leaf. That is reported, but no fault.
        expected = graph.run(rows, probability=actual.probability)._replace(
            probability=expected.probability
        )
        unexplained = _errors(graph, actual, expected)
    if member_ports(graph) and hasattr(backend, "member_probabilities"):
        # On the other rows, the members show in their mean and their spread.
        (members,) = graph.values(held_out, MEMBER_PROBABILITY)
        apart = np.abs(backend.member_probabilities(held_out) - members).max(axis=(0, 2))
        unexplained[: len(apart)] = np.maximum(unexplained[: len(apart)], apart)
    limits = TOLERANCE * np.append(np.ones(len(near)), _times_larger(graph, far, held_out))
    other = actual.abstain != expected.abstain
    other[other] = ~tied(graph, rows[other], _TIE * limits[other] / TOLERANCE)
    if graph.task.has_label and hasattr(backend, "labels"):
        other |= _wrong_labels(graph, backend.labels(rows), actual.probability)
    if not (unexplained <= limits).all() or other.any():
        raise DemurError(
            f"in {runtime} the export differs from the model by {unexplained.max():.1e} (the limit "
            f"is {TOLERANCE:g}) and decides differently on {other.sum()} rows, so it was not "
            f"kept; {FLOAT_REMEDY}, or leave this format out of --to"
        )
    details: dict[str, float] = {"far_rows_error": float(errors[len(near) :].max())}
    if graph.has_trees:
        details["rows_in_another_leaf"] = int(np.sum(errors > limits))
    return Check(runtime, len(rows), float(errors[: len(near)].max()), details=details)


def _errors(graph: Graph, actual: Outputs, expected: Outputs) -> Floats:
    """Each row's largest difference in a probability, an uncertainty or the weighted novelty."""
    errors = np.abs(np.hstack(actual[:2]) - np.hstack(expected[:2])).max(axis=1)
    errors = errors * (TOLERANCE / task_of(graph).allowed_errors(expected, TOLERANCE))
    if expected.novelty is not None and actual.novelty is not None:
        errors = np.maximum(errors, NOVELTY_WEIGHT * np.abs(actual.novelty - expected.novelty))
    return np.asarray(errors)


def _times_larger(graph: Graph, rows: Floats, usual: Floats) -> Floats:
    """Each row's largest input over that of a usual row. Rounding errors grow in proportion."""
    largest, typical = (
        np.abs(graph.encoding.inputs(each)).reshape(len(each), -1).max(axis=1)
        for each in (rows, usual)
    )
    return np.asarray(np.maximum(largest / max(float(np.median(typical)), 1.0), 1.0))


def _wrong_labels(graph: Graph, labels: Integers, probability: Floats) -> Flags:
    """Rows whose label is not the best for these probabilities, nor within rounding of it."""
    costs = 1 - np.eye(graph.classes) if graph.costs is None else graph.costs
    expected = probability @ costs
    return np.asarray(
        expected[np.arange(len(labels)), labels] > expected.min(axis=1) * (1 + _TIE) + TOLERANCE
    )


def unsteady(graph: Graph, features: Floats) -> Flags:
    """Rows that no stored answer can test, since rounding may change their leaf or decision."""
    rows = tied(graph, features)
    if graph.has_trees:
        probability, uncertainty, *_ = graph.run(features)
        for nudge in (1 - TOLERANCE, 1 + TOLERANCE):
            moved = graph.run(features, probability=probability * nudge).uncertainty
            rows |= (moved != uncertainty).any(axis=1)
    return rows


def tied(graph: Graph, features: Floats, within: Floats | float = _TIE) -> Flags:
    """Rows whose abstention rests on the last bits of float32 arithmetic."""
    (score,) = graph.values(features, ABSTENTION_SCORE)
    near: Flags = np.abs(score[:, 0] - graph.threshold) <= within
    return near & ~graph.encoding.declines(features)
