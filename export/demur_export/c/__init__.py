"""The `c` format: one C99 source and header, with examples, a self-test and build files."""

from pathlib import Path
from typing import Any

import numpy as np

from demur_export.agreement import NOVELTY_WEIGHT, TOLERANCE, check_float, unsteady
from demur_export.c.folder import CFolder, HostBuild, self_test_rows, stack_bytes, stray_columns
from demur_export.job import Check, ExportJob
from demur_export.tasks import task_of
from demur_runtime.backends import Backend
from demur_runtime.backends.native import split_answers
from demur_runtime.baseline import Baseline
from demur_runtime.c.generator import answer_type, generate
from demur_runtime.graph import NOVELTY, Graph
from demur_runtime.graph.members import member_ports
from demur_runtime.schema import Schema


def export(job: ExportJob, path: Path) -> Check:
    folder = write_float_folder(
        job.graph, job.schema, job.settings.name, path, job.model_id, job.baseline
    )

    def load() -> Backend:
        build = HostBuild(folder)
        return lambda rows: split_answers(build.answers(rows), job.graph.task)

    return check_float(job, "compiled C", load)


def write_float_folder(
    graph: Graph,
    schema: Schema,
    name: str,
    path: Path,
    model_id: str = "",
    baseline: Baseline | None = None,
) -> CFolder:
    rows = self_test_rows(graph.encoding)
    rows = rows[~unsteady(graph, rows)]
    outputs, task = graph.run(rows), task_of(graph)
    expected: dict[str, Any] = task.c_self_test(outputs, TOLERANCE)
    floats = [field for field, each in expected.items() if each.dtype.kind == "f"]
    allowed = float(np.float32(task.allowed_errors(outputs, TOLERANCE).max()))
    expected |= {field: expected[field].astype(np.float32) for field in floats}
    expected |= {"abstain": outputs.abstain, "stray_column": stray_columns(graph.encoding, rows)}
    if graph.has_novelty:
        expected[NOVELTY] = outputs.novelty
    program = generate(graph, stack_bytes(graph.encoding))
    folder = CFolder(path, name, graph.task, program.arena_bytes)
    folder.write(
        schema,
        graph.encoding,
        rows,
        answer_type=answer_type(f"{name}_answer", graph),
        program=program,
        model_id=model_id,
        baseline=baseline,
        monitored=graph.encoding,
        members=member_ports(graph),
        expected=expected,
        tolerances=dict.fromkeys(floats, allowed) | {NOVELTY: TOLERANCE / NOVELTY_WEIGHT},
    )
    return folder
