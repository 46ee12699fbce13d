"""The one forward pass in TensorFlow, through which all training differentiates a graph.

Each case mirrors an operation's NumPy reference, in float32 and with no `quantization`.
"""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType

import numpy as np

from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import members_of
from demur_runtime.graph.integer_softmax import PROBABILITIES
from demur_train.networks.parameters import Key
from demur_train.training.quiet_tensorflow import Tensor, tf

_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "relu": lambda x, _: tf.nn.relu(x),
    "relu6": lambda x, _: tf.nn.relu6(x),
    "leaky_relu": lambda x, slope: tf.where(x < 0, slope * x, x),
    "tanh": lambda x, _: tf.tanh(x),
    "sigmoid": lambda x, _: tf.sigmoid(x),
    "gelu": lambda x, _: tf.nn.gelu(x),
    "gelu_tanh": lambda x, _: tf.nn.gelu(x, approximate=True),
    "swish": lambda x, _: x * tf.sigmoid(x),
    "hard_swish": lambda x, _: x * tf.nn.relu6(x + 3.0) / 6.0,
}
_LEAST_VARIANCE = 1e-24  # keeps the root's gradient finite where all members agree


def traced(
    nodes: Iterable[op.Operation],
    known: Mapping[str, Tensor],
    parameters: Mapping[Key, Tensor] = MappingProxyType({}),
    rewrites: Mapping[str, Callable[[Tensor], Tensor]] = MappingProxyType({}),
) -> dict[str, Tensor]:
    """The known float32 values of rows × shape, and all that the operations make of them.

    `parameters` stand in for the operations' own arrays. A function in `rewrites` changes the
    value of its name before anything reads it, as dropout or a learned quantiser does.
    """
    nodes = tuple(nodes)
    members = members_of(nodes)
    values = {name: rewrites.get(name, tf.identity)(value) for name, value in known.items()}
    for node in nodes:
        arrays = {field: array for (name, field), array in parameters.items() if name == node.name}
        sources = [values[source] for source in node.sources]
        if count := members.get(node.name):
            sources = [
                each if source in members else tf.broadcast_to(each, (count, *each.shape))
                for source, each in zip(node.sources, sources, strict=True)
            ]
        if not count or (isinstance(node, op.Layer) and node.members):
            value = _apply(node, sources, arrays)
        else:  # the same for all members, which therefore pass as further rows
            value = _apply(node, [tf.reshape(x, (-1, *x.shape[2:])) for x in sources], arrays)
            value = tf.reshape(value, (count, -1, *value.shape[1:]))
        values[node.name] = rewrites[node.name](value) if node.name in rewrites else value
    return values


def straight_through_round(value: Tensor, fraction: Tensor | int) -> Tensor:
    """To the nearest multiple of `2 ** -fraction`, ties upwards, with a gradient of 1."""
    rounded = tf.floor(value * 2.0**fraction + 0.5) * 2.0**-fraction
    return tf.stop_gradient(rounded) + (value - tf.stop_gradient(value))


def _apply(node: op.Operation, sources: list[Tensor], arrays: Mapping[str, Tensor]) -> Tensor:
    def array(field: str) -> Tensor:
        return arrays[field] if field in arrays else _constant(getattr(node, field))

    x = sources[0]
    match node:
        case op.Dense():
            total = tf.concat(sources, axis=-1) @ array("weights")
            total += array("bias")[:, None] if node.members else array("bias")
            return tf.nn.relu(total) if node.relu else total
        case op.Conv(members=0):
            total = _convolved(node, x, array("weights")) + array("bias")
            return tf.nn.relu(total) if node.relu else total
        case op.Conv():
            each = zip(*map(tf.unstack, (x, array("weights"), array("bias"))), strict=True)
            plain = node.member(0)
            return tf.stack([_apply(plain, [x], {"weights": w, "bias": b}) for x, w, b in each])
        case op.Affine():
            return x * array("gain") + array("offset")
        case op.Activation():
            return _ACTIVATIONS[node.function](x, node.slope)
        case op.Add():
            return tf.nn.relu(x + sources[1]) if node.relu else x + sources[1]
        case op.Multiply():
            return x * sources[1]
        case op.Concatenate():
            return tf.concat(sources, axis=-1)
        case op.Reshape():
            return tf.reshape(x, (-1, *node.shape))
        case op.Pad():
            return tf.pad(x, ((0, 0), *node.padding))
        case op.MaxPool():
            image = _padded(x, node.padding, x.dtype.min)
            return tf.nn.max_pool2d(image, node.size, node.stride, "VALID")
        case op.AveragePool():
            means = tf.nn.avg_pool2d(_padded(x, node.padding), node.size, node.stride, "VALID")
            return means * _constant(np.prod(node.size) / node.counts(tuple(x.shape[1:])))
        case op.GlobalAveragePool():
            return tf.reduce_mean(x, axis=tuple(range(1, len(x.shape) - 1)))
        case op.GlobalSum():
            return node.factor * tf.reduce_sum(x, axis=tuple(range(1, len(x.shape) - 1)))
        case op.GlobalMaxPool():
            return tf.reduce_max(x, axis=tuple(range(1, len(x.shape) - 1)))
        case op.Margins():
            margins = tf.maximum(x - tf.reduce_max(x, axis=1, keepdims=True), op.MARGIN_FLOOR)
            # The runner-up is found without a sort, which XLA runs slowly.
            others = margins + op.MARGIN_FLOOR * tf.one_hot(tf.argmax(x, axis=1), x.shape[1])
            return tf.concat([margins, tf.reduce_max(others, axis=1, keepdims=True)], axis=1)
        case op.Anchor():
            return x + node.slope * tf.minimum(sources[1][:, :-1], sources[1][:, -1:])
        case op.Largest():
            return tf.reduce_max(x, axis=-1, keepdims=True)
        case op.Softmax():
            return tf.nn.softmax(x)
        case op.HalfSigmoid():
            return 0.5 * tf.sigmoid(x)
        case op.Exponential():
            channel = x[:, node.channel : node.channel + 1]
            return tf.exp(tf.clip_by_value(channel, -op.LARGEST_EXPONENT, op.LARGEST_EXPONENT))
        case op.HalfClamp():
            return tf.clip_by_value(x, 0.0, 0.5)
        case op.Mean():
            return tf.reduce_mean(x, axis=0)
        case op.Spread():
            return tf.sqrt(tf.math.reduce_variance(x, axis=0) + _LEAST_VARIANCE)
        case op.Round():
            return straight_through_round(tf.clip_by_value(x, node.low, node.high), node.fraction)
        case op.Lookup():  # its gradient is the table's slope
            entry = tf.cast((x - node.low) * 2.0**node.fraction, tf.int32)
            slopes = _constant(np.gradient(node.table, 2.0**-node.fraction))
            change = tf.gather(slopes, entry) * (x - tf.stop_gradient(x))
            return tf.gather(array("table"), entry) + change
        case op.Quantize():
            return tf.concat([x, 0 * x[..., : node.numbers]], axis=-1)
        case op.Saturation():
            return tf.zeros((tf.shape(x)[0], 1))
        case op.Logarithm():
            return tf.math.log(tf.maximum(x, PROBABILITIES[16].scale))
        case op.Trees():
            return _trees(node, tf.concat(sources, axis=-1), array("values")) + array("bias")
    raise NotImplementedError(f"{type(node).__name__} has no differentiable form")


def _convolved(node: op.Conv, image: Tensor, weights: Tensor) -> Tensor:
    """As a product of patches. Inside a loop, XLA's own convolution trains 30 times slower."""
    image, (down, across) = _padded(image, node.padding), node.stride
    tops, lefts = (range(0, n * d, d) for n, d in zip(node.size, node.dilation, strict=True))
    height, width = image.shape[1] - tops[-1], image.shape[2] - lefts[-1]
    taps = [image[:, y : y + height : down, x : x + width : across] for y in tops for x in lefts]
    sides, (inputs, outputs) = taps[0].shape[1:3], weights.shape[-2:]
    if node.groups == 1:
        patches = tf.reshape(tf.concat(taps, axis=-1), (-1, len(taps) * inputs))
        return tf.reshape(patches @ tf.reshape(weights, (-1, outputs)), (-1, *sides, outputs))
    kernels = tf.reshape(weights, (len(taps), inputs, node.groups, -1))
    products = (
        tf.einsum("rgi,igo->rgo", tf.reshape(tap, (-1, node.groups, inputs)), kernel)
        for tap, kernel in zip(taps, tf.unstack(kernels), strict=True)
    )
    return tf.reshape(sum(products), (-1, *sides, outputs))


def _trees(node: op.Trees, inputs: Tensor, values: Tensor) -> Tensor:
    """The sum of the leaves that each row reaches. No gradient passes to the inputs."""
    at = tf.tile(node.roots[None], (tf.shape(inputs)[0], 1))
    for _ in range(node.depth):
        read = tf.gather(inputs, tf.gather(node.feature, at), batch_dims=1)
        left = tf.gather(node.left, at)
        right = (read >= tf.gather(_constant(node.threshold), at)) & (left != at)
        at = left + tf.cast(right, left.dtype)
    outputs = np.eye(len(node.bias))[node.first_output[:, None] + np.arange(values.shape[1])]
    return tf.einsum("rtv,tvo->ro", tf.gather(values, at), _constant(outputs))


def _padded(image: Tensor, padding: tuple[tuple[int, int], ...], fill: float = 0.0) -> Tensor:
    return tf.pad(image, ((0, 0), *padding, (0, 0)), constant_values=fill)


def _constant(array: Tensor) -> Tensor:
    return tf.constant(array, tf.float32)
