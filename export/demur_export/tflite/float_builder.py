"""A graph's operations as TFLite's float operators.

It keeps to what Arduino's TFLite Micro of 2023 has, which lacks GELU and a CAST from bool.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from demur_export.job import UnsuitedError
from demur_export.lowering.builder import Builder, Constant, Function, Test, broadcast_shape
from demur_export.tflite.flatbuffer import ROWS, Flatbuffer, Tensor, padding_kind
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import operations as op
from demur_runtime.graph.operations.elementwise import TAIL_RATE, TAIL_SERIES

_NAMES = {
    "and": "LOGICAL_AND",
    "max": "MAXIMUM",
    "min": "MINIMUM",
    "or": "LOGICAL_OR",
    "sigmoid": "LOGISTIC",
    "where": "SELECT_V2",
}


class FloatBuilder(Builder[Tensor]):
    format = "float TFLite"

    def __init__(self) -> None:
        self.file = Flatbuffer()
        self._tensors = 0

    def operation(
        self, node: op.Operation, sources: list[Tensor], shape: tuple[int, ...]
    ) -> Tensor | None:
        x, file = sources[0], self.file
        match node:
            case op.Conv():
                weights, bias = self._constant(node.weights), self._constant(node.bias)
                return file.convolve(x, node, weights, bias, file.like(x, shape))
            case op.MaxPool():
                return file.pool("MAX_POOL_2D", x, node, shape)
            case op.AveragePool():
                means = file.pool("AVERAGE_POOL_2D", x, node, shape)
                if padding_kind(node, x.shape[1:]) is not None:
                    return means
                return self.apply("mul", means, math.prod(node.size) / node.counts(x.shape[1:]))
            case op.GlobalAveragePool() | op.GlobalMaxPool():
                name = "MEAN" if isinstance(node, op.GlobalAveragePool) else "REDUCE_MAX"
                positions = np.arange(1, len(x.shape) - 1)
                return self._operator(name, x, positions, shape=shape) if len(positions) else x
            case op.Affine():
                return self.apply("add", self.apply("mul", x, node.gain), node.offset)
            case op.Concatenate():
                return file.concatenate(sources)
            case op.Reshape():
                return file.reshape(x, shape)
            case op.Pad():
                return file.pad(x, node.padding)
            case op.Activation(function="relu" | "relu6" | "tanh" | "hard_swish"):
                return self._operator(node.function.upper(), x)
            case op.Activation(function="leaky_relu"):
                return self._operator("LEAKY_RELU", x, alpha=node.slope)
            case op.Activation(function="gelu"):
                return self._gelu(x)
            case op.Softmax():
                return self._operator("SOFTMAX", x, beta=1.0)
            case op.Trees():
                return self._trees(node, file.concatenate(sources))
        return None

    def apply(self, function: Function, *operands: Tensor | Constant, relu: bool = False) -> Tensor:
        if function == "max" and len(operands) > 2:
            operands = (self.apply("max", *operands[:-1]), operands[-1])
        return self._operator(_NAMES.get(function, function.upper()), *operands, relu=relu)

    def test(self, test: Test, *operands: Tensor | Constant) -> Tensor:
        if test == "is_nan":
            return self._operator("NOT_EQUAL", *operands, *operands, dtype=np.bool_)
        return self._operator(_NAMES.get(test, test.upper()), *operands, dtype=np.bool_)

    def as_float(self, flags: Tensor) -> Tensor:
        return self.apply("where", flags, 1.0, 0.0)

    def reduce(self, function: Literal["max", "sum"], x: Tensor) -> Tensor:
        name, axis = {"max": "REDUCE_MAX", "sum": "SUM"}[function], np.array([len(x.shape) - 1])
        return self._operator(name, x, axis, shape=(*x.shape[:-1], 1), keepDims=True)

    def argmax(self, x: Tensor) -> Tensor:
        kind = schema.TensorType.INT32
        return self._operator("ARG_MAX", x, 1, shape=(ROWS,), dtype=np.int32, outputType=kind)

    def gather(self, x: Tensor, indexes: Integers) -> Tensor:
        if np.array_equal(indexes, np.arange(x.shape[-1])):
            return x
        return self._operator("GATHER", x, indexes, shape=(*x.shape[:-1], len(indexes)), axis=-1)

    def concatenate(self, parts: Sequence[Tensor], axis: int = -1) -> Tensor:
        return self.file.concatenate(parts, axis)

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self.file.reshape(x, shape)

    def dense(self, x: Tensor, weights: Floats, bias: Floats, relu: bool = False) -> Tensor:
        shape = (ROWS, len(bias))
        return self._operator("FULLY_CONNECTED", x, weights.T, bias, shape=shape, relu=relu)

    def member_dense(self, x: Tensor, weights: Floats, bias: Floats, relu: bool) -> Tensor:
        shape = (*x.shape[:-1], weights.shape[-1])
        # In float16, XNNPACK refuses a constant here, but takes one that is reshaped.
        reshaped = self.reshape(self._constant(weights.ravel()), weights.shape)
        products = self._operator("BATCH_MATMUL", x, reshaped, shape=shape)
        return self.apply("add", products, bias, relu=relu)

    def member_mean(self, x: Tensor) -> Tensor:
        return self._operator("MEAN", x, 0, shape=x.shape[1:])

    def transpose(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return self._operator("TRANSPOSE", x, np.array(axes), shape=tuple(x.shape[i] for i in axes))

    def _gelu(self, x: Tensor) -> Tensor:
        """`max(x, 0) - |x| * tail(|x|)`, with the tail of the normal distribution."""
        size = self.apply("abs", x)
        t = self._operator("DIV", 1 / TAIL_RATE, self.apply("add", size, 1 / TAIL_RATE))
        first, *others = np.array(TAIL_SERIES) / math.sqrt(2 * math.pi)
        series = self.apply("mul", t, first)
        for coefficient in others:
            series = self.apply("mul", self.apply("add", series, coefficient), t)
        density = self._operator("EXP", self.apply("mul", self.apply("mul", x, x), -0.5))
        tail = self.apply("mul", series, density)
        return self.apply("sub", self._operator("RELU", x), self.apply("mul", size, tail))

    def _trees(self, node: op.Trees, x: Tensor) -> Tensor:
        """All trees descend a level at a time, and a leaf is both of its own children.

        Tables are float, which TFLite Micro can gather. Node numbers are only ever selected, never
        added, since a runtime may do its arithmetic in float16.
        """
        if len(node.left) > 2**24:
            raise UnsuitedError("the trees have over 16 million nodes; lower --tree-depth")
        shape, right = (ROWS, len(node.roots)), node.left + (node.left != np.arange(len(node.left)))
        feature, threshold, left, right, values = (
            table.astype(np.float32)
            for table in (node.feature, node.threshold, node.left, right, node.values)
        )

        def indexes(numbers: Tensor) -> Tensor:
            return self._operator("CAST", numbers, dtype=np.int32)

        def children(inputs: Tensor, limit: Tensor | Floats, *sides: Tensor | Floats) -> Tensor:
            return indexes(self.apply("where", self.test("greater", limit, inputs), *sides))

        tables = [self._constant(table) for table in (feature, threshold, left, right)]
        at_roots = (table[node.roots] for table in (threshold, left, right))
        places = children(self.gather(x, node.feature[node.roots]), *at_roots)
        for _ in range(node.depth - 1):
            columns, *split = (
                self._operator("GATHER", each, places, shape=shape) for each in tables
            )
            options: dict[str, Any] = {"axis": 1, "batchDims": 1, "version": 5}
            inputs = self._operator("GATHER", x, indexes(columns), shape=shape, **options)
            places = children(inputs, *split)
        leaves = self._operator("GATHER", values, places, shape=(*shape, values.shape[1]))
        outputs = (node.first_output[:, None] + np.arange(values.shape[1])).ravel()
        adding = np.eye(len(node.bias))[outputs]
        return self.dense(self.reshape(leaves, (ROWS, len(outputs))), adding, node.bias)

    def _operator(
        self,
        name: str,
        *operands: Tensor | Constant,
        shape: tuple[int, ...] | None = None,
        dtype: type = np.float32,
        **options: Any,
    ) -> Tensor:
        """Without `shape`, the result has that of the operands, broadcast."""
        inputs = [each if isinstance(each, Tensor) else self._constant(each) for each in operands]
        output = Tensor(self._name(name.lower()), shape or broadcast_shape(inputs), np.dtype(dtype))
        return self.file.operator(name, inputs, output, **options)

    def _constant(self, values: Constant) -> Tensor:
        array = np.atleast_1d(values)
        array = array.astype({"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind])
        return Tensor(self._name("constant"), array.shape, array.dtype, array)

    def _name(self, kind: str) -> str:
        self._tensors += 1
        return f"{kind}{self._tensors}"
