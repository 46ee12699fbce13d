"""The `c-int` format: C with no floating point, equal bit for bit to the integer graph."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from demur_export.c.folder import CFolder, HostBuild, self_test_rows, stack_bytes, stray_columns
from demur_export.c.integer.program import generate, output_scale
from demur_export.input_scaling import column_codes, column_scaling_header
from demur_export.job import Check, ExportJob, Outline
from demur_export.quantization import require_decisions_on_logits, smallest
from demur_export.quantization.rows import trial_rows
from demur_export.settings import ExportSettings
from demur_runtime.arrays import Floats, Integers
from demur_runtime.backends import Backend
from demur_runtime.baseline import Baseline
from demur_runtime.errors import DemurError, UnavailableError
from demur_runtime.graph import LOGITS, NOVELTY, SCORES, Graph, Outputs
from demur_runtime.graph.decisions import (
    Decisions,
    decide,
    input_quantizer,
    scores_are_uncertainty,
)
from demur_runtime.graph.encoding import Encoding
from demur_runtime.manifest import Manifest
from demur_runtime.schema import Schema

_RUNTIME = "compiled C"
_GRAPH_FOLDER = "fixed_point"
_CHECKED_ROWS = 2000


def require(outline: Outline, _: ExportSettings) -> None:
    require_decisions_on_logits(outline)


def export(job: ExportJob, path: Path) -> Check:
    found = job.integer or smallest(job)
    graph, details = found.graph, found.details | {"bits": input_quantizer(found.graph).result.bits}
    # The suffix lets a program link this model beside its float form.
    name = f"{job.settings.name}_int"
    folder = write_integer_folder(
        graph, job.schema, name, path, job.model_id, job.baseline, job.graph.encoding
    )
    Manifest(job.schema, graph).write(path / _GRAPH_FOLDER)
    try:
        build = HostBuild(folder)
    except UnavailableError as error:
        return Check(_RUNTIME, not_run=str(error), details=details)
    rows = trial_rows(job, _CHECKED_ROWS)
    if wrong := np.sum((build.answers(rows) != reference_answers(graph, rows)).any(axis=1)):
        raise DemurError(
            f"c-int differs from the integer reference on {wrong} of {len(rows)} rows, so it was "
            "not kept; name another compiler in CC, or leave c-int out of --to"
        )
    return Check(_RUNTIME, len(rows), largest_error=0.0, details=details)


def stored_model(path: Path) -> Manifest:
    """The graph from which an exported folder was written. One of 0.2.0 has no quantisations."""
    return Manifest.read(path / _GRAPH_FOLDER)


def load(path: Path) -> Backend:
    """The C is written again from the stored graph, so no code in `path` is run."""
    stored = stored_model(path)
    graph = stored.graph
    if not graph.quantizations:
        return graph.run  # exact for a fixed-point graph
    with tempfile.TemporaryDirectory() as scratch:
        build = HostBuild(write_integer_folder(graph, stored.schema, "loaded", Path(scratch)))

    def codes(name: str, words: Integers) -> Integers:
        quantization = graph.quantizations[name]
        return words // output_scale(quantization)[0] + quantization.zero_point

    def run(features: Floats) -> Outputs:
        words, widths = build.answers(features), [graph.shapes[n][0] for n in (LOGITS, SCORES)]
        logits, scores, rest = np.split(words, np.cumsum(widths), axis=1)
        rest = np.pad(rest, ((0, 0), (int(not graph.task.has_label), 0)))  # 0 for no label
        by_class = codes(LOGITS, logits), codes(SCORES, scores)
        novelty = codes(NOVELTY, rest[:, 3]) if graph.has_novelty else None
        return Decisions(*by_class, rest[:, 0], rest[:, 1] != 0, novelty).outputs(graph)

    return run


def write_integer_folder(
    graph: Graph,
    schema: Schema,
    name: str,
    path: Path,
    model_id: str = "",
    baseline: Baseline | None = None,
    float_encoding: Encoding | None = None,
) -> CFolder:
    """The monitor keeps the limits of `float_encoding`, which may be wider than those of codes."""
    encoding, codes = graph.encoding, input_quantizer(graph).result
    program, code = generate(graph, stack_bytes(encoding)), f"int{codes.bits}_t"
    plain = encoding.width == encoding.columns == len(encoding.numeric)
    arena_bytes = program.value_bytes if program.takes_arena else 0
    folder = CFolder(path, name, graph.task, arena_bytes, code, takes_inputs=plain)
    count = math.prod(encoding.input_shape)
    inputs = "*const inputs = memory->input" if arena_bytes else f"inputs[{count}]"
    context: dict[str, Any] = {
        "plain": plain,
        "code": code,
        "zero_point": codes.zero_point,
        "inputs": f"{code} {inputs};",
    }
    columns = column_codes(graph)
    if plain:
        period = encoding.columns if count == encoding.columns else math.lcm(encoding.columns, 4)
        ends = np.resize([(each.low, each.high) for each in columns], (period, 2)).T
        limits = (ends + codes.zero_point).astype(code.removesuffix("_t"))
        narrow = ((codes.lowest, codes.highest) != limits.T).any()
        context |= {"limits": limits, "guards_codes": narrow}
    rows = self_test_rows(encoding)
    outputs = (each for each in (LOGITS, SCORES, NOVELTY) if each in graph.quantizations)
    folder.write(
        schema,
        encoding,
        rows,
        expected=_fields(graph, rows),
        tolerances={},
        program=program,
        model_id=model_id,
        baseline=baseline,
        monitored=float_encoding or encoding,
        codes=columns,
        one=input_quantizer(graph).one,
        set_code=int(codes.codes(1)),
        input_count=count,
        ones={each: output_scale(graph.quantizations[each])[1] for each in outputs},
        plain_scores=scores_are_uncertainty(graph),
        **context,
    )
    ending = folder.render("predict_features.h", encoding=encoding, **context)
    if schema.is_signal:
        ending += "\n" + folder.render("stream.h", schema=schema)
    header = column_scaling_header(graph, schema, name, ending)
    (path / f"{name}_encode.h").write_text(header, encoding="ascii")
    return folder


def reference_answers(graph: Graph, features: Floats) -> Integers:
    """What the answer structs must hold, as rows × 32-bit words."""
    return np.column_stack(list(_fields(graph, features).values()))


def _fields(graph: Graph, features: Floats) -> dict[str, Integers]:
    """The members of the answer struct, in order."""

    def scaled(name: str, codes: Integers) -> Integers:
        quantization = graph.quantizations[name]
        return (codes - quantization.zero_point) * output_scale(quantization)[0]

    found = decide(graph, features)
    fields = {
        LOGITS: scaled(LOGITS, found.logits),
        SCORES: scaled(SCORES, found.scores),
        **({"label": found.label} if graph.task.has_label else {}),
        "abstain": found.abstain.astype(np.int64),
        "stray_column": stray_columns(graph.encoding, features),
    }
    if found.novelty is not None:
        fields[NOVELTY] = scaled(NOVELTY, found.novelty)
    return fields
