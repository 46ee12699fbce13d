"""Integer C for dense layers and convolutions: which kernel each gets, and its table."""

import numpy as np

from demur_export.c.integer.frame import IntegerFrame
from demur_export.c.integer.rescaling import Rescaling
from demur_export.c.integer.weights import Matrix, ending, paired, widened_order
from demur_runtime.arrays import Integers
from demur_runtime.c.selections import with_window
from demur_runtime.c.statements import call, indented
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES

_LONGEST_OFFSET = 4095  # that a load or store instruction holds, in bytes
_UNROLLED_PAIRS = 24  # in a turn of the inner loop, whose own 3 instructions then add 1.5%
_NEGLIGIBLE = 0.005  # of all multiply-adds; a layer with fewer is written for size
_SPARSE_INPUTS = 32  # from here on, skipping zeros repays the search for them
_SPARSE_TILES = 3  # that sparse.h keeps in registers
_LONGEST_LINE = 64  # of outputs that a depthwise kernel writes out in full, at 45 bytes each


def dense(frame: IntegerFrame, node: op.Dense) -> list[str]:
    frame.declare(node.name, frame.code_type(node.name))
    matrix = Matrix.of(frame.graph, node)
    if _mostly_zeros(frame, node) and matrix.form(False) and (found := matrix.sums.rescaling()):
        return _sparse(frame, node, matrix, found)
    bits, counts = node.result.bits, [frame.size(source) for source in node.sources]
    fours = [count - count % 4 if bits == 8 else 0 for count in counts]
    order = _joined_order(counts, fours)
    lines, x = [], frame.value(node.sources[0])
    if bits == 8 or len(counts) > 1 or not frame.in_arena(node.sources[0]):
        frame.include("widen.h", bits=bits)
        x, place = frame.scratch(node, "row", "int16_t", len(order)), 0
        for source, count in zip(node.sources, counts, strict=True):
            given = frame.value(source), count, f"{x} + {place}"
            lines.append(call(f"{frame.shared}widen_row{bits}", *given))
            place += count + count % 2
    multiply, table, _, _ = _multiplication(frame, node, matrix.reordered(order), 1, 1)
    return [*lines, call(multiply, x, table, frame.value(node.name))]


def convolution(frame: IntegerFrame, node: op.Conv) -> list[str]:
    matrix = Matrix.of(frame.graph, node)
    if lines := _depthwise(frame, node, matrix):
        return lines
    frame.declare(node.name, frame.code_type(node.name))
    source, bits, channels = node.sources[0], node.result.bits, node.weights.shape[-2]
    (rows, columns), outputs = node.size, node.bias.shape[-1]
    run = columns * channels
    in_fours = run if bits == 8 and channels % 4 == 0 else 0
    order = _joined_order([run] * rows, [in_fours] * rows)
    most = frame.positions(node.name) if 3 * outputs * bits // 8 <= _LONGEST_OFFSET else 1
    multiply, table, words, pixels = _multiplication(
        frame, node, matrix.reordered(order), node.groups, most
    )
    padding = "NULL"
    if np.any(node.padding):
        zeros = np.full(run, frame.graph.quantizations[source].zero_point, f"int{bits}")
        padding = frame.constant(f"{node.name}_padding", zeros)
    patch = frame.scratch(node, "patch", "int16_t", pixels * len(order))
    arguments = node.groups, pixels, padding, patch, multiply, table, words, outputs
    x, y = frame.value(source), frame.value(node.name)
    lines = with_window(frame, node, call(f"convolve{bits}", x, "&shape", *arguments, y))
    frame.include("widen.h", bits=bits)
    frame.include("convolve.h", bits=bits)
    return lines


def _joined_order(counts: list[int], fours: list[int]) -> Integers:
    """Runs of inputs one after another, each widened on its own."""
    orders = map(widened_order, counts, fours)
    starts = np.cumsum(counts) - counts
    return np.concatenate([o + start * (o >= 0) for o, start in zip(orders, starts, strict=True)])


def _multiplication(
    frame: IntegerFrame, node: op.Layer, matrix: Matrix, groups: int, most_pixels: int
) -> tuple[str, str, int, int]:
    """The kernel, its table, the table's words for each group, and the pixels taken at once."""
    stride, inputs = node.bias.shape[-1], len(matrix.weights)
    outputs = stride // groups
    if not (chosen := matrix.form(node.name in frame.wide)):
        sums = matrix.sums
        bytes_ = np.pad(matrix.weights.T, [(0, 0), (0, -inputs % 4)]).astype(np.int8, order="C")
        numbers = matrix.start, matrix.start >> 32, *sums.multiplier
        words = np.column_stack([*numbers, bytes_.view("<i4")])
        sizes = {"inputs": inputs, "outputs": outputs, "lowest": sums.lowest}
        name = frame.kernel("multiply_plainly.h", result=node.result, **sizes)
        return name, frame.table(node, "table", words), words.shape[1] * outputs, 1
    form, rescaling = chosen
    pixels = min(most_pixels, 2 if form == "long" else 3)  # as the registers allow
    # With an odd number of outputs, the last tile overlaps the one before.
    tile_outputs = np.minimum(np.arange(0, outputs, 2), outputs - 2)[:, None] + [0, 1]
    firsts = np.arange(0, len(matrix.start), outputs)[:, None, None]
    words = np.hstack(matrix.tiles(form, rescaling, (firsts + tile_outputs.clip(0)).reshape(-1, 2)))
    frame.include("tiles.h")
    name = frame.kernel(
        "multiply.h",
        form=form,
        pixels=pixels,
        pairs=inputs // 2,
        unrolled_pairs=_UNROLLED_PAIRS if frame.share_of_work(node) > _NEGLIGIBLE else 8,
        outputs=outputs,
        stride=stride if pixels > 1 else 0,
        left=int(rescaling.left[0]) if form != "wide" else 0,
        words=words.shape[1],
        **ending(matrix.sums, rescaling),
    )
    return name, frame.table(node, "table", words), words.shape[1] * len(tile_outputs), pixels


def _mostly_zeros(frame: IntegerFrame, node: op.Dense) -> bool:
    """Whether the layer reads many inputs of the model that are one-hot, flags or not centred."""
    encoding, reshaped = frame.graph.encoding, {INPUT_CODES}
    for each in frame.nodes:
        if isinstance(each, op.Reshape) and each.sources[0] in reshaped:
            reshaped.add(each.name)
    centred = int(np.count_nonzero(encoding.center[encoding.numeric]))
    return (
        bool(reshaped.intersection(node.sources))
        and frame.size(INPUT_CODES) >= _SPARSE_INPUTS
        and 2 * centred < encoding.width
    )


def _sparse(frame: IntegerFrame, node: op.Dense, matrix: Matrix, rescaling: Rescaling) -> list[str]:
    counts, bits = [frame.size(source) for source in node.sources], node.result.bits
    outputs, members = node.bias.shape[-1], max(node.members, 1)
    matrix = matrix.reordered(_joined_order(counts, [0] * len(counts)))._replace(start=matrix.bias)
    padded = np.minimum(np.arange(outputs + -outputs % (2 * _SPARSE_TILES)), outputs - 1)
    tiles = (outputs * np.arange(members)[:, None] + padded).reshape(-1, 2)
    starts, words, records = matrix.tiles("long", rescaling, tiles)
    count = len(padded) // 2
    by_pair = words.reshape(members, count, -1).swapaxes(1, 2)
    frame.include("sparse.h")
    frame.include("sparse_inputs.h", bits=bits)
    tables = frame.table(node, "weights", by_pair), frame.table(node, "start", starts)
    lines = [
        f"int32_t sums[{3 * count}];",
        "sparse_layer layer;",
        call("begin_sparse", "&layer", *tables, count, "sums"),
    ]
    for source, size in zip(node.sources, counts, strict=True):
        given = frame.value(source), size, frame.graph.quantizations[source].zero_point
        lines.append(call(f"add_sparse{bits}", "&layer", *given))
    shared = rescaling.shared_offset, rescaling.shared_shift
    form = rescaling.left[0], *shared, rescaling.nudge, matrix.sums.lowest
    last = frame.table(node, "records", records), outputs, *form, frame.value(node.name)
    return ["{", indented([*lines, call(f"end_sparse{bits}", "&layer", *last)]), "}"]


def _depthwise(frame: IntegerFrame, node: op.Conv, matrix: Matrix) -> list[str]:
    """The usual 3 x 3 kernel for each channel, one plane at a time. Others give no lines."""
    source, (*sizes, channels) = node.sources[0], frame.graph.shapes[node.name]
    lengths = [size if size <= _LONGEST_LINE else 0 for size in sizes]
    # Lines of the plane run along the longer axis, unless both are long.
    along = int(lengths[1] >= lengths[0])
    if not (
        node.weights.shape[-4:-1] == (3, 3, 1)
        and node.groups == channels
        and node.dilation == (1, 1)
        and lengths[along]
        and node.stride[along] <= 2
        and (rescaling := matrix.wide())
    ):
        return []
    given, across = frame.graph.shapes[source], 1 - along
    if given[:2] != tuple(sizes) or not frame.share(node.name, source):
        frame.declare(node.name, frame.code_type(node.name))
    kernel = (matrix.weights << rescaling.left).T.reshape(-1, 3, 3)
    kernel = kernel if along else kernel.swapaxes(1, 2)
    weights = paired(kernel[..., [0, 1, 1, 2]]).reshape(-1, 6)
    records = rescaling.records(always_offset=True)
    words = np.column_stack([weights, matrix.start << rescaling.left, records])
    lines, pitch = (given[axis] + sum(node.padding[axis]) for axis in (across, along))
    pitch += 2 - pitch % 2  # the last output reads two whole words
    x_steps, y_steps = ((shape[1] * channels, channels) for shape in (given, sizes))
    name = frame.kernel(
        "depthwise.h",
        channels=channels,
        pitch=pitch,
        plane_size=lines * pitch,
        corner=node.padding[across][0] * pitch + node.padding[along][0],
        zero_point=frame.graph.quantizations[source].zero_point,
        x={"lines": given[across], "length": given[along]},
        y={"lines": sizes[across], "length": sizes[along]},
        x_step={"line": x_steps[across], "along": x_steps[along]},
        y_step={"line": y_steps[across], "along": y_steps[along]},
        stride={"line": node.stride[across], "along": node.stride[along]},
        words=words.shape[1],
        **ending(matrix.sums, rescaling),
    )
    plane = frame.scratch(node, "plane", "int16_t", lines * pitch)
    table = frame.table(node, "table", words)
    return [call(name, frame.value(source), table, plane, frame.value(node.name))]
