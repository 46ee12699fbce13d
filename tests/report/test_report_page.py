import base64
import copy
import html
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from sklearn.metrics import roc_auc_score

import demur
import synthetic
from demur.cli import main
from demur.data.tables.dataset import Dataset
from demur.data.tables.rows import Rows, Split
from demur.evaluation.tasks import evaluate_model
from demur.report.figures import report_figures
from demur.report.page import write_report
from demur.report.settings import ReportSettings
from demur.report.view import RunView
from demur.run.files import RunFiles
from demur.settings import Settings
from demur_export.reference_rows import ordinary_rows
from demur_runtime.schema import Column, Schema
from synthetic_teachers import untrained

ODD_NAMES = (
    '<img src="x" onerror="console.error(1)">',
    r"$\frac{a$ & {{ 7 * 7 }} $x^$",
    "_温度\x00\x1b[31m\u202e",
    "</style></title>" + "W" * 900,
)
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def draft(columns, classes, evaluated=True):
    """A run that is nowhere on disk, with odd names and an imported ensemble as its teacher."""
    coding = synthetic.encoding([4, *[0] * (columns - 1)])
    names = [*ODD_NAMES, *(f"pixel{index}" for index in range(columns - 4))]
    labels = (*ODD_NAMES, *"ABCDEFGHIJKLMNOPQRSTUV")[:classes]
    found = (Column(names[0], ODD_NAMES), *map(Column, names[1:]))
    schema = Schema(found, labels, target=ODD_NAMES[3])
    run = RunFiles(Path("nowhere"))
    run.teacher = untrained("ensemble", coding, classes=classes, schema=schema)
    parts = [ordinary_rows(coding, 400, seed) for seed in range(3)]
    run.split = Split(*(Rows(X, run.teacher.moments(X)[0].argmax(axis=1)) for X in parts))
    run.settings = Settings(from_=(Path("/home/ada/nets/own.onnx"),), test=Path("/home/ada/t.csv"))
    run.config = {"data": {"name": ODD_NAMES[0], "sha256": "0" * 64}, "versions": {"demur": "1"}}
    left_out = {ODD_NAMES[0] * 9: "constant"}
    run.metrics = {"data": Dataset(schema, run.split, left_out, 0, None).summary()}
    if evaluated:
        graph, rule = synthetic.with_rule(
            synthetic.head_graph(coding, classes=classes), parts[1], teacher=run.teacher.teacher_
        )
        run.model = demur.Model(schema, graph, rule)
        run.metrics["macs"] = graph.macs._asdict()
        run.metrics["evaluation"] = evaluate_model(run.teacher, run.model, run.split.test)
    return run


def plots_in(page):
    found = re.findall(r'id="plot-(\w+)">\s*<img src="data:image/svg\+xml;base64,([^"]+)"', page)
    return {name: ElementTree.fromstring(base64.b64decode(svg)) for name, svg in found}


def words_in(page):
    """The text of the page and of its plots."""
    text = html.unescape(re.sub(r"<[^>]*>", "", page))
    drawn = (each for plot in plots_in(page).values() for each in plot.itertext())
    return " ".join(" ".join([text, *drawn]).split())


@pytest.fixture(scope="module")
def page(built):
    return (built.path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


def opened(browser, path):
    """The page on a phone, after checking that it is quiet, whole and no wider than the screen."""
    tab, events = browser.new_page(viewport={"width": 320, "height": 640}), []
    tab.on("console", lambda message: events.append(message.text))
    tab.on("pageerror", events.append)
    tab.on("request", lambda request: events.append(request.url))
    tab.goto(path.as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
    assert tab.evaluate("document.documentElement.scrollWidth") <= 320
    assert tab.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
    assert tab.locator("img").count() == tab.locator("figure").count() > 0
    assert path.stat().st_size < 3e6
    return tab


@synthetic.needs("chromium", "cc", "c++")
def test_the_first_screen_answers_the_four_questions_with_the_runs_figures(browser, built):
    tab, metrics = opened(browser, built.path / "report.html"), built.metrics
    tab.set_viewport_size({"width": 1280, "height": 720})
    cards = tab.locator("article").all()
    assert all(card.bounding_box()["y"] + card.bounding_box()["height"] < 720 for card in cards)
    good, trusted, fast, checked = (card.inner_text() for card in cards)
    assert f"{metrics['evaluation']['model']['accuracy']:.1%} right" in good
    assert f"{metrics['evaluation']['fidelity']:.3f}" in trusted
    assert f"{metrics['exports']['onnx']['bytes'] / 1000:.1f} kB" in fast
    assert "µs a row" in fast and metrics["latency"]["processor"] in fast
    assert f"{metrics['exports']['c']['bytes'] / 1000:.1f} kB of source text" in fast
    assert f"Yes, all {len(metrics['exports'])}" in checked


@synthetic.needs("chromium")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("columns", "classes"), [(4, 2), (784, 26)])
def test_any_shape_and_any_names_make_a_sound_page(browser, tmp_path, columns, classes):
    write_report(draft(columns, classes), tmp_path / "report.html", explained_rows=1)
    text = opened(browser, tmp_path / "report.html").inner_text("body")
    assert ODD_NAMES[0] in text
    assert ODD_NAMES[1] in text
    assert "Weak fidelity" in text
    assert "no training curves" in text
    assert "own.onnx" in text
    assert "/home/ada" not in text
    drawn = "".join(plots_in((tmp_path / "report.html").read_text())["confusion"].itertext())
    assert r"$\fra… $x^$" in drawn


def test_a_build_draws_every_plot(page):
    assert set(plots_in(page)) == {
        *("training", "roc", "precision_recall", "confusion", "student", "latency", "abstention"),
        *("reliability_model", "reliability_teacher", "answers", "doubt", "first_layer"),
        *(f"column_{place}" for place in (1, 2, 3, 4)),
    }


def test_the_figures_show_the_runs_own_numbers(built):
    figures, evaluation, test = built.figures(), built.metrics["evaluation"], built.split.test
    model = evaluation["model"]
    lines = {line.get_label(): line for line in figures["abstention"].axes[0].lines}
    assert list(lines["Model"].get_ydata()) == model["error_by_share_answered"]
    chosen = [1 - model["abstain_rate"], 1 - model["answered_accuracy"]]
    assert lines["The chosen rule"].get_xydata().tolist() == [chosen]
    probability = built.model.predict(test.features).probability
    areas = [np.trapezoid(*line.get_data()[::-1]) for line in figures["roc"].axes[0].lines[1:]]
    expected = [roc_auc_score(test.labels == k, probability[:, k]) for k in range(3)]
    assert sorted(areas) == pytest.approx(sorted(expected), abs=0.005)
    sampling, student = figures["latency"].axes[0].lines
    assert student.get_ydata()[0] == evaluation["fidelity"]
    assert sampling.get_ydata()[-1] == evaluation["monte_carlo_fidelity"]["100"]


def test_real_rows_appear_only_on_request(built, page, tmp_path):
    test = built.split.test.features
    heat = test[built.model.predict(test).uncertainty.max(axis=1).argmax(), 0]
    assert "heat =" not in words_in(page)
    assert str(built.path.parent) not in page
    arguments = ["report", str(built.path), "--explained-rows", "2", "--out", str(tmp_path / "r")]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    asked = (tmp_path / "r").read_text(encoding="utf-8")
    assert f"heat = {heat:.7g}" in "".join(plots_in(asked)["row_1"].itertext())
    assert "This page shows real rows" in asked


def test_no_point_of_a_plot_is_a_rows_value():
    run = draft(4, 2, evaluated=False)
    cells = np.concatenate([part.features[:, 1:] for part in run.split.parts])
    lines = [line for figure in report_figures(run).values() for line in figure.axes[0].lines]
    points = np.concatenate([line.get_xdata() for line in lines])
    assert len(points) > 30
    assert not np.isin(points, cells).any()


def test_devices_members_and_unchecked_exports_are_shown_without_folders(built, tmp_path):
    run = copy.copy(built)
    exports = copy.deepcopy(built.metrics["exports"])
    exports["c"]["not_run"] = "the compiler /home/ada/bin/xcc is missing"
    cells = {"tool": "Yosys", "luts": 43210, "cells": {"CARRY4": 87}}
    used = {"instructions": 12345.0, "flash_bytes": 23000, "ram_bytes": 600}
    run.metrics = {name: built.metrics[name] for name in ("data", "macs")} | {
        "exports": exports,
        "members": {"count": 7, "exports": {"onnx": exports["onnx"]}},
        "devices": {"cortex-m4": {"c": used}},
        "fpga": {"method": "a guess", "luts": 45678, "latency_cycles": 9, "synthesis": cells},
    }
    write_report(run, tmp_path / "report.html")
    text = words_in((tmp_path / "report.html").read_text(encoding="utf-8"))
    for expected in ("12,345 instructions", "45,678 LUTs", "7 sampled members", "Not measured"):
        assert expected in text
    assert "Measured by Yosys luts43210 cellsCARRY487" in text
    assert "The c export was not checked. The reason: the compiler xcc is missing" in text
    assert "/home" not in text


def test_a_samplers_report_says_why_it_has_no_explanations(tmp_path):
    def sample(X):
        return np.random.default_rng().dirichlet([1, 1], (4, len(X)))

    run = draft(4, 2, evaluated=False)
    run.teacher = demur.from_sampler(sample).with_rows(run.split.training.features)
    write_report(run, tmp_path / "report.html")
    text = words_in((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "cannot be explained: a sampler gives probabilities and no networks" in text
    assert "demur distill RUN" in text


def test_a_column_that_holds_the_label_is_named():
    run = draft(4, 2, evaluated=False)
    parts = [replace(rows, labels=1 * (rows.features[:, 0] == 2)) for rows in run.split.parts]
    run.split = Split(*parts)
    assert [each.title for each in RunView(run, ReportSettings()).findings] == [
        f'"{ODD_NAMES[0]}" nearly gives the label away'
    ]


def code_on(page):
    return {
        name: html.unescape(text)
        for name, text in re.findall(r'<pre id="usage-([\w-]+)">(.*?)</pre>', page, re.DOTALL)
    }


@synthetic.needs("cc")
def test_the_code_on_the_page_runs(page, run, table, monkeypatch):
    code = code_on(page)
    monkeypatch.chdir(run)
    shutil.copy(table, "rows.csv")
    names = {}
    exec(code["python"], names)
    for name, rows in (("onnx", 1500), ("tflite", 1)):
        exec(code[name], names)
        np.testing.assert_allclose(
            names["uncertainty"], names["answer"].uncertainty[:rows], atol=1e-5
        )
    Path("use.c").write_text(code["c"])
    subprocess.run(["cc", "-Wall", "-Werror", "-Imodel/c", "-c", "use.c"], check=True)


def test_the_code_on_the_page_finds_the_label_under_costs(run, table, monkeypatch):
    monkeypatch.setattr("demur.report.page._drawn", lambda *_: {})
    opened = demur.open_run(run)
    opened.distill(mistake_costs={"failing": 20}, student_rows=2000, student_epochs=2)
    code = code_on(opened.export("onnx").report().read_text(encoding="utf-8"))
    monkeypatch.chdir(run)
    shutil.copy(table, "rows.csv")
    names = {}
    exec(code["python"], names)
    exec(code["onnx"], names)
    assert (names["label"] != names["probability"].argmax(axis=1)).any()
    assert (np.take(names["predictor"].classes, names["label"]) == names["answer"].label).all()
