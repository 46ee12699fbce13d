"""The formats `tflite-int8` and `tflite-int16`: 8-bit weights, and no float in the file."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from demur_export.fixed_point.distance import Distance, distance
from demur_export.fixed_point.trial_rows import lesson_rows, spaced_rows, trial_rows
from demur_export.input_scaling import input_rounding, scaling_header
from demur_export.job import Check, ExportJob
from demur_export.tflite_integer.lowering import to_integer_tflite
from demur_export.tflite_integer.operations import Decode
from demur_export.tflite_integer.quantising import quantised
from demur_export.tflite_micro import TRIAL_ROWS, MicroRun, export_for_micro
from demur_runtime.arrays import Floats
from demur_runtime.backends.tflite_integer import InputScaling, IntegerTfliteBackend
from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, LOGITS, Graph, Outputs

_OTHER_CLASS = 0.01  # the share of rows that may get another class than in float
_LOST_R2 = {8: 0.02, 16: 0.005}  # of the uncertainty, against the float model's
_REMEDY = {8: "tflite-int16 or c-int", 16: "c-int or tflite"}
_SPLITS = {8: (1, 16), 16: (1,)}  # cheapest first

_CALIBRATION_ROWS = 8192
_CHECKED_ROWS = 5000
_FEWEST_ROWS = 2000  # a share of 1% means little on fewer


def export_integer(job: ExportJob, path: Path, bits: int) -> Check:
    offsets = job.graph.label_offsets()
    graph, split = _quantise(job, bits)
    scaling = InputScaling(graph.encoding, bits, 2 ** input_rounding(graph).fraction, split)
    model = to_integer_tflite(graph, bits)
    backend = IntegerTfliteBackend(model, scaling)

    rows = spaced_rows(job.held_out, _CHECKED_ROWS)
    if len(rows) < _FEWEST_ROWS:
        rows = np.concatenate([rows, spaced_rows(job.training, _FEWEST_ROWS - len(rows))])
    reached = _distance(job.graph, backend(rows), job.graph.run(rows))
    if _share_of_tolerance(reached, bits) > 1:
        raise DemurError(
            f"tflite-int{bits} gives the float model's class on {reached.same_class:.1%} of rows "
            f"and its uncertainty with an R² of {reached.uncertainty_r2:.3f}, but must reach "
            f"{1 - _OTHER_CLASS:.0%} and {1 - _LOST_R2[bits]:g}, so it was not kept; "
            f"export to {_REMEDY[bits]} instead"
        )
    trial = trial_rows(job, _FEWEST_ROWS)
    actual = backend(trial)
    if not follows(graph, trial, actual, bits):
        raise DemurError(
            f"in LiteRT, tflite-int{bits} differs from its own reference, so it was not kept; "
            f"report this as a bug, and export to {_REMEDY[bits]} instead"
        )
    path.write_bytes(model)
    path.with_suffix(".json").write_text(scaling.to_json() + "\n", encoding="ascii")

    prefix = f"{job.settings.name}_int{bits}"
    some = spaced_rows(trial, 2 * TRIAL_ROWS)

    def agrees(run: MicroRun) -> bool:
        return follows(graph, some, backend.decode(run.outputs), bits)

    header = scaling_header(
        graph, job.schema, prefix, f"int{bits}_t", guard_in_model=False, split=split
    )
    (logits,) = (n for n in graph.nodes if isinstance(n, Decode) and n.name == LOGITS)
    offsets = np.round(256 * (offsets / logits.step).clip(-(2**17))).astype(int)
    micro = export_for_micro(
        job, path, prefix, scaling.inputs(some), agrees, header, bits=bits, offsets=offsets
    )
    largest = float(np.abs(np.subtract(actual[:2], graph.run(trial)[:2])).max())
    return Check("LiteRT", len(trial), largest, details={**asdict(reached), "tflite_micro": micro})


def follows(graph: Graph, rows: Floats, actual: Outputs, bits: int) -> bool:
    """Whether a runtime's answers are the graph's, but for its own way of rounding products."""
    expected = graph.run(rows)
    (doubt,) = graph.values(rows, DOUBT)
    strays = graph.encoding.strays(rows).any(axis=1)
    near = np.abs(doubt[:, 0] - graph.threshold) < 0.5
    other = actual.abstain != expected.abstain
    # A code that differs by one early in the network moves the outputs by a few.
    drift = 0.02 if bits == 8 else 0.002
    return bool(
        np.abs(actual.probability - expected.probability).mean() <= drift / 2
        and np.abs(actual.uncertainty - expected.uncertainty).mean()
        <= drift * expected.uncertainty.mean()
        and other.mean() <= 0.03
        and not (other & (strays | ~near)).any()
    )


def _quantise(job: ExportJob, bits: int) -> tuple[Graph, int]:
    """The cheapest form that takes half its tolerance, or else the finest, and its split."""
    rows = spaced_rows(job.training, _CALIBRATION_ROWS)
    if len(rows) < _FEWEST_ROWS:  # too few to show each unit's range, or to refit a layer
        made_up, _ = lesson_rows(rows, job.graph.encoding, _FEWEST_ROWS - len(rows))
        rows = np.concatenate([rows, made_up])
    exact = job.graph.run(rows)
    for split in _SPLITS[bits]:
        graph = quantised(job.graph, rows, bits, split)
        if _share_of_tolerance(_distance(graph, graph.run(rows), exact), bits) <= 0.5:
            break
    return job.with_threshold(graph), split


def _distance(graph: Graph, rounded: Outputs, exact: Outputs) -> Distance:
    """With the class that the costs of mistakes choose."""
    same = graph.choose(rounded.probability) == graph.choose(exact.probability)
    return replace(distance(rounded, exact), same_class=float(same.mean()))


def _share_of_tolerance(reached: Distance, bits: int) -> float:
    return max(
        (1 - reached.same_class) / _OTHER_CLASS, (1 - reached.uncertainty_r2) / _LOST_R2[bits]
    )
