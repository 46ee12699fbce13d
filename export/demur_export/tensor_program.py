"""The steps in which the integer TFLite lowering is written, until it calls `Flatbuffer` itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from demur_export.tflite.flatbuffer import Flatbuffer, Tensor

_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "concatenate": ("CONCATENATION", {"axis": -1}),
    "dense": ("FULLY_CONNECTED", {}),
    "max": ("MAXIMUM", {}),
    "max_pool": ("MAX_POOL_2D", {"padding": 1, "strideH": 1, "strideW": 1, "filterHeight": 1}),
    "min": ("MINIMUM", {}),
    "reshape": ("RESHAPE", {}),
    "softmax": ("SOFTMAX", {"beta": 1.0}),
}


@dataclass(eq=False)
class QuantisedTensor(Tensor):
    scale: Sequence[float] = (1.0,)


class Step(NamedTuple):
    kind: str
    inputs: tuple[Tensor, ...]
    output: Tensor


def flatbuffer(inputs: Sequence[Tensor], steps: Sequence[Step], outputs: Sequence[Tensor]) -> bytes:
    file = Flatbuffer()
    for kind, sources, output in steps:
        name, options = _OPERATORS[kind]
        if kind == "dense" and (weights := sources[1].constant) is not None:
            turned = replace(sources[1], shape=weights.T.shape, constant=weights.T)
            sources = (sources[0], turned, sources[2])
        if kind == "reshape":
            sources = (*sources, file.integers(output.shape))
        if kind == "max_pool":
            options = {**options, "filterWidth": sources[0].shape[2]}
        file.operator(name, sources, output, **options)
    return file.finish(inputs, outputs)
