"""Float files run in less than float32."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from demur_export.onnx.writer import to_onnx
from demur_export.tflite.float_file import to_tflite
from demur_runtime.graph import Outputs

FORCE_FP16 = 4  # TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16


def xnnpack_float16(graph, rows, content=None):
    """LiteRT itself. The operators that XNNPACK lacks stay in float32."""
    pytest.importorskip("ai_edge_litert", "2.1.6")
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.cpu_options import CpuOptions
    from ai_edge_litert.options import Options

    options = Options(cpu_options=CpuOptions(xnnpack_flags=FORCE_FP16))
    model = CompiledModel.from_buffer(content or to_tflite(graph), options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    ports = [(graph.classes, np.float32), (graph.classes, np.float32), (1, np.bool_)]
    answers = []
    for row in rows:
        inputs[0].write(row)
        model.run_by_index(0, inputs, outputs)
        answers.append([out.read(*port) for out, port in zip(outputs, ports, strict=False)])
    probability, uncertainty, abstain = map(np.array, zip(*answers, strict=True))
    return Outputs(probability, uncertainty, abstain[:, 0])


def onnx_in(graph, rows, element=onnx.TensorProto.FLOAT16):
    """An emulation: ONNX's reference evaluator, with every float of the file in this type."""
    if element == onnx.TensorProto.BFLOAT16:
        pytest.importorskip("onnx", "1.19")  # older ones cannot compute in it
    model, dtype = (
        onnx.load_from_string(to_onnx(graph)),
        onnx.helper.tensor_dtype_to_np_dtype(element),
    )
    with np.errstate(all="ignore"):
        for constant in model.graph.initializer:
            if constant.data_type == onnx.TensorProto.FLOAT:
                rounded = numpy_helper.to_array(constant).astype(dtype)
                constant.CopyFrom(numpy_helper.from_array(rounded, constant.name))
        for node in model.graph.node:
            if node.op_type == "Cast":
                node.attribute[0].i = element
        features = rows.reshape(-1, *graph.encoding.feature_shape).astype(dtype)
        probability, uncertainty, abstain, _ = ReferenceEvaluator(model).run(
            None, {"features": features}
        )
    return Outputs(probability.astype(np.float32), uncertainty.astype(np.float32), abstain)
