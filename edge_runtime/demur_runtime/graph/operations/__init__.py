"""The operations of a graph. Each `apply` defines what every format must compute.

A value is rows × shape, with the channels last. A graph runs them in float64, which is exact for
a fixed-point graph, and against which the rounding of a float32 format can be measured.
"""

from demur_runtime.graph.operations.base import Layer, LayerIntegers, Operation, Selection
from demur_runtime.graph.operations.decision import (
    LARGEST_EXPONENT,
    MARGIN_FLOOR,
    Anchor,
    Exponential,
    HalfClamp,
    HalfSigmoid,
    Largest,
    Margins,
    Mean,
    MemberStatistic,
    Softmax,
    Spread,
    half_sigmoid,
    softmax,
)
from demur_runtime.graph.operations.elementwise import ACTIVATIONS, Activation, Add, Multiply
from demur_runtime.graph.operations.fixed_point import GlobalSum, Lookup, Round, round_to_fraction
from demur_runtime.graph.operations.layers import Affine, Conv, Dense
from demur_runtime.graph.operations.layout import Concatenate, Pad, Reshape
from demur_runtime.graph.operations.pooling import (
    AveragePool,
    GlobalAveragePool,
    GlobalMaxPool,
    MaxPool,
    Pool,
)
from demur_runtime.graph.operations.quantized import Logarithm, Quantize, Saturation
from demur_runtime.graph.operations.sliding import NO_PADDING, same_padding
from demur_runtime.graph.operations.trees import Trees

__all__ = [
    "ACTIVATIONS",
    "LARGEST_EXPONENT",
    "MARGIN_FLOOR",
    "NO_PADDING",
    "Activation",
    "Add",
    "Affine",
    "Anchor",
    "AveragePool",
    "Concatenate",
    "Conv",
    "Dense",
    "Exponential",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GlobalSum",
    "HalfClamp",
    "HalfSigmoid",
    "Largest",
    "Layer",
    "LayerIntegers",
    "Logarithm",
    "Lookup",
    "Margins",
    "MaxPool",
    "Mean",
    "MemberStatistic",
    "Multiply",
    "Operation",
    "Pad",
    "Pool",
    "Quantize",
    "Reshape",
    "Round",
    "Saturation",
    "Selection",
    "Softmax",
    "Spread",
    "Trees",
    "half_sigmoid",
    "round_to_fraction",
    "same_padding",
    "softmax",
]
