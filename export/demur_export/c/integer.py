"""The `c-int` format: C with no floating point, equal bit for bit to the fixed-point graph."""

import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from demur_export.c.folder import (
    CFolder,
    HostBuild,
    answer_words,
    self_test_rows,
    stray_columns,
)
from demur_export.c.integer_program import IntegerProgram
from demur_export.fixed_point.distance import distance
from demur_export.fixed_point.number_format import value_formats
from demur_export.fixed_point.ports import (
    Decisions,
    reference_decisions,
    require_decisions_on_logits,
    scores_are_uncertainty,
)
from demur_export.fixed_point.trial_rows import trial_rows
from demur_export.fixed_point.widths import quantise
from demur_export.input_scaling import column_codes, column_scaling_header, input_rounding
from demur_export.job import Check, ExportJob, Outline
from demur_export.settings import ExportSettings
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import LOGITS, SCORES, Graph, Outputs
from demur_runtime.manifest import Manifest
from demur_runtime.schema import Schema

_RUNTIME = "compiled C"
_GRAPH_FOLDER = "fixed_point"
_CHECKED_ROWS = 2000


def require(outline: Outline, _: ExportSettings) -> None:
    require_decisions_on_logits(outline)


def export(job: ExportJob, path: Path) -> Check:
    graph = quantise(job)
    # The suffix lets a program link this model beside its float form.
    folder = write_integer_folder(graph, job.schema, f"{job.settings.name}_int", path)
    Manifest(job.schema, graph).write(path / _GRAPH_FOLDER)
    details = asdict(distance(graph.run(job.held_out), job.graph.run(job.held_out)))
    try:
        build = HostBuild(folder)
    except UnavailableError as error:
        return Check(_RUNTIME, not_run=str(error), details=details)
    rows = trial_rows(job, _CHECKED_ROWS)
    expected = reference_answers(graph, rows)
    if wrong := np.sum((build.answers(rows).reshape(expected.shape) != expected).any(axis=1)):
        raise DemurError(
            f"c-int differs from the fixed-point reference on {wrong} of {len(rows)} rows, so it "
            "was not kept; name another compiler in CC, or leave c-int out of --to"
        )
    return Check(_RUNTIME, len(rows), largest_error=0.0, details=details)


def stored_model(path: Path) -> Manifest:
    """The fixed-point graph from which an exported folder was written."""
    return Manifest.read(path / _GRAPH_FOLDER)


def load(path: Path) -> Backend:
    """The C is written again from the stored graph, so no code in `path` is run."""
    stored = stored_model(path)
    graph, classes = stored.graph, stored.graph.classes
    with tempfile.TemporaryDirectory() as scratch:
        build = HostBuild(write_integer_folder(graph, stored.schema, "loaded", Path(scratch)))
    formats = value_formats(graph)

    def run(features: Floats) -> Outputs:
        words = build.answers(features).reshape(len(features), answer_words(classes))
        logits, scores, rest = np.split(words, [classes, 2 * classes], axis=1)
        values = logits * formats[LOGITS].step, scores * formats[SCORES].step
        return Decisions(rest[:, 0], *values, rest[:, 1] != 0).outputs(graph)

    return run


def write_integer_folder(graph: Graph, schema: Schema, name: str, path: Path) -> CFolder:
    rows, classes = self_test_rows(graph.encoding), graph.classes
    logits, scores, rest = np.split(reference_answers(graph, rows), [classes, 2 * classes], axis=1)
    folder = CFolder(path, name, integer=True)
    folder.write(
        schema,
        graph.encoding,
        rows,
        program=IntegerProgram(graph),
        codes=column_codes(graph),
        one=2 ** input_rounding(graph).fraction,
        plain_scores=scores_are_uncertainty(graph),
        by_class={"logits": logits, "scores": scores},
        label=rest[:, 0],
        abstain=rest[:, 1],
    )
    header = column_scaling_header(graph, schema, name)
    (path / f"{name}_encode.h").write_text(header, encoding="ascii")
    return folder


def reference_answers(graph: Graph, features: Floats) -> Integers:
    """What the answer structs must hold, as rows × 32-bit words."""
    label, logits, scores, abstain = reference_decisions(graph, features)
    formats = value_formats(graph)
    codes = logits / formats[LOGITS].step, scores / formats[SCORES].step
    strays = stray_columns(graph.encoding, features)
    return np.column_stack([*codes, label, abstain, strays]).astype(np.int64)
