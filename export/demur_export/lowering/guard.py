"""The encoding and the range guard, in forms that hold where a runtime computes in float16.

No computed value is compared with a feature, since only one of them may have been rounded. A
feature is subtracted from its limits, and rounding both never makes it cross one.
"""

import numpy as np

from demur_export.lowering.builder import ROWS, Builder, T
from demur_runtime.arrays import Flags, Floats
from demur_runtime.graph.encoding import Encoding

_FLOAT16_EXPONENT = 14  # float16 holds 2 ** -14 to 2 ** 15 at its full precision
FLOAT16_STEP = 2.0**-10  # between neighbouring numbers, as a share of them at most
_FLOAT16_WHOLE = 2048  # it holds each whole number up to here
_ONE_IN_FLOAT16 = 1 - 2.0**-13  # and in bfloat16


def encode(
    b: Builder[T], encoding: Encoding, features: T, needs_float32: bool = False
) -> tuple[T, T]:
    """The network's inputs, and flags of rows × 1 for the rows that the guard declines."""
    missing = _missing(b, encoding, features)
    is_missing = b.as_float(missing)
    scale = _column_scales(encoding)
    low, high, center = (
        _short(each * scale) for each in (encoding.low, encoding.high, encoding.center)
    )
    if (scale != 1).any():
        features = b.apply("mul", features, _short(scale))
    # NaN is replaced here, since runtimes differ in what `max` and `min` make of it.
    filled = b.apply("where", missing, center, features)
    least, most = (
        (_short(each * scale) for each in encoding.bounds) if encoding.reach else (low, high)
    )
    clipped = b.apply("min", b.apply("max", filled, least), most)

    # Each of these is above zero where a value is not one that the model knows.
    faults = [b.apply("sub", filled, high), b.apply("sub", low, filled), is_missing]
    if encoding.whole.any():
        floored = b.apply("floor", clipped)
        fraction = b.apply("sub", clipped, floored)
        faults.append(b.apply("mul", fraction, encoding.whole.astype(np.float32)))
    declined = unknown = b.apply("max", *faults)
    if len(encoding.flagged) or len(encoding.categorical):
        declined = unknown = b.apply("ceil", b.apply("min", unknown, 1.0))
    if len(encoding.flagged):
        allowed = b.apply("mul", is_missing, encoding.optional.astype(np.float32))
        declined = b.apply("sub", unknown, allowed)
    out_of_range = b.test("greater", _largest(b, encoding, declined), 0.0)
    if encoding.most_pinned:
        out_of_range = b.test("or", out_of_range, _is_pinned(b, encoding, clipped))
    if needs_float32 or beyond_float16(encoding).any():
        # A constant that rounds to 1 shows which arithmetic the runtime uses.
        zero = b.apply("mul", _largest(b, encoding, is_missing), 0.0)
        is_float16 = b.apply("floor", b.apply("add", zero, _ONE_IN_FLOAT16))
        out_of_range = b.test("or", out_of_range, b.test("greater", is_float16, 0.0))

    parts = []
    if len(numeric := encoding.numeric):
        numbers = b.gather(clipped, numeric)
        if encoding.center[numeric].any():  # an imported network takes its inputs as they are
            numbers = b.apply("sub", numbers, _short((encoding.center * scale)[numeric]))
        gains = _short((encoding.gain / scale)[numeric])
        parts.append(b.apply("mul", numbers, gains) if (gains != 1).any() else numbers)
    if len(encoding.flagged):
        parts.append(b.gather(is_missing, encoding.flagged))
    if len(encoding.categorical):
        below_zero = b.apply("mul", unknown, encoding.categories.astype(np.float32))
        codes = b.gather(b.apply("sub", floored, below_zero), encoding.categorical)
        parts.append(_one_hot(b, encoding, codes))
    return b.concatenate(parts), out_of_range


def beyond_float16(encoding: Encoding) -> Flags:
    """The columns whose usual values float16 cannot tell apart, or whose constants it cannot hold.

    A file with such a column abstains on every row in float16, where its answers would be wrong.
    """
    scale, center = _column_scales(encoding), np.abs(encoding.center)
    largest = np.maximum(np.abs(encoding.low), np.abs(encoding.high))
    step = np.maximum(center * FLOAT16_STEP, np.finfo(np.float16).smallest_subnormal)
    exact = (encoding.low == encoding.high) | (encoding.whole & (largest <= _FLOAT16_WHOLE))
    coarse = (step * np.abs(encoding.gain) > 1) & ~exact  # a step is more than the column's spread
    huge = np.maximum(largest * scale, np.abs(encoding.gain) / scale) > np.finfo(np.float16).max
    return np.asarray(coarse | huge)


def _column_scales(encoding: Encoding) -> Floats:
    """Powers of two that bring limits and gains into float16's range, and are exact in float32."""
    top = 2.0**_FLOAT16_EXPONENT
    largest = np.maximum(np.abs(encoding.low), np.abs(encoding.high))
    gain = np.abs(encoding.gain)
    outside = ((largest > 2 * top) | (gain > top)) & ~encoding.whole
    # Large limits go to about 2 ** 7, midway up the range, and large gains to about 1.
    exponent = np.where(largest > top, -np.frexp(largest)[1] + 7, np.frexp(gain)[1])
    exponent = np.clip(exponent, -_FLOAT16_EXPONENT, _FLOAT16_EXPONENT) * outside
    return np.asarray(np.ldexp(np.float32(1), exponent))


def _missing(b: Builder[T], encoding: Encoding, features: T) -> T:
    missing = b.test("is_nan", features)
    for mark in encoding.marks:
        marked = b.test("equal", features, float(mark))
        if len(encoding.categorical):
            marked = b.test("and", marked, encoding.categories == 0)
        missing = b.test("or", missing, marked)
    return missing


def _is_pinned(b: Builder[T], encoding: Encoding, window: T) -> T:
    """Flags of rows × 1: whether too few of a channel's readings lie off its highest or lowest."""
    signals = b.transpose(window, (0, 2, 1))
    counts = [
        b.reduce("sum", b.as_float(b.test("greater", b.reduce("max", each), each)))
        for each in (signals, b.apply("mul", signals, -1.0))
    ]
    fewest = encoding.spatial_shape[0] - np.array(encoding.most_pinned, np.float32)
    lacking = b.apply("sub", fewest, b.reshape(b.apply("min", *counts), (ROWS, encoding.columns)))
    return b.test("greater", b.reduce("max", lacking), 0.0)


def _largest(b: Builder[T], encoding: Encoding, x: T) -> T:
    return b.reduce("max", b.reshape(x, (ROWS, encoding.size)))


def _one_hot(b: Builder[T], encoding: Encoding, codes: T) -> T:
    """`max(1 - |code - slot|, 0)`: runtimes do this much faster than a gather and a test."""
    owners = (encoding.categorical[:, None] == encoding.slot_columns).astype(np.float32)
    distance = b.apply("abs", b.dense(codes, owners, -encoding.slot_values))
    return b.apply("sub", 1.0, distance, relu=True)


def _short(constants: Floats) -> Floats:
    """One number if all columns have the same, which is smaller and broadcasts faster."""
    return constants[:1] if (constants == constants[0]).all() else constants
