"""Seeded random whole models with branches, for testing each format against the reference.

`random_graph(kind, seed)` gives one. Together, `CASES` hold every operation of a network and every
activation. Each layer is scaled on ordinary rows to a spread of about 1, so the models quantise.
"""

from dataclasses import replace
from functools import cache

import numpy as np

import synthetic
from demur_export.reference_rows import ordinary_rows
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import forward

KINDS = ("table", "window", "image")
CASES = [(kind, seed) for kind in KINDS for seed in range(4)]
MARKS = (-999.0, 9999.5)


def table_encoding(random, seed):
    """Numbers and categories. Odd seeds add marks, and two seeds in three a column of codes."""
    columns = random.integers(3, 12)
    categories = random.integers(2, 6, columns) * (random.random(columns) < 0.3)
    categories[:2] = 0
    optional = random.random(columns) < 0.3
    optional[1] = True
    encoding = synthetic.encoding(categories, optional, seed)
    if seed % 3 != 2:
        encoding.low[0], encoding.high[0], encoding.center[0], encoding.gain[0] = -3, 9, 3, 0.5
        encoding = replace(encoding, code_columns=(0,))
    return replace(encoding, marks=MARKS * (seed % 2))


def shaped_encoding(random, spatial_shape, seed):
    channels = random.integers(1, 5)
    plain = synthetic.encoding((0,) * channels, (False,) * channels, seed)
    arrays = (plain.low, plain.high, plain.center, plain.gain, plain.optional, plain.categories)
    return Encoding(*arrays, marks=MARKS[:1] * (seed % 2), spatial_shape=spatial_shape)


class Network:
    """Grows a network. Each block takes the name of a value, and gives the name of its result."""

    def __init__(self, encoding, random, first_activation=0):
        self.random, self.nodes, self.members = random, [], 0
        rows = ordinary_rows(encoding, 64, seed=3)
        self.values = {"inputs": encoding.inputs(rows).astype(np.float64)}
        self.next_activation = first_activation

    def shape(self, x):
        return self.values[x].shape[1:]

    def add(self, kind, sources, *fields, name=None, **named):
        node = kind(name or f"{kind.__name__.lower()}{len(self.nodes)}", sources, *fields, **named)
        self.values = forward([node], self.values)
        self.nodes.append(node)
        return node.name

    def layer(self, kind, sources, shape, relu, name=None, spread=1.0, **geometry):
        """Scaled on the sample. While `members` is set, each member's weights differ a little."""
        weights = self.random.normal(size=shape)
        plain = kind("plain", sources, weights, np.zeros(shape[-1]), False, **geometry)
        sums = plain.apply(*(self.values[x] for x in sources)).reshape(-1, shape[-1])
        gain = spread / np.maximum(sums.std(axis=0), 0.3 * sums.std() + 1e-3)
        bias = self.random.normal(0.2, 0.3, shape[-1]) - gain * sums.mean(axis=0)
        arrays = [(weights * gain).astype(np.float32), bias.astype(np.float32)]
        name = self.add(kind, sources, *arrays, relu, name=name, **geometry)
        if self.members:
            noise = (self.random.normal(1, 0.1, (self.members, *each.shape)) for each in arrays)
            weights, bias = (np.float32(a * b) for a, b in zip(arrays, noise, strict=True))
            self.nodes[-1] = replace(
                self.nodes[-1], weights=weights, bias=bias, members=self.members
            )
        return name

    def dense(self, *sources, outputs=None, relu=True, **named):
        shape = (sum(self.shape(x)[0] for x in sources), outputs or self._between(5, 20))
        return self.layer(op.Dense, sources, shape, relu, **named)

    def conv(self, x, outputs=None, groups=1, relu=True, keep_shape=False):
        size, stride, dilation = self._pair(x, 1, 4), (1, 1), (1, 1)
        if not keep_shape and self.random.random() < 0.6:
            stride = self._stride(x)
        if self.random.random() < 0.35:
            dilation = self._pair(x, 1, 2)
        padding = self._padding(x, size, stride, dilation, keep_shape)
        shape = (*size, self.shape(x)[-1] // groups, outputs or self._between(3, 9))
        geometry = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
        return self.layer(op.Conv, (x,), shape, relu, **geometry)

    def linear(self, x, outputs=None, relu=False):
        """A layer that keeps the positions of a value, whether that is flat or not."""
        if len(self.shape(x)) == 1:
            return self.dense(x, outputs=outputs, relu=relu)
        return self.conv(x, outputs, relu=relu, keep_shape=True)

    def activation(self, x):
        function = list(op.ACTIVATIONS)[self.next_activation % len(op.ACTIVATIONS)]
        self.next_activation += 1
        if function == "relu6":  # so that some values reach its upper limit
            x = self.affine(x, gain=3.0)
        return self.add(op.Activation, (x,), function, 0.15 * (function == "leaky_relu"))

    def affine(self, x, gain=1.0):
        channels = self.shape(x)[-1]
        gains = (
            gain
            * self.random.uniform(0.6, 1.4, channels)
            * self.random.choice([1, 1, -1], channels)
        )
        offsets = self.random.normal(0, 0.3, channels)
        return self.add(op.Affine, (x,), np.float32(gains), np.float32(offsets))

    def residual(self, x):
        branch = self.linear(self.activation(self.linear(x)), self.shape(x)[-1])
        return self.add(op.Add, (x, branch), bool(self.random.random() < 0.5))

    def gate(self, x):
        """Squeeze and excite, whose product broadcasts over positions."""
        *positions, channels = self.shape(x)
        pooled = self.add(op.GlobalAveragePool, (x,)) if positions else x
        gate = self.add(
            op.Activation, (self.dense(pooled, outputs=channels, relu=False),), "sigmoid"
        )
        if positions:
            gate = self.add(op.Reshape, (gate,), (1, 1, channels))
        return self.add(op.Multiply, (x, gate) if self.random.random() < 0.5 else (gate, x))

    def branches(self, x):
        return self.add(op.Concatenate, (self.linear(x, relu=True), x, self.linear(x)))

    def pad(self, x):
        ends = [(self._between(0, 2), self._between(size > 1, 1)) for size in self.shape(x)]
        if self.shape(x)[0] == 1:
            ends[0] = (0, 0)
        return self.add(op.Pad, (x,), tuple(ends))

    def depthwise(self, x):
        channels = self.shape(x)[-1]
        return self.conv(x, channels * self._between(1, 2), channels, relu=False)

    def grouped(self, x):
        groups = self._between(2, 3)
        return self.conv(self.linear(x, 2 * groups, True), groups * self._between(1, 3), groups)

    def pool(self, x, kind):
        size, stride = self._pair(x, 2, 3), self._stride(x)
        return self.add(kind, (x,), size, stride, self._padding(x, size, stride))

    def max_pool(self, x):
        return self.pool(self.linear(x), op.MaxPool)  # of negative numbers too

    def average_pool(self, x):
        return self.pool(x, op.AveragePool)

    def _between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def _pair(self, x, low, high):
        return tuple(self._between(low, high) if size > 1 else 1 for size in self.shape(x)[:2])

    def _stride(self, x):
        return tuple(self._between(1, 2) if size > 4 else 1 for size in self.shape(x)[:2])

    def _padding(self, x, size, stride, dilation=(1, 1), keep_shape=False):
        """TensorFlow's two kinds, or any other."""
        shape, style = self.shape(x), self._between(0, 2)
        cramped = any(1 < shape[i] <= (size[i] - 1) * dilation[i] + 2 for i in (0, 1))
        if keep_shape or cramped or style == 0:
            return op.same_padding(shape, size, stride, dilation)
        return tuple(
            (self._between(0, n - 1) * (style - 1), (n - 1) * (style - 1) // 2) for n in size
        )


_FLAT_BLOCKS = ("residual", "gate", "branches", "affine", "pad")
_SPATIAL_BLOCKS = (
    *("depthwise", "residual", "max_pool", "gate", "grouped"),
    *("average_pool", "branches", "pad", "affine", "conv"),
)


@cache
def random_graph(kind, seed, members=0):
    """A model of a `table`, a `window` or an `image`, with a head or with sampled members."""
    random = np.random.default_rng([KINDS.index(kind), seed])
    if kind == "table":
        encoding = table_encoding(random, seed)
    else:
        sizes = random.integers(17, 40, 1) if kind == "window" else random.integers(7, 14, 2)
        encoding = shaped_encoding(random, tuple(sizes.tolist()), seed)
    net = Network(encoding, random, first_activation=3 * seed + KINDS.index(kind))
    x = "inputs"
    if kind == "window":
        x = net.add(op.Reshape, (x,), (1, *encoding.input_shape))
    net.members = members * (seed % 2)  # even seeds have a first layer that the members share
    x = net.activation(net.dense(x, relu=False) if kind == "table" else net.conv(x, relu=False))
    net.members, stages = members, [x]
    blocks = _FLAT_BLOCKS if kind == "table" else _SPATIAL_BLOCKS
    count = len(blocks) // 2
    for place in random.permutation(count):
        x = getattr(net, blocks[(count * seed + place) % len(blocks)])(x)
    x = net.activation(net.linear(x))
    stages.append(x)
    if kind != "table":
        stages = [net.add(op.GlobalAveragePool, (stage,)) for stage in stages]
        if seed % 3 == 1:
            stages[-1] = net.add(op.GlobalMaxPool, (x,))
        flattened = seed % 3 == 2
        x = net.add(op.Reshape, (x,), (int(np.prod(net.shape(x))),)) if flattened else stages[-1]
    classes = (3, 2, 5, 4)[seed % 4]
    net.dense(x, outputs=classes, relu=False, name="logits", spread=2.0)
    ending = _members_ending() if members else _head_ending(net, stages, classes)
    return synthetic.with_rate(Graph(encoding, (*net.nodes, *ending)))


def _head_ending(net, stages, classes):
    net.add(op.Margins, ("logits",), name="logit_margins")
    hidden = net.dense(*stages, "logit_margins", name="head1")
    net.dense(
        hidden, outputs=1 if classes == 2 else classes, relu=False, name="offsets", spread=0.5
    )
    return [
        op.Anchor("scores", ("offsets", "logit_margins"), 0.75),
        op.Largest("abstention_score", ("scores",)),
        op.Softmax("probability", ("logits",)),
        op.HalfSigmoid("uncertainty", ("scores",)),
    ]


def _members_ending():
    return [
        op.Softmax("member_probability", ("logits",)),
        op.Mean("probability", ("member_probability",)),
        op.Spread("uncertainty", ("member_probability",)),
        op.Largest("abstention_score", ("uncertainty",)),
    ]
