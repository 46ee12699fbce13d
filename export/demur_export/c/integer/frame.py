"""The frame of integer C."""

from typing import Any

import numpy as np

from demur_export.templating import templates
from demur_runtime.arrays import Integers
from demur_runtime.c.frame import Frame
from demur_runtime.graph import LOGITS, SATURATED, SCORES, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES

# Weights of 16 bits make a convolution 5% to 10% quicker than weights of 8 bits. They may take this
# much more flash in all, which the layers with the most positions get first. It is what the flash
# targets for MLPerf Tiny's networks leave.
_WIDE_WEIGHT_BYTES = 7000
_LEAST_WIDE_POSITIONS = 100  # so that each further byte saves four instructions or more
_LARGE_MACS = 1_000_000  # beside so many, the calls of all small steps add under 0.2%


class IntegerFrame(Frame):
    """Its values are codes. The caller gives those of the inputs."""

    arena_type = "int16_t"
    constant_prefix = "c_"

    def __init__(self, graph: Graph) -> None:
        outputs = [LOGITS, SCORES, *graph.scoring_values]
        # Each value is tested for saturation as soon as it is made, so none is kept for that.
        tests = [node for node in graph.nodes if node.name == SATURATED]
        self.watched = {source for node in tests for source in node.sources}
        super().__init__(graph, graph.nodes_for(*outputs, *sorted(self.watched)), outputs)
        self._templates = templates(__package__)
        self._kernel_names: dict[tuple[Any, ...], str] = {}
        self.given = INPUT_CODES
        self.types[INPUT_CODES] = self.code_type(INPUT_CODES)
        self.widths[INPUT_CODES] = self.size(INPUT_CODES)
        # In a large model, steps on flat values share one copy of their code, which saves flash.
        macs = sum(node.macs * self.positions(node.name) for node in self.nodes)
        self.shared = "shared_" if macs > _LARGE_MACS else ""
        self.wide: set[str] = set()  # the layers whose weights may have 16 bits
        spare = _WIDE_WEIGHT_BYTES
        layers = [n for n in self.nodes if isinstance(n, op.Conv) and n.groups == 1]
        for node in sorted(layers, key=lambda node: -self.positions(node.name)):
            many = self.positions(node.name) >= _LEAST_WIDE_POSITIONS
            if many and node.weights.size <= spare:
                self.wide.add(node.name)
                spare -= node.weights.size

    def code_type(self, name: str) -> str:
        return f"int{self.graph.quantizations[name].bits}_t"

    def positions(self, name: str) -> int:
        return self.size(name) // self.graph.shapes[name][-1]

    def share_of_work(self, node: op.Operation) -> float:
        work = {each.name: each.macs * self.positions(each.name) for each in self.nodes}
        return work[node.name] / sum(work.values())

    def table(self, node: op.Operation, use: str, array: Integers, c_type: Any = np.int32) -> str:
        """A constant, whose first axis is the members' if the node is a layer that has them."""
        name = self.constant(f"{node.name}_{use}", array.astype(c_type).ravel())
        members = node.members if isinstance(node, op.Layer) else 0
        return f"{name} + member * {array.size // members}" if members else name

    def include(self, template: str, **context: Any) -> None:
        self.require(self._templates.get_template(template).render(context, shared=self.shared))

    def kernel(self, template: str, **context: Any) -> str:
        """The name of a function that is written for these sizes. Like layers share one."""
        key = template, repr(context)
        if key not in self._kernel_names:
            name = f"{template.removesuffix('.h')}{len(self._kernel_names) + 1}"
            self._kernel_names[key] = name
            self.include(template, name=name, **context)
        return self._kernel_names[key]
