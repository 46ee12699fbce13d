"""The `tflite` format: the whole model in float32, with a copy for TFLite Micro beside it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from demur_export.agreement import TOLERANCE, check_float, unsteady
from demur_export.job import Check, ExportJob
from demur_export.lowering import lower
from demur_export.reference_rows import edge_rows
from demur_export.tflite.flatbuffer import ROWS, Tensor
from demur_export.tflite.float_builder import FloatBuilder
from demur_export.tflite.micro import TRIAL_ROWS, MicroRun, export_for_micro
from demur_runtime.backends.tflite import TfliteBackend
from demur_runtime.graph import FEATURES, Graph
from demur_runtime.graph.members import member_count

# Stacked members need BATCH_MATMUL, which Arduino's runtime lacks. They save LiteRT about 0.2 µs
# each on a single row, so a few stay apart, and one file then serves hosts and microcontrollers.
_MOST_UNSTACKED = 16


def export(job: ExportJob, path: Path) -> Check:
    graph = job.graph
    content = to_tflite(graph, member_output=True)
    check = check_float(job, "LiteRT", lambda: TfliteBackend(content))
    stacked = member_count(graph) > _MOST_UNSTACKED
    path.write_bytes(to_tflite(graph, member_output=True, for_micro=True) if stacked else content)
    rows = np.concatenate([job.held_out[:TRIAL_ROWS], edge_rows(graph.encoding, columns=2)])
    rows = rows[~unsteady(graph, rows)]

    def agrees(run: MicroRun) -> bool:
        pairs = zip(run.outputs, graph.run(rows), strict=False)
        return all(np.allclose(got, wanted, rtol=0, atol=TOLERANCE) for got, wanted in pairs)

    prefix, members = f"{job.settings.name}_tflite", member_count(graph)
    shaped = rows.reshape(-1, *graph.encoding.feature_shape)
    micro = export_for_micro(job, path, prefix, [shaped], agrees, bits=None, members=members)
    path.write_bytes(content)
    return replace(check, details={**check.details, "tflite_micro": micro})


def to_tflite(graph: Graph, member_output: bool = False, for_micro: bool = False) -> bytes:
    builder = FloatBuilder()
    features = Tensor(FEATURES, (ROWS, *graph.encoding.feature_shape), np.dtype(np.float32))
    stack = member_count(graph) > _MOST_UNSTACKED and not for_micro
    outputs = lower(builder, graph, features, member_output, stack)
    for name, tensor in outputs.items():
        tensor.name = name
    return builder.file.finish([features], list(outputs.values()))
