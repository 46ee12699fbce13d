"""A wholly integer TFLite model, with the scaling of its inputs and outputs around it."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats
from demur_runtime.backends.blocks import BlockBackend
from demur_runtime.backends.tflite import Session
from demur_runtime.c.bridge import RowCall, no_row_call
from demur_runtime.graph import INPUTS, LOGITS, NOVELTY, SCORES, Graph, Outputs
from demur_runtime.graph.decisions import INPUT_CODES, input_quantizer, without_fractions
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Quantize
from demur_runtime.graph.quantization import Quantization
from demur_runtime.graph.tasks import Quantity
from demur_runtime.reasons import Reasons

_COLUMNS = ("low", "high", "center", "gain", "optional", "categories")
_TYPES: dict[str, Any] = {"optional": np.bool_, "categories": np.int64}
_LISTS = ("code_columns", "marks", "spatial_shape")  # which files of format 1 lack


@dataclass(frozen=True, eq=False)
class InputScaling:
    """Turns features into the inputs `encoded` and `stray`."""

    encoding: Encoding
    quantize: Quantize
    lowest: int  # of the codes. Files of format 1 leave the very lowest unused.
    quantity: Quantity | None = None  # of a regression, with this file's own interval

    @classmethod
    def of(cls, graph: Graph) -> Self:
        quantize = input_quantizer(graph)
        return cls(graph.encoding, quantize, quantize.result.lowest, graph.quantity)

    def inputs(self, features: Floats) -> list[NDArray[Any]]:
        encoding, dtype = self.encoding, f"int{self.quantize.result.bits}"
        low, high = self.unscaled_range
        is_within = len(features) and low <= features.min() and features.max() <= high
        if is_within and not (encoding.most_pinned and encoding.pinned(features).any()):
            inputs = features.reshape(-1, *encoding.input_shape)
            stray = np.zeros((len(features), 1), dtype)
        else:
            inputs = encoding.inputs(without_fractions(encoding, features))
            stray = encoding.columns_out_of_range(features).any(axis=1, keepdims=True).astype(dtype)
        encoded = np.maximum(self.quantize.quantize(inputs), self.lowest)
        return [encoded.astype(dtype, order="C"), stray]

    @cached_property
    def unscaled_range(self) -> tuple[float, float]:
        """Within this, features are in range and are the inputs, as for an imported network."""
        each = self.encoding
        is_plain = not (each.whole.any() or each.optional.any() or each.marks)
        if is_plain and not each.center.any() and (each.gain == 1).all():
            return float(each.low.max()), float(each.high.min())
        return np.inf, -np.inf

    def to_json(self) -> str:
        codes = self.quantize.result
        record: dict[str, Any] = {"bits": codes.bits, "one": self.quantize.one}
        record |= {"split": self.quantize.split, "scale": codes.scale}
        record |= {"zero_point": codes.zero_point, "lowest": self.lowest}
        record |= {name: getattr(self.encoding, name).tolist() for name in _COLUMNS}
        record |= {name: np.array(getattr(self.encoding, name)).tolist() for name in _LISTS}
        record["most_pinned"] = self.encoding.most_pinned
        return json.dumps(record | ({"quantity": asdict(self.quantity)} if self.quantity else {}))

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        record = json.loads(text)
        columns: Any = [np.array(record[name], _TYPES.get(name, np.float32)) for name in _COLUMNS]
        encoding = Encoding(*columns, *(tuple(record.get(name, ())) for name in _LISTS))
        encoding = replace(encoding, most_pinned=tuple(record.get("most_pinned", ())))
        split, scale = record["split"], record.get("scale", record["split"] / record["one"])
        codes = Quantization(scale, record.get("zero_point", 0), record["bits"])
        numbers = len(encoding.numeric) * (split > 1)
        quantize = Quantize(INPUT_CODES, (INPUTS,), split, numbers, quantization=codes)
        quantity = Quantity(**record["quantity"]) if "quantity" in record else None
        return cls(encoding, quantize, record.get("lowest", -codes.highest), quantity)


class IntegerTfliteBackend(BlockBackend):
    def __init__(self, model: bytes, scaling: InputScaling, graph: Graph) -> None:
        """`graph` is the float model, whose last steps turn logits and scores into the answer."""
        self._graph = replace(graph, quantity=scaling.quantity)
        self._session = Session(model)
        self._scaling = scaling
        # What each code of a port stands for. A negative code counts from the end.
        ports = {port["name"]: port for port in self._session.outputs}
        self._values = {
            name: _code_values(ports[name]) for name in (LOGITS, SCORES, NOVELTY) if name in ports
        }
        self._names = ["abstain", *self._values]

    def codes(self, features: Floats) -> list[NDArray[Any]]:
        """The file's own outputs."""
        return self._session.run(self._scaling.inputs(features))

    def run_block(self, features: Floats) -> Outputs:
        abstain, *codes = self._session.run(self._scaling.inputs(features), self._names)
        logits, scores, *novelty = map(np.ndarray.take, self._values.values(), codes)
        answer = self._graph.answer_from(logits, scores)
        return Outputs(*answer, abstain[:, 0] > 0, *(each[:, 0] for each in novelty))

    def row_call(self, reasons: Reasons) -> RowCall:
        """For an imported int8 network, whose inputs need no scaling."""
        scaling, values, (low, high) = self._scaling, self._values, self._scaling.unscaled_range
        is_int8 = self._graph.quantizations and scaling.quantize.result.bits == 8
        if not (is_int8 and len(values[SCORES]) == 256 and low <= high and NOVELTY in values):
            return no_row_call
        step = self._graph.quantizations[LOGITS].scale
        most_pinned = np.array(scaling.encoding.most_pinned, np.int32)
        return self._session.row_call(
            reasons,
            {"input": "encoded", "stray": "stray", "probability": LOGITS, "uncertainty": SCORES},
            powers=np.exp(-step * np.arange(256)).astype(np.float32),
            uncertainties=self._graph.answer_from(values[LOGITS], values[SCORES])[1],
            novelties=values[NOVELTY],
            most_pinned=most_pinned,
            pinned_channels=len(most_pinned),
            zero_point=scaling.quantize.result.zero_point,
            lowest=scaling.lowest,
            low=low,
            high=high,
            one=scaling.quantize.one,
        )


def _code_values(port: dict[str, Any]) -> Floats:
    scale, zero_point = np.array(port["quantization"], np.float32)
    codes = np.arange(1 << 8 * np.dtype(port["dtype"]).itemsize).astype(port["dtype"])
    values: Floats = (codes.astype(np.float32) - zero_point) * scale
    return values.clip(0, 1) if port["name"] == NOVELTY else values
