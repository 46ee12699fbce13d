"""The `c` format: one C99 source and header, with examples, a self-test and build files."""

from pathlib import Path

import numpy as np

from demur_export.agreement import TOLERANCE, check_float, unsteady
from demur_export.c.folder import CFolder, HostBuild, answer_words, self_test_rows
from demur_export.job import Check, ExportJob
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.backends.native import split_answers
from demur_runtime.c.generator import answer_type, generate
from demur_runtime.graph import Graph
from demur_runtime.graph.members import member_count
from demur_runtime.schema import Schema


def export(job: ExportJob, path: Path) -> Check:
    folder = write_float_folder(job.graph, job.schema, job.settings.name, path)

    def load() -> Backend:
        build, words = HostBuild(folder), answer_words(job.graph.classes)
        return lambda rows: split_answers(build.answers(rows).view(np.float32).reshape(-1, words))

    return check_float(job, "compiled C", load)


def write_float_folder(graph: Graph, schema: Schema, name: str, path: Path) -> CFolder:
    rows = self_test_rows(graph.encoding)
    rows = rows[~unsteady(graph, rows)]
    probability, uncertainty, abstain, _ = graph.run(rows)
    folder = CFolder(path, name, integer=False)
    folder.write(
        schema,
        graph.encoding,
        rows,
        answer_type=answer_type(f"{name}_answer", graph.classes),
        program=generate(graph),
        members=member_count(graph),
        by_class={"probability": probability, "uncertainty": uncertainty},
        label=_steady_labels(graph, probability),
        abstain=abstain,
        tolerance=TOLERANCE,
    )
    return folder


def _steady_labels(graph: Graph, probability: Floats) -> Integers:
    """Each row's label, or -1 if a rounding error could change it."""
    nudges = 4 * TOLERANCE * np.concatenate([np.eye(graph.classes), -np.eye(graph.classes)])
    labels = graph.choose(probability + nudges[:, None])
    return np.where((labels == labels[0]).all(axis=0), labels[0], -1)
