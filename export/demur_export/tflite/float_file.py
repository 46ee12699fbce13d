"""The `tflite` format: the whole model in float32, with a copy for TFLite Micro beside it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur_export.agreement import NOVELTY_WEIGHT, TOLERANCE, check_float, unsteady
from demur_export.job import Check, ExportJob
from demur_export.lowering.model import lower
from demur_export.reference_rows import edge_rows
from demur_export.tasks import task_of
from demur_export.tflite.flatbuffer import ROWS, Tensor
from demur_export.tflite.float_builder import FloatBuilder
from demur_export.tflite.micro import TRIAL_ROWS, export_for_micro
from demur_export.tflite.micro.trial import Trial, self_test_rows
from demur_runtime.arrays import Floats
from demur_runtime.backends.tflite import TfliteBackend
from demur_runtime.graph import FEATURES, NOVELTY, Graph
from demur_runtime.graph.members import member_count, member_ports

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
    error, steady = task_of(graph).board_test(answer, tolerance)
    found: dict[str, Any] = graph.task.fields(answer)
    found |= {"abstain": answer.abstain, NOVELTY: answer.novelty}
    outputs, allowed = {}, []
    for place, name in enumerate([*graph.task.ports, *graph.scoring_values[1:]]):
        is_float = found[name].dtype.kind == "f"
        # The members' probabilities, which are not compared, follow the first three ports.
        place += place >= 3 and bool(member_ports(graph))
        outputs[place] = found[name].astype(np.float32) if is_float else found[name]
        allowed.append(tolerance / NOVELTY_WEIGHT if name == NOVELTY else error * is_float)
    inputs = [features.reshape(-1, *graph.encoding.feature_shape)]
    return Trial(inputs, outputs, allowed).on_rows(steady)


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
