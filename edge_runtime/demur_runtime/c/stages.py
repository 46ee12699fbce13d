"""The calls to the kernels that encode, run the network and decide."""

from typing import Any

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.c.frame import Frame
from demur_runtime.c.statements import call, float_literal, indented, loop, ranks
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import DOUBT, INPUTS, NEVER, PROBABILITY, UNCERTAINTY
from demur_runtime.graph import operations as op
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_count


def function_body(frame: Frame) -> list[str]:
    lines = [*frame.declarations(), "", *_encode(frame)]
    for members, group in frame.loops:
        steps = [line for node in group for line in ("", *_operation(frame, node))]
        lines += ["", *loop("member", members, steps[1:])] if members else steps
    return [*lines, "", *_decide(frame)]


def hand_out_members(frame: Frame) -> list[str]:
    if not (count := member_count(frame.graph)):
        return ["(void)members;"]
    values = f"(const float *)v.{MEMBER_PROBABILITY}", count * frame.graph.classes
    return ["if (members) {", indented([call("copy", *values, "members")]), "}"]


def _encode(frame: Frame) -> list[str]:
    encoding = frame.graph.encoding
    features = f"features + row * {encoding.columns}" if frame.rows > 1 else "features"
    stray, inputs = f"v.stray[{frame.row}]", frame.value(INPUTS)
    marks = [len(encoding.marks), "NULL"]
    if encoding.marks:
        marks[1] = frame.constant("marks", ranks(encoding.marks))
    lines = [f"{stray} = NO_STRAY;"]
    if count := len(numeric := encoding.numeric):
        scaling = [
            "NULL" if numeric[-1] == count - 1 else frame.constant("number_column", numeric),
            frame.constant("number_low", ranks(encoding.low[numeric])),
            frame.constant("number_high", ranks(encoding.high[numeric])),
            frame.constant("number_origin", frame.origin[numeric]),
            frame.constant("number_gain", encoding.gain[numeric]),
        ]
        bounds = zip(("number_lowest", "number_highest"), encoding.bounds, strict=True)
        wide = (frame.constant(name, ranks(ends[numeric])) for name, ends in bounds)
        filling = [
            *(wide if encoding.reach else scaling[1:3]),
            frame.constant("number_center", ranks(encoding.center[numeric])),
            frame.constant("number_optional", encoding.optional[numeric]),
        ]
        arguments = *scaling, *filling, *marks, stray, inputs
        careful = call(f"{stray} = encode_numbers", features, count, *arguments)
        if encoding.marks or encoding.optional[numeric].any():
            lines.append(careful)
        else:
            quick = call("if (scale_numbers", features, count, *scaling, inputs)
            lines += [f"{quick[:-1]}) {{", indented([careful]), "}"]
    if codes := encoding.code_columns:
        column = frame.constant("code_column", np.array(codes))
        lines.append(call(f"{stray} = check_codes", features, len(codes), column, *marks, stray))
    if len(flagged := encoding.flagged):
        column = frame.constant("flag_column", flagged)
        is_numeric = frame.constant("flag_numeric", encoding.categories[flagged] == 0)
        flags = f"{inputs} + {count}"
        lines.append(
            call("flag_missing", features, len(flagged), column, is_numeric, *marks, flags)
        )
    if INPUTS in frame.sparse and (padding := frame.widths[INPUTS] - frame.stored_inputs):
        lines.append(call("clear", padding, f"{inputs} + {frame.stored_inputs}"))
    if len(chosen := encoding.categorical):
        counts = encoding.categories[chosen]
        tables = [
            frame.constant("category_column", chosen),
            frame.constant("category_last", ranks(counts - 1)),
            frame.constant("category_first_slot", 1 + np.cumsum(counts) - counts),
            frame.constant("category_optional", encoding.optional[chosen]),
            stray,
            f"v.slots[{frame.row}]",
        ]
        lines.append(call(f"{stray} = encode_categories", features, len(chosen), *tables))
    return frame.each_row(*lines)


def _operation(frame: Frame, node: op.Operation) -> list[str]:
    if isinstance(node, op.Dense):
        return _dense(frame, node)
    if isinstance(node, op.Trees):
        return _trees(frame, node)
    source = node.sources[0]
    x, y = frame.value(source), frame.value(node.name)
    members, count = frame.graph.members.get(source), frame.graph.shapes[source][-1]
    match node:
        case op.Margins():
            line = call("gaps", x, count, float_literal(op.MARGIN_FLOOR), y)
        case op.Anchor():
            gaps, classes = frame.value(node.sources[1]), frame.widths[node.name]
            line = call("anchor", x, count, gaps, classes, float_literal(node.slope), y)
        case op.Largest():
            line = call(f"{y}[0] = largest", x, count)
        case op.Softmax():
            line = call("softmax", x, count, y)
        case op.HalfSigmoid():
            line = call("half_sigmoid", x, count, y)
        case op.HalfClamp():
            line = call("half_clamp", x, count, y)
        case op.Mean() | op.Spread():
            first = f"(const float *)v.{source}"
            if frame.rows > 1:
                first += f" + row * {frame.widths[source]}"
            kernel = "mean" if isinstance(node, op.Mean) else "spread"
            line = call(kernel, first, members, frame.rows * frame.widths[source], count, y)
        case _:
            raise UnavailableError(f"float C has no {type(node).__name__}; choose another format")
    return frame.each_row(line)


def _dense(frame: Frame, node: op.Dense) -> list[str]:
    encoding = frame.graph.encoding
    outputs, width = node.bias.shape[-1], frame.widths[node.name]
    member = "[member]" if node.members else ""

    def table(suffix: str, array: Floats) -> str:
        padding = [(0, 0)] * (array.ndim - 1) + [(0, width - outputs)]
        name = frame.constant(f"{node.name}_{suffix}", np.pad(array, padding))
        return f"(const float *){name}{member}"

    bias = node.bias.astype(np.float64)
    steps: list[tuple[Any, ...]] = []
    for source, weights in zip(node.sources, frame.graph.weights_by_source(node), strict=True):
        if source == INPUTS:
            shift = (frame.origin.astype(np.float64) - encoding.center) * encoding.gain
            bias += shift[encoding.numeric] @ weights[..., : len(encoding.numeric), :]
            weights, one_hot = np.split(weights, [frame.stored_inputs], axis=-2)
            if count := len(encoding.categorical):
                rows = table("by_category", np.insert(one_hot, 0, 0.0, axis=-2))
                steps.append(("look_up", "(const int32_t *)v.slots", count, rows))
        if count := weights.shape[-2]:
            x, stride = f"(const float *){frame.buffer(source)}", frame.widths[source]
            zeros = "SPARSE" if source in frame.sparse else "FULL"
            steps.append(("dense", x, stride, count, zeros, table(f"from_{source}", weights)))
    y = f"(float *){frame.buffer(node.name)}"
    start = (table("bias", bias), 0)
    lines = [f"/* {node.name}: {node.weights.shape[-2]} -> {outputs} */"]
    for index, (kernel, *source_arguments) in enumerate(steps, start=1):
        activation = "RELU" if node.relu and index == len(steps) else "LINEAR"
        lines.append(call(kernel, frame.rows, *source_arguments, width, *start, activation, y))
        start = (y, width)
    return lines


def _trees(frame: Frame, node: op.Trees) -> list[str]:
    lines, place = [], 0
    for source in node.sources:
        width = frame.graph.shapes[source][-1]
        plain = frame.stored_inputs if source == INPUTS else width
        lines.append(call("copy", frame.value(source), plain, f"x + {place}"))
        if plain < width:
            slots = f"v.slots[{frame.row}]", len(frame.graph.encoding.categorical)
            lines.append(call("one_hot", *slots, width - plain, f"x + {place + plain}"))
        place += width
    leaf = node.left == np.arange(len(node.left))
    arrays = {
        "bias": node.bias,
        "roots": node.roots,
        "first_output": node.first_output,
        "feature": node.feature,
        "threshold": np.where(leaf, NEVER, node.threshold),
        "left": node.left,
        "values": node.values.ravel(),
    }
    bias, *tables = (frame.constant(f"{node.name}_{name}", each) for name, each in arrays.items())
    y = frame.value(node.name)
    lines.append(call("copy", bias, len(node.bias), y))
    lines.append(call("trees", "x", len(node.roots), *tables, node.values.shape[1], y))
    title = f"/* {node.name}: {len(node.roots)} trees, {node.depth} deep */"
    return [title, "{", indented([f"float x[{place}];", *frame.each_row(*lines)]), "}"]


def _decide(frame: Frame) -> list[str]:
    graph = frame.graph
    threshold = frame.constant("threshold", np.array([graph.threshold], np.float32))
    costs = "NULL"
    if graph.costs is not None:
        costs = frame.constant("costs", graph.costs.astype(np.float32).ravel())
    values = frame.value(PROBABILITY), frame.value(UNCERTAINTY), graph.classes
    rule = costs, f"{frame.value(DOUBT)}[0] > {threshold}[0]", f"v.stray[{frame.row}]"
    return frame.each_row(call("decide", *values, *rule, f"&results[{frame.row}]"))
