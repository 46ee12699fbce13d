"""A graph as the plain tensor steps that ONNX and TFLite have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, FEATURES, INPUTS, NEVER, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_count

ROWS = -1  # in a shape


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constant: NDArray[Any] | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """`kind` is one of those that the writers' tables list. Steps work on the last axis,
    but `mean` removes the first, `look_up` indexes the first, and `swap_rows` exchanges the first
    two. `pick` gathers with each row's own indexes."""

    kind: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    relu: bool = False  # after `dense`, `add` or `sub`


Operand = Tensor | NDArray[Any] | float


@dataclass(eq=False)
class TensorProgram:
    features: Tensor
    steps: list[Step] = field(default_factory=list)
    outputs: tuple[Tensor, ...] = ()

    @property
    def tensors(self) -> list[Tensor]:
        used = (tensor for step in self.steps for tensor in (*step.inputs, step.output))
        return list(dict.fromkeys([self.features, *used]))

    def step(
        self,
        kind: str,
        *operands: Operand,
        shape: tuple[int, ...] | None = None,
        dtype: type = np.float32,
        relu: bool = False,
    ) -> Tensor:
        """Add a step. Its shape is by default that of its operands, broadcast."""
        name = f"{kind}{len(self.steps)}"
        inputs = tuple(_tensor(f"{name}_{index}", each) for index, each in enumerate(operands))
        if shape is None:
            widest = max((each.shape for each in inputs), key=len)
            shape = (*widest[:-1], max(each.shape[-1] for each in inputs))
        output = Tensor(name, shape, np.dtype(dtype))
        self.steps.append(Step(kind, inputs, output, relu))
        return output

    def test(self, kind: str, *operands: Operand) -> Tensor:
        return self.step(kind, *operands, dtype=bool)

    def reduce(self, kind: str, x: Tensor) -> Tensor:
        return self.step(kind, x, shape=(*x.shape[:-1], 1))

    def mean(self, x: Tensor) -> Tensor:
        return self.step("mean", x, shape=x.shape[1:])

    def gather(self, x: Tensor, indexes: NDArray[Any]) -> Tensor:
        if np.array_equal(indexes, np.arange(x.shape[-1])):
            return x
        return self.step("gather", x, indexes, shape=(*x.shape[:-1], len(indexes)))

    def concatenate(self, parts: list[Tensor]) -> Tensor:
        width = sum(part.shape[-1] for part in parts)
        shape = (*parts[0].shape[:-1], width)
        return self.step("concatenate", *parts, shape=shape) if parts[1:] else parts[0]

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self.step("reshape", x, shape=shape, dtype=x.dtype.type)


TreeLowering = Callable[[TensorProgram, op.Trees, Tensor], Tensor]


def lower(
    graph: Graph, member_output: bool = False, trees: TreeLowering | None = None
) -> TensorProgram:
    """With `member_output`, sampled members' own probabilities are a fourth output.

    A format that has an operator for trees passes `trees`, which adds that step.
    """
    program = TensorProgram(Tensor(FEATURES, (ROWS, graph.encoding.columns), np.dtype(np.float32)))
    inputs, stray = _encode(program, graph.encoding)
    values = {INPUTS: inputs}
    for node in graph.nodes_for(PROBABILITY, UNCERTAINTY, DOUBT):
        sources = [values[name] for name in node.sources]
        if isinstance(node, op.Trees):
            values[node.name] = (trees or _trees)(program, node, program.concatenate(sources))
        else:
            values[node.name] = _operation(program, node, sources)
    doubtful = program.test("greater", values[DOUBT], graph.threshold)
    abstain = program.reshape(program.test("or", stray, doubtful), (ROWS,))
    program.outputs = (values[PROBABILITY], values[UNCERTAINTY], abstain)
    for tensor, name in zip(program.outputs, (PROBABILITY, UNCERTAINTY, "abstain"), strict=True):
        tensor.name = name
    if member_output and member_count(graph):
        values[MEMBER_PROBABILITY].name = MEMBER_PROBABILITY
        program.outputs += (values[MEMBER_PROBABILITY],)
    return program


def _encode(p: TensorProgram, encoding: Encoding) -> tuple[Tensor, Tensor]:
    """The network's inputs, and whether each row holds a stray value.

    NaN is replaced before any arithmetic, since runtimes differ in what they make of it.
    """
    missing = p.test("not_equal", p.features, p.features)
    filled = p.step("where", missing, encoding.center, p.features)
    clipped = p.step("min", p.step("max", filled, encoding.low), encoding.high)
    nearest = clipped
    if len(encoding.categorical):
        # Rounds down categories alone. Runtimes do arithmetic much faster than they select.
        lowered = p.step("sub", clipped, (encoding.categories > 0).astype(np.float32))
        nearest = p.step("max", p.step("floor", clipped), lowered)
    # NaN differs from everything, so gaps count as unknown here.
    strays = unknown = p.step("cast", p.test("not_equal", nearest, p.features))
    if len(encoding.flagged):
        gaps = p.step("cast", missing)
        strays = p.step("sub", unknown, p.step("mul", gaps, encoding.optional.astype(np.float32)))
    stray = p.test("greater", p.reduce("reduce_max", strays), 0.5)

    parts = []
    if len(numeric := encoding.numeric):
        centered = p.step("sub", p.gather(clipped, numeric), encoding.center[numeric])
        parts.append(p.step("mul", centered, encoding.gain[numeric]))
    if len(encoding.flagged):
        parts.append(p.gather(gaps, encoding.flagged))
    if len(encoding.categorical):
        below_zero = p.step("mul", unknown, encoding.categories.astype(np.float32))
        codes = p.step("sub", nearest, below_zero)
        parts.append(_one_hot(p, encoding, p.gather(codes, encoding.categorical)))
    return p.concatenate(parts), stray


def _one_hot(p: TensorProgram, encoding: Encoding, codes: Tensor) -> Tensor:
    """`max(1 - (code - slot)², 0)`: runtimes do this much faster than a gather and a test."""
    owners = (encoding.categorical[:, None] == encoding.slot_columns).astype(np.float32)
    shape = (ROWS, len(encoding.slot_columns))
    distance = p.step("dense", codes, owners, -encoding.slot_values, shape=shape)
    return p.step("sub", 1.0, p.step("mul", distance, distance), relu=True)


def _operation(p: TensorProgram, node: op.Operation, sources: list[Tensor]) -> Tensor:
    x = sources[0]
    match node:
        case op.Dense():
            return _dense(p, node, p.concatenate(sources))
        case op.HalfClamp():
            return p.step("min", p.step("max", x, 0.0), 0.5)
        case op.Margins():
            return _gaps(p, x)
        case op.Anchor():
            classes = sources[1].shape[-1] - 1
            gaps = p.gather(sources[1], np.arange(classes))
            nearest = p.step("min", gaps, p.gather(sources[1], np.array([classes])))
            return p.step("add", x, p.step("mul", nearest, node.slope))
        case op.Largest():
            return p.reduce("reduce_max", x)
        case op.Softmax():
            return p.step("softmax", x)
        case op.HalfSigmoid():
            return p.step("mul", p.step("sigmoid", x), 0.5)
        case op.Mean():
            return p.mean(x)
        case op.Spread():
            deviation = p.step("sub", x, p.mean(x))
            return p.step("sqrt", p.mean(p.step("mul", deviation, deviation)))
    raise DemurError(f"float ONNX and TFLite have no {type(node).__name__}; choose another format")


def _dense(p: TensorProgram, node: op.Dense, x: Tensor) -> Tensor:
    *members, _, outputs = node.weights.shape
    shape = (*members, ROWS, outputs)
    if len(x.shape) == 3:
        shape = (*x.shape[:-1], outputs)
        # Weights that all members share are repeated, as not every runtime broadcasts them.
        weights = np.broadcast_to(node.weights, (shape[0], *node.weights.shape[-2:]))
        product = p.step("matmul", x, weights, shape=shape)
        return p.step("add", product, node.bias[..., None, :], shape=shape, relu=node.relu)
    if not members:
        return p.step("dense", x, node.weights, node.bias, shape=shape, relu=node.relu)
    # All members read the same row, so one wide layer serves them.
    weights, bias = np.concatenate(list(node.weights), axis=1), node.bias.ravel()
    wide = p.step("dense", x, weights, bias, shape=(ROWS, len(bias)), relu=node.relu)
    return p.step("swap_rows", p.reshape(wide, (ROWS, *members, outputs)), shape=shape)


def _trees(p: TensorProgram, node: op.Trees, x: Tensor) -> Tensor:
    """All trees descend a level at a time. Tables are float, which TFLite Micro can gather."""
    if len(node.left) > 2**24:
        raise DemurError("the trees have over 16 million nodes; lower --tree-depth")
    shape, leaf = (ROWS, len(node.roots)), node.left == np.arange(len(node.left))
    threshold = np.where(leaf, NEVER, node.threshold)  # so a leaf goes left, to itself

    def look_up(table: NDArray[Any], places: Tensor) -> Tensor:
        found = (*shape, *table.shape[1:])
        return p.step("look_up", table.astype(np.float32), places, shape=found)

    def indexes(values: Tensor) -> Tensor:
        return p.step("to_index", values, dtype=np.int32)

    zero = p.step("mul", p.gather(x, np.array([0])), 0.0)
    places = indexes(p.step("add", zero, node.roots.astype(np.float32)))
    for _ in range(node.depth):
        inputs = p.step("pick", x, indexes(look_up(node.feature, places)), shape=shape)
        right = p.step("cast", p.test("at_least", inputs, look_up(threshold, places)))
        places = indexes(p.step("add", look_up(node.left, places), right))
    outputs = (node.first_output[:, None] + np.arange(node.values.shape[1])).ravel()
    leaves = p.reshape(look_up(node.values, places), (ROWS, len(outputs)))
    adding = np.eye(len(node.bias))[outputs]
    return p.step("dense", leaves, adding, node.bias, shape=(ROWS, len(node.bias)))


def _gaps(p: TensorProgram, logits: Tensor) -> Tensor:
    gaps = p.step("max", p.step("sub", logits, p.reduce("reduce_max", logits)), op.MARGIN_FLOOR)
    if logits.shape[-1] == 2:
        return p.concatenate([gaps, p.reduce("reduce_sum", gaps)])
    # The largest gap below the top, or zero if two classes share the top.
    top = p.step("cast", p.test("equal", gaps, 0.0))
    below = p.reduce("reduce_max", p.step("add", gaps, p.step("mul", top, op.MARGIN_FLOOR)))
    alone = p.step("max", p.step("sub", 2.0, p.reduce("reduce_sum", top)), 0.0)
    return p.concatenate([gaps, p.step("mul", below, alone)])


def _tensor(name: str, operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    array = np.atleast_1d(operand)
    array = array.astype({"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind])
    return Tensor(name, array.shape, array.dtype, array)
