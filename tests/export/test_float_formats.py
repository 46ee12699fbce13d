from dataclasses import replace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import made_up
from demur_export.agreement import check_float, tied
from demur_export.onnx.writer import to_onnx
from demur_export.reference_rows import edge_rows, ordinary_rows
from demur_export.tflite.float_file import to_tflite
from demur_runtime import DemurError
from demur_runtime.backends import NativeBackend, OnnxBackend, TfliteBackend

PORTS = ["probability", "uncertainty", "abstain", "label"]
LOADERS = [
    pytest.param(lambda graph: OnnxBackend(to_onnx(graph)), id="onnx"),
    pytest.param(lambda graph: TfliteBackend(to_tflite(graph)), id="tflite"),
    pytest.param(NativeBackend, id="c", marks=made_up.needs("cc")),
]


def assert_agrees(backend, graph, rows):
    actual, expected = backend(rows), graph.run(rows)
    np.testing.assert_allclose(actual.probability, expected.probability, atol=1e-5, rtol=0)
    np.testing.assert_allclose(actual.uncertainty, expected.uncertainty, atol=1e-5, rtol=0)
    assert (actual.abstain == expected.abstain)[~tied(graph, rows)].all()


@pytest.mark.parametrize("load", LOADERS)
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_agree_with_the_reference(load, seed):
    graph = made_up.random_graph(seed)
    coding = graph.encoding
    any_bits = np.random.default_rng(seed).bytes(4 * 30 * coding.columns)
    noise = np.frombuffer(any_bits, np.float32).reshape(30, -1)
    noise = np.where(np.isnan(noise), np.float32(np.nan), noise)
    # A runtime that flushes subnormal numbers takes one for the category 0.
    noise[(np.abs(noise) < np.finfo(np.float32).tiny) & coding.whole] = 0
    rows = np.concatenate([ordinary_rows(coding, 99), edge_rows(coding), noise])
    assert_agrees(load(graph), graph, rows)


@pytest.mark.parametrize("load", LOADERS)
def test_classes_that_share_the_top_logit_agree_with_the_reference(load):
    graph = made_up.head_graph(classes=4)
    nodes = [
        replace(node, weights=0 * node.weights, bias=np.float32([2, -1, 2, 0]))
        if node.name == "logits"
        else node
        for node in graph.nodes
    ]
    graph = replace(graph, nodes=tuple(nodes))
    assert_agrees(load(graph), graph, ordinary_rows(graph.encoding, 20))


@made_up.needs("cc")
@pytest.mark.parametrize("seed", range(12))
def test_compiled_c_gives_a_row_the_same_bits_alone_and_in_a_batch(seed):
    graph = made_up.random_graph(seed)
    backend, rows = NativeBackend(graph), ordinary_rows(graph.encoding, 32)
    together = backend(rows)
    for index in range(len(rows)):
        alone = backend(rows[index : index + 1])
        np.testing.assert_equal([part[0] for part in alone], [part[index] for part in together])


def test_onnx_has_the_promised_ports_and_only_standard_operators():
    model = onnx.load_from_string(to_onnx(made_up.head_graph()))
    assert [port.name for port in model.graph.input] == ["features"]
    assert [port.name for port in model.graph.output] == PORTS
    assert all(not node.domain and "Random" not in node.op_type for node in model.graph.node)


def test_tflite_has_the_promised_ports_and_only_builtin_operators():
    content = to_tflite(made_up.head_graph())
    interpreter = Interpreter(model_content=content)
    assert [port["name"] for port in interpreter.get_input_details()] == ["features"]
    outputs = [(p["name"], p["shape_signature"].tolist()) for p in interpreter.get_output_details()]
    assert outputs == [
        ("probability", [-1, 3]),
        ("uncertainty", [-1, 3]),
        ("abstain", [-1]),
        ("label", [-1]),
    ]
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes
    assert schema.BuiltinOperator.CUSTOM not in {code.builtinCode for code in codes}


def test_tflite_constants_are_aligned_to_16_bytes():
    content = to_tflite(made_up.head_graph())
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    buffers = [model.Buffers(i).DataAsNumpy() for i in range(1, model.BuffersLength())]
    assert {(buffer.ctypes.data - start) % 16 for buffer in buffers} == {0}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda right: right._replace(uncertainty=right.uncertainty + 2e-5),
        lambda right: right._replace(probability=right.probability * np.nan),
        lambda right: right._replace(abstain=right.abstain & False),
    ],
)
def test_an_export_that_disagrees_is_an_error(spoil):
    job = made_up.export_job(made_up.head_graph())
    with pytest.raises(DemurError, match="differs from the model"):
        check_float(job, "a runtime", lambda: lambda rows: spoil(job.graph.run(rows)))
