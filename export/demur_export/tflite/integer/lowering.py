"""A graph of codes as TFLite's integer operators.

Inner tensors have a scale of 1 and a zero point of 0, and the weights hold each unit's real scale.
So they join without being rounded again, and only the outputs carry units.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_export.tensor_program import QuantisedTensor, Step, flatbuffer
from demur_export.tflite.flatbuffer import ROWS, Tensor
from demur_export.tflite.integer import operations as coded
from demur_export.tflite.integer.quantising import INPUT_CODES
from demur_runtime.graph import DOUBT, LOGITS, SCORES, Graph


def to_integer_tflite(graph: Graph, bits: int) -> bytes:
    program = _Program(bits)
    encoded = program.tensor("encoded", (ROWS, *graph.shapes[INPUT_CODES]))
    stray = program.tensor("stray", (ROWS, 1))
    values = {INPUT_CODES: encoded}
    decoded = {node.name: node for node in graph.nodes if isinstance(node, coded.Decode)}
    for node in graph.nodes:
        sources = [values[name] for name in node.sources if name in values]
        match node:
            case coded.CodedDense():
                x = program.joined(sources)
                values[node.name] = program.dense(x, node.weights, node.bias, node.multiplier)
            case coded.CodedSoftmax():
                values[node.name] = program.softmax(sources[0], node)
            case coded.Top():
                values[node.name] = program.largest(program.joined(sources), groups=1)
            case coded.RunnerUp():
                values[node.name] = program.runner_up(*sources)
            case coded.Smaller():
                values[node.name] = program.step("min", *sources)

    logits, scores, doubt = (decoded[name] for name in (LOGITS, SCORES, DOUBT))
    outputs: list[Tensor] = []
    for each in (logits, scores):
        outputs.append(program.in_units(values[each.sources[0]], each.step, math.ceil(each.zero)))
        outputs[-1].name = each.name
    threshold = doubt.zero + graph.threshold / doubt.step
    outputs.append(program.abstain(values[doubt.sources[0]], threshold, stray))
    return flatbuffer([encoded, stray], program.steps, outputs)


class _Program:
    def __init__(self, bits: int) -> None:
        self.steps: list[Step] = []
        self._type = np.dtype(f"int{bits}")
        self._bias_type = np.dtype(f"int{4 * bits}")
        self._lowest, self._highest = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1

    def tensor(self, name: str, shape: tuple[int, ...]) -> QuantisedTensor:
        return QuantisedTensor(name, shape, self._type)

    def step(
        self, kind: str, *inputs: Tensor, shape: tuple[int, ...] | None = None
    ) -> QuantisedTensor:
        output = self.tensor(f"{kind}{len(self.steps)}", shape or inputs[0].shape)
        self.steps.append(Step(kind, inputs, output))
        return output

    def joined(self, parts: list[QuantisedTensor]) -> QuantisedTensor:
        shape = (ROWS, sum(part.shape[1] for part in parts))
        return self.step("concatenate", *parts, shape=shape) if parts[1:] else parts[0]

    def dense(
        self,
        x: QuantisedTensor,
        weights: NDArray[Any],
        bias: NDArray[Any],
        multiplier: NDArray[Any],
    ) -> QuantisedTensor:
        constants = (
            self._constant("weights", weights.astype(np.int8), (multiplier / x.scale[0]).tolist()),
            self._constant("bias", bias.astype(self._bias_type), multiplier.tolist()),
        )
        return self.step("dense", x, *constants, shape=(ROWS, len(bias)))

    def largest(self, x: Tensor, groups: int) -> QuantisedTensor:
        """Of each group of a row. TFLite Micro has no REDUCE_MAX for int16, so this pools."""
        image = self.step("reshape", x, shape=(ROWS, groups, math.prod(x.shape[1:]) // groups, 1))
        pooled = self.step("max_pool", image, shape=(ROWS, groups, 1, 1))
        return self.step("reshape", pooled, shape=(ROWS, groups))

    def runner_up(self, x: Tensor) -> QuantisedTensor:
        """Each bit of the index halves the row, and some bit parts the two largest codes."""
        width = x.shape[1]
        bits = (width - 1).bit_length()
        is_set = np.arange(width) >> np.arange(bits)[:, None] & 1 == 1
        row = self.step("reshape", x, shape=(ROWS, 1, width))
        tops = []
        for half in (is_set, ~is_set):
            mask = np.where(half, self._highest, self._lowest).astype(self._type)
            kept = self.step("min", row, self._constant("half", mask), shape=(ROWS, bits, width))
            tops.append(self.largest(kept, bits))
        smaller = self.step("min", *tops)
        return smaller if bits == 1 else self.largest(smaller, groups=1)

    def in_units(self, x: QuantisedTensor, step: float, zero: int) -> QuantisedTensor:
        """The same codes, in a tensor that says they stand for `step * (code - zero)`."""
        width = x.shape[1]
        scale = np.full(width, step, np.float32)
        output = self.dense(x, np.eye(width), np.full(width, x.zero_point - zero), scale)
        output.scale, output.zero_point = (float(scale[0]),), zero
        return output

    def softmax(self, x: QuantisedTensor, node: coded.CodedSoftmax) -> QuantisedTensor:
        output = self.step("softmax", self.in_units(x, node.step, 0))
        step, output.zero_point = node.grid
        output.scale = (step,)
        return self.in_units(output, 1, 0)

    def abstain(self, doubt: QuantisedTensor, threshold: float, stray: Tensor) -> Tensor:
        """1 if the doubt's code is above the threshold or the row is a stray, else 0."""
        last_kept = math.floor(np.clip(threshold, self._lowest - 1, self._highest))
        excess = self.dense(doubt, np.ones((1, 1)), np.array([-last_kept]), np.ones(1))
        either = self.step("max", excess, stray)
        output = self.step("min", either, self._constant("one", np.ones(1, self._type)))
        output.name = "abstain"
        return output

    def _constant(self, role: str, array: NDArray[Any], scale: list[float] | None = None) -> Tensor:
        name = f"{role}{len(self.steps)}"
        return QuantisedTensor(name, array.shape, array.dtype, array, scale or (1.0,))
