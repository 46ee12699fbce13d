"""The memory planner: buffers whose lifetimes do not overlap share one arena.

It is the greedy planner of TFLite Micro. Buffers are placed from the largest to the smallest, each
at the lowest offset where it meets none that is placed and alive at the same time. That is not
always the smallest arena, and it takes a time quadratic in the number of buffers.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class Buffer:
    size: int  # bytes
    first: int  # the first and the last step that need it
    last: int


def plan(buffers: Mapping[str, Buffer], at_zero: str | None = None) -> dict[str, int]:
    """Each buffer's offset, which is a sum of other buffers' sizes, so it keeps their alignment."""
    offsets: dict[str, int] = {}
    for name in sorted(buffers, key=lambda name: (name != at_zero, -buffers[name].size)):
        buffer, offset = buffers[name], 0
        for start, other in sorted((start, other) for other, start in offsets.items()):
            if buffers[other].first <= buffer.last and buffer.first <= buffers[other].last:
                if offset + buffer.size <= start:
                    break
                offset = max(offset, start + buffers[other].size)
        offsets[name] = offset
    return offsets
