"""What must hold for any table, any graph and any file that claims to be a run."""

import csv
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import demur
import synthetic
from demur import DemurError
from demur.data.tables.dataset import load_dataset
from demur.data.tables.files import read_features
from demur.settings import DataSettings
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_runtime import Predictor
from demur_runtime.manifest import Manifest
from demur_runtime.records import file_digest, write_versioned_json
from demur_train.inputs.scaling import fit_encoding

STORED = Path(__file__).parents[1] / "stored/format_1"


def examples(count):
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=count, derandomize=True, **quiet)


ODD_CELLS = ["", " ", "NA", "??", "inf", "-0", "1e39", "1e-46", "1,234", "1.234", "1,5", "5%", "=1"]
CELLS = st.sampled_from(
    [
        st.integers(-3, 3),
        st.integers(),
        st.floats(),
        st.floats(-100, 100),
        st.text(max_size=4),
        st.sampled_from(ODD_CELLS),
        st.floats(-9, 9) | st.sampled_from(ODD_CELLS),
        st.dates(),
    ]
)


@st.composite
def tables(draw):
    """Rows whose columns each repeat a few cells of one kind, and mostly a usable target."""
    random = np.random.default_rng(draw(st.integers(0, 99)))
    rows = draw(st.sampled_from([60, 60, 60, 24, 1]))
    pools = [
        draw(st.lists(draw(CELLS), min_size=2, max_size=8)) for _ in range(draw(st.integers(1, 4)))
    ]
    pools.append(draw(st.just(["yes", "no"]) | st.lists(draw(CELLS), min_size=2, max_size=3)))
    names = [draw(st.just(f"c{i}") | st.text(max_size=3)) for i in range(len(pools))]
    body = [[pool[random.integers(len(pool))] for pool in pools] for _ in range(rows)]
    return [names] * draw(st.booleans()) + body


def write_table(path, rows, separator=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


@examples(120)
@given(tables(), st.sampled_from(",;\t"))
def test_any_table_gives_a_message_or_rows_that_prediction_reads_alike(tmp_path, rows, separator):
    path = write_table(tmp_path / "table.csv", rows, separator)
    try:
        dataset = load_dataset(path, DataSettings(target="last"))
    except DemurError:
        return
    learnt = np.concatenate([part.features for part in dataset.split.parts])
    counts = np.array([len(column.categories) for column in dataset.schema.columns])
    encoding = fit_encoding(dataset.split.training.features, counts, "standard")
    assert np.isfinite(encoding.inputs(learnt)).all()
    read = np.concatenate([*read_features(path, dataset.schema)])
    assert len(read) == len(learnt) + dataset.unlabelled_rows
    assert {*map(str, (learnt + 0).tolist())} <= {*map(str, (read + 0).tolist())}


def test_a_table_of_awkward_columns_gives_a_model(tmp_path):
    columns = [["inf", 1, 2], [1e29, -1e29, 0], ["", "", 5], ["a", "", "=b"], [1e-29, 0, 0]]
    rows = [[*(each[i % 3] for each in columns), i % 2 if i else 2] for i in range(24)]
    path = write_table(tmp_path / "table.csv", rows)
    run = demur.train(path, "last", tmp_path / "run", hidden=4, epochs=1)
    model = run.distill(student_rows=256, student_epochs=1).model
    answer = model.graph.run(next(read_features(path, model.schema)))
    np.testing.assert_allclose(answer.probability.sum(axis=1), np.ones(24), atol=1e-5)


STARTS = [b"", b"a,b\n", b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15", b"\x93NUMPY\x01\x00", b"\xff\xfe"]


@examples(100)
@given(st.sampled_from([*STARTS, b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd"]), st.binary(max_size=60))
def test_a_few_bytes_of_anything_give_a_message(tmp_path, start, rest):
    (tmp_path / "table").write_bytes(start + rest)
    with pytest.raises(DemurError):
        load_dataset(tmp_path / "table", DataSettings(target="last"))


@pytest.mark.parametrize("seed", range(12))
def test_saving_and_opening_a_graph_changes_nothing(tmp_path, seed):
    graph = synthetic.random_graph(seed) if seed % 3 else synthetic.paper_graph(seed=seed)
    Manifest(synthetic.schema_for(graph), graph).write(tmp_path / "first")
    opened = Manifest.read(tmp_path / "first")
    rows = np.concatenate([ordinary_rows(graph.encoding, 50), edge_rows(graph.encoding)])
    np.testing.assert_equal(opened.graph.run(rows), graph.run(rows))
    assert opened.schema == synthetic.schema_for(graph)
    opened.write(tmp_path / "second")
    assert (
        len({file_digest(tmp_path / each / "manifest.json") for each in ("first", "second")}) == 1
    )


JUNK = [None, True, -1, 0, 1.5, 2**70, "", "inputs", "x; y", [], [0], [[]], {}, {"kind": "Dense"},
        {"kind": "array", "key": "array0"}, {"kind": "os.system"}]  # fmt: skip
ARRAY_CHANGES = [
    lambda array: array[:-1],
    lambda array: array[:0],
    lambda array: array[None],
    lambda array: array.T,
    lambda array: array.ravel()[0],
    lambda array: array.astype(str),
    lambda array: array.astype(object),
    lambda array: array.astype(np.complex64),
    lambda array: np.full(array.shape, np.nan, np.float32),
    lambda array: np.full(array.shape, -7),
    lambda array: np.full(array.shape, 10**12),
]


def places(value):
    """Each container within a JSON value, with each of its keys."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def forge(record_path, arrays_path, random):
    """Change one value or array, and put the checksums right, as a forger would."""
    record = json.loads(record_path.read_text())
    del record["sha256"]
    if random.random() < 0.4:
        with np.load(arrays_path) as file:
            arrays = dict(file)
        name = random.choice(list(arrays))
        arrays[name] = ARRAY_CHANGES[random.integers(len(ARRAY_CHANGES))](arrays[name])
        np.savez(arrays_path, **arrays)
        record["arrays_sha256"] = file_digest(arrays_path)
    else:
        found = list(places(record))
        container, key = found[random.integers(len(found))]
        if random.random() < 0.2:
            del container[key]
        else:
            container[key] = JUNK[random.integers(len(JUNK))]
    write_versioned_json(record_path, record)


def use_model(run, rows):
    answer = Predictor(run / "model", "numpy").predict(rows)
    assert np.isfinite(answer.probability).all() and np.isfinite(answer.uncertainty).all()


def use_teacher(run, rows):
    assert np.isfinite(demur.open_run(run).teacher.sample_proba(rows, 2)).all()


def use_rows(run, _):
    opened = demur.open_run(run)
    assert len(opened.model.graph.run(opened.split.test.features).abstain) == len(opened.split.test)


@pytest.mark.parametrize(
    ("record", "arrays", "use"),
    [
        ("model/manifest.json", "model/graph.npz", use_model),
        ("teacher/teacher.json", "teacher/teacher.npz", use_teacher),
        ("rows/rows.json", "rows/rows.npz", use_rows),
    ],
)
@pytest.mark.parametrize("version", ["present", "format 1"])
def test_a_forged_record_works_or_gives_a_message(built, tmp_path, version, record, arrays, use):
    original = built.path if version == "present" else STORED / "head/run"
    run, rows = shutil.copytree(original, tmp_path / "run"), pd.read_csv(STORED / "rows.csv")
    use(run, rows)
    for seed in range(120):
        for name in (record, arrays):
            shutil.copy(original / name, run / name)
        forge(run / record, run / arrays, np.random.default_rng(seed))
        with suppress(DemurError):
            use(run, rows)
