"""An integer graph as TFLite operators, which TFLite Micro computes exactly as the reference."""

import math
from dataclasses import replace
from itertools import groupby

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from demur_export.job import UnsuitedError
from demur_export.tflite.flatbuffer import ROWS, Tensor, padding_kind
from demur_export.tflite.integer.builder import (
    POINTWISE,
    CodeBuilder,
    as_image,
    quantization_of,
    size_of,
)
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, SATURATED, SCORES, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES, label_offset_codes, threshold_code
from demur_runtime.graph.quantization import Quantization

# The operators whose 8-bit kernels an activation's table may stand for.
_TABLE_OPERATORS = {
    "hard_swish": "HARD_SWISH",
    "leaky_relu": "LEAKY_RELU",
    "relu": "RELU",
    "relu6": "RELU6",
    "sigmoid": "LOGISTIC",
    "tanh": "TANH",
}
_FEW_CODES = 16  # testing each of so many takes LiteRT less time than a further operator


def to_integer_tflite(graph: Graph, model_id: str = "") -> bytes:
    return _Writer(graph).finish(model_id)


class _Writer(CodeBuilder):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, codes = graph, graph.quantizations[INPUT_CODES]
        self.values = {INPUT_CODES: self.tensor(graph.shapes[INPUT_CODES], codes)}
        self.stray = self.tensor((1,), Quantization(1, 0, codes.bits))
        self.reasons = [self.column(self.stray)]  # a row abstains if a code of these is above 0

    def finish(self, model_id: str) -> bytes:
        graph = self.graph
        watched = [name for n in graph.nodes if n.name == SATURATED for name in n.sources]
        for node in graph.nodes_for(LOGITS, SCORES, *graph.scoring_values, *watched):
            if node.name != INPUT_CODES:
                self.values[node.name] = self._operation(node)
            if node.name in watched and len(graph.shapes[node.name]) > 1:
                self._watch(self.values[node.name])  # at once, so that its memory is free again
        flat = (self.values[name] for name in watched if len(graph.shapes[name]) == 1)
        for _, alike in groupby(sorted(flat, key=lambda x: x.scale[0]), quantization_of):
            self._watch(self.side_by_side(list(alike)))
        inputs = {"encoded": self.values[INPUT_CODES], "stray": self.stray}
        outputs = {
            name: self.view(self.values[name], graph.shapes[name]) for name in (LOGITS, SCORES)
        }
        outputs["abstain"] = self._abstain()
        if graph.task.has_label:
            outputs["label"] = self._label()
        outputs |= {name: self.view(self.values[name], (1,)) for name in graph.scoring_values[1:]}
        for name, tensor in (inputs | outputs).items():
            tensor.name = name
        return self.file.finish(list(inputs.values()), list(outputs.values()), model_id)

    def _image(self, name: str) -> Tensor:
        return self.view(self.values[name], as_image(self.graph.shapes[name]))

    def _operation(self, node: op.Operation) -> Tensor:
        x, shape = self.values[node.sources[0]], as_image(self.graph.shapes[node.name])
        images = (self._image(name) for name in node.sources)
        match node:
            case op.Dense():
                return self._dense(node)
            case op.Conv():
                weights, bias, _ = node.integers(self.graph.operands(node))
                scales = np.broadcast_to(np.asarray(node.weight_scales), bias.shape)
                constants = self.layer_constants(x, weights, bias, scales)
                output = self.tensor(shape, node.result)
                return self.file.convolve(next(images), node, *constants, output)
            case op.Add():
                return self.elementwise("ADD", *images, result=node.result, relu=node.relu)
            case op.Multiply():
                return self.elementwise("MUL", *images, result=node.result)
            case op.Quantize():
                return self.elementwise("QUANTIZE", x, result=node.result)
            case op.Activation():
                return self._activation(node, next(images))
            case op.Softmax():
                return self.elementwise("SOFTMAX", *images, result=node.result, beta=1.0)
            case op.MaxPool():
                return self.file.pool("MAX_POOL_2D", next(images), node, (ROWS, *shape))
            case op.AveragePool():
                return self._average_pool(node, next(images))
            case op.GlobalMaxPool():
                x = next(images)
                return self.pool("MAX_POOL_2D", x, x.shape[1:3])
            case op.GlobalAveragePool():
                inputs = [next(images), self.file.integers([1, 2])]
                output = self.tensor(shape, node.result)
                return self.file.operator("MEAN", inputs, output, keepDims=True)
            case op.Concatenate():
                return self.file.concatenate(list(images))
            case op.Reshape():
                return x
            case op.Pad():
                padding = (*((0, 0),) * (len(shape) - len(node.padding)), *node.padding)
                return self.file.pad(next(images), padding)
            case op.Largest():
                return self.largest(x)
            case op.Margins():
                return self._margins(node, self.column(x))
            case op.Anchor():
                return self._anchor(node, self.column(x))
        raise UnsuitedError(f"an integer TFLite file has no {type(node).__name__}; export to c-int")

    def _dense(self, node: op.Dense) -> Tensor:
        operands = self.graph.operands(node)
        weights, bias, _ = node.integers(operands)
        x = self.side_by_side([self.values[name] for name in node.sources])
        zero_points = [each.quantization.zero_point for each in operands]
        shifts = np.repeat(zero_points, [each.shape[0] for each in operands]) - x.zero_point
        bias = bias - shifts @ weights
        if node.has_one_scale:  # as it was imported, and right in every runtime
            inputs = [x, *self.layer_constants(x, weights.T, bias, node.weight_scales)]
            output = self.tensor(bias.shape, node.result)
            return self.file.operator("FULLY_CONNECTED", inputs, output, node.relu)
        constants = self.layer_constants(x, weights[None, None], bias, node.weight_scales)
        output = self.tensor(as_image(bias.shape), node.result)
        return self.file.convolve(x, replace(POINTWISE, relu=node.relu), *constants, output)

    def _activation(self, node: op.Activation, x: Tensor) -> Tensor:
        if node.table is None:
            lowest, highest = (self.constant(limit, node.result) for limit in node.limits)
            return self.elementwise("MINIMUM", self.elementwise("MAXIMUM", x, lowest), highest)
        if node.function not in _TABLE_OPERATORS:
            raise UnsuitedError(f"TFLite Micro has no {node.function} of codes; export to c-int")
        options = {"alpha": node.slope} if node.function == "leaky_relu" else {}
        return self.elementwise(_TABLE_OPERATORS[node.function], x, result=node.result, **options)

    def _average_pool(self, node: op.AveragePool, x: Tensor) -> Tensor:
        shape = self.graph.shapes[node.name]
        if padding_kind(node, x.shape[1:]) is not None:
            return self.file.pool("AVERAGE_POOL_2D", x, node, (ROWS, *shape))
        # TFLite has no such padding. So each run of windows with one size is pooled by itself.
        heights, widths = (_window_runs(node, i, x.shape[1 + i], shape[i]) for i in (0, 1))
        strips = []
        for rows, height in heights:
            parts = [
                self.pool(
                    "AVERAGE_POOL_2D", self.part(x, rows, places), (height, width), node.stride
                )
                for places, width in widths
            ]
            strips.append(self.file.concatenate(parts, axis=2))
        return self.file.concatenate(strips, axis=1)

    def _margins(self, node: op.Margins, logits: Tensor) -> Tensor:
        both = self.file.concatenate([logits, self.runner_up(logits)], axis=2)
        top, result = self.largest(logits), node.result
        if result.bits == 16:
            margins = self.elementwise("SUB", both, top, result=result)
            return self.elementwise("MAXIMUM", margins, self.constant(node.floor_code, result))
        rise = node.floor_code - result.lowest  # so much lower, the codes saturate at the floor
        lowered = replace(result, zero_point=result.zero_point - rise)
        margins = self.elementwise("SUB", both, top, result=lowered)
        return self.mapped(margins, result, offset=rise) if rise else margins

    def _anchor(self, node: op.Anchor, offsets: Tensor) -> Tensor:
        margins = self.column(self.values[node.sources[1]])
        classes, codes = size_of(margins) - 1, quantization_of(margins)
        places = (range(classes), range(classes, classes + 1))
        smaller = self.smaller(*(self.part(margins, range(1), i) for i in places))
        sloped = self.relabelled(smaller, replace(codes, scale=codes.scale * node.slope))
        return self.elementwise("ADD", offsets, sloped, result=node.result)

    def _watch(self, x: Tensor) -> None:
        codes = quantization_of(x)
        least, most = op.Saturation.inner_codes(codes)
        is_few = size_of(x) <= _FEW_CODES
        self._abstain_above(x if is_few else self.largest(x), most)
        if least > codes.lowest and is_few:
            self._abstain_above(x, -least, sign=-1)
        elif least > codes.lowest:
            self._abstain_above(self.largest(self.mapped(x, codes, -1, -1)), -1 - least)

    def _abstain_above(self, x: Tensor, limit: int, sign: int = 1) -> None:
        """If `sign * code` is above the limit for any code."""
        flags = quantization_of(self.stray)
        excess = self.mapped(self.column(x), Quantization(1, 0, 8 * x.dtype.itemsize), sign, -limit)
        if excess.dtype != self.stray.dtype:
            excess = self.elementwise("QUANTIZE", excess, result=flags)
        self.reasons.append(excess)

    def _abstain(self) -> Tensor:
        self._abstain_above(self.values[ABSTENTION_SCORE], threshold_code(self.graph))
        reasons = self.file.concatenate(self.reasons, axis=2)
        at_most_1 = {"fusedActivationFunction": schema.ActivationFunctionType.RELU_N1_TO_1}
        return self.view(self.pool("MAX_POOL_2D", reasons, reasons.shape[1:3], **at_most_1), (1,))

    def _label(self) -> Tensor:
        merit, codes = self.column(self.values[LOGITS]), self.graph.quantizations[LOGITS]
        if (offsets := label_offset_codes(self.graph)).any():
            below_zero = replace(codes, zero_point=127 * (codes.bits == 8))
            constant = self.constant(offsets[:, None] + below_zero.zero_point, below_zero)
            merit = self.elementwise("ADD", merit, constant)
        if codes.bits == 16:  # `ARG_MAX` takes only int8, which keeps the top codes apart
            behind = self.elementwise("SUB", merit, self.largest(merit))
            merit = self.elementwise("QUANTIZE", behind, result=Quantization(codes.scale, 127, 8))
        inputs = [self.view(merit, (self.graph.classes,)), self.file.integers(1)]
        label = Tensor("label", (ROWS,), np.dtype(np.int32))
        return self.file.operator("ARG_MAX", inputs, label, outputType=schema.TensorType.INT32)


def _window_runs(node: op.Pool, axis: int, length: int, count: int) -> list[tuple[range, int]]:
    """Along one axis, the places that each run of like windows reads, and the windows' size."""
    size = node.size[axis]
    starts = [index * node.stride[axis] - node.padding[axis][0] for index in range(count)]
    runs = []
    for _, group in groupby(starts, lambda i: math.inf if 0 <= i <= length - size else i):
        run = list(group)
        places = range(max(run[0], 0), min(run[-1] + size, length))
        runs.append((places, min(size, len(places))))
    return runs
