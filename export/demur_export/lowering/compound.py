"""The operations that ONNX and TFLite both compute from a builder's plain steps."""

import math

import numpy as np

from demur_export.lowering.builder import ROWS, Builder, T
from demur_runtime.graph import operations as op


def compound(b: Builder[T], node: op.Operation, sources: list[T]) -> T | None:
    x = sources[0]
    match node:
        case op.Dense():
            return _dense(b, node, b.concatenate(sources))
        case op.Add():
            return b.apply("add", *sources, relu=node.relu)
        case op.Multiply():
            return b.apply("mul", *sources)
        case op.Activation(function="sigmoid"):
            return b.apply("sigmoid", x)
        case op.Activation(function="swish"):
            return b.apply("mul", x, b.apply("sigmoid", x))
        case op.Activation(function="gelu_tanh"):
            gain = math.sqrt(8 / math.pi)
            factor = b.apply("add", b.apply("mul", b.apply("mul", x, x), 0.044715 * gain), gain)
            return b.apply("mul", x, b.apply("sigmoid", b.apply("mul", x, factor)))
        case op.HalfClamp():
            return b.apply("min", b.apply("max", x, 0.0), 0.5)
        case op.HalfSigmoid():
            return b.apply("mul", b.apply("sigmoid", x), 0.5)
        case op.Exponential():
            channel = b.apply("max", b.gather(x, np.array([node.channel])), -op.LARGEST_EXPONENT)
            return b.apply("exp", b.apply("min", channel, op.LARGEST_EXPONENT))
        case op.Margins():
            return _margins(b, x)
        case op.Anchor():
            classes = sources[1].shape[-1] - 1
            parts = (
                b.gather(sources[1], each) for each in (np.arange(classes), np.array([classes]))
            )
            return b.apply("add", x, b.apply("mul", b.apply("min", *parts), node.slope))
        case op.Largest():
            return b.reduce("max", x)
        case op.Mean():
            return b.member_mean(x)
        case op.Spread():
            deviation = b.apply("sub", x, b.member_mean(x))
            return b.apply("sqrt", b.member_mean(b.apply("mul", deviation, deviation)))
    return None


def _dense(b: Builder[T], node: op.Dense, x: T) -> T:
    if len(x.shape) == 3:
        # Weights that all members share are repeated, as not every runtime broadcasts them.
        weights = np.broadcast_to(node.weights, (x.shape[0], *node.weights.shape[-2:]))
        return b.member_dense(x, weights, node.bias[..., None, :], node.relu)
    if not node.members:
        return b.dense(x, node.weights, node.bias, node.relu)
    # All members read the same row, so one wide layer serves them.
    wide = b.dense(x, np.concatenate(list(node.weights), axis=1), node.bias.ravel(), node.relu)
    return b.transpose(b.reshape(wide, (ROWS, *node.bias.shape)), (1, 0, 2))


def _margins(b: Builder[T], logits: T) -> T:
    margins = b.apply("max", b.apply("sub", logits, b.reduce("max", logits)), op.MARGIN_FLOOR)
    if logits.shape[-1] == 2:
        return b.concatenate([margins, b.reduce("sum", margins)])
    # The runner-up's margin is the largest below the top, or zero if two classes share the top.
    is_top = b.apply("floor", b.apply("add", margins, 1.0, relu=True))
    below = b.reduce("max", b.apply("add", margins, b.apply("mul", is_top, op.MARGIN_FLOOR)))
    alone = b.apply("sub", 2.0, b.reduce("sum", is_top), relu=True)
    return b.concatenate([margins, b.apply("mul", below, alone)])
