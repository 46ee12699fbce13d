"""Runs the manual: each page's blocks in order, in a folder of its own."""

import re
import runpy
import shlex
from contextlib import contextmanager
from pathlib import Path

import click
import pytest
from pydantic import BaseModel

import demur
import synthetic
from demur.cli import main
from manual import belongings
from manual.reader import Reader

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# A shell line or a block that matches one of these is not run, for the reason beside it.
EXCUSES = {
    r"\b(pip|apt) install\b": "installs software; test_installing.py builds the wheels",
    r"^python benchmarks/": "a benchmark, on large public data",
    r"--max-luts": "takes a minute or two; tests/fpga has small cases",
    r"--synthesize": "needs a vendor's tool, or minutes of Yosys; tests/fpga has small cases",
    r"^dask |--scheduler": "needs a cluster; test_sweeps.py starts one",
    r"\btorch\.": "PyTorch is no dependency",
}
NEEDS = {
    "tflite-to-firmware.md": ["arm-none-eabi-gcc", "qemu-system-arm"],
    "microcontrollers.md": ["arm-none-eabi-gcc", "qemu-system-arm"],
    "fpga.md": ["iverilog"],
}

# These replace what a page asks for, once that has been validated.
SHORT_TRAINING = {"hidden": (8,), "epochs": 12, "learning_rate": 0.03}
SHORT_STEPS = {"student_rows": 4000, "student_epochs": 6, "draws": 2, "workers": 1}


def read(page):
    return page.read_text(encoding="utf-8")


def steps(page):
    """A language and its code, for each block and for each line of a shell block."""
    for language, code in re.findall(r"^ *```(\w*)\n(.*?)^ *```", read(page), re.M | re.S):
        if language == "sh":
            yield from ((language, line) for line in code.replace("\\\n", " ").splitlines())
        elif language != "text":
            yield language, code


def is_excused(code):
    return any(re.search(pattern, code) for pattern in EXCUSES)


def steps_to_run(page):
    return [(language, code) for language, code in steps(page) if not is_excused(code)]


@contextmanager
def short_schedule(hls4ml=False):
    """Small networks, short timings, no plots in reports, and C++ compiled only on request."""
    validate = BaseModel.model_validate.__func__

    def shortened(group, values):
        asked = validate(group, values)
        short = SHORT_STEPS | ({} if getattr(asked, "from_", None) else SHORT_TRAINING)
        if getattr(asked, "teacher", None) == "vi" and "epochs" in short:
            short["learned_prior"] = False  # or it may train three times
        if getattr(asked, "members", None):
            short["members"] = 2
        return asked.model_copy(update={n: v for n, v in short.items() if n in group.model_fields})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseModel, "model_validate", classmethod(shortened))
        if not hls4ml:
            patch.setattr("demur.exporting._MOST_MACS_FOR_AN_FPGA", 0)
        patch.setattr("demur.evaluation.latency.MEMBERS", (2,))
        patch.setattr("demur.evaluation.latency._SECONDS_A_TURN", 0.001)
        patch.setattr("demur.report.page._drawn", lambda *_: {})
        yield


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    belongings.machines(2500).to_csv(folder / "table.csv", index=False)
    with short_schedule():
        run = demur.train(folder / "table.csv", "label", folder / "run").distill()
        run.evaluate()
    return run.path


@synthetic.needs("cc", "c++", "make")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=synthetic.needs(*NEEDS.get(page.name, ())))
        for page in PAGES
        if steps_to_run(page)
    ],
)
def test_a_reader_can_follow_the_page(page, finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader(belongings.for_page(page.name, finished_run))
    with short_schedule(hls4ml=page.name == "fpga.md"):
        for language, code in steps_to_run(page):
            assert hasattr(reader, language), f"give this a language, or text for output:\n{code}"
            getattr(reader, language)(code)


def parse(command):
    _, name, *arguments = shlex.split(command, comments=True)
    main.commands[name].make_context(name, arguments)


def test_the_builds_that_tables_and_prose_show_parse():
    prose = " ".join(re.sub(r"```.*?```", "", read(page), flags=re.S) for page in PAGES)
    builds = re.findall(r"`(demur build [^`]+--out [^`]+)`", prose)
    assert len(builds) >= 3  # the README's ways in
    for command in builds:
        parse(command)


def test_what_is_excused_still_parses_and_each_excuse_is_needed():
    excused = [step for page in PAGES for step in steps(page) if is_excused(step[1])]
    for language, code in excused:
        if language == "python":
            compile(code, "the manual", "exec")
        elif code.startswith("demur "):
            parse(code)
        elif code.startswith("python "):
            assert (ROOT / code.split()[1]).is_file()
    for pattern in EXCUSES:
        assert any(re.search(pattern, code) for _, code in excused), pattern


def test_the_flags_in_the_prose_exist():
    options = [option for command in main.commands.values() for option in command.params]
    known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    known |= {*click.Context(main).help_option_names, "--version"}
    for script in (ROOT / "benchmarks").glob("*.py"):
        known |= set(re.findall(r'"(--[\w-]+)"', read(script)))
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", read(page), flags=re.S)
        code = [span for span in re.findall(r"`([^`]+)`", prose) if re.match("--|demur ", span)]
        assert set(re.findall(r"--[a-z][\w-]*", " ".join(code))) <= known, page.name


def test_the_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/write_reference.py"))["reference"]()
    assert read(ROOT / "docs/reference.md") == reference, "make reference"


def test_the_readme_leads_to_every_page():
    for index, folder in ((ROOT / "README.md", "docs"), (ROOT / "docs/figures.md", "figures")):
        pages = (index.parent / folder).glob("*.md")
        assert [page.name for page in pages if f"({folder}/{page.name})" not in read(index)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, link
