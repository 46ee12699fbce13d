"""Lowers a fixed-point graph to hls4ml's list of layers."""

from typing import Any

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat, unsupported, value_formats
from demur_export.fixed_point.ports import grid_threshold, input_format, input_limits
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_runtime import operations as op
from demur_runtime.arrays import Floats
from demur_runtime.graph import DOUBT, LOGITS, SCORES, Graph

Layer = dict[str, Any]

KERNEL = "DemurKernel"  # the class of the layers that call a function of demur_kernels.h

_BIT = NumberFormat(1, 0, signed=False)


def port_formats(graph: Graph) -> dict[str, NumberFormat]:
    """The top function's arguments, in order: two inputs, then four outputs."""
    formats = value_formats(graph)
    return {
        "encoded": input_format(graph),
        "stray": _BIT,
        "label": NumberFormat.spanning(0, graph.classes - 1, 0),
        "logits": formats[LOGITS],
        "scores": formats[SCORES],
        "abstain": _BIT,
    }


class Network:
    """A graph as hls4ml layers, with the type of each result, weight and accumulator."""

    def __init__(self, graph: Graph) -> None:
        self.layers: list[Layer] = []
        self.precisions: dict[str, dict[str, str]] = {}
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self._graph = graph
        self._formats = value_formats(graph)
        self._ports = port_formats(graph)

        self._add_guarded_inputs()
        nodes = graph.nodes_for(LOGITS, SCORES, DOUBT)
        roundings = {node.sources[0]: node.name for node in nodes if isinstance(node, op.Round)}
        for node in nodes:
            # HLS rounds on assignment, so a `Round` is the result type of the layer before it.
            if node.name in roundings:
                name = roundings[node.name]
                self._add_node(node, name, _rounding(self._formats[name]))
            elif not isinstance(node, op.Round):
                self._add_node(node, node.name, str(self._formats[node.name]))
        self._add_outputs()

    def _add_guarded_inputs(self) -> None:
        width = self._graph.encoding.width
        for name, size in (("encoded", width), ("stray", 1)):
            self._add("InputLayer", name, [], {"result": self._ports[name]}, input_shape=[size])
            self.inputs.append(name)
        low, high = input_limits(self._graph)
        result = self._formats[ROUNDED_INPUTS]
        constants = {"low": low, "high": high}
        self._add_kernel("clamp", ROUNDED_INPUTS, ["encoded"], result, width, constants)
        self._add_kernel("differs", "out_of_range", ["encoded", ROUNDED_INPUTS], _BIT, 1)

    def _add_node(self, node: op.Operation, name: str, result: str) -> None:
        sources, width = list(node.sources), self._graph.shapes[node.name][-1]
        match node:
            case op.Dense():
                self._add_dense(node, name, result)
            case op.Gaps():
                floor = {"floor": np.array([op.GAP_FLOOR])}
                self._add_kernel("gaps", name, sources, result, width, floor)
            case op.Anchor():
                slope = {"slope": np.array([node.slope])}
                self._add_kernel("anchor", name, sources, result, width, slope)
            case op.Largest():
                self._add_kernel("largest", name, sources, result, width)
            case _:
                raise unsupported(node)

    def _add_dense(self, node: op.Dense, name: str, result: str) -> None:
        total = self._formats[node.name]
        self._add(
            "Dense",
            node.name if node.relu else name,
            [self._join(node)],
            {
                "result": total if node.relu else result,
                "accum": total,
                "weight": NumberFormat.holding(node.weights),
                "bias": NumberFormat.holding(node.bias),
            },
            n_in=node.weights.shape[0],
            n_out=node.weights.shape[1],
            weight_data=node.weights,
            bias_data=node.bias,
        )
        if node.relu:
            self._add("Activation", name, [node.name], {"result": result}, activation="relu")

    def _join(self, node: op.Dense) -> str:
        """The layer that holds all of a node's sources. hls4ml concatenates two at a time."""
        common = NumberFormat.covering(*(self._formats[source] for source in node.sources))
        joined, *others = node.sources
        for source in others:
            name = f"{node.name}_with_{source}"
            pair = [joined, source]
            self._add("Concatenate", name, pair, {"result": common}, op="concatenate1d", axis=-1)
            joined = name
        return joined

    def _add_outputs(self) -> None:
        classes = self._graph.classes
        threshold = {"threshold": np.array([grid_threshold(self._graph)])}
        # Logits and scores are copied, because HLS makes a port that is also read bidirectional.
        for port, function, sources, width, constants in (
            ("label", "first_largest", [LOGITS], 1, None),
            ("logits", "copy", [LOGITS], classes, None),
            ("scores", "copy", [SCORES], classes, None),
            ("abstain", "abstains", [DOUBT, "out_of_range", "stray"], 1, threshold),
        ):
            name = f"{port}_port"
            self._add_kernel(function, name, sources, self._ports[port], width, constants, port)
            self.outputs.append(name)

    def _add_kernel(
        self,
        function: str,
        name: str,
        sources: list[str],
        result: NumberFormat | str,
        width: int,
        constants: dict[str, Floats] | None = None,
        variable: str = "layer{index}_out",
    ) -> None:
        constants = constants or {}
        types = {key: NumberFormat.holding(values) for key, values in constants.items()}
        self._add(
            KERNEL,
            name,
            sources,
            {"result": result, **types},
            function=function,
            n_out=width,
            constants=constants,
            variable=variable,
        )

    def _add(
        self,
        kind: str,
        name: str,
        sources: list[str],
        types: dict[str, NumberFormat | str],
        **attributes: Any,
    ) -> None:
        self.layers.append({"class_name": kind, "name": name, "inputs": sources, **attributes})
        self.precisions[name] = {key: str(each) for key, each in types.items()}


def _rounding(target: NumberFormat) -> str:
    return str(target).replace(">", ",RND,SAT>")
