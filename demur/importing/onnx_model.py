"""Reads an ONNX graph, as PyTorch's two exporters, quantisers and skl2onnx write them."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from demur.importing import limits
from demur.importing.limits import UnsupportedError
from demur.importing.onnx_nodes import ARITHMETIC, add_node, dequantized
from demur.importing.onnx_running import masks_of, modernised, run, set_batch_size, with_dropout
from demur.importing.original import Original
from demur.importing.values import Constant, Value
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph.operations import ACTIVATIONS

# Exporters spell these activations out in such operators.
_SPELT_OUT = ("gelu", "gelu_tanh", "swish", "hard_swish")
_SPELLING = (*ARITHMETIC, "Erf", "Tanh", "Sigmoid", "HardSigmoid", "Clip", "Pow")
_LONGEST_SPELLING = 10
_RANDOM = ("Bernoulli", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")


def read_onnx(given: Any) -> Original:
    name = str(given) if isinstance(given, str | os.PathLike) else "the ONNX model"
    with limits.as_damage(f"{name} is not valid ONNX", "export it again"):
        if isinstance(given, str | os.PathLike):
            limits.require_file(Path(given))
            model = onnx.load(Path(given), format="protobuf", load_external_data=False)
            # Weights in a file beside it are counted before they are read.
            apart = filter(uses_external_data, model.graph.initializer)
            weights = sum(math.prod(each.dims) for each in apart)
            limits.require_within(name, weights, limits.MOST_WEIGHTS, "weights")
            onnx.load_external_data_for_model(model, str(Path(given).parent))
        elif isinstance(given, bytes | onnx.ModelProto):  # a copy, since nodes get changed
            model = onnx.load_from_string(
                given if isinstance(given, bytes) else given.SerializeToString()
            )
        else:
            raise DemurError(
                f"{type(given).__name__} is not an ONNX model; pass a file's path or a ModelProto "
                "(torch.onnx.export writes one from PyTorch)"
            )
        limits.require_within(name, model.ByteSize(), limits.MOST_FILE_BYTES, "bytes")
        _require_few_steps(name, model)
        model = modernised(model)
        _require_few_activations(name, model)
        return _OnnxOriginal(name, model)


def _require_few_steps(name: str, model: onnx.ModelProto) -> None:
    """Not even Ctrl-C stops ONNX Runtime, so what might run without end is refused unrun."""
    bodies = [model.graph.node, *(each.node for each in model.functions)]
    for nodes in bodies:
        for node in nodes:
            if node.op_type in ("Loop", "Scan"):
                layer = f'node "{node.name or node.output[0]}" ({node.op_type})'
                raise limits.refusal(name, layer, "is not supported")
            bodies += [each.g.node for each in node.attribute if each.HasField("g")]
    # Exporters write several nodes for an operation, such as its constants and roundings.
    limits.require_within(name, sum(map(len, bodies)), 10 * limits.MOST_OPERATIONS, "nodes")


def _require_few_activations(name: str, model: onnx.ModelProto) -> None:
    """Reading the model starts with a run that keeps all its values, for a whole batch."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = (each.type.tensor_type.shape.dim for each in (*graph.input, *graph.value_info))
    count = sum(math.prod(max(size.dim_value, 1) for size in shape) for shape in shapes)
    # ONNX has values that the import lacks, such as those before and after each rounding.
    if count > 4 * limits.MOST_VALUES:
        raise DemurError(
            f"{name} has {count:,} activations, and the limit is {limits.MOST_VALUES:,} for a "
            "row; export it for a batch of one row, or import a smaller network"
        )


class _OnnxOriginal(Original):
    """One run of the model gives each value's shape, and each operand that nodes compute."""

    def __init__(self, name: str, model: onnx.ModelProto) -> None:
        graph, self._model = model.graph, model
        self._makers = {value: node for node in graph.node for value in node.output}
        ends = {self._class_scores(each.name) for each in graph.output} - {""}
        sizes = [size.dim_value for port in graph.input for size in port.type.tensor_type.shape.dim]
        if len(graph.input) != 1 or len(ends) != 1 or len(sizes) < 2 or min(sizes[1:]) < 1:
            raise DemurError(
                f"{name} has {len(graph.input)} inputs and {len(graph.output)} outputs; export it "
                "with one input, a batch of rows of a fixed shape, and one output"
            )
        super().__init__(name, tuple(sizes[1:]))
        self._output, self._batch, start = ends.pop(), max(sizes[0], 0), graph.input[0].name
        self.rounds = any(node.op_type == "QuantizeLinear" for node in graph.node)
        self._carried = {start}
        for node in graph.node:
            # What follows from the batch's shape alone can only say how to reshape.
            if node.op_type != "Shape" and self._carried.intersection(node.input):
                self._carried.update(node.output)
        self._sample, self._masks = self._one_run(start), masks_of(model)
        self._known = {start: self.builder.input}
        for node, function, source in self._path():
            with self.reading(f'node "{node.name or node.output[0]}" ({node.op_type})'):
                self._known[node.output[0]] = self._read(node, function, source)
        self.finish(self._known.get(self._output, self.builder.input))

    def steady_outputs(self, rows: Floats) -> Floats:
        size = self._batch or 1
        batches = np.resize(rows, (-(-len(rows) // size), size, *self.row_shape))
        outputs = self._run(with_dropout(self._model, False), [self._output], batches)
        return np.reshape(outputs, (len(batches) * size, -1))[: len(rows)]

    def noisy_outputs(self, rows: Floats, draws: int, all_dropout: bool) -> Floats:
        model = with_dropout(self._model, True if all_dropout else None)
        # ONNX Runtime's masks are alike from one small call to the next, so one call draws all.
        shapes = {name: value.shape for name, value in self._known.items()}
        shapes |= {name: self._sample[name].shape[1:] for name in self._masks}
        set_batch_size(model, len(rows) * draws, shapes)
        return np.asarray(self._run(model, [self._output], [np.concatenate([rows] * draws)]))

    def _class_scores(self, name: str) -> str:
        """The value behind an output, or "" behind a label. skl2onnx joins 1 - p and p."""
        node = self._makers.get(name)
        if node is None or node.op_type in ("ArgMax", "ArrayFeatureExtractor"):
            return "" if node else name
        if node.op_type in ("ZipMap", "Identity"):
            return self._class_scores(node.input[0])
        if node.op_type in ("Cast", "Reshape") and not self._class_scores(node.input[0]):
            return ""
        rest = self._makers.get(node.input[0]) if node.op_type == "Concat" else None
        is_pair = rest and rest.op_type == "Sub" and rest.input[1:] == node.input[1:]
        return node.input[1] if is_pair else name

    def _one_run(self, start: str) -> dict[str, Any]:
        graph = self._model.graph
        rows = np.random.default_rng(0).normal(size=(self._batch or 2, *self.row_shape))
        names = sorted(
            {self._output, *(n for node in graph.node for n in node.input)} & self._makers.keys()
        )
        (values,) = self._run(with_dropout(self._model, None), names, [rows])
        constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        return constants | dict(zip(names, values, strict=True)) | {start: rows}

    def _path(self) -> list[tuple[onnx.NodeProto, str, str]]:
        """The nodes to read, each with the activation that it ends and its source, if any."""
        needed, path = {self._output}, []
        for node in reversed(self._model.graph.node):
            if node.output[0] in needed:
                function, source = self._spelt_out(node)
                needed.update([source] if function else node.input)
                needed -= self._masks.keys()
                if node.output[0] in self._carried or node.op_type in _RANDOM:
                    path.append((node, function, source))
        return path[::-1]

    def _spelt_out(self, last: onnx.NodeProto) -> tuple[str, str]:
        """The activation that the run shows a node to give, and of which earlier value."""
        result, names = self._sample[last.output[0]], [last.output[0]]
        if last.op_type in ("Mul", "Div") and names[0] in self._carried:
            for name in names:
                node = self._makers.get(name)
                if node and node.op_type in _SPELLING and len(names) < _LONGEST_SPELLING:
                    names += [n for n in node.input if n in self._carried and n not in names]
            for name in names[:0:-1]:
                for function in _SPELT_OUT if self._sample[name].shape == result.shape else ():
                    source = self._sample[name].astype(np.float64)
                    near = np.allclose(ACTIVATIONS[function](source, 0), result, 1e-5, 1e-6)
                    if near and (np.abs(source) < 2).any():
                        return function, name
        return "", ""

    def _read(self, node: onnx.NodeProto, function: str, source: str) -> Value:
        if function:
            return self.builder.activation(self._known[source], function)
        if node.op_type in _RANDOM:
            raise UnsupportedError("draws random numbers in another way than dropout does")
        if not self._masks.keys().isdisjoint(node.input):
            return self._channel_dropout(node)
        if node.domain not in ("", "ai.onnx", "ai.onnx.ml"):
            raise UnsupportedError("is not supported")
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        rows = self._batch or 2
        shape = self._sample[node.output[0]].shape
        shape = shape[1:] if shape[:1] == (rows,) or rows > 1 else shape
        operands = [self._operand(name) for name in node.input]
        return add_node(self.builder, node.op_type, operands, options, shape)

    def _channel_dropout(self, node: onnx.NodeProto) -> Value:
        inputs = sorted(node.input, key=self._masks.__contains__)
        source, name = inputs[0], inputs[-1]
        mask, shape = self._sample[name], self._sample[source].shape
        is_channels = mask.shape == (*shape[:2], *(1 for _ in shape[2:]))
        if node.op_type != "Mul" or source not in self._carried or not is_channels:
            raise UnsupportedError("drops something other than whole channels at random")
        rate = 1 - self._sample[self._masks[name].kept].item()
        x = self._known[source].with_axis_moved(1, -1)
        return self.builder.dropout(x, rate, True, channels=True).with_axis_moved(-1, 1)

    def _operand(self, name: str) -> Value | Constant | None:
        if not name or name in self._carried:
            return self._known[name] if name else None
        node = self._makers.get(name)
        if node is None or node.op_type != "DequantizeLinear":
            return Constant(self._sample[name])
        return dequantized(self._sample[name], *(self._sample[n] for n in node.input if n))

    def _run(self, model: onnx.ModelProto, names: list[str], batches: Any) -> list[Any]:
        with limits.as_damage(f"ONNX Runtime cannot run {self.name}", "export it again"):
            return run(model, names, batches)
