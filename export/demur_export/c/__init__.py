"""The `c` format: one C99 source and header, with examples, a self-test and build files."""

from pathlib import Path
from typing import Any

import numpy as np

from demur_export.agreement import NOVELTY_WEIGHT, TOLERANCE, allowed_errors, check_float, unsteady
from demur_export.c.folder import CFolder, HostBuild, self_test_rows, stack_bytes, stray_columns
from demur_export.job import Check, ExportJob
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.backends.native import split_answers
from demur_runtime.baseline import Baseline
from demur_runtime.c.generator import answer_type, generate
from demur_runtime.graph import NOVELTY, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph.members import member_ports
from demur_runtime.schema import Schema

_TOLERANCES = {PROBABILITY: TOLERANCE, UNCERTAINTY: TOLERANCE, NOVELTY: TOLERANCE / NOVELTY_WEIGHT}


def export(job: ExportJob, path: Path) -> Check:
    folder = write_float_folder(
        job.graph, job.schema, job.settings.name, path, job.model_id, job.baseline
    )

    def load() -> Backend:
        build = HostBuild(folder)
        return lambda rows: split_answers(build.answers(rows), job.graph.classes)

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
    probability, uncertainty, abstain, novelty = outputs = graph.run(rows)
    answer: dict[str, Any]
    if graph.quantity:
        answer = {field: each.astype(np.float32) for field, each in outputs.numbers().items()}
        allowed = float(np.float32(allowed_errors(graph, outputs, TOLERANCE).max()))
        tolerances = _TOLERANCES | dict.fromkeys(answer, allowed)
    else:
        answer, tolerances = {PROBABILITY: probability, UNCERTAINTY: uncertainty}, _TOLERANCES
        answer["label"] = _steady_labels(graph, probability)
    expected = answer | {
        "abstain": abstain,
        "stray_column": stray_columns(graph.encoding, rows),
        NOVELTY: novelty,
    }
    program = generate(graph, stack_bytes(graph.encoding))
    folder = CFolder(path, name, program.arena_bytes)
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
        expected={field: values for field, values in expected.items() if values is not None},
        tolerances=tolerances,
    )
    return folder


def _steady_labels(graph: Graph, probability: Floats) -> Integers:
    """Each row's label, or -1 if a rounding error could change it."""
    nudges = 4 * TOLERANCE * np.concatenate([np.eye(graph.classes), -np.eye(graph.classes)])
    labels = graph.choose(probability + nudges[:, None])
    return np.where((labels == labels[0]).all(axis=0), labels[0], -1)
