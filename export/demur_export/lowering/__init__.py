"""A whole float model, from features to outputs, through the `Builder` of ONNX or TFLite."""

from functools import cache

import numpy as np

from demur_export.job import UnsuitedError
from demur_export.lowering.builder import ROWS, Builder, T
from demur_export.lowering.compound import compound
from demur_export.lowering.guard import encode, target_beyond_float16
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    INPUTS,
    NEVER,
    NOVELTY,
    PROBABILITY,
    UNCERTAINTY,
    Graph,
)
from demur_runtime.graph import operations as op
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_count
from demur_runtime.graph.quantity import Quantity

_LARGEST_COST = 1024.0  # costs are scaled to this, so that float16 holds the large and the small


def lower(
    b: Builder[T], graph: Graph, features: T, member_output: bool, stack: bool
) -> dict[str, T]:
    """The outputs by name, in the order of the file's ports.

    With `stack`, members run as one tensor where the graph allows that, and else one by one.
    """
    needs_float32 = graph.quantity is not None and target_beyond_float16(graph.quantity)
    inputs, out_of_range = encode(b, graph.encoding, features, needs_float32)
    names = [*graph.answer_values, *([ABSTENTION_SCORE] if graph.threshold < NEVER else [])]
    names += [NOVELTY] if graph.has_novelty else []
    one_by_one = {} if stack and _can_stack(graph) else graph.members
    # One tensor for each value, or one for each of its members.
    values = {INPUTS: [b.network_input(inputs)]}

    @cache
    def stacked(name: str) -> T:
        return _stacked(b, values[name]) if name in one_by_one else values[name][0]

    for node in graph.nodes_for(*names):
        sources = [values[name] for name in node.sources]
        shape = (ROWS, *graph.shapes[node.name])
        if node.name in one_by_one:
            values[node.name] = [
                _operation(b, _member(node, i), [each[i % len(each)] for each in sources], shape)
                for i in range(one_by_one[node.name])
            ]
            continue
        if node.name in graph.members:
            shape = (graph.members[node.name], *shape)
        elif node.sources[0] in one_by_one:  # a statistic over members
            sources = [[stacked(node.sources[0])]]
        values[node.name] = [_operation(b, node, [each[0] for each in sources], shape)]

    abstain = out_of_range
    if ABSTENTION_SCORE in names:
        abstain = b.test(
            "or", abstain, b.test("greater", values[ABSTENTION_SCORE][0], graph.threshold)
        )
    answer = [values[name][0] for name in graph.answer_values]
    if graph.quantity:
        outputs = _in_units(b, graph.quantity, *answer, abstain=abstain)
    else:
        outputs = {PROBABILITY: answer[0], UNCERTAINTY: answer[1]}
        outputs["abstain"] = b.reshape(abstain, (ROWS,))
        if member_output and member_count(graph):
            outputs[MEMBER_PROBABILITY] = stacked(MEMBER_PROBABILITY)
        outputs["label"] = _label(b, graph, answer[0])
    if graph.has_novelty:
        outputs[NOVELTY] = b.reshape(values[NOVELTY][0], (ROWS,))
    return outputs


def _label(b: Builder[T], graph: Graph, probability: T) -> T:
    if graph.costs is not None:
        merit = -graph.costs * (_LARGEST_COST / graph.costs.max())
        probability = b.dense(probability, merit, np.zeros(graph.classes))
    return b.argmax(probability)


def _in_units(b: Builder[T], quantity: Quantity, *answer: T, abstain: T) -> dict[str, T]:
    """`Quantity.in_units`, with the interval widened by what float32 may round away."""
    mean, uncertainty, noise = answer
    value = b.apply("add", b.apply("mul", mean, quantity.scale), quantity.offset)
    variance = b.apply("add", *(b.apply("mul", each, each) for each in (uncertainty, noise)))
    half = b.apply("mul", b.apply("sqrt", variance), quantity.width)
    half = b.apply("add", half, quantity.float32_step)
    ports = {
        "value": value,
        UNCERTAINTY: b.apply("mul", uncertainty, quantity.scale),
        "abstain": abstain,
        "low": b.apply("sub", value, half),
        "high": b.apply("add", value, half),
    }
    return {name: b.reshape(port, (ROWS,)) for name, port in ports.items()}


def _operation(b: Builder[T], node: op.Operation, sources: list[T], shape: tuple[int, ...]) -> T:
    result = b.operation(node, sources, shape) or compound(b, node, sources)
    if result is None:
        raise UnsuitedError(
            f"{b.format} has no {type(node).__name__}, which the model uses for {node.name}; "
            "choose another format"
        )
    return result


def _can_stack(graph: Graph) -> bool:
    """Whether the members are a plain chain of flat values."""
    return all(
        len(node.sources) == 1
        and isinstance(node, op.Dense | op.Activation | op.Softmax | op.HalfClamp | op.Exponential)
        for node in graph.nodes
        if node.name in graph.members
    )


def _member(node: op.Operation, index: int) -> op.Operation:
    return node.member(index) if isinstance(node, op.Layer) else node


def _stacked(b: Builder[T], members: list[T]) -> T:
    """Members × rows × shape, from one tensor for each member."""
    shape = members[0].shape
    joined = b.reshape(b.concatenate(members, axis=1), (ROWS, len(members), *shape[1:]))
    return b.transpose(joined, (1, 0, *range(2, len(shape) + 1)))
