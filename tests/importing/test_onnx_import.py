from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization
from scipy.special import expit, softmax

import synthetic
from demur import DemurError
from demur.importing import from_onnx
from demur_train.networks.architecture import values_of
from onnx_networks import (
    B1,
    B2,
    CENTER,
    IMAGES,
    NORM,
    NORMALISING,
    ROWS,
    SCALE,
    STANDARD,
    W1,
    W2,
    assert_samples_like,
    by_hand,
    convolutional,
    dropout,
    in_onnx_runtime,
    linear,
    network,
    usual,
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch": 1},
        {"batch": 5, "last": ("LogSoftmax",)},
        {"last": ("Identity",), "middle": dropout(0.4, training=False)},
        {"middle": ("Dropout", {"ratio": 0.4}), "opset": 11},
    ],
    ids=str,
)
def test_dropout_samples_as_worked_out_by_hand(options):
    assert_samples_like(from_onnx(usual(**options)), ROWS[:20], by_hand(ROWS[:20]))


def test_a_view_transposed_weights_and_batch_normalisation_as_pytorch_writes_them():
    model = network(
        ("Reshape", "shape"),
        *NORMALISING,
        ("MatMul", "transposed"),
        ("BatchNormalization", *NORM, {"training_mode": 1, "epsilon": 0.1}),
        ("Relu",),
        linear(W2[:1], B2[:1]),
        ("Sigmoid",),
    )
    constants = {"weight": W1, "rest": np.array([-1])}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    for node in (
        helper.make_node("Concat", ["rows", "rest"], ["shape"], axis=0),
        helper.make_node("Shape", ["x"], ["rows"], end=1),
        helper.make_node("Transpose", ["weight"], ["transposed"]),
    ):
        model.graph.node.insert(0, node)
    scale, bias, mean, variance = NORM
    hidden = ((ROWS - CENTER) / SCALE @ W1.T - mean) / np.sqrt(variance + 0.1) * scale + bias
    other = network(*NORMALISING, linear(W1[:2], B1[:2]))
    sample = from_onnx([model, other]).sample_proba(ROWS, 1)[0, :, 1]
    np.testing.assert_allclose(sample, expit(np.maximum(hidden, 0) @ W2[0] + B2[0]), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (usual(middle=("Erf",)), r'node "n4" \(Erf\) is not supported'),
        (usual(middle=("Softmax",)), "follows a softmax"),
        (usual(("Mul", np.float32(np.nan))), "not finite"),
        (usual(last=("Softmax", {"axis": 0})), "differ from the original's"),
        (b"hello", "not valid ONNX"),
        ("absent.onnx", "there is no file"),
        (3, "not an ONNX model"),
    ],
    ids=lambda value: "",
)
def test_a_graph_that_cannot_be_imported_is_refused_with_the_cause(model, message):
    with pytest.raises(DemurError, match=message):
        from_onnx(model)


@pytest.mark.parametrize(
    "middle",
    [
        [("Relu",), ("Add", "v0")],
        [
            ("Div", np.float32(2**0.5)),
            ("Erf",),
            ("Add", np.float32(1)),
            ("Mul", "v0"),
            ("Mul", np.float32(0.5)),
        ],
        [("GlobalAveragePool",), ("HardSigmoid",), ("Mul", "v0")],
        [("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1})],
    ],
    ids=["residual", "gelu", "gate", "padded pool"],
)
def test_a_network_with_the_channels_first_takes_its_own_rows(middle):
    model = convolutional(*middle)
    for rows in (IMAGES, IMAGES.reshape(40, -1)):
        np.testing.assert_allclose(
            from_onnx(model).predict_proba(rows), in_onnx_runtime(model), atol=1e-5
        )


def test_a_damaged_file_answers_as_in_onnx_runtime_or_gives_a_message():
    content, imported = convolutional(("Relu",), ("Add", "v0")).SerializeToString(), 0
    for seed in range(60):
        with suppress(DemurError), np.errstate(all="ignore"):
            ours = from_onnx(damaged := synthetic.damaged(content, seed)).predict_proba(IMAGES[:2])
            theirs = in_onnx_runtime(onnx.load_from_string(damaged), IMAGES[:2])
            np.testing.assert_allclose(ours, theirs, atol=1e-3)
            imported += 1
    assert 0 < imported < 60


def test_a_network_past_a_limit_is_refused_before_it_is_loaded_or_run(tmp_path):
    with pytest.raises(DemurError, match="activations, and the limit is"):
        from_onnx(network(linear(W1, B1), batch=10**9))
    model = network(linear(W1, B1))
    apart = model.graph.initializer.add(name="w", data_type=1, dims=[10**9], data_location=1)
    apart.external_data.add(key="location", value="never-read.bin")
    (tmp_path / "large.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(DemurError, match="limit of 10,000,000 weights"):
        from_onnx(tmp_path / "large.onnx")


def test_a_quantised_file_keeps_its_scales(tmp_path):
    class Rows(quantization.CalibrationDataReader):
        rows = iter(IMAGES)

        def get_next(self):
            return next(({"x": row[None]} for row in self.rows), None)

    model = convolutional(("Relu",))
    for node in [each for each in model.graph.node if each.op_type == "Constant"]:
        model.graph.initializer.append(node.attribute[0].t)
        model.graph.initializer[-1].name = node.output[0]
        model.graph.node.remove(node)
    quantization.quantize_static(model, tmp_path / "q.onnx", Rows(), per_channel=True)
    model = onnx.load(tmp_path / "q.onnx")
    network = from_onnx(model).with_rows(IMAGES).teacher_.central_network
    scales = {numpy_helper.to_array(each).flat[0] for each in model.graph.initializer}
    assert {np.float32(node.result.scale) for node in network} <= scales
    logits = values_of(network, IMAGES.reshape(40, 3, -1, 1), "logits")[0]
    np.testing.assert_allclose(softmax(logits, axis=1), in_onnx_runtime(model), atol=0.02)


def test_dropout_of_whole_channels_is_read_as_pytorch_spells_it():
    def with_mask(shape):
        model = convolutional(("Relu",), ("Mul", "mask"))
        constants = {"like": np.zeros(shape, "f"), "kept": np.float32([0.7])}
        model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
        for step in [
            helper.make_node("Div", ["ones", "kept"], ["mask"]),
            helper.make_node("Cast", ["flags"], ["ones"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Less", ["uniform", "kept"], ["flags"]),
            helper.make_node("RandomUniformLike", ["like"], ["uniform"]),
        ]:
            model.graph.node.insert(0, step)
        return model

    model = with_mask((1, 4, 1, 1))
    samples = in_onnx_runtime(model, np.tile(IMAGES[:3], (1500, 1, 1, 1))).reshape(1500, 3, 3)
    assert samples.std(axis=0).max() > 0.15
    assert_samples_like(from_onnx(model), IMAGES[:3], samples)
    with pytest.raises(DemurError, match="other than whole channels"):
        from_onnx(with_mask((1, 1, 7, 6)))


def test_a_file_of_the_oldest_form_imports():
    model = network(linear(W1, B1), ("Relu",), linear(W2, B2), opset=9)
    model.ir_version = 3
    expected = softmax(np.maximum(STANDARD @ W1.T + B1, 0) @ W2.T + B2, axis=1)
    np.testing.assert_allclose(from_onnx(model).predict_proba(STANDARD), expected, atol=1e-5)


def test_a_network_that_might_run_without_end_is_refused_unrun():
    with pytest.raises(DemurError, match="limit of 20,000 nodes"):
        from_onnx(network(*[("Relu",)] * 20_001))
    body = helper.make_graph([], "body", [], [])
    with pytest.raises(DemurError, match=r"\(Loop\) is not supported"):
        from_onnx(network(("Loop", {"body": body})))
