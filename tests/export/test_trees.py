from dataclasses import replace

import numpy as np
import pytest

import synthetic
from demur_export import c as c_project
from demur_export.agreement import check_float
from demur_export.onnx import writer as onnx_file
from demur_export.tflite import float_file as tflite_file
from demur_runtime.backends import NativeBackend, OnnxBackend, TfliteBackend
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding

SHAPES = [
    {},
    {"count": 1, "depth": 9, "leaf_width": 3},
    {"count": 2, "depth": 0},
    {"student": "mlp"},
]


@pytest.mark.parametrize(
    "format_", [onnx_file, tflite_file, pytest.param(c_project, marks=synthetic.needs("cc"))]
)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_papers_students_pass_the_check_of_each_format(tmp_path, format_, shape):
    check = format_.export(synthetic.export_job(synthetic.paper_graph(**shape)), tmp_path / "out")
    assert check.rows > 300 and check.largest_error < 1e-6


@pytest.mark.parametrize(
    "load",
    [
        lambda graph: graph.run,
        lambda graph: OnnxBackend(onnx_file.to_onnx(graph)),
        lambda graph: TfliteBackend(tflite_file.to_tflite(graph)),
        pytest.param(NativeBackend, marks=synthetic.needs("cc")),
    ],
)
@pytest.mark.parametrize("threshold", np.float32([0.1, -1 / 3, 7, 1e-20]))
def test_a_split_is_exact_at_its_threshold_and_the_floats_beside_it(load, threshold):
    plain = Encoding(*np.float32([[-9], [9], [0], [1]]), np.array([False]), np.array([0]))
    graph = synthetic.paper_graph(coding=plain, classes=2)
    stump = op.Trees(
        "scores",
        ("inputs", "probability"),
        roots=np.array([0]),
        first_output=np.array([0]),
        feature=np.array([0, 0, 0]),
        threshold=np.float32([threshold, 0, 0]),
        left=np.array([1, 1, 2]),
        values=np.float32([[0, 0], [-1, 0.125], [0.25, 3]]),
        bias=np.float32([0, 0]),
    )
    graph = replace(graph, nodes=tuple(stump if n.name == "scores" else n for n in graph.nodes))
    rows = np.nextafter(threshold, np.float32([[-9], [threshold], [9]]))
    assert load(graph)(rows).uncertainty.tolist() == [[0, 0.125], [0.25, 0.5], [0.25, 0.5]]


def test_trees_that_loop_are_refused():
    (trees,) = [node for node in synthetic.paper_graph().nodes if node.name == "scores"]
    with pytest.raises(ValueError, match="malformed"):
        replace(trees, left=np.zeros_like(trees.left))


def test_the_check_reports_a_row_that_rounding_sends_to_another_leaf():
    job = synthetic.export_job(synthetic.paper_graph())
    probability = job.graph.run(job.held_out).probability[0, 0]
    stump = op.Trees(
        "scores",
        ("probability",),
        roots=np.array([0]),
        first_output=np.array([0]),
        feature=np.array([0, 0, 0]),
        threshold=np.float32([probability, 0, 0]),
        left=np.array([1, 1, 2]),
        values=np.float32([[0], [0.125], [0.25]]),
        bias=np.float32([0, 0, 0]),
    )
    graph = replace(
        job.graph, nodes=tuple(stump if n.name == "scores" else n for n in job.graph.nodes)
    )

    def one_bit_lower(rows):
        return graph.run(rows, probability=np.nextafter(graph.run(rows).probability, np.float32(0)))

    check = check_float(replace(job, graph=graph), "a runtime", lambda: one_bit_lower)
    assert check.largest_error == 0.125 and check.details["rows_in_another_leaf"] >= 1
