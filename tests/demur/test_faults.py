"""Whatever befalls a command or a run's files, there is the whole run or a clear message."""

import itertools
import resource
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import demur
import synthetic
from demur import DemurError
from demur.cli import main
from demur_runtime import Predictor

STORED = Path(__file__).parents[1] / "stored/format_1/head"
ROWS = STORED.parent / "rows.csv"
FILES = sorted(
    str(path.relative_to(STORED / "run")) for path in (STORED / "run").rglob("*") if path.is_file()
)
QUICK_STUDENT = ["--student-rows", "256", "--student-epochs", "1"]
ANEW = ["--target", "state", "--hidden", "4", "--epochs", "1", "--force"]
COMMANDS = {
    "build": lambda run: [
        "build",
        run.with_name("table.csv"),
        *ANEW,
        *QUICK_STUDENT,
        "--to",
        "onnx",
        "--out",
        run,
    ],
    "train": lambda run: ["train", run.with_name("table.csv"), *ANEW, "--out", run],
    "distill": lambda run: ["distill", run, *QUICK_STUDENT],
    "export": lambda run: ["export", run, "--to", "tflite", "--name", "pump"],
    "evaluate": lambda run: ["evaluate", run],
    "bench": lambda run: ["bench", run],
    "report": lambda run: ["report", run],
    "predict": lambda run: ["predict", run, ROWS, "--backend", "numpy", "--out", run / "out.csv"],
}

WATCHERS = []  # an audit hook cannot be removed, so the one hook serves whoever is here


def tell_watchers(event, arguments):
    if WATCHERS and event in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir"):
        watcher = WATCHERS.pop()
        try:
            watcher(event, *arguments)
        finally:
            WATCHERS.append(watcher)


sys.addaudithook(tell_watchers)


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr("demur.evaluation.latency._SECONDS_A_TURN", 0)
    synthetic.machines(300).to_csv(tmp_path / "table.csv", index=False)
    return shutil.copytree(STORED / "run", tmp_path / "run")


def invoke(arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def content(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {path: (folder / path).read_bytes() for path in paths if str(path)[0] != "."}


# A build starts and commits as train does, and takes far longer.
@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "build"])
def test_a_command_killed_at_any_point_leaves_the_old_run_or_the_new(small, tmp_path, command):
    """A kill leaves what is on disk at that moment, so each moment's files are copied."""
    before, left = content(small), []

    def copy_the_run(event, path, *details):
        if str(small) in str(path) and (event != "open" or "r" not in (details[0] or "")):
            left.append(shutil.copytree(small, tmp_path / f"killed{len(left)}"))

    WATCHERS.append(copy_the_run)
    try:
        result = invoke(COMMANDS[command](small))
    finally:
        WATCHERS.clear()
    assert result.exit_code == 0, result.output
    after = content(small)
    assert after != before and len(left) >= 2
    for folder in left:
        if command != "train":  # which removes the model
            assert Predictor(folder / "model", "onnx" if command == "export" else "numpy").classes
        demur.open_run(folder)
        assert content(folder) in (before, after)
    assert invoke(COMMANDS["predict"](left[1])).exit_code == 0


@contextmanager
def no_room_past(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    ("command", "size"),
    [("train", 5000), ("distill", 2000), ("export", 0), ("export", 8000), ("predict", 2000)],
)
def test_a_write_that_fails_leaves_the_old_run_and_a_message(small, command, size):
    before = content(small)
    with no_room_past(size):
        result = invoke(COMMANDS[command](small))
    assert result.exit_code == 1 and "free space" in result.stderr
    assert content(small) == before and not [*small.glob(".*")]


def test_while_one_command_changes_a_run_others_read_the_old_one_or_are_told_to_wait(small):
    predict = ["predict", small, ROWS, "--backend", "onnx"]
    earlier, seen = invoke(predict).stdout, {}

    def meanwhile(*_):
        if not seen:
            seen.update(
                {name: invoke(COMMANDS[name](small)) for name in COMMANDS if name != "predict"}
            )
            assert invoke(predict).stdout == earlier

    demur.open_run(small).distill(student_rows=256, student_epochs=1, progress=meanwhile)
    assert seen and all("another demur command" in each.stderr for each in seen.values())
    assert "holds no model.onnx" in invoke(predict).stderr


def test_a_run_that_is_replaced_while_open_never_mixes_the_two(small):
    opened = demur.open_run(small)
    assert opened.model.macs.classifier > 100
    assert invoke(COMMANDS["train"](small)).exit_code == 0
    with pytest.raises(DemurError, match="open it again"):
        opened.evaluate(ROWS)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "a bit flipped": lambda content: flipped(content, len(content) // 2),
    "a digit changed": lambda content: content.replace(b"0.", b"1.", 1),
    "another shape": lambda content: b'{"format_version": 1, "settings": {}, "data": 3}',
    "a list": lambda content: b"[]",
    "nested deeply": lambda content: b"[" * 100_000,
    "deleted": None,
}


def readings(folder):
    """All that can be read from a run, with a message in place of what cannot."""
    rows = pd.read_csv(ROWS)
    for read in (
        lambda: demur.open_run(folder).metrics,
        lambda: demur.open_run(folder).settings,
        lambda: demur.open_run(folder).split.test.features,
        lambda: demur.open_run(folder).plain[0].weights,
        lambda: demur.open_run(folder).teacher.sample_proba(rows, 2),
        lambda: Predictor(folder / "model", "numpy").predict(rows).uncertainty,
        lambda: Predictor(folder / "model", "onnx").predict(rows).uncertainty,
        lambda: Predictor(folder / "model", "tflite").predict(rows).uncertainty,
    ):
        try:
            yield read()
        except DemurError as error:
            yield error


@pytest.mark.parametrize("name", [name for name in FILES if "_micro/" not in name])
def test_a_damaged_file_is_named_and_changes_no_answer(small, name):
    path, right = small / name, list(readings(small))
    whole = path.read_bytes()
    for damage in DAMAGE.values():
        path.unlink() if damage is None else path.write_bytes(damage(whole))
        if damage and damage(whole) == whole:
            continue
        found = list(readings(small))
        refused = [isinstance(each, DemurError) for each in found]
        assert any(refused) and all(path.name in str(e) for e in itertools.compress(found, refused))
        for each, expected, was_refused in zip(found, right, refused, strict=True):
            if not was_refused:
                np.testing.assert_equal(each, expected)
