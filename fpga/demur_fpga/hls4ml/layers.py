"""Lowers a fixed-point graph to hls4ml's list of layers."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from demur_fpga.design import BIT, Design
from demur_fpga.hls4ml.conifer_trees import Forest, forest
from demur_fpga.hls4ml.reuse import padded_channels, plan_reuse
from demur_fpga.number_format import (
    NumberFormat,
    chip_values,
    unsupported,
    value_formats,
    value_ranges,
)
from demur_fpga.ports import ROUNDED_INPUTS, fixed_label_offsets, fixed_threshold, guard_range
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, NOVELTY, SCORES
from demur_runtime.graph import operations as op

Layer = dict[str, Any]
Types = dict[str, NumberFormat | str]

KERNEL = "DemurKernel"  # the class of the layers that call a function of demur_kernels.h

_ALARM = "out_of_range"
_SLIDING = (
    *("in_height", "in_width", "n_chan", "out_height", "out_width", "n_filt"),
    *("stride_height", "stride_width", "pad_top", "pad_bottom", "pad_left", "pad_right"),
)


class Network:
    """A graph as hls4ml layers, with the type of each result, weight and accumulator."""

    def __init__(self, design: Design) -> None:
        self.layers: list[Layer] = []
        self.precisions: dict[str, dict[str, str]] = {}
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.forests: list[Forest] = []
        self._graph = graph = design.graph
        self._streams = design.settings.io_type == "stream"
        self._reuse_factor = design.settings.reuse_factor
        self._formats = value_formats(graph)
        self._ports = {port: number for port, (number, _) in design.ports.items()}

        self._add_guarded_inputs()
        nodes = graph.nodes_for(*chip_values(graph))
        readers = Counter([*chip_values(graph), *(each for n in nodes for each in n.sources)])
        # HLS rounds on assignment, so a `Round` can be the result type of the layer before it.
        fused = {
            node.sources[0]: node
            for node in nodes
            if _is_a_type(node) and readers[node.sources[0]] == 1 and node.name != ROUNDED_INPUTS
        }
        for node in nodes:
            if node.name != ROUNDED_INPUTS and node not in fused.values():
                last = fused.get(node.name, node)
                self._add_node(node, last.name, self._result_type(last))
        self._add_outputs()
        self._share_type_of_roundings()
        weights = {
            each["name"]: each["weight_data"] for each in self.layers if "weight_data" in each
        }
        shapes = {name: (each[..., 0].size, each.shape[-1]) for name, each in weights.items()}
        self.reuse = plan_reuse(shapes, design.settings)
        is_convolutional = any(each.ndim > 2 for each in weights.values())
        if self._streams or self.reuse.strategy == "resource" or is_convolutional:
            self._give_each_value_one_reader()

    def _result_type(self, node: op.Operation) -> str:
        if isinstance(node, op.Round) and _is_a_type(node):
            target = NumberFormat.spanning(float(node.low), float(node.high), int(node.fraction))
            self._formats[node.name] = target
            return str(target).replace(">", ",RND,SAT>")
        return str(self._formats[node.name])

    def _add_guarded_inputs(self) -> None:
        shape = self._graph.encoding.input_shape
        for name, size in (("encoded", shape), ("stray", (1,))):
            self._add("InputLayer", name, [], {"result": self._ports[name]}, input_shape=[*size])
            self.inputs.append(name)
        guard, kept = guard_range(self._graph), value_ranges(self._graph)[ROUNDED_INPUTS]
        constants = _rounding(guard.fraction, kept.low, kept.high) | {"half": 0 * kept.low}
        result = self._formats[ROUNDED_INPUTS]
        self._add_kernel("round", ROUNDED_INPUTS, ["encoded"], result, shape, constants)
        limits, alarms = {"low": guard.low, "high": guard.high}, "alarms" if shape[1:] else _ALARM
        self._add_kernel("outside", alarms, ["encoded"], BIT, (*shape[:-1], 1), limits)
        if shape[1:]:
            self._add_kernel("global_max", _ALARM, [alarms], BIT, (1,))

    def _add_node(self, node: op.Operation, name: str, result: str) -> None:
        sources, shape = list(node.sources), self._graph.shapes[node.name]
        match node:
            case op.Dense() | op.Conv():
                self._add_layer(node, name, result)
            case op.MaxPool():
                types: Types = {"result": result, "accum": self._formats[node.name]}
                sizes = {"pool_height": node.size[0], "pool_width": node.size[1]}
                self._add("MaxPooling2D", name, sources, types, **sizes, **self._sliding(node))
            case op.GlobalMaxPool():
                self._add_kernel("global_max", name, sources, result, shape)
            case op.GlobalSum():
                # The sum is made in the result's type, which no rounding may be fused with.
                factor, exact = {"factor": np.array([node.factor])}, self._formats[node.name]
                self._add_kernel("global_sum", f"{name}_exact", sources, exact, shape, factor)
                self._add_kernel("copy", name, [f"{name}_exact"], result, shape)
            case op.Add():
                self._add_kernel("add", name, sources, result, shape)
            case op.Concatenate():
                self._add_kernel("copy", name, [self._join(node)], result, shape)
            case op.Reshape():
                self._add_kernel("reshape", name, sources, result, shape)
            case op.Margins():
                floor = {"floor": np.array([op.MARGIN_FLOOR])}
                self._add_kernel("margins", name, sources, result, shape, floor)
            case op.Anchor():
                slope = {"slope": np.array([node.slope])}
                self._add_kernel("anchor", name, sources, result, shape, slope)
            case op.Largest():
                self._add_kernel("largest", name, sources, result, shape)
            case op.Round() if _is_a_type(node):
                self._add_kernel("copy", name, sources, result, shape)
            case op.Round():
                each = (np.resize(x, shape[-1]) for x in (node.fraction, node.low, node.high))
                self._add_kernel("round", name, sources, result, shape, _rounding(*each))
            case op.Lookup():
                constants = {"low": np.array([node.low]), "scale": np.array([2.0**node.fraction])}
                constants["entries"] = node.table
                self._add_kernel("lookup", name, sources, result, shape, constants)
            case op.Trees():
                read, total = self._covering(node), self._formats[node.name]
                self.forests.append(forest(node, read, total))
                constants = {"scale": np.array([1 / read.step]), "step": np.array([total.step])}
                function = f"{node.name}_trees"
                self._add_kernel(function, name, [self._join(node)], result, shape, constants)
            case _:
                raise unsupported(node)

    def _add_layer(self, node: op.Dense | op.Conv, name: str, result: str) -> None:
        total = self._formats[node.name]
        sums = f"{node.name}_linear" if node.relu else name
        types: Types = {
            "result": total if node.relu else result,
            "accum": total,
            "weight": NumberFormat.holding(node.weights),
            "bias": NumberFormat.holding(node.bias),
        }
        source, weights = self._padded(node)
        if isinstance(node, op.Conv):
            kind, sizes = "Conv2D", self._sliding(node) | {"n_chan": weights.shape[-2]}
            sizes |= {"filt_height": node.size[0], "filt_width": node.size[1]}
        else:
            kind, sizes = "Dense", {"n_in": len(weights), "n_out": len(node.bias)}
        arrays = {"weight_data": weights, "bias_data": node.bias}
        self._add(kind, sums, [source], types, **arrays, **sizes)
        if node.relu:
            self._add("Activation", name, [sums], {"result": result}, activation="relu")

    def _padded(self, node: op.Layer) -> tuple[str, Floats]:
        """Its source and weights, with channels of zeros if the reuse factor needs them."""
        source, shape = self._join(node), node.weights.shape
        channels = padded_channels(shape, self._reuse_factor)
        if channels == shape[-2]:
            return source, node.weights
        name, positions = f"{node.name}_padded", self._graph.shapes[node.sources[0]][:-1]
        self._add_kernel("pad", name, [source], self._covering(node), (*positions, channels))
        zeros = np.zeros((*shape[:-2], channels - shape[-2], shape[-1]))
        return name, np.concatenate([node.weights, zeros], axis=-2)

    def _sliding(self, node: op.Conv | op.MaxPool) -> dict[str, Any]:
        read, given = self._graph.shapes[node.sources[0]], self._graph.shapes[node.name]
        numbers = (*read, *given, *node.stride, *node.padding[0], *node.padding[1])
        return {"data_format": "channels_last", **dict(zip(_SLIDING, numbers, strict=True))}

    def _covering(self, node: op.Operation) -> NumberFormat:
        return NumberFormat.covering(*(self._formats[source] for source in node.sources))

    def _join(self, node: op.Operation) -> str:
        """The layer that holds all of a node's sources.

        hls4ml's own concatenation of streams mixes them up in its Catapult backend.
        """
        joined, *others = node.sources
        *positions, width = self._graph.shapes[joined]
        for source in others:
            name, width = f"{node.name}_with_{source}", width + self._graph.shapes[source][-1]
            self._add_kernel(
                "join", name, [joined, source], self._covering(node), (*positions, width)
            )
            joined = name
        return joined

    def _add_outputs(self) -> None:
        (logits,), (scores,) = self._graph.shapes[LOGITS], self._graph.shapes[SCORES]
        threshold = {"threshold": np.array([fixed_threshold(self._graph)])}
        # Logits and scores are copied, because HLS makes a port that is also read bidirectional.
        for port, function, sources, width, constants in (
            ("label", "first_largest", [LOGITS], 1, {"offsets": fixed_label_offsets(self._graph)}),
            ("logits", "copy", [LOGITS], logits, None),
            ("scores", "copy", [SCORES], scores, None),
            ("abstain", "abstains", [ABSTENTION_SCORE, _ALARM, "stray"], 1, threshold),
            *[("novelty", "copy", [NOVELTY], 1, None)] * self._graph.has_novelty,
        ):
            name = f"{port}_port"
            self._add_kernel(function, name, sources, self._ports[port], (width,), constants, port)
            self.outputs.append(name)

    def _share_type_of_roundings(self) -> None:
        """One C++ type for all their constants compiles far sooner. HLS drops the unused bits."""
        roundings = [each for each in self.layers if each.get("function") == "round"]
        formats = self._formats | {"encoded": self._ports["encoded"]}
        shared = NumberFormat.covering(
            *(formats[each["inputs"][0]] for each in roundings),
            *(NumberFormat.holding(x) for each in roundings for x in each["constants"].values()),
        )
        for each in roundings:
            self.precisions[each["name"]] |= dict.fromkeys(each["constants"], str(shared))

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
                self._add_kernel("branch", f"{value}_branch", [value], result, shape=None)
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
        shape: tuple[int, ...] | None,  # None for that of the source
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
            result_shape=shape,
            constants=constants,
            variable=variable,
        )

    def _add(
        self,
        kind: str,
        name: str,
        sources: list[str],
        types: Types,
        **attributes: Any,
    ) -> None:
        self.layers.append({"class_name": kind, "name": name, "inputs": sources, **attributes})
        self.precisions[name] = {key: str(each) for key, each in types.items()}


def _is_a_type(node: op.Operation) -> bool:
    """Whether it is a rounding with one format for all channels."""
    return isinstance(node, op.Round) and not np.ndim(node.high)


def _rounding(fraction: Integers, low: Floats, high: Floats) -> dict[str, Floats]:
    """The constants of the kernel `round`. In two's complement, -step has all higher bits set."""
    step = np.ldexp(1.0, -fraction)
    return {"low": low, "high": high, "half": step / 2, "mask": -step}
