"""Fills in the report's templates."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure
from rich.filesize import decimal

from demur import wording
from demur.data.tables.writing import writing
from demur.evaluation.classification import tables
from demur.evaluation.findings import FEW_TEST_ROWS, WEAK_FIDELITY
from demur.evaluation.regression import tables as regression_tables
from demur.plotting import to_bytes
from demur.report.figures import cost_figures, model_figures
from demur.report.settings import ReportSettings
from demur.report.view import RunView
from demur.run.files import RunFiles
from demur.settings import Settings, flag, validated
from demur_train.progress import Progress, silent
from demur_train.settings import TeacherSettings

_STAGE = "Writing the report"
_SECTIONS = (
    "not_exported",
    "macs",
    "evaluation",
    "exports",
    "members",
    "latency",
    "devices",
    "budget",
    "fpga",
)
_LONGEST_TEXT = 600
_FOLDERS = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:|~|\.{1,2})?[/\\](?:[^\s/\\"']+[/\\])+""")


Plots = dict[str, dict[str, Any]]  # by name, as the template shows them


def draw_model_plots(run: RunFiles) -> Plots:
    """The plots of a default report that can be drawn before the exports and the benchmark."""
    return _drawn(model_figures, RunView(run, ReportSettings()))


def write_report(
    run: RunFiles,
    path: Path,
    model_plots: Plots | None = None,
    *,
    progress: Progress = silent,
    **settings: Any,
) -> None:
    """Write one HTML file. `settings` are those of `demur report`."""
    view = RunView(run, validated(ReportSettings, settings))
    progress(_STAGE, 0, 2)
    plots = (model_plots or _drawn(model_figures, view)) | _drawn(cost_figures, view)
    progress(_STAGE, 1, 2)
    page = _templates().get_template("report.html")
    text = page.render(
        view=view,
        plots=plots,
        config=run.config,
        settings=run.settings,
        options=_options(run.settings),
        **{section: _without_folders(run.metrics.get(section)) for section in _SECTIONS},
    )
    with writing(path) as file:
        file.write(text.encode())
    progress(_STAGE, 2, 2)


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent="{:.1%}".format,
        whole="{:,.0f}".format,
        size=decimal,
        three_digits=wording.three_digits,
        rule_in_words=wording.rule_in_words,
        budget_in_words=wording.budget_in_words,
        target_in_words=wording.target_in_words,
        export_size=wording.export_size,
        processor=wording.processor,
        without_folders=_without_folders,
    )
    environment.globals.update(
        tables=tables,
        regression_tables=regression_tables,
        RUNTIME_NAMES=wording.RUNTIME_NAMES,
        FEW_TEST_ROWS=FEW_TEST_ROWS,
        WEAK_FIDELITY=WEAK_FIDELITY,
    )
    return environment


def _shown(value: Any) -> Any:
    """Escaping keeps a user's text from being markup, and this from steering or flooding a page."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return wording.printable(value[:_LONGEST_TEXT]) + ("…" if value[_LONGEST_TEXT:] else "")


def _drawn(figures_of: Callable[[RunView], dict[str, Figure]], view: RunView) -> Plots:
    with matplotlib.style.context("default"):  # whatever the user's own style is
        return {name: _image(figure) for name, figure in figures_of(view).items()}


def _image(figure: Figure) -> dict[str, Any]:
    width, height = figure.get_size_inches() * 96
    source = "data:image/svg+xml;base64," + base64.b64encode(to_bytes(figure, "svg")).decode()
    title = figure.get_suptitle().replace(r"\$", "$")
    return {"source": Markup(source), "title": title, "width": int(width), "height": int(height)}


def _without_folders(value: Any) -> Any:
    """A tool's message may say where the tool was looked for."""
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def _options(settings: Settings) -> dict[bool, list[tuple[str, str]]]:
    """Flags and values, by whether they differ from the default. A file shows its name alone."""
    options: dict[bool, list[tuple[str, str]]] = {True: [], False: []}
    for name, field in Settings.model_fields.items():
        value = getattr(settings, name)
        if value in (None, ()) or (settings.from_ and name in TeacherSettings.model_fields):
            continue
        parts = value if isinstance(value, tuple) else [value]
        text = ",".join(part.name if isinstance(part, Path) else str(part) for part in parts)
        options[value != field.default].append((flag(name), text))
    return options
