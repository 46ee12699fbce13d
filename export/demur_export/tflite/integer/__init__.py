"""The formats `tflite-int8` and `tflite-int16`: 8-bit weights, and no float in the file."""

from pathlib import Path

import numpy as np

from demur_export.input_scaling import scaling_header
from demur_export.job import Check, ExportJob, Outline, UnsuitedError
from demur_export.quantization import quantized, require_decisions_on_logits
from demur_export.quantization.rows import FEWEST_ROWS, spaced_rows, trial_rows
from demur_export.settings import ExportSettings
from demur_export.tflite.integer.writer import to_integer_tflite
from demur_export.tflite.micro import TRIAL_ROWS, export_for_micro
from demur_export.tflite.micro.trial import Trial, self_test_rows
from demur_runtime.arrays import Floats
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, NOVELTY, SCORES, Graph, Outputs
from demur_runtime.graph.decisions import decide, label_offset_codes, scores_are_uncertainty

# What LiteRT may be off by where rounding loses nothing, for each of `Outputs`.
_SLACK = (1e-4, 1e-5, 0.01, 1e-3)
# An imported int8 network loses nothing to rounding, and LiteRT is still a step off here and there.
_SLACK_IF_IMPORTED = (0.01, 0.01, 0.05, 0.05)
# What the self-test allows a board's kernels: a share of an output's span, and at least some codes.
_BOARD_DRIFT, _BOARD_CODES = 0.04, 4


def require(outline: Outline, _: ExportSettings) -> None:
    if outline.has_members:
        raise UnsuitedError(
            "an integer TFLite file cannot hold sampled members; export them to tflite, c or c-int"
        )
    if outline.has_trees:
        raise UnsuitedError(
            "an integer TFLite file cannot hold a student of trees (xgboost or cart); "
            "use --student head, or export to tflite, c or c-int"
        )
    require_decisions_on_logits(outline)


def export_integer(job: ExportJob, path: Path, bits: int) -> Check:
    require(Outline.of(job.graph), job.settings)
    found = quantized(job, bits)
    graph = found.graph
    model, scaling = to_integer_tflite(graph, job.model_id), InputScaling.of(graph)
    backend = IntegerTfliteBackend(model, scaling, job.graph)
    rows = trial_rows(job, FEWEST_ROWS)
    actual, expected = backend(rows), decide(graph, rows).outputs(graph)
    if not _follows(job, graph, rows, actual):
        raise DemurError(
            f"in LiteRT, tflite-int{bits} differs from its own reference, so it was not kept; "
            "report this as a bug, and export to c-int or tflite instead"
        )
    path.write_bytes(model)
    path.with_suffix(".json").write_text(scaling.to_json() + "\n", encoding="ascii")

    prefix = f"{job.settings.name}_int{bits}"
    micro = export_for_micro(
        job,
        path,
        model,
        prefix,
        exact_trial(graph, spaced_rows(rows, 2 * TRIAL_ROWS)),
        _self_test(graph, backend),
        scaling_header(graph, job.schema, prefix),
        encoding=graph.encoding,
        bits=scaling.quantize.result.bits,
        logits=graph.quantizations[LOGITS],
        task=graph.task,
        offsets=label_offset_codes(graph),
        plain_scores=scores_are_uncertainty(graph),
    )
    largest = (
        float(np.abs(np.hstack(actual[:2]) - np.hstack(expected[:2])).max()) / graph.task.scale
    )
    return Check("LiteRT", len(rows), largest, details={**found.details, "tflite_micro": micro})


def exact_trial(graph: Graph, features: Floats) -> Trial:
    """TFLite Micro's reference kernels must give every code as the reference does."""
    inputs = InputScaling.of(graph).inputs(features)
    logits, scores, label, abstain, novelty = decide(graph, features)
    outputs = [
        logits.astype(f"int{graph.quantizations[LOGITS].bits}"),
        scores.astype(f"int{graph.quantizations[SCORES].bits}"),
        abstain[:, None].astype(inputs[1].dtype),
        *([label.astype(np.int32)] if graph.task.has_label else []),
    ]
    if novelty is not None:
        outputs.append(novelty[:, None].astype(f"int{graph.quantizations[NOVELTY].bits}"))
    return Trial(inputs, dict(enumerate(outputs)), [0] * len(outputs))


def _self_test(graph: Graph, backend: IntegerTfliteBackend) -> Trial:
    """Rows whose label and abstention are clear, and on which LiteRT's rounding matters little."""
    features = self_test_rows(graph.encoding)
    trial = exact_trial(graph, features)
    logits, scores = (trial.outputs[index].astype(int) for index in (0, 1))
    allowed = [max(round(_BOARD_DRIFT * np.ptp(each)), _BOARD_CODES) for each in (logits, scores)]
    allowed += [0] * (1 + graph.task.has_label)  # the abstention and the label
    if graph.has_novelty:  # a rank, which is steep in the distance
        allowed.append(round(4 * _BOARD_DRIFT / graph.quantizations[NOVELTY].scale))
    drift = trial._replace(allowed=[each // 2 for each in allowed])
    steady = drift.passed(backend.codes(features))
    leads = np.diff(np.sort(logits + label_offset_codes(graph))[:, -2:])  # none in a regression
    (score,) = graph.values(features, ABSTENTION_SCORE)
    near = np.abs(score[:, 0] - graph.threshold) <= 2 * _BOARD_DRIFT * np.ptp(score)
    clear = steady & (leads > 2 * allowed[0]).all(axis=1) & ~near
    chosen = next(rows for rows in (clear, steady, ~steady) if rows.any())
    return trial._replace(allowed=allowed).on_rows(chosen).varied()


def _follows(job: ExportJob, graph: Graph, rows: Floats, actual: Outputs) -> bool:
    """Whether LiteRT's answers are the reference's, but for its own way of rounding products.

    That moves them about as far as rounding moved the reference from the float model.
    """
    expected, exact = graph.run(rows), job.graph.run(rows)
    declined = graph.encoding.declines(rows)
    slacks = _SLACK_IF_IMPORTED if job.graph.quantizations else _SLACK
    usual = ~(declined | graph.saturated(rows))
    for got, wanted, unrounded, slack in zip(actual, expected, exact, slacks, strict=True):
        if got is None or wanted is None or unrounded is None:
            continue
        drift, loss = (
            np.abs(np.subtract(each, wanted, dtype=float))[usual].mean()
            for each in (got, unrounded)
        )
        if drift > 2 * loss + slack:
            return False
    return bool(actual.abstain[declined].all())
