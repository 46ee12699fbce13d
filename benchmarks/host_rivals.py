"""What host_speed.py times demur against: stock runtimes with no wrapper, and emlearn."""

import ctypes
import os

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from demur.evaluation.latency import c_timer
from demur_export.onnx.writer import to_onnx
from demur_export.tflite.float_file import to_tflite
from demur_runtime.c.compiler import cached_library
from demur_runtime.graph import LOGITS
from demur_runtime.native_noise import native_noise_hidden

with np.errstate():  # importing it makes NumPy raise on underflow
    import emlearn

EMLEARN_CALL = """
typedef char constants;
typedef int32_t answer;
void predict_row(const constants *c, const float *inputs, answer *label)
{
    *label = rival_predict(inputs, %d);
}
"""


def litert(graph):
    """Takes a number of rows, and gives the call for that many."""
    content = to_tflite(graph)

    def call_for(rows):
        with native_noise_hidden():
            interpreter = Interpreter(model_content=content, num_threads=1)
            features = interpreter.get_input_details()[0]["index"]
            interpreter.resize_tensor_input(features, (rows, *graph.encoding.feature_shape))
            interpreter.allocate_tensors()
        first, second, third, *_ = (port["index"] for port in interpreter.get_output_details())
        put, invoke, get = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

        def call(block):
            put(features, block)
            invoke()
            return get(first), get(second), get(third)

        return call

    return call_for


def onnx_runtime(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    run = onnxruntime.InferenceSession(to_onnx(graph), options, ["CPUExecutionProvider"]).run
    names = ["probability", "uncertainty", "abstain"]
    return lambda rows: lambda block: run(names, {"features": block})


def emlearn_timer(graph, features):
    """The classifier alone, on rows encoded beforehand, in emlearn's default form.

    It is compiled with the flags that demur's own C gets. Its `inline` form fails in emlearn 0.23.
    """
    os.environ["CPATH"] = emlearn.includedir
    layers = graph.nodes_for(LOGITS)
    activations = ["relu" if layer.relu else "softmax" for layer in layers]
    parts = activations, [layer.weights for layer in layers], [layer.bias for layer in layers]
    inputs = np.ascontiguousarray(graph.encoding.inputs(features))
    expected = graph.run(features[:200]).probability.argmax(axis=1)
    code = emlearn.net.c_generate_net_loadable(*parts, prefix="rival")
    source = code + EMLEARN_CALL % inputs.shape[1]
    predict, labels = cached_library(source).predict_row, np.empty(len(expected), np.int32)
    predict.argtypes = [ctypes.c_void_p] * 3
    for row in range(len(labels)):
        predict(None, inputs[row].ctypes.data, labels[row:].ctypes.data)
    if np.mean(labels == expected) < 0.99:
        raise RuntimeError("emlearn's code gives other classes than the model")
    return c_timer(predict, np.zeros(1, np.uint8), inputs, answer_bytes=4)
