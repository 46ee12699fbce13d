"""The one forward pass in NumPy."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations import Layer, MemberStatistic, Operation, Quantize
from demur_runtime.graph.quantization import Operand, Quantization


def needed_for(nodes: Iterable[Operation], *names: str) -> tuple[Operation, ...]:
    """The operations that the named values depend on, in order."""
    nodes, needed = tuple(nodes), set(names)
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.sources)
    return tuple(node for node in nodes if node.name in needed)


def downstream_of(nodes: Iterable[Operation], name: str) -> tuple[Operation, ...]:
    """The operations that depend on a value, in order."""
    names, later = {name}, []
    for node in nodes:
        if not names.isdisjoint(node.sources):
            names.add(node.name)
            later.append(node)
    return tuple(later)


def renamed(nodes: Iterable[Operation], names: Mapping[str, str]) -> list[Operation]:
    return [
        replace(
            node,
            name=names.get(node.name, node.name),
            sources=tuple(names.get(source, source) for source in node.sources),
        )
        for node in nodes
    ]


def members_of(nodes: Iterable[Operation]) -> dict[str, int]:
    """The values that have a members' axis before the rows, and its length.

    A layer with `members` adds that axis, and a `MemberStatistic` removes it.
    """
    members: dict[str, int] = {}
    for node in nodes:
        counts = {members[source] for source in node.sources if source in members}
        if isinstance(node, Layer) and node.members:
            counts.add(node.members)
        if len(counts) > 1 or (isinstance(node, MemberStatistic) and not counts):
            raise ValueError(f"{node.name}: its sources have no members, or unequally many")
        if counts and not isinstance(node, MemberStatistic):
            members[node.name] = counts.pop()
    return members


def quantizations_of(nodes: Iterable[Operation]) -> dict[str, Quantization]:
    return {node.name: node.quantization for node in nodes if node.quantization}


def forward(
    nodes: Iterable[Operation], known: Mapping[str, Floats], earlier: Iterable[Operation] = ()
) -> dict[str, Floats]:
    """The known values of rows × shape, and all that the operations make of them.

    A quantised value is given as the real numbers that its codes stand for. `earlier` are the
    operations that made the known values, if those are quantised or have members.
    """
    nodes, values = tuple(nodes), dict(known)
    both = (*earlier, *nodes)
    members, quantizations = members_of(both), quantizations_of(both)
    codes: dict[str, Integers] = {}  # kept, since finding them again costs as much as a layer
    for node in nodes:
        if node.quantization and node.name not in members and codes.keys() >= set(node.sources):
            given = [codes[name] for name in node.sources]
            operands = [Operand(quantizations[n], codes[n].shape[1:]) for n in node.sources]
            codes[node.name] = node.apply_codes(operands, *given)
            values[node.name] = node.quantization.values(codes[node.name])
            continue
        sources = [values[source] for source in node.sources]
        apply = node.apply
        if node.quantization:
            operands = [
                Operand(quantizations[name], values[name].shape[1 + (name in members) :])
                for name in node.sources
                if name in quantizations
            ]
            apply = partial(_apply_quantized, node, operands)
        if count := members.get(node.name):
            sources = [
                each if source in members else np.broadcast_to(each, (count, *each.shape))
                for source, each in zip(node.sources, sources, strict=True)
            ]
        if not count or (isinstance(node, Layer) and node.members):
            values[node.name] = apply(*sources)
            if node.quantization and not count:
                codes[node.name] = node.quantization.codes(values[node.name])
        else:  # the same for all members, which therefore pass as further rows
            rows = sources[0].shape[1]
            result = apply(*(each.reshape(count * rows, *each.shape[2:]) for each in sources))
            values[node.name] = result.reshape(count, rows, *result.shape[1:])
    return values


def _apply_quantized(node: Operation, operands: list[Operand], *values: Floats) -> Floats:
    if isinstance(node, Quantize) and not operands:
        return node.result.values(node.quantize(*values))
    if len(operands) < len(values):
        raise ValueError(f"{node.name}: its sources must be quantised too")
    codes = (each.quantization.codes(x) for each, x in zip(operands, values, strict=True))
    return node.result.values(node.apply_codes(operands, *codes))
