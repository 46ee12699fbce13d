"""The `tflite` format: the whole model in float32, with a copy for TFLite Micro beside it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from demur_export.agreement import NOVELTY_WEIGHT, TOLERANCE, allowed_errors, check_float, unsteady
from demur_export.job import Check, ExportJob
from demur_export.lowering import lower
from demur_export.reference_rows import edge_rows
from demur_export.tflite.flatbuffer import ROWS, Tensor
from demur_export.tflite.float_builder import FloatBuilder
from demur_export.tflite.micro import TRIAL_ROWS, export_for_micro
from demur_export.tflite.micro.trial import Trial, self_test_rows
from demur_runtime.arrays import Floats
from demur_runtime.backends.tflite import TfliteBackend
from demur_runtime.graph import FEATURES, Graph, Outputs
from demur_runtime.graph.members import member_count

# Stacked members need BATCH_MATMUL, which Arduino's runtime lacks. They save LiteRT about 0.2 µs
# each on a single row, so a few stay apart, and one file then serves hosts and microcontrollers.
_MOST_UNSTACKED = 16
_BOARD_TOLERANCE = 1e-3  # leaves room for another order of sums, and another library's exp


def export(job: ExportJob, path: Path) -> Check:
    graph = job.graph
    content = to_tflite(graph, member_output=True, model_id=job.model_id)
    check = check_float(job, "LiteRT", lambda: TfliteBackend(content))
    path.write_bytes(content)
    if (members := member_count(graph)) > _MOST_UNSTACKED:
        content = to_tflite(graph, member_output=True, for_micro=True, model_id=job.model_id)
    rows = np.concatenate([job.held_out[:TRIAL_ROWS], edge_rows(graph.encoding, columns=2)])
    self_test = _trial(graph, self_test_rows(graph.encoding), _BOARD_TOLERANCE)
    micro = export_for_micro(
        job,
        path,
        content,
        f"{job.settings.name}_tflite",
        _trial(graph, rows, TOLERANCE),
        self_test.varied(),
        bits=None,
        members=members,
    )
    return replace(check, details={**check.details, "tflite_micro": micro})


def _trial(graph: Graph, features: Floats, tolerance: float) -> Trial:
    """On those of the rows whose label and abstention do not rest on rounding."""
    features = features[~unsteady(graph, features)]
    answer = graph.run(features)
    if graph.quantity:
        return _regression_trial(graph, features, answer, tolerance)
    costs = 1 - np.eye(graph.classes) if graph.costs is None else graph.costs / graph.costs.max()
    clear = np.diff(np.sort(answer.probability @ costs)[:, :2])[:, 0] > 2 * tolerance
    outputs, allowed = dict(enumerate(answer[:3])), [tolerance, tolerance, 0, 0]
    label_port = 3 + bool(member_count(graph))
    outputs[label_port] = graph.choose(answer.probability).astype(np.int32)
    if answer.novelty is not None:
        outputs[label_port + 1] = answer.novelty
        allowed.append(tolerance / NOVELTY_WEIGHT)
    inputs = [features.reshape(-1, *graph.encoding.feature_shape)]
    return Trial(inputs, outputs, allowed).on_rows(clear if clear.any() else ~clear)


def _regression_trial(graph: Graph, features: Floats, answer: Outputs, tolerance: float) -> Trial:
    value, uncertainty, low, high = (each.astype(np.float32) for each in answer.numbers().values())
    errors = allowed_errors(graph, answer, tolerance)
    error = 4 * float(np.median(errors))
    outputs, allowed = (
        [value, uncertainty, answer.abstain, low, high],
        [error, error, 0, error, error],
    )
    if answer.novelty is not None:
        outputs, allowed = [*outputs, answer.novelty], [*allowed, tolerance / NOVELTY_WEIGHT]
    inputs = [features.reshape(-1, *graph.encoding.feature_shape)]
    # A board compares the floats' bits, which are in order only on one side of zero.
    signed = np.abs(answer.probability).min(axis=1) > 2 * error
    return Trial(inputs, dict(enumerate(outputs)), allowed).on_rows((errors <= error) & signed)


def to_tflite(
    graph: Graph, member_output: bool = False, for_micro: bool = False, model_id: str = ""
) -> bytes:
    builder = FloatBuilder()
    features = Tensor(FEATURES, (ROWS, *graph.encoding.feature_shape), np.dtype(np.float32))
    stack = member_count(graph) > _MOST_UNSTACKED and not for_micro
    outputs = lower(builder, graph, features, member_output, stack)
    for name, tensor in outputs.items():
        tensor.name = name
    return builder.file.finish([features], list(outputs.values()), model_id)
