import multiprocessing
import re
import threading
from dataclasses import replace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import synthetic
from demur_export.agreement import check_float, tied
from demur_export.job import UnsuitedError
from demur_export.onnx.writer import to_onnx
from demur_export.reference_rows import edge_rows, ordinary_rows, range_rows
from demur_export.tflite import float_file
from demur_export.tflite.flatbuffer import operator_names
from demur_export.tflite.float_file import to_tflite
from demur_runtime import DemurError
from demur_runtime.backends import NativeBackend, OnnxBackend, TfliteBackend
from demur_runtime.graph import operations as op
from random_graphs import CASES, random_graph

PORTS = ["probability", "uncertainty", "abstain", "label"]
LOADERS = [
    pytest.param(lambda graph: OnnxBackend(to_onnx(graph)), id="onnx"),
    pytest.param(lambda graph: TfliteBackend(to_tflite(graph)), id="tflite"),
    pytest.param(NativeBackend, id="c", marks=synthetic.needs("cc")),
]


FILES = [
    pytest.param(lambda graph: OnnxBackend(to_onnx(graph, member_output=True)), id="onnx"),
    pytest.param(lambda graph: TfliteBackend(to_tflite(graph, member_output=True)), id="tflite"),
]
# From `AllOpsResolver` of TFLite Micro in early 2023, at which Arduino's library stopped.
ARDUINO_OPERATORS = set(
    re.findall(
        r"\w+",
        """ABS ADD ARG_MAX AVERAGE_POOL_2D CAST CEIL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DIV
        EQUAL EXP FLOOR FULLY_CONNECTED GATHER GREATER HARD_SWISH LEAKY_RELU LOGICAL_AND LOGICAL_OR
        LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NOT_EQUAL PAD PADV2 REDUCE_MAX RELU RELU6
        RESHAPE SELECT_V2 SOFTMAX SPLIT SQRT SUB SUM TANH TRANSPOSE""",
    )
)


def assert_agrees(backend, graph, rows):
    actual, expected = backend(rows), graph.run(rows)
    np.testing.assert_allclose(actual.probability, expected.probability, atol=1e-5, rtol=0)
    np.testing.assert_allclose(actual.uncertainty, expected.uncertainty, atol=1e-5, rtol=0)
    assert (actual.abstain == expected.abstain)[~tied(graph, rows)].all()


@pytest.mark.parametrize("load", LOADERS)
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_agree_with_the_reference(load, seed):
    graph = synthetic.random_graph(seed)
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
    graph = synthetic.head_graph(classes=4)
    nodes = [
        replace(node, weights=0 * node.weights, bias=np.float32([2, -1, 2, 0]))
        if node.name == "logits"
        else node
        for node in graph.nodes
    ]
    graph = replace(graph, nodes=tuple(nodes))
    assert_agrees(load(graph), graph, ordinary_rows(graph.encoding, 20))


@synthetic.needs("cc")
@pytest.mark.parametrize("seed", range(12))
def test_compiled_c_gives_a_row_the_same_bits_alone_and_in_a_batch(seed):
    graph = synthetic.random_graph(seed)
    backend, rows = NativeBackend(graph), ordinary_rows(graph.encoding, 32)
    together = backend(rows)
    for index in range(len(rows)):
        alone = backend(rows[index : index + 1])
        np.testing.assert_equal(
            [part[0] for part in alone[:3]], [part[index] for part in together[:3]]
        )


def test_onnx_has_the_promised_ports_and_only_standard_operators():
    model = onnx.load_from_string(to_onnx(synthetic.head_graph()))
    assert [port.name for port in model.graph.input] == ["features"]
    assert [port.name for port in model.graph.output] == PORTS
    assert all(not node.domain and "Random" not in node.op_type for node in model.graph.node)


def test_tflite_has_the_promised_ports_and_only_builtin_operators():
    content = to_tflite(synthetic.head_graph())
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
    content = to_tflite(synthetic.head_graph())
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
    job = synthetic.export_job(synthetic.head_graph())
    with pytest.raises(DemurError, match="differs from the model"):
        check_float(job, "a runtime", lambda: lambda rows: spoil(job.graph.run(rows)))


def test_the_check_finds_a_fault_that_shows_only_between_the_data_and_the_limits():
    job = synthetic.export_job(synthetic.head_graph())

    def saturating(rows):
        largest = np.abs(job.graph.encoding.inputs(rows)).max(axis=1, keepdims=True)
        right = job.graph.run(rows)
        return right._replace(uncertainty=right.uncertainty + 0.01 * (abs(largest - 6) < 1))

    with pytest.raises(DemurError, match="differs from the model"):
        check_float(job, "a runtime", lambda: saturating)


def test_the_check_finds_a_label_that_ignores_the_costs():
    graph = synthetic.head_graph()
    job = synthetic.export_job(replace(graph, costs=(1 - np.eye(3)) * [[1], [9], [1]]))
    with pytest.raises(DemurError, match=r"decides differently on [1-9]"):
        check_float(job, "a runtime", lambda: OnnxBackend(to_onnx(graph)))


@pytest.mark.parametrize("load", FILES)
@pytest.mark.parametrize("members", [0, 3])
@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_models_with_branches_and_convolutions_agree_with_the_reference(load, kind, seed, members):
    graph = random_graph(kind, seed, members)
    backend, coding = load(graph), graph.encoding
    rows = np.concatenate([ordinary_rows(coding, 20), range_rows(coding, 20), edge_rows(coding, 4)])
    assert_agrees(backend, graph, rows)
    if members:
        (expected,) = graph.values(rows[:20], "member_probability")
        np.testing.assert_allclose(backend.member_probabilities(rows[:20]), expected, atol=1e-5)


@pytest.mark.parametrize("load", FILES)
@pytest.mark.parametrize("graph", [synthetic.head_graph(), synthetic.members_graph(members=17)])
@pytest.mark.parametrize("costs", [None, np.array([[0, 1, 4], [9, 0, 2], [1, 3, 0.0]])])
def test_the_label_is_the_class_of_least_expected_cost(load, graph, costs):
    rows = range_rows(graph.encoding, 300)
    probability = graph.run(rows).probability
    expected = probability.argmax(axis=1) if costs is None else (probability @ costs).argmin(axis=1)
    assert costs is None or (expected != probability.argmax(axis=1)).any()
    assert (load(replace(graph, costs=costs)).labels(rows) == expected).all()


def test_the_label_follows_the_members_probabilities_and_features_have_the_networks_shape():
    graph = random_graph("image", 0, members=3)
    ports, shape = [*PORTS[:3], "member_probability", "label"], list(graph.encoding.feature_shape)
    model = onnx.load_from_string(to_onnx(graph, member_output=True)).graph
    assert [port.name for port in model.output] == ports
    assert [size.dim_value for size in model.input[0].type.tensor_type.shape.dim[1:]] == shape
    interpreter = Interpreter(model_content=to_tflite(graph, member_output=True))
    assert [port["name"] for port in interpreter.get_output_details()] == ports
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, *shape]


@pytest.mark.parametrize("write", [to_onnx, to_tflite])
def test_an_operation_that_a_format_lacks_is_refused_by_name(write):
    graph = synthetic.head_graph()
    rounding = op.Round("rounded", ("scores",), 4, -8.0, 8.0)
    nodes = (*graph.nodes[:-1], rounding, op.HalfSigmoid("uncertainty", ("rounded",)))
    with pytest.raises(UnsuitedError, match=r"has no Round, .* rounded"):
        write(replace(graph, nodes=nodes))


@pytest.mark.parametrize(
    "graph",
    [
        *(
            random_graph(*case)
            for case in [("table", 1), ("window", 2), ("image", 0), ("image", 3)]
        ),
        random_graph("window", 1, members=2),
        synthetic.members_graph(members=17),
        synthetic.paper_graph(),
    ],
)
def test_the_micro_folder_runs_and_holds_only_forms_that_arduino_has(graph, tmp_path):
    check = float_file.export(synthetic.export_job(graph), tmp_path / "model.tflite")
    assert check.details["tflite_micro"]["rows"] > 50
    (source,) = (tmp_path / "model_micro").glob("*_tflite.c")
    content = bytes.fromhex("".join(re.findall(r"0x(\w\w),", source.read_text())))
    assert set(operator_names(content)) <= ARDUINO_OPERATORS
    model = schema.ModelT.InitFromPackedBuf(content)
    tensors = model.subgraphs[0].tensors
    for operator in model.subgraphs[0].operators:
        code, inputs = model.operatorCodes[operator.opcodeIndex].builtinCode, operator.inputs
        assert len(inputs) <= 10
        if code == schema.BuiltinOperator.CAST:
            assert tensors[inputs[0]].type == schema.TensorType.FLOAT32
        if code == schema.BuiltinOperator.CONV_2D:  # no groups
            assert tensors[inputs[0]].shape[-1] == tensors[inputs[1]].shape[-1]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_a_thread_predicts_in_tflite_answers():
    graph = synthetic.members_graph(hidden=(100, 100), members=20)
    backend, rows = TfliteBackend(to_tflite(graph)), ordinary_rows(graph.encoding, 256)
    expected, done = backend(rows).probability, threading.Event()

    def predict_on():
        while not done.is_set():
            backend(rows)

    def answer():
        np.testing.assert_array_equal(backend(rows).probability, expected)

    thread = threading.Thread(target=predict_on)
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=answer) for _ in range(4)]
    for child in children:
        child.start()
    done.set()
    for each in (thread, *children):
        each.join(timeout=15)
    codes = [child.exitcode for child in children]
    for child in children:
        child.kill()
    assert codes == [0] * 4
