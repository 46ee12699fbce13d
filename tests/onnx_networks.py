"""Small ONNX networks written by hand, and what they should answer."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from scipy.special import softmax

RANDOM = np.random.default_rng(0)
CENTER, SCALE = np.float32([100, -3, 0.5, 2e4]), np.float32([40, 1, 0.5, 1e4])
ROWS = (RANDOM.normal(size=(300, 4)) * SCALE + CENTER).astype(np.float32)
W1, W2, W3 = (RANDOM.normal(size=s).astype(np.float32) / 2 for s in [(8, 4), (3, 8), (8, 8)])
B1, B2 = (RANDOM.normal(size=size).astype(np.float32) for size in (8, 3))
NORM = RANDOM.uniform(0.5, 1.5, (4, 8)).astype(np.float32)  # scale, bias, mean and variance
NORMALISING = [("Sub", CENTER), ("Div", SCALE)]
IMAGES = RANDOM.normal(size=(40, 3, 7, 6)).astype(np.float32)
STANDARD = (ROWS - CENTER) / SCALE


def linear(weights, bias):
    return ("Gemm", weights, bias, {"transB": 1})


def dropout(rate, training=True):
    return ("Dropout", np.float32(rate), np.array(training))


def network(*steps, batch="rows", opset=20, shape=(4,)):
    """A chain of (operator, constants..., attributes), with constants as Constant nodes."""
    nodes, value = [], "x"
    for number, (kind, *rest) in enumerate(steps):
        attributes = rest.pop() if rest and isinstance(rest[-1], dict) else {}
        names = [each if isinstance(each, str) else f"c{number}_{i}" for i, each in enumerate(rest)]
        for name, constant in zip(names, rest, strict=True):
            if not isinstance(constant, str):
                tensor = numpy_helper.from_array(np.asarray(constant))
                nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        outputs = [f"v{number}", *(["mean", "var"] if attributes.get("training_mode") else [])]
        nodes.append(helper.make_node(kind, [value, *names], outputs, f"n{number}", **attributes))
        value = outputs[0]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)]
        for name, sizes in (("x", [batch, *shape]), (value, [batch, None]))
    ]
    graph = helper.make_graph(nodes, "network", *ends)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def usual(*first, last=("Softmax",), middle=None, **options):
    middle = middle or dropout(0.4)
    return network(
        *first, *NORMALISING, linear(W1, B1), ("Relu",), middle, linear(W2, B2), last, **options
    )


def by_hand(rows, input_rate=0.0, draws=4000):
    """Samples of the usual network, with dropout on its raw inputs too."""
    random = np.random.default_rng(1)
    raw = rows * (random.random((draws, *rows.shape)) >= input_rate) / (1 - input_rate)
    hidden = np.maximum((raw - CENTER) / SCALE @ W1.T + B1, 0)
    return softmax(hidden * (random.random(hidden.shape) >= 0.4) / 0.6 @ W2.T + B2, axis=-1)


def assert_samples_like(teacher, rows, samples):
    expected = samples.mean(axis=0), samples.std(axis=0)
    np.testing.assert_allclose(teacher.moments(rows, 2000), expected, atol=0.035)


def convolutional(*middle):
    """Channels first, as PyTorch writes it, so the dense layer meets plane after plane."""
    random = np.random.default_rng(2)
    kernel, matrix = (random.normal(size=s).astype("f") / 4 for s in [(4, 3, 3, 3), (3, 48)])
    conv, pool = {"pads": [1] * 4}, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
    steps = [("Conv", kernel, B1[:4], conv), *middle, ("MaxPool", pool), ("Flatten",)]
    return network(*steps, linear(matrix, B2), ("Softmax",), shape=IMAGES.shape[1:], batch=1)


def in_onnx_runtime(model, rows=IMAGES):
    """Each node as written, since the fused int8 kernels saturate on CPUs without VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([session.run(None, {"x": row[None]})[0] for row in rows])
