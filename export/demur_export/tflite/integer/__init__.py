"""The formats `tflite-int8` and `tflite-int16`: 8-bit weights, and no float in the file."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from demur_export.fixed_point.ports import require_decisions_on_logits, scores_are_uncertainty
from demur_export.fixed_point.trial_rows import spaced_rows, trial_rows
from demur_export.input_scaling import input_rounding, scaling_header
from demur_export.job import Check, ExportJob, Outline, UnsuitedError
from demur_export.settings import ExportSettings
from demur_export.tflite.integer import search
from demur_export.tflite.integer.lowering import to_integer_tflite
from demur_export.tflite.integer.operations import Decode
from demur_export.tflite.micro import TRIAL_ROWS, MicroRun, export_for_micro
from demur_runtime.arrays import Floats
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, LOGITS, Graph, Outputs

_REMEDY = {8: "tflite-int16 or c-int", 16: "c-int or tflite"}

# A code that differs by one early in the network moves the outputs by a few.
_DRIFT = {8: 0.02, 16: 0.002}  # on average, as a share of the uncertainty
_NEAR_THE_THRESHOLD = 0.5
_OTHER_DECISIONS = 0.03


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
    offsets = job.graph.label_offsets()
    graph, recipe = search.closest(job, bits)
    scaling = InputScaling(graph.encoding, bits, 2 ** input_rounding(graph).fraction, recipe.split)
    model = to_integer_tflite(graph, bits)
    backend = IntegerTfliteBackend(model, scaling, job.graph)

    rows = search.judged_rows(job)
    reached = search.distance_by_choice(job.graph, backend(rows), job.graph.run(rows))
    if search.share_of_tolerance(reached, bits) > 1:
        raise UnsuitedError(
            f"tflite-int{bits} gives the float model's class on {reached.same_class:.1%} of rows "
            f"and its uncertainty with an R² of {reached.uncertainty_r2:.3f}, but must reach "
            f"{1 - search.OTHER_CLASS:.0%} and {1 - search.LOST_R2[bits]:g}, so it was not kept; "
            f"export to {_REMEDY[bits]} instead"
        )
    trial = trial_rows(job, search.FEWEST_ROWS)
    actual = backend(trial)
    if not _follows(graph, trial, actual, bits):
        raise DemurError(
            f"in LiteRT, tflite-int{bits} differs from its own reference, so it was not kept; "
            f"report this as a bug, and export to {_REMEDY[bits]} instead"
        )
    path.write_bytes(model)
    path.with_suffix(".json").write_text(scaling.to_json() + "\n", encoding="ascii")

    prefix = f"{job.settings.name}_int{bits}"
    some = spaced_rows(trial, 2 * TRIAL_ROWS)

    def agrees(run: MicroRun) -> bool:
        return _follows(graph, some, backend.decode(run.outputs), bits)

    header = scaling_header(
        graph, job.schema, prefix, f"int{bits}_t", guard_in_model=False, split=recipe.split
    )
    (logits,) = (n for n in graph.nodes if isinstance(n, Decode) and n.name == LOGITS)
    offsets = np.round(256 * (offsets / logits.step).clip(-(2**17))).astype(int)
    micro = export_for_micro(
        job,
        path,
        prefix,
        scaling.inputs(some),
        agrees,
        header,
        bits=bits,
        offsets=offsets,
        plain_scores=scores_are_uncertainty(graph),
    )
    largest = float(np.abs(np.subtract(actual[:2], graph.run(trial)[:2])).max())
    return Check("LiteRT", len(trial), largest, details={**asdict(reached), "tflite_micro": micro})


def _follows(graph: Graph, rows: Floats, actual: Outputs, bits: int) -> bool:
    """Whether a runtime's answers are the graph's, but for its own way of rounding products."""
    expected = graph.run(rows)
    (doubt,) = graph.values(rows, DOUBT)
    strays = graph.encoding.strays(rows).any(axis=1)
    near = np.abs(doubt[:, 0] - graph.threshold) < _NEAR_THE_THRESHOLD
    other = actual.abstain != expected.abstain
    drift = _DRIFT[bits]
    return bool(
        np.abs(actual.probability - expected.probability).mean() <= drift / 2
        and np.abs(actual.uncertainty - expected.uncertainty).mean()
        <= drift * expected.uncertainty.mean()
        and other.mean() <= _OTHER_DECISIONS
        and not (other & (strays | ~near)).any()
    )
