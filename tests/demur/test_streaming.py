import gzip
import io
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import synthetic
from demur import DemurError
from demur.answering.predictions import predict_files
from demur.cli import main
from demur.data.tables.dataset import load_dataset
from demur.data.tables.files import read_features, read_for_schema
from demur.settings import DataSettings
from demur_runtime.manifest import Manifest
from demur_runtime.schema import Column, Schema

SCHEMA = Schema((Column("x"), Column("kind", ("7", "a\nb", 'c, "d"', '5" pipe'))), ("no", "yes"))


@pytest.fixture
def model(tmp_path):
    graph = synthetic.head_graph(synthetic.encoding([0, 4]), classes=2)
    Manifest(SCHEMA, graph).write(tmp_path / "model")
    return tmp_path / "model"


def use_blocks_of(monkeypatch, rows):
    monkeypatch.setattr("demur.data.tables.text_files.block_rows", lambda _: rows)
    monkeypatch.setattr("demur.data.tables.text_files._CHARACTERS_IN_A_CELL", 1)


READINGS = {
    "a late decimal comma": ("x;kind\n1,234;7\n2,500;7\n0,5;7\n", [[1.234, 0], [2.5, 0], [0.5, 0]]),
    "a late sign of thousands": ("x;kind\n1.234;7\n1.234,5;7\n", [[1234, 0], [1234.5, 0]]),
    "points alone": ("x,kind\n1.234,07\n2.500,7.0\n", [[1.234, 0], [2.5, 0]]),
    "a late missing value": ("x,kind\n1,7\n2,7\n#DIV/0!,??\n", [[1, 0], [2, 0], [np.nan, np.nan]]),
    "a late currency": ("x;kind\n1,234;7\n2,5 €;7\n", [[1.234, 0], [2.5, 0]]),
    "quotes and line ends within cells": (
        'x,kind\n1,5" pipe\n2,"a\nb"\n\n\n3, "c, ""d"""\r\n4,"a\r\nb"',
        [[1, 3], [2, 1], [3, 2], [4, 1]],
    ),
    "no rows": ("x,kind\n", np.empty((0, 2))),
}


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 1000])
@pytest.mark.parametrize("case", READINGS)
def test_no_edge_of_a_block_changes_a_reading(tmp_path, monkeypatch, case, rows):
    use_blocks_of(monkeypatch, rows)
    text, expected = READINGS[case]
    (path := tmp_path / "rows.csv").write_bytes(text.encode())
    np.testing.assert_equal(np.concatenate([*read_features(path, SCHEMA)]), np.float32(expected))
    np.testing.assert_equal(SCHEMA.encode(read_for_schema(path, SCHEMA)), np.float32(expected))


@pytest.mark.parametrize("rows", [1, 1000])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("4O;7", 'row 4 holds "4O"'),
        ("4;7;7", "row 4 has 3 cells"),
        ("2,5;7", "both decimal points and decimal commas"),
    ],
)
def test_a_late_fault_is_named_by_its_row_in_the_file(tmp_path, monkeypatch, last, message, rows):
    use_blocks_of(monkeypatch, rows)
    (path := tmp_path / "rows.csv").write_text(f"x;kind\n1.5;7\n1.234;7\n3;7\n{last}\n")
    with pytest.raises(DemurError, match=message):
        list(read_features(path, SCHEMA))


def test_one_row_is_read_with_the_marks_of_training(tmp_path):
    frame = synthetic.machines(100)[["heat", "oil", "speed", "state"]]
    frame["oil"] = frame.oil.astype(str).str.replace(".", ",")
    frame.to_csv(path := tmp_path / "table.csv", index=False, sep=";")
    schema = load_dataset(path, DataSettings(target="state")).schema
    for row, expected in {"61.5;1,234;3": [61.5, 1.234, 3], "1.234;0,5;3": [1.234, 0.5, 3]}.items():
        path.write_text(f"heat;oil;speed\n{row}\n")
        np.testing.assert_equal(next(read_features(path, schema))[0], np.float32(expected))


def predicted(*arguments, **keywords):
    result = CliRunner().invoke(main, ["predict", *map(str, arguments)], **keywords)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_blocks_files_and_standard_input_give_the_same_text(built, table, tmp_path, monkeypatch):
    whole = predicted(built.path, table, "--reasons")
    frame = pd.read_csv(table)
    frame[:1].to_csv(tmp_path / "first.csv", index=False)
    frame[1:].iloc[:, ::-1].to_parquet(tmp_path / "rest.parquet")
    use_blocks_of(monkeypatch, 777)
    parts = (tmp_path / "first.csv", tmp_path / "rest.parquet")
    assert predicted(built.path, *parts, "--reasons") == whole
    assert predicted(built.path, "-", "--reasons", input=gzip.compress(table.read_bytes())) == whole
    assert len(pd.read_csv(io.StringIO(whole))) == 1500


def test_a_message_calls_standard_input_by_its_name(model):
    result = CliRunner().invoke(main, ["predict", str(model), "-"], input="")
    assert "standard input is empty" in result.stderr


def test_the_file_behind_standard_input_is_not_overwritten(model, tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,kind\n1,7\n")
    with path.open() as rows:
        command = [sys.executable, "-m", "demur", "predict", model, "-", "--out", path]
        done = subprocess.run(command, stdin=rows, capture_output=True, text=True)
    assert "would overwrite the input" in done.stderr and path.read_text() == "x,kind\n1,7\n"


def test_a_late_fault_leaves_the_earlier_answers_file(model, tmp_path, monkeypatch):
    use_blocks_of(monkeypatch, 1)
    (rows := tmp_path / "rows.csv").write_text("x,kind\n1,7\n2,7\n3,7\nfour,7\n")
    (out := tmp_path / "answers.csv").write_text("earlier")
    with pytest.raises(DemurError, match="row 4"):
        predict_files(model, [rows], "numpy", out)
    assert out.read_text() == "earlier" and not [*tmp_path.glob(".*")]


def test_memory_does_not_grow_with_the_rows(model, tmp_path, monkeypatch):
    use_blocks_of(monkeypatch, 10_000)
    monkeypatch.setattr("demur.data.tables.text_files.LONGEST_ROW", 4096)
    peaks = []
    for count in (10, 10_000, 100_000):
        (rows := tmp_path / "rows.csv").write_text("x,kind\n" + "1.5,7\n" * count)
        tracemalloc.start()
        assert predict_files(model, [rows], "numpy", tmp_path / "answers.csv").rows == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]
