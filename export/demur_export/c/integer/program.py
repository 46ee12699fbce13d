"""Writes the C that runs one integer graph."""

import math
from dataclasses import dataclass
from functools import partial

from demur_export.c.integer.cases import integer_case
from demur_export.c.integer.folding import without_constant_channels
from demur_export.c.integer.frame import IntegerFrame
from demur_runtime.c.frame import Constants
from demur_runtime.c.statements import call
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, NOVELTY, SCORES, Graph
from demur_runtime.graph.decisions import INPUT_CODES, label_offset_codes, threshold_code
from demur_runtime.graph.quantization import Quantization


@dataclass(frozen=True, eq=False)
class IntegerProgram:
    kernels: list[str]
    constants: Constants
    lines: list[str]  # the body of a function of `v_input_codes`, `arena` and `result`
    value_bytes: int  # of the arena
    takes_arena: bool  # from the caller, and then with room for the inputs at its start


def generate(graph: Graph, stack_bytes: int) -> IntegerProgram:
    graph = without_constant_channels(graph)
    program = _program(graph, takes_arena=False)
    input_bytes = math.prod(graph.shapes[INPUT_CODES]) * graph.quantizations[INPUT_CODES].bits // 8
    return program if program.value_bytes + input_bytes <= stack_bytes else _program(graph, True)


def output_scale(codes: Quantization) -> tuple[int, int]:
    """An output is `(code - zero point) * factor`, in units of `1 / one`: that factor and one.

    The one is a power of two, and as large as 32 bits allow.
    """
    one = 2 ** min(30 - codes.bits - math.frexp(codes.scale)[1], 30)
    return max(round(codes.scale * one), 1), one


def _program(graph: Graph, takes_arena: bool) -> IntegerProgram:
    frame = IntegerFrame(graph)
    if takes_arena:
        frame.declare(INPUT_CODES, frame.code_type(INPUT_CODES))
    frame.include("arithmetic.h")
    lines = [*frame.statements(partial(integer_case, frame)), *_decide(frame)]
    value_bytes, buffers = frame.layout()
    lines = [*buffers, "int saturated = 0;", *lines]
    return IntegerProgram(list(frame.kernels), frame.constants, lines, value_bytes, takes_arena)


def _decide(frame: IntegerFrame) -> list[str]:
    graph, lines = frame.graph, []
    for name in (LOGITS, SCORES, NOVELTY):
        if codes := graph.quantizations.get(name):
            frame.include("decide.h", bits=codes.bits)
            given = frame.value(name), frame.size(name), codes.zero_point, output_scale(codes)[0]
            field = f"{'&' * (name == NOVELTY)}result->{name}"
            lines.append(call(f"hand_out{codes.bits}", *given, field))
    if graph.task.has_label:
        offsets, bits = label_offset_codes(graph).astype("int32"), graph.quantizations[LOGITS].bits
        table = frame.constant("label_offsets", offsets) if offsets.any() else "NULL"
        lines.append(
            call(f"result->label = label{bits}", frame.value(LOGITS), graph.classes, table)
        )
    return [
        *lines,
        f"const int32_t score = {frame.value(ABSTENTION_SCORE)}[0];",
        f"const int32_t threshold = {threshold_code(graph)};",
        "result->abstain = score > threshold || saturated || result->stray_column >= 0;",
    ]
