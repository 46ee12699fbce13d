"""The one forward pass in NumPy."""

from collections.abc import Iterable, Mapping

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Layer, MemberStatistic, Operation


def needed_for(nodes: Iterable[Operation], *names: str) -> tuple[Operation, ...]:
    """The operations that the named values depend on, in order."""
    nodes, needed = tuple(nodes), set(names)
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.sources)
    return tuple(node for node in nodes if node.name in needed)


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


def forward(nodes: Iterable[Operation], known: Mapping[str, Floats]) -> dict[str, Floats]:
    """The known values of rows × shape, and all that the operations make of them."""
    nodes, values = tuple(nodes), dict(known)
    members = members_of(nodes)
    for node in nodes:
        sources = [values[source] for source in node.sources]
        if count := members.get(node.name):
            sources = [
                each if source in members else np.broadcast_to(each, (count, *each.shape))
                for source, each in zip(node.sources, sources, strict=True)
            ]
        if not count or (isinstance(node, Layer) and node.members):
            values[node.name] = node.apply(*sources)
        else:  # the same for all members, which therefore pass as further rows
            rows = sources[0].shape[1]
            result = node.apply(*(each.reshape(count * rows, *each.shape[2:]) for each in sources))
            values[node.name] = result.reshape(count, rows, *result.shape[1:])
    return values
