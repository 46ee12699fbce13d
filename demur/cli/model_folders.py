"""`evaluate` and `bench` on a folder that `model.export` wrote, with no teacher and no rows."""

import json
from pathlib import Path
from typing import Any

import click

from demur.cli import summaries
from demur.cli.terminal import show_lines
from demur.data.loading import load_new_rows
from demur.evaluation.classification.outcomes import Classified, positive_class
from demur.evaluation.intervals import row_counts
from demur.evaluation.latency import python_timer, side_by_side
from demur.storage.layout import is_run
from demur.wording import three_digits, with_interval
from demur_export.devices import measure_on_device
from demur_export.reference_rows import ordinary_rows
from demur_runtime.errors import DemurError
from demur_runtime.manifest import MANIFEST
from demur_runtime.predictor import Predictor

_TIMED_ROWS = 256


def is_model_folder(path: Path) -> bool:
    return not is_run(path) and (path / MANIFEST).is_file()


def evaluate_folder(folder: Path, data: Path | None, as_json: bool, has_options: bool) -> None:
    predictor = Predictor(folder)
    graph, classes = predictor.graph, predictor.classes
    if data is None or has_options or not graph.task.has_label:
        raise DemurError(
            f"{folder} holds a model alone, so only a classifier's own figures on a file can be "
            "given; name a file of rows and no other option, or name a run"
        )
    rows = load_new_rows(data, predictor.schema)
    answer = predictor.predict(rows.features)
    model = {"abstain_rate": float(answer.abstain.mean()), "accuracy": None}
    if rows.labelled:
        answers, positive = graph.choose(answer.probability), positive_class(classes, None)
        found = Classified(rows, answer.probability, answers, answer.abstain, classes, positive)
        model = found.figures()
    if as_json:
        click.echo(json.dumps({**row_counts(rows), "model": model}, indent=2))
        return
    titles = {"Accuracy": "accuracy", "Abstains": "abstain_rate", "Answered": "answered_accuracy"}
    shown = (titles if rows.labelled else {"Abstains": "abstain_rate"}).items()
    figures: dict[str, Any] = {"intervals": {}, **model}
    show_lines({"Rows": f"{len(rows):,}"} | {t: with_interval(figures, k, ".1%") for t, k in shown})


def bench_folder(folder: Path, device: str | None) -> None:
    """On synthetic rows."""
    if device is not None:
        summaries.show_device(measure_on_device(folder, device), device, folder)
        return
    predictor = Predictor(folder)
    timer = python_timer(predictor.predict, ordinary_rows(predictor.graph.encoding, _TIMED_ROWS))
    median = side_by_side({"model": timer}, rows=1)["model"]["median_us"]
    show_lines({"One row": f"{three_digits(median)} µs through Predictor ({predictor.backend})"})
