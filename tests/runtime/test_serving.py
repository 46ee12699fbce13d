"""What a long-running program asks of the runtime: threads, processes, streams and the cache."""

import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import synthetic
from demur.exporting import export_folder
from demur_export.reference_rows import ordinary_rows
from demur_runtime import Predictor
from demur_runtime.manifest import Manifest
from demur_train.progress import silent

GRAPH = synthetic.head_graph()
ROWS = ordinary_rows(GRAPH.encoding, 600)
NAMED = {f"column{i + 1}": float(value) for i, value in enumerate(GRAPH.encoding.center)}
NAMED |= {"column2": "kind2", "column5": "kind0"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving") / "model"
    export_folder(synthetic.export_job(GRAPH), ["onnx", "tflite"], folder, silent)
    return folder


def serve(model, *options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "demur_runtime", model, *options], **pipes)


def answers_of(process):
    output, errors = process.communicate(json.dumps(NAMED).encode(), timeout=120)
    assert (process.returncode, errors) == (0, b"")
    return output


@pytest.mark.parametrize(
    "backend", ["onnx", "tflite", pytest.param("c", marks=synthetic.needs("cc"))]
)
def test_threads_that_share_a_predictor_get_their_own_answers(model, backend):
    predictor, expected = Predictor(model, backend), GRAPH.run(ROWS).uncertainty
    parts = [slice(start, start + start % 7 * 60) if start % 7 else start for start in range(200)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda part: predictor.predict(ROWS[part]), parts))
    for part, answer in zip(parts, answers, strict=True):
        np.testing.assert_allclose(answer.uncertainty, expected[part], atol=1e-5)


@synthetic.needs("cc")
def test_another_thread_runs_while_a_batch_is_in_c(model):
    backend = Predictor(model, "c")._run
    rows = np.resize(ROWS, (500_000, ROWS.shape[1]))
    answers = np.full((len(rows), 2 * GRAPH.classes + 3), np.nan, np.float32)
    arguments = backend.constants.ctypes.data, rows.ctypes.data, answers.ctypes.data, len(rows)
    seen_halfway = False
    for _ in range(20):  # a busy machine may not schedule this thread during one call
        answers[[0, -1]] = np.nan
        worker = threading.Thread(
            target=backend.library.demur_predict_rows, args=(*arguments, None)
        )
        worker.start()
        while worker.is_alive() and not seen_halfway:
            seen_halfway = not np.isnan(answers[0, 0]) and np.isnan(answers[-1, 0])
        worker.join()
        if seen_halfway:
            break
    assert seen_halfway


@synthetic.needs("cc")
def test_a_predictor_and_its_answers_can_be_sent_to_another_process(model):
    predictor = Predictor(model)
    answer = pickle.loads(pickle.dumps(predictor)).predict(np.full(6, np.nan, np.float32))
    assert pickle.loads(pickle.dumps(answer)).reason == 'column "column1" is missing'


def test_each_json_line_is_answered_before_the_next_and_bad_lines_do_not_end_the_stream(model):
    expected = GRAPH.run(synthetic.schema_for(GRAPH).encode([NAMED]))
    bad_lines = {
        b"{": "not JSON",
        b'"\xff\xfe"': "not JSON",
        b"[" * 100_000: "not JSON",
        b"7": "not one row",
        b"[[1, 2, 3, 4, 5, 6]]": "not one row",
        b"[1, 2]": "takes 6 columns",
        b'{"column1": 1}': 'columns "column2"',
        json.dumps(NAMED | {"column1": [1, 2]}).encode(): "not one row",
        json.dumps(NAMED | {"column1": "4O\ud800"}).encode(): "not a number",
    }
    with serve(model, "--backend", "numpy") as process:

        def reply(line):
            process.stdin.write(line + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        for number, (line, cause) in enumerate(bad_lines.items(), start=1):
            error = reply(line)
            assert cause in error["error"] and error["line"] == number
        answer = reply(b"\n" + json.dumps(NAMED | {"unused": {"a": []}}).encode())
        assert np.float32(answer["probability"]).tolist() == expected.probability[0].tolist()
        assert np.float32(answer["uncertainty"]).tolist() == expected.uncertainty[0].tolist()
        assert answer["label"] == f"class{expected.probability.argmax()}"
        for value, reason in {None: "is missing", 10**400: "is out of range"}.items():
            answer = reply(json.dumps(NAMED | {"column3": value}).encode())
            assert answer["abstain"] is True and f'"column3" {reason}' in answer["reason"]
        assert process.communicate() == (b"", b"") and process.returncode == 0


def test_serving_a_folder_that_is_no_model_fails_in_one_line(tmp_path):
    process = serve(tmp_path)
    _, errors = process.communicate()
    assert process.returncode == 1 and errors.count(b"\n") == 1 and b"not a model" in errors


@synthetic.needs("cc")
def test_processes_that_start_at_once_share_a_cache_that_repairs_itself(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = map(answers_of, [serve(model, "--backend", "c") for _ in range(2)])
    assert first == second and b"probability" in first
    for library in tmp_path.rglob("*.so"):
        library.write_bytes(library.read_bytes()[:5000])
    assert answers_of(serve(model, "--backend", "c")) == first
    monkeypatch.setenv("PATH", os.devnull)  # no compiler is needed any more
    assert answers_of(serve(model, "--backend", "c")) == first


@synthetic.needs("cc")
def test_a_model_retrained_into_the_same_folder_is_not_answered_from_the_cache(tmp_path):
    for graph in (GRAPH, synthetic.head_graph(seed=1)):
        Manifest(synthetic.schema_for(graph), graph).write(tmp_path)
        answer = Predictor(tmp_path, "c").predict(ROWS)
        np.testing.assert_allclose(answer.probability, graph.run(ROWS).probability, atol=1e-5)


@synthetic.needs("cc")
def test_a_cache_that_cannot_be_written_is_done_without(model, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    answer = Predictor(model, "c").predict(ROWS)
    np.testing.assert_allclose(answer.probability, GRAPH.run(ROWS).probability, atol=1e-5)
