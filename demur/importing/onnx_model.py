"""Reads an ONNX graph of dense layers, as PyTorch's two exporters write them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper, version_converter

from demur.importing.onnx_running import as_in_prediction, free_batch_size, plain_session
from demur.importing.reading import Ending, Reading, first_line
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError

_OLDEST_OPSET = 14  # from here on, Dropout and BatchNormalization say whether they train
_ENDINGS: dict[str, Ending] = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_RESHAPING = ("Flatten", "Reshape", "Squeeze")
_OTHERS = ("Gemm", "MatMul", "Relu", "Dropout", "BatchNormalization", "Identity", "Cast")
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def read_onnx(given: Any) -> Reading:
    name = str(given) if isinstance(given, str | os.PathLike) else "the ONNX model"
    try:
        if isinstance(given, str | os.PathLike):
            model = onnx.load(Path(given), format="protobuf")
        elif isinstance(given, bytes | onnx.ModelProto):  # a copy, since nodes get changed
            model = onnx.load_from_string(
                given if isinstance(given, bytes) else given.SerializeToString()
            )
        else:
            raise DemurError(
                f"{type(given).__name__} is not an ONNX model; pass a file's path or a ModelProto "
                "(torch.onnx.export writes one from PyTorch)"
            )
        onnx.checker.check_model(model)
        if any(not o.domain and o.version < _OLDEST_OPSET for o in model.opset_import):
            model = version_converter.convert_version(model, _OLDEST_OPSET)
    except FileNotFoundError:
        raise DemurError(f"there is no file {name}; check the network's path") from None
    except (DecodeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise DemurError(
            f"{name} is not valid ONNX ({first_line(error)}); export it again"
        ) from error
    return _OnnxReading(name, model)


class _OnnxReading(Reading):
    def __init__(self, name: str, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        inputs = [each for each in graph.input if each.name not in self._constants]
        sizes = [size.dim_value for each in inputs for size in each.type.tensor_type.shape.dim]
        if len(inputs) != 1 or len(graph.output) != 1 or len(sizes) < 2 or min(sizes[1:]) < 1:
            raise DemurError(
                f"{name} has {len(inputs)} inputs and {len(graph.output)} outputs; export it with "
                "one input, a batch of rows of a fixed shape, and one output"
            )
        super().__init__(name, tuple(sizes[1:]))
        self._model, self._input, self._batch = model, inputs[0], max(sizes[0], 0)
        path = self._path()
        self._find_constants(path)
        for node, source in path:
            self._read(node, source)

    def steady_outputs(self, rows: Floats) -> Floats:
        size = self._batch or len(rows)
        batches = np.resize(rows, (-(-len(rows) // size), size, *self.input_shape))
        outputs = self._outputs(as_in_prediction(self._model, dropping=False), None, batches)
        return np.reshape(outputs, (len(batches) * size, -1))[: len(rows)]

    def noisy_outputs(self, rows: Floats, draws: int, all_dropout: bool) -> Floats:
        model = as_in_prediction(self._model, dropping=True if all_dropout else None)
        # ONNX Runtime's masks are alike from one small call to the next, so one call draws all.
        free_batch_size(
            model, {node.output[0] for node, _ in self._path() if node.op_type in _RESHAPING}
        )
        return np.asarray(self._outputs(model, None, [np.concatenate([rows] * draws)]))

    def _path(self) -> list[tuple[onnx.NodeProto, str]]:
        """The nodes between the input and the output, each with the value that it carries on."""
        makers: dict[str, onnx.NodeProto] = {}
        carried = {self._input.name}
        for node in self._model.graph.node:
            # What follows from the batch's shape alone can only say how to reshape.
            if node.op_type != "Shape" and carried.intersection(node.input):
                makers |= dict.fromkeys(node.output, node)
                carried.update(node.output)
        path, value = [], self._model.graph.output[0].name
        while value in makers:
            node = makers[value]
            known = node.op_type in (*_ENDINGS, *_ARITHMETIC, *_RESHAPING, *_OTHERS)
            if not known or node.domain not in ("", "ai.onnx"):
                raise self.refusal(_described(node), "is not supported")
            value, *others = (name for name in node.input if name in carried)
            if others:
                raise self.refusal(_described(node), "joins two branches")
            path.append((node, value))
        return path[::-1]

    def _find_constants(self, path: list[tuple[onnx.NodeProto, str]]) -> None:
        """Let the runtime work out operands that nodes compute, such as transposed weights."""
        wanted = {
            name
            for node, source in path
            for name in node.input
            if name and name != source and node.op_type not in _RESHAPING
        }
        if computed := sorted(wanted - set(self._constants)):
            model = as_in_prediction(self._model, dropping=None)
            model.graph.output.extend(map(helper.make_empty_tensor_value_info, computed))
            rows = np.zeros((self._batch or 2, *self.input_shape))
            (values,) = self._outputs(model, computed, [rows])
            self._constants |= dict(zip(computed, values, strict=True))

    def _read(self, node: onnx.NodeProto, source: str) -> None:
        kind, where = node.op_type, _described(node)
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        operands = [self._constants.get(name) for name in node.input if name != source]
        first, second, *rest = (
            None if each is None else np.asarray(each, np.float64)
            for each in (*operands, None, None)
        )
        leads = node.input[0] == source
        if kind in _ENDINGS:
            self.end(where, _ENDINGS[kind])
        elif kind in _RESHAPING:
            self.flatten()
        elif kind == "Relu":
            self.relu(where)
        elif kind == "Dropout":
            self.dropout(where, 0.5 if first is None else first.item(), bool(second))
        elif kind == "Identity" or (kind == "Cast" and options["to"] in _FLOATS):
            return
        elif first is None or options.get("transA") or not (leads or kind in ("Add", "Sub", "Mul")):
            raise self.refusal(where, "is used in a way that is not supported")
        elif kind in _ARITHMETIC:
            self._read_arithmetic(kind, where, first, leads)
        elif kind == "BatchNormalization":
            self._read_normalization(where, options, first, second, *rest[:2])
        else:
            weights = (first.T if options.get("transB") else first) * options.get("alpha", 1)
            self.dense(where, weights, np.zeros(weights.shape[-1]))
            if second is not None:
                self.rescale(where, 1, second * options.get("beta", 1))

    def _read_arithmetic(self, kind: str, where: str, constant: Floats, leads: bool) -> None:
        if kind == "Add":
            self.rescale(where, 1, constant)
        elif kind == "Sub":
            self.rescale(where, *((1, -constant) if leads else (-1, constant)))
        else:
            with np.errstate(divide="ignore"):
                self.rescale(where, constant if kind == "Mul" else 1 / constant, 0)

    def _read_normalization(self, where: str, options: dict[str, Any], *constants: Any) -> None:
        channels = (-1, *(1 for _ in self.shape[1:]))
        gamma, beta, mean, variance = (each.reshape(channels) for each in constants)
        gain = gamma / np.sqrt(variance + options.get("epsilon", 1e-5))
        self.rescale(where, gain, beta - mean * gain)

    def _outputs(self, model: onnx.ModelProto, names: list[str] | None, batches: Any) -> list[Any]:
        dtype = helper.tensor_dtype_to_np_dtype(self._input.type.tensor_type.elem_type)
        try:
            session = plain_session(model)
            return [session.run(names, {self._input.name: each.astype(dtype)}) for each in batches]
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise DemurError(
                f"ONNX Runtime cannot run {self.name} ({first_line(error)}); export it again"
            ) from error


def _described(node: onnx.NodeProto) -> str:
    return f'node "{node.name or node.output[0]}" ({node.op_type})'
