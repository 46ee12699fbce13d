"""Collects the operations of a graph, and lays tensors out as those operations need them."""

import math
from dataclasses import replace

import numpy as np

from demur.importing import limits
from demur.importing.limits import UnsupportedError
from demur.importing.values import Value
from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.graph.forward import needed_for
from demur_runtime.graph.quantization import Quantization
from demur_train.networks.architecture import Shape

_MOST_PLANES = 256  # moving the channels last costs this many multiply-adds for each number


class Assembly:
    """The inputs count as flat until `finished`, since only their first use shows their shape."""

    def __init__(self, name: str, row_shape: Shape) -> None:
        self.name, self.row_shape = name, row_shape
        size = math.prod(row_shape)
        limits.require_within(name, size, limits.MOST_VALUES, "inputs")
        self.nodes: dict[str, op.Operation] = {}
        self.shapes: dict[str, Shape] = {INPUTS: (size,)}
        self.input = Value(INPUTS, np.arange(size).reshape(1, *row_shape))
        self.interleaving = ""  # the operation that moves the inputs' channels last, if any
        self._first_map: Shape | None = None
        self._arranged: dict[tuple[Value, Shape], str] = {}
        self._weights = self._macs = self._values = 0

    @property
    def is_planar(self) -> bool:
        """Whether the inputs come channels first."""
        return bool(self.interleaving)

    def add(self, node: op.Operation) -> str:
        """Append an operation, whose name gets a number. A selection of codes is codes."""
        if node.name != INPUT_CODES:
            node = replace(node, name=f"{node.name}{len(self.nodes) + 1}")
        shape = node.apply(*(np.zeros((0, *self.shapes[x])) for x in node.sources)).shape[1:]
        codes = {self.quantization(source) for source in node.sources}
        if isinstance(node, op.Selection | op.AveragePool) and len(codes) == 1:
            node = replace(node, quantization=codes.pop())
        self.nodes[node.name], self.shapes[node.name] = node, shape
        self._weights += node.macs
        self._macs += node.macs * math.prod(shape[:-1])
        self._values += math.prod(shape)
        for count, most, what in (
            (self._weights, limits.MOST_WEIGHTS, "weights"),
            (self._macs, limits.MOST_MACS, "multiply-adds for a row"),
            (self._values, limits.MOST_VALUES, "activations for a row"),
            (len(self.nodes), limits.MOST_OPERATIONS, "operations"),
        ):
            limits.require_within(self.name, count, most, what)
        return node.name

    def value(self, node: op.Operation, shape: Shape | None = None) -> Value:
        """Append an operation, whose result is a tensor in the same order."""
        own = self.shapes[name := self.add(node)]
        return Value(name, np.arange(math.prod(own)).reshape(1, *(shape or own)))

    def quantization(self, name: str) -> Quantization | None:
        return self.nodes[name].quantization if name in self.nodes else None

    def reshaped(self, name: str, shape: Shape) -> str:
        return name if self.shapes[name] == shape else self.add(op.Reshape("view", (name,), shape))

    def settled(self, value: Value) -> str:
        """The name of a value that holds the tensor's numbers at its `places`."""
        if value.ending:
            raise UnsupportedError(f"follows a {value.ending}, which must be the output")
        return self.scaled(value.name, *value.scaling) if value.scaling else value.name

    def arranged(self, value: Value, shape: Shape) -> str:
        """The name of a value of this shape that holds the tensor in row-major order."""
        if (value, shape) not in self._arranged:
            order = value.places.ravel()
            name = self.settled(replace(value, scaling=None))
            if (np.diff(order) != 1).any():
                name = self._interleaved(name, order, shape[-1])
            if len(shape) > 1 and self._first_map is None:
                self._first_map = shape
            name = self.reshaped(name, shape)
            if value.scaling:
                name = self.scaled(name, *(each[order] for each in value.scaling))
            self._arranged[value, shape] = name
        return self._arranged[value, shape]

    def scaled(self, name: str, gain: Floats, offset: Floats) -> str:
        """With a gain and an offset for each number, which are those of its channel if they can."""
        shape = self.shapes[name]
        both = np.stack([gain, offset]).reshape(2, -1, shape[-1])
        if (both == both[:, :1]).all():
            return self.add(op.Affine("scaled", (name,), both[0, 0], both[1, 0]))
        flat = self.add(op.Affine("scaled", (self.reshaped(name, gain.shape),), gain, offset))
        return self.reshaped(flat, shape)

    def exact_layer(self, layer: op.Layer) -> str:
        """Append a layer that only moves numbers, which leaves codes as they are."""
        codes = self.quantization(layer.sources[0])
        scales = np.ones(len(layer.bias), np.float32) if codes else None
        return self.add(replace(layer, quantization=codes, weight_scales=scales))

    def finished(self, last: str) -> tuple[list[op.Operation], Shape]:
        """The operations that lead to a value, and the shape of the inputs that they read."""
        start = INPUT_CODES if INPUT_CODES in self.nodes else INPUTS
        shape = self._input_shape()
        flat = op.Reshape(
            "flat", (start,), self.shapes[INPUTS], quantization=self.quantization(start)
        )
        shapes = self.shapes | {start: shape}
        aliases = {start: flat.name} if len(shape) > 1 else {}
        nodes = {name: node for name, node in self.nodes.items() if name == INPUT_CODES}
        nodes[flat.name] = flat
        for node in self.nodes.values():
            if node.name == INPUT_CODES:
                continue
            node = replace(node, sources=tuple(aliases.get(name, name) for name in node.sources))
            if isinstance(node, op.Reshape):
                if isinstance(earlier := nodes.get(node.sources[0]), op.Reshape):
                    node = replace(node, sources=earlier.sources)
                if shapes[node.sources[0]] == node.shape and node.name != last:
                    aliases[node.name] = node.sources[0]
            nodes[node.name] = node
        return list(needed_for(nodes.values(), last)), shape

    def _input_shape(self) -> Shape:
        """That of the first feature map if it holds the rows as they come, or else their own."""
        if self._first_map is None or math.prod(self._first_map) != self.input.places.size:
            return self.shapes[INPUTS]
        own = [size for size in self.row_shape if size > 1]
        if self.is_planar:
            return (own[0], math.prod(own[1:]), 1)
        first = self._first_map[self._first_map[0] == 1 :]
        if [size for size in first if size > 1] == own or len(own) == 1:
            return first
        return tuple(own) if 1 < len(own) < 4 else (math.prod(own), 1)

    def _interleaved(self, name: str, order: Integers, channels: int) -> str:
        """Planes become channels, through a convolution that reads down across all the planes."""
        planes = np.arange(len(order)).reshape(channels, -1)
        if channels > _MOST_PLANES or not np.array_equal(order, planes.T.ravel()):
            raise UnsupportedError("needs its input's axes in an order that demur cannot give it")
        weights = np.eye(channels).reshape(channels, 1, 1, channels)
        source = self.reshaped(name, (*planes.shape, 1))
        name = self.exact_layer(op.Conv("channels", (source,), weights, np.zeros(channels), False))
        if self._first_map is None and len(self.row_shape) > 1:
            self.interleaving = name
        return name
