"""A wholly integer TFLite model, with the scaling of its inputs and outputs around it."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import BlockBackend
from demur_runtime.backends.tflite import Session
from demur_runtime.graph import UNCERTAINTY, Graph, Outputs
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import softmax

_COLUMNS = ("low", "high", "center", "gain", "optional", "categories")
_TYPES: dict[str, Any] = {"optional": np.bool_, "categories": np.int64}


def split_codes(codes: Floats, numbers: int, split: int) -> Floats:
    """All codes in units of `split`, then what that leaves of the first `numbers` of them."""
    if split == 1:
        return codes
    coarse = np.floor(codes / split + 0.5)
    return np.concatenate([coarse, (codes - split * coarse)[:, :numbers]], axis=1)


@dataclass(frozen=True, eq=False)
class InputScaling:
    """Turns features into the inputs `encoded` and `stray`."""

    encoding: Encoding
    bits: int
    one: int  # the code of an input of 1, before any split
    split: int  # above 1, each number has a second input with this many finer steps

    def inputs(self, features: Floats) -> list[NDArray[Any]]:
        limit = (2 ** (self.bits - 1) - 1) * self.split
        scaled = self.encoding.inputs(features).astype(np.float64) * self.one
        codes = np.floor(scaled + 0.5).clip(-limit, limit)
        encoded = split_codes(codes, len(self.encoding.numeric), self.split)
        stray = self.encoding.strays(features).any(axis=1, keepdims=True)
        return [each.astype(f"int{self.bits}", order="C") for each in (encoded, stray)]

    def to_json(self) -> str:
        columns = {name: getattr(self.encoding, name).tolist() for name in _COLUMNS}
        return json.dumps({"bits": self.bits, "one": self.one, "split": self.split, **columns})

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        record = json.loads(text)
        columns: Any = [np.array(record[name], _TYPES.get(name, np.float32)) for name in _COLUMNS]
        return cls(Encoding(*columns), record["bits"], record["one"], record["split"])


class IntegerTfliteBackend(BlockBackend):
    def __init__(self, model: bytes, scaling: InputScaling, graph: Graph) -> None:
        """`graph` is the float model, whose last step turns scores into uncertainty."""
        (self._last_step,) = (node for node in graph.nodes if node.name == UNCERTAINTY)
        self._session = Session(model)
        self._scaling = scaling
        self.classes = int(self._session.outputs[0]["shape"][1])

    def run_block(self, features: Floats) -> Outputs:
        return self.decode(self._session.run(self._scaling.inputs(features)))

    def decode(self, outputs: list[NDArray[Any]]) -> Outputs:
        """The answers that the codes of `logits`, `scores` and `abstain` stand for."""
        grids = (output["quantization"] for output in self._session.outputs)
        logits, scores, abstain = (
            (codes.astype(np.float32) - np.float32(zero)) * np.float32(scale)
            for codes, (scale, zero) in zip(outputs, grids, strict=True)
        )
        return Outputs(softmax(logits), self._last_step.apply(scores), abstain[:, 0] > 0)
