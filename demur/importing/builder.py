"""The layers that every reader adds to a graph. Tensors are given channels last."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from demur.importing.assembly import Assembly
from demur.importing.limits import UnsupportedError
from demur.importing.values import Constant, Ending, Value
from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.graph.quantization import Quantization
from demur_train.networks.architecture import Shape, without_quantization
from demur_train.teachers.posterior import Dropout, Factor, Gaussian, StochasticGraph

Padding = Literal["same", "valid"] | Sequence[tuple[int, int]]  # for each spatial axis


class Built(NamedTuple):
    graph: StochasticGraph
    input_shape: Shape
    ending: Ending | None  # what the original applies to the logits


class Builder(Assembly):
    def __init__(self, name: str, row_shape: Shape) -> None:
        super().__init__(name, row_shape)
        self.posterior: list[Factor] = []
        self.training_only: list[Factor] = []  # the dropout that is off in prediction

    def dense(self, x: Value, weights: Constant, bias: Any, noise: Floats | None = None) -> Value:
        """Along the last axis. With `noise` it is variational, as `Gaussian` describes."""
        matrix, shape = weights.values, (*x.shape[:-1], weights.values.shape[-1])
        if x.places.size > x.shape[-1]:
            flat = x.reshaped((math.prod(x.shape[:-1]), x.shape[-1]))
            pointwise = weights._replace(values=matrix[None])
            return self.conv(flat, pointwise, bias, noise=noise).reshaped(shape)
        if noise is None:  # the weights follow the order of the value
            source = self.reshaped(self.settled(x), x.shape[-1:])
            matrix = matrix[np.argsort(x.places.ravel())]
        else:
            source = self.arranged(x, x.shape[-1:])
        layer = op.Dense("dense", (source,), matrix, _bias(bias, matrix), False)
        return self._layer(layer, weights.scales, noise).reshaped(shape)

    def conv(
        self,
        x: Value,
        weights: Constant,
        bias: Any,
        stride: Sequence[int] = (1,),
        padding: Padding = "valid",
        dilation: Sequence[int] = (1,),
        noise: Floats | None = None,
    ) -> Value:
        """The weights are the kernel's size × the inputs of one group × outputs."""
        kernel = weights.values.reshape(
            *_pair(weights.values.shape[:-2]), -1, weights.values.shape[-1]
        )
        source, steps, dilations = self._image(x), _pair(stride), _pair(dilation)
        ends = self._padding(source, padding, _pair(kernel.shape[:2]), steps, dilations)
        groups, bias = x.shape[-1] // kernel.shape[2], _bias(bias, kernel)
        layer = op.Conv("conv", (source,), kernel, bias, False, steps, dilations, ends, groups)
        scales = None if weights.scales is None else np.broadcast_to(weights.scales, bias.shape)
        result = self._layer(layer, scales, noise)
        return result.reshaped(result.shape[-len(x.shape) :])

    def pool(
        self,
        x: Value,
        kind: type[op.Pool],
        size: Sequence[int],
        stride: Sequence[int],
        padding: Padding,
    ) -> Value:
        source = self._image(x)
        ends = self._padding(source, padding, _pair(size), _pair(stride), (1, 1))
        result = self.value(kind("pool", (source,), _pair(size), _pair(stride), ends))
        return result.reshaped(result.shape[-len(x.shape) :])

    def reduce(self, x: Value, kind: type[op.Operation], axes: Sequence[int], keep: bool) -> Value:
        """A global pooling over `axes`, which must be all but one."""
        pooled = {int(axis) % x.places.ndim for axis in axes}
        others = [
            axis for axis, size in enumerate(x.places.shape) if axis not in pooled and size > 1
        ]
        if 0 in pooled or len(others) > 1:
            raise UnsupportedError("pools other axes than those of a window or an image")
        moved = x.with_axis_moved(others[0], -1) if others else x.reshaped((*x.shape, 1))
        sizes = [size for size in moved.shape[:-1] if size > 1]
        shape = (math.prod(sizes[:-1]), math.prod(sizes[-1:]), moved.shape[-1])
        result = self.value(kind("pool", (self.arranged(moved, shape),)))
        kept = enumerate(x.shape, 1)
        return result.reshaped(
            [1 if i in pooled else n for i, n in kept if keep or i not in pooled]
        )

    def pad(self, x: Value, padding: Sequence[tuple[int, int]]) -> Value:
        """Zeros before and after, for each axis of a row."""
        order = x.memory_order if len(x.shape) > 1 and x.name != INPUTS else range(x.places.ndim)
        moved = x.transposed(order)
        ends = [(0, 0)] * (3 - len(x.shape)) + [tuple(map(int, padding[i - 1])) for i in order[1:]]
        result = self.value(op.Pad("padded", (self._image(moved),), tuple(ends)))  # type: ignore[arg-type]
        return result.reshaped(result.shape[-len(x.shape) :]).transposed(np.argsort(order).tolist())

    def scale(self, x: Value, gain: Any, offset: Any) -> Value:
        """`x * gain + offset`, whose constants broadcast against a batch of one row."""
        gain, offset = x.scattered(gain), x.scattered(offset)
        if not (np.isfinite(gain).all() and np.isfinite(offset).all()):
            raise UnsupportedError("holds a value that is not finite")
        if x.name != INPUTS:
            return Value(self.scaled(self.settled(x), gain, offset), x.places)
        earlier = x.scaling or (1, 0)
        return replace(x, scaling=(earlier[0] * gain, earlier[1] * gain + offset))

    def activation(self, x: Value, function: str, slope: float = 0, table: Any = None) -> Value:
        node = op.Activation("hidden", (self.settled(x),), function, float(slope), table)
        return Value(self.add(node), x.places)

    def clip(self, x: Value, low: float, high: float) -> Value:
        """A ReLU or a ReLU6, moved and stretched to these ends."""
        function, gain = ("relu", 1.0) if high > 1e30 else ("relu6", 6 / (high - low))
        if (low, gain) == (0, 1):
            return self.activation(x, function)
        return self.scale(
            self.activation(self.scale(x, gain, -low * gain), function), 1 / gain, low
        )

    def prelu(self, x: Value, slopes: Floats) -> Value:
        if np.ptp(slopes) == 0:
            return self.activation(x, "leaky_relu", float(slopes.flat[0]))
        rest = self.scale(self.activation(x, "relu"), 1 - slopes, 0)
        return self.arithmetic("add", self.scale(x, slopes, 0), rest)

    def dropout(self, x: Value, rate: float, predicting: bool, channels: bool = False) -> Value:
        """`predicting` says whether it acts in prediction too, and `channels` what it drops."""
        if not 0 <= rate < 1:
            raise UnsupportedError(f"drops at a rate of {rate}")
        if not rate:
            return x
        rate = float(rate)
        source = self._image(x) if channels else self.reshaped(self.settled(x), (x.places.size,))
        ones = np.ones(self.shapes[source][-1])
        result = self.value(op.Affine("dropped", (source,), ones, 0 * ones), x.shape)
        self.posterior.append(factor := Dropout(result.name, rate))
        self.training_only += [] if predicting else [factor]
        if channels:
            return result
        return Value(self.reshaped(result.name, self.shapes[x.name]), x.places)

    def arithmetic(self, kind: str, first: Value | Constant, second: Value | Constant) -> Value:
        """`kind` is add, subtract, multiply or divide."""
        if isinstance(first, Constant) and isinstance(second, Value) and kind != "divide":
            return self.arithmetic(
                "add" if kind == "subtract" else kind,
                self.scale(second, -1, 0) if kind == "subtract" else second,
                first,
            )
        if isinstance(first, Constant) or (kind == "divide" and isinstance(second, Value)):
            raise UnsupportedError("divides by a value that is not constant")
        if isinstance(second, Value):
            second = self.scale(second, -1, 0) if kind == "subtract" else second
            return self._join(op.Multiply if kind == "multiply" else op.Add, first, second)
        if kind != "divide" and (codes := self._constant_codes(first, second, kind)):
            return self._join(op.Multiply if kind == "multiply" else op.Add, first, codes)
        with np.errstate(divide="ignore"):
            values = np.asarray(second.values, np.float64)
            gain = {"multiply": values, "divide": 1 / values}.get(kind, 1)
        return self.scale(first, gain, {"add": values, "subtract": -values}.get(kind, 0))

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        moved = [each.with_axis_moved(axis, -1) for each in values]
        if all((np.diff(each.places.ravel()) == 1).all() for each in moved):
            flat = moved[0].places.size == moved[0].shape[-1]
            sources = [self.arranged(x, x.shape[-1:]) if flat else self._image(x) for x in moved]
            result = self.value(op.Concatenate("joined", tuple(sources)))
            return result.reshaped((*moved[0].shape[:-1], result.shape[-1])).with_axis_moved(
                -1, axis
            )
        sources = [self.reshaped(self.settled(x), (x.places.size,)) for x in values]
        starts = np.cumsum([0, *(each.places.size for each in values)])
        places = [each.places + start for each, start in zip(values, starts, strict=False)]
        return Value(
            self.add(op.Concatenate("joined", tuple(sources))), np.concatenate(places, axis)
        )

    def end(self, x: Value, ending: Ending) -> Value:
        return Value(self.settled(x), x.places, ending)

    def quantized(self, x: Value, codes: Quantization) -> Value:
        """The tensor as codes. The operation that made it gives them, as it does in TFLite."""
        if x.ending or self.quantization(x.name) == codes:
            return x
        if x.name == INPUTS and not x.scaling:
            self.add(op.Quantize(INPUT_CODES, (INPUTS,), quantization=codes))
            return replace(x, name=INPUT_CODES)
        if x.name == INPUTS or self.quantization(x.name):
            return Value(
                self.add(op.Quantize("codes", (self.settled(x),), quantization=codes)), x.places
            )
        node = self.nodes[x.name]
        source = self.nodes.get(node.sources[0])
        if isinstance(node, op.Activation) and node.table is None:
            if (
                isinstance(source, op.Layer | op.Add)
                and not source.quantization
                and "relu" in node.function
                and not node.slope
            ):
                self.nodes[source.name] = replace(source, relu=True, quantization=codes)
                if replace(node, quantization=codes).limits[1] == codes.highest:
                    return replace(x, name=source.name)
            elif given := self.quantization(node.sources[0]):
                node = replace(
                    node, table=codes.codes(node.apply(given.values(np.arange(-128, 128))))
                )
        self.nodes[x.name] = replace(node, quantization=codes)
        return x

    def built(self, x: Value) -> Built:
        """The graph up to the logits. One output becomes the second of two logits, after a zero."""
        count, last = x.places.size, self.nodes.get(x.name)
        if isinstance(last, op.Activation) and last.function == "sigmoid" and not x.ending:
            x = Value(last.sources[0], x.places, "sigmoid")
        if count != max(x.shape, default=1):
            raise UnsupportedError(f"has the shape {x.shape}, and not one number for each class")
        if x.ending and (x.ending == "sigmoid") != (count == 1):
            raise UnsupportedError(
                f"applies {x.ending} to {count} outputs, which gives no choice of one class; end "
                "the network in a softmax over two or more outputs, or a sigmoid of one"
            )
        name = self.arranged(replace(x, ending=None), (count,))
        if count == 1:
            name = self.exact_layer(op.Dense("pair", (name,), np.eye(2)[1:], np.zeros(2), False))
        nodes, input_shape = self.finished(name)
        if not any(
            isinstance(node, op.Layer) and node.name.startswith(("dense", "conv")) for node in nodes
        ):
            raise UnsupportedError("does not come from a dense or convolutional layer")
        if all(map(_is_integer, nodes)):
            nodes[-1] = replace(nodes[-1], name=LOGITS)
            return Built(StochasticGraph(tuple(nodes)), input_shape, x.ending)
        if any(node.quantization for node in nodes):
            warnings.warn(
                f"{self.name} is quantised only in part, so it is imported in float, and a close "
                "call may get another label; quantise all its operations to keep them exact",
                stacklevel=1,
            )
        # A noisy layer keeps its name, and folding removes this last operation.
        ones, names = np.ones(max(count, 2)), {node.name for node in nodes}
        nodes = list(without_quantization([*nodes, op.Affine(LOGITS, (name,), ones, 0 * ones)]))
        posterior = tuple(each for each in self.posterior if each.node in names)
        return Built(StochasticGraph(tuple(nodes), posterior), input_shape, x.ending)

    def _layer(self, layer: op.Layer, scales: Floats | None, noise: Floats | None) -> Value:
        steps = 0 if scales is None else np.round(layer.weights / scales)
        fit = np.min(steps) >= -128 and np.max(steps) <= 127
        result = self.value(replace(layer, weight_scales=scales if fit else None))
        if noise is not None and noise.any():
            if not np.isfinite(noise).all():
                raise UnsupportedError("holds a value that is not finite")
            self.posterior.append(Gaussian(result.name, noise.astype(np.float32)))
        return result

    def _image(self, x: Value) -> str:
        if len(x.shape) > 3:
            raise UnsupportedError("has more than two spatial axes")
        return self.arranged(x, (1, 1, *x.shape)[-3:])

    def _padding(self, source: str, padding: Padding, *kernel: tuple[int, int]) -> Any:
        if isinstance(padding, str):
            return (
                op.same_padding(self.shapes[source], *kernel)
                if padding == "same"
                else op.NO_PADDING
            )
        return tuple((int(start), int(end)) for start, end in ((0, 0), *padding)[-2:])

    def _join(self, kind: type[op.Operation], first: Value, second: Value) -> Value:
        large = max(first, second, key=lambda each: (each.places.size, each.name != INPUTS))
        shape, order = self.shapes[large.name], large.memory_order
        pair = [
            x.reshaped((1,) * (len(large.shape) - len(x.shape)) + x.shape) for x in (first, second)
        ]
        pair = [each.transposed(order) for each in pair]
        whole = large.transposed(order).shape
        shapes = [shape, shape]
        if pair[0].shape != pair[1].shape:
            sizes = ([n for n, most in zip(x.shape, whole, strict=True) if most > 1] for x in pair)
            shapes = [(1, 1, 1, *each)[-max(3, len(each)) :] for each in sizes]
        sources = tuple(map(self.arranged, pair, shapes))
        return self.value(kind("joined", sources), whole).transposed(np.argsort(order).tolist())

    def _constant_codes(self, x: Value, constant: Constant, kind: str) -> Value | None:
        """A quantised constant for each channel, as the bias of a layer with no weights."""
        source, codes = self.quantization(x.name), constant.quantization
        if source is None or codes is None:
            return None
        moved = x.transposed(order := x.memory_order)
        channels = moved.shape[-1]
        values = x.scattered(constant.values).reshape(-1, channels)
        if (values != values[0]).any():
            return None
        if kind == "subtract":
            values, codes = -values, replace(codes, zero_point=-1 - codes.zero_point)
        image, weights = self._image(moved), np.zeros((1, 1, 1, channels))
        layer = op.Conv(
            "constant", (image,), weights, values[0], False, _pair(self.shapes[image][:2]),
            groups=channels, quantization=codes,
            weight_scales=np.full(channels, codes.scale / source.scale, np.float32),
        )  # fmt: skip
        shape = (*(1 for _ in moved.shape[:-1]), channels)
        return self.value(layer, shape).transposed(np.argsort(order).tolist())


def _is_integer(node: op.Operation) -> bool:
    has_scales = not isinstance(node, op.Layer) or node.weight_scales is not None
    return bool(node.quantization) and has_scales and not isinstance(node, op.Affine)


def _bias(bias: Any, weights: Floats) -> Floats:
    given = np.asarray(0 if bias is None else bias, np.float64)
    return np.broadcast_to(given.ravel(), weights.shape[-1:]).copy()


def _pair(sizes: Sequence[int]) -> tuple[int, int]:
    """A 1-D operation has a height of 1."""
    *_, height, width = 1, *sizes
    return int(height), int(width)
