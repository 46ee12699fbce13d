"""The steps of a build that follow training, with the independent ones side by side."""

import copy
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from demur.background import in_background
from demur.evaluation import latency
from demur.exporting import PartialExportError
from demur.report.page import draw_model_plots
from demur.run import steps
from demur.run.evaluating import evaluate_run
from demur.run.files import RunFiles
from demur_train.progress import Progress


def finish_build(
    draft: RunFiles, staging: Path, progress: Progress, begin: Callable[[str], None]
) -> PartialExportError | None:
    """Distill, export, evaluate, benchmark and report. `begin` is told each step's command.

    Returns the error of formats that failed, which does not stop the later steps.
    """
    overlap = steps.overlaps(draft.teacher.schema_)

    def compile_members(_: Progress) -> None:
        latency.compile_ahead(latency.sampled_graphs(draft.teacher).values())

    begin("distill")
    with in_background(compile_members, progress, overlap=overlap):  # or else `bench` does it
        steps.distill(draft, staging, progress)
    incomplete, core_is_free = None, threading.Event()
    measure = partial(_measured, copy.copy(draft), dict(draft.metrics), core_is_free)
    with in_background(measure, progress, overlap=overlap) as measured:
        begin("export")
        try:
            optional = steps.has_default_formats(draft.settings)
            steps.export(draft, staging, progress, optional, core_is_free.set)
        except PartialExportError as error:
            incomplete = error
        finally:
            core_is_free.set()
        begin("evaluate")
        draft.metrics["evaluation"], plots = measured()
    begin("bench")  # alone, so that nothing disturbs its clock
    steps.bench(draft, staging, progress)
    begin("report")
    steps.report(draft, staging, progress, model_plots=plots)
    return incomplete


def _measured(
    run: RunFiles, metrics: dict[str, Any], core_is_free: threading.Event, progress: Progress
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The evaluation and the plots, which need no export. `run` is this thread's own copy."""
    latency.compile_ahead([run.model.graph])
    core_is_free.wait()  # any sooner, this would hold the GIL while the FPGA's search needs it
    evaluation = evaluate_run(run, progress)
    run.metrics = metrics | {"evaluation": evaluation}
    return evaluation, draw_model_plots(run)
