"""A whole float model, from features to outputs, through the `Builder` of ONNX or TFLite."""

from functools import cache

from demur_export.job import UnsuitedError
from demur_export.lowering.builder import ROWS, Builder, T
from demur_export.lowering.compound import compound
from demur_export.lowering.guard import encode
from demur_export.tasks import task_of
from demur_runtime.graph import ABSTENTION_SCORE, INPUTS, NEVER, NOVELTY, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.members import MEMBER_PROBABILITY, member_ports


def lower(
    b: Builder[T], graph: Graph, features: T, member_output: bool, stack: bool
) -> dict[str, T]:
    """The outputs by name, in the order of the file's ports.

    With `stack`, members run as one tensor where the graph allows that, and else one by one.
    """
    task = task_of(graph)
    inputs, out_of_range = encode(b, graph.encoding, features, task.needs_float32)
    names = [*graph.answer_values, *graph.scoring_values]
    if graph.threshold >= NEVER:
        names.remove(ABSTENTION_SCORE)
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
                _operation(b, node.member(i), [each[i % len(each)] for each in sources], shape)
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
    outputs = task.ports(b, [values[name][0] for name in graph.answer_values], abstain)
    if member_output and member_ports(graph):  # this port is older than the label, so it is first
        outputs |= {MEMBER_PROBABILITY: stacked(MEMBER_PROBABILITY), "label": outputs.pop("label")}
    if graph.has_novelty:
        outputs[NOVELTY] = b.reshape(values[NOVELTY][0], (ROWS,))
    return outputs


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


def _stacked(b: Builder[T], members: list[T]) -> T:
    """Members × rows × shape, from one tensor for each member."""
    shape = members[0].shape
    joined = b.reshape(b.concatenate(members, axis=1), (ROWS, len(members), *shape[1:]))
    return b.transpose(joined, (1, 0, *range(2, len(shape) + 1)))
