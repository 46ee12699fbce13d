"""Lowers a fixed-point graph to hls4ml's list of layers."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from demur_export.fixed_point.number_format import NumberFormat, unsupported, value_formats
from demur_export.fixed_point.ports import grid_label_offsets, grid_threshold, input_limits
from demur_export.fixed_point.rounding import ROUNDED_INPUTS
from demur_fpga.design import BIT, Design
from demur_fpga.hls4ml.conifer_trees import Forest, forest
from demur_fpga.hls4ml.reuse import plan_reuse
from demur_runtime.arrays import Floats
from demur_runtime.graph import DOUBT, LOGITS, SCORES
from demur_runtime.graph import operations as op

Layer = dict[str, Any]

KERNEL = "DemurKernel"  # the class of the layers that call a function of demur_kernels.h


class Network:
    """A graph as hls4ml layers, with the type of each result, weight and accumulator."""

    def __init__(self, design: Design) -> None:
        self.layers: list[Layer] = []
        self.precisions: dict[str, dict[str, str]] = {}
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.forests: list[Forest] = []
        self._graph = graph = design.graph
        self._formats = value_formats(graph)
        self._ports = {port: number for port, (number, _) in design.ports.items()}

        self._add_guarded_inputs()
        nodes = graph.nodes_for(LOGITS, SCORES, DOUBT)
        readers = Counter([LOGITS, SCORES, DOUBT, *(each for n in nodes for each in n.sources)])
        # HLS rounds on assignment, so a `Round` can be the result type of the layer before it.
        fused = {
            node.sources[0]: node
            for node in nodes
            if isinstance(node, op.Round) and readers[node.sources[0]] == 1
        }
        for node in nodes:
            if node.name != ROUNDED_INPUTS and node not in fused.values():
                last = fused.get(node.name, node)
                result = str(self._formats[last.name])
                rounding = ",RND,SAT>" if isinstance(last, op.Round) else ">"
                self._add_node(node, last.name, result.replace(">", rounding))
        self._add_outputs()
        dense = (layer for layer in self.layers if layer["class_name"] == "Dense")
        shapes = {layer["name"]: layer["weight_data"].shape for layer in dense}
        self.reuse = plan_reuse(shapes, design.settings)
        if design.settings.io_type == "stream" or self.reuse.strategy == "resource":
            self._give_each_value_one_reader()

    def _add_guarded_inputs(self) -> None:
        width = self._graph.encoding.width
        for name, size in (("encoded", width), ("stray", 1)):
            self._add("InputLayer", name, [], {"result": self._ports[name]}, input_shape=[size])
            self.inputs.append(name)
        low, high = input_limits(self._graph)
        result = self._formats[ROUNDED_INPUTS]
        constants = {"low": low, "high": high}
        self._add_kernel("clamp", ROUNDED_INPUTS, ["encoded"], result, width, constants)
        self._add_kernel("differs", "out_of_range", ["encoded", ROUNDED_INPUTS], BIT, 1)

    def _add_node(self, node: op.Operation, name: str, result: str) -> None:
        sources, width = list(node.sources), self._graph.shapes[node.name][-1]
        match node:
            case op.Dense():
                self._add_dense(node, name, result)
            case op.Margins():
                floor = {"floor": np.array([op.MARGIN_FLOOR])}
                self._add_kernel("gaps", name, sources, result, width, floor)
            case op.Anchor():
                slope = {"slope": np.array([node.slope])}
                self._add_kernel("anchor", name, sources, result, width, slope)
            case op.Largest():
                self._add_kernel("largest", name, sources, result, width)
            case op.Round():
                self._add_kernel("copy", name, sources, result, width)
            case op.Lookup():
                constants = {"low": np.array([node.low]), "scale": np.array([2.0**node.fraction])}
                constants["entries"] = node.table
                self._add_kernel("lookup", name, sources, result, width, constants)
            case op.Trees():
                read, total = self._covering(node), self._formats[node.name]
                self.forests.append(forest(node, read, total))
                constants = {"scale": np.array([1 / read.step]), "step": np.array([total.step])}
                function = f"{node.name}_trees"
                self._add_kernel(function, name, [self._join(node)], result, width, constants)
            case _:
                raise unsupported(node)

    def _add_dense(self, node: op.Dense, name: str, result: str) -> None:
        total = self._formats[node.name]
        sums = f"{node.name}_linear" if node.relu else name
        self._add(
            "Dense",
            sums,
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
            self._add("Activation", name, [sums], {"result": result}, activation="relu")

    def _covering(self, node: op.Operation) -> NumberFormat:
        return NumberFormat.covering(*(self._formats[source] for source in node.sources))

    def _join(self, node: op.Operation) -> str:
        """The layer that holds all of a node's sources.

        hls4ml's own concatenation of streams mixes them up in its Catapult backend.
        """
        joined, *others = node.sources
        width = self._graph.shapes[joined][-1]
        for source in others:
            name, width = f"{node.name}_with_{source}", width + self._graph.shapes[source][-1]
            self._add_kernel("join", name, [joined, source], self._covering(node), width)
            joined = name
        return joined

    def _add_outputs(self) -> None:
        classes = self._graph.classes
        threshold = {"threshold": np.array([grid_threshold(self._graph)])}
        # Logits and scores are copied, because HLS makes a port that is also read bidirectional.
        for port, function, sources, width, constants in (
            ("label", "first_largest", [LOGITS], 1, {"offsets": grid_label_offsets(self._graph)}),
            ("logits", "copy", [LOGITS], classes, None),
            ("scores", "copy", [SCORES], classes, None),
            ("abstain", "abstains", [DOUBT, "out_of_range", "stray"], 1, threshold),
        ):
            name = f"{port}_port"
            self._add_kernel(function, name, sources, self._ports[port], width, constants, port)
            self.outputs.append(name)

    def _give_each_value_one_reader(self) -> None:
        """These settings make the layers run as a dataflow, where a value is consumed."""
        readers: defaultdict[str, list[tuple[list[str], int]]] = defaultdict(list)
        for layer in self.layers:
            for place, source in enumerate(layer["inputs"]):
                readers[source].append((layer["inputs"], place))

        def share(value: str, result: str, among: list[tuple[list[str], int]]) -> None:
            if len(among) == 1:
                inputs, place = among[0]
                inputs[place] = value
            elif among:
                self._add_kernel("branch", f"{value}_branch", [value], result, width=None)
                self.layers[-1]["outputs"] = [f"{value}_0", f"{value}_1"]
                share(f"{value}_0", result, among[: len(among) // 2])
                share(f"{value}_1", result, among[len(among) // 2 :])

        layers, self.layers = self.layers, []
        for layer in layers:
            self.layers.append(layer)
            result = self.precisions[layer["name"]]["result"].replace(",RND,SAT", "")
            share(layer["name"], result, readers[layer["name"]])

    def _add_kernel(
        self,
        function: str,
        name: str,
        sources: list[str],
        result: NumberFormat | str,
        width: int | None,  # None for that of the source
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
