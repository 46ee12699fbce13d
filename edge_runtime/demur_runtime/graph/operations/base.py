"""What every operation has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.quantization import Multiplier, Operand, Quantization
from demur_runtime.stored import stored


@stored(None, "name", "sources", "quantization")
@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """Computes the value `name` from the values named in `sources`.

    With a `quantization`, the value is made of codes, by `apply_codes` from its sources' codes.
    """

    name: str
    sources: tuple[str, ...]
    quantization: Quantization | None = field(default=None, kw_only=True)

    @abstractmethod
    def apply(self, *values: Floats) -> Floats:
        """The definition, on values of rows × shape. Sources that do not fit are a `ValueError`."""

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        """The definition in integers, which is TFLite Micro's wherever that has the operation."""
        raise ValueError(f"{self.name}: {type(self).__name__} has no integer form")

    def member(self, index: int) -> Self:
        """What one member computes, which differs only for a layer with `members`."""
        return self

    @property
    def result(self) -> Quantization:
        """The quantisation of an operation that is known to have one."""
        assert self.quantization is not None
        return self.quantization

    @property
    def macs(self) -> int:
        """Multiply-adds for one position of the result."""
        return 0

    def _require(self, fits: bool) -> None:
        if not fits:
            raise ValueError(f"{self.name}: its quantisation does not fit that of its sources")


@dataclass(frozen=True, eq=False)
class Selection(Operation):
    """Only moves or picks numbers, so it does the same to codes, and keeps their quantisation."""

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        self._require(all(source.quantization == self.result for source in sources))
        zero_point = self.result.zero_point
        steps = self.apply(*((each - zero_point).astype(np.float64) for each in codes))
        return steps.astype(np.int64) + zero_point


class LayerIntegers(NamedTuple):
    """A layer gives `multiplier * ((code - source's zero point) @ weights + bias) + zero point`."""

    weights: Integers  # from -128 to 127, in the shape of the layer's own
    bias: Integers
    multiplier: Multiplier  # in the shape of the bias; `times` for 8 bits, `times_wide` for 16


@stored(None, "weights", "bias", "relu", "members", "weight_scales")
@dataclass(frozen=True, eq=False)
class Layer(Operation):
    """An operation with weights. With `members`, its arrays and values have that first axis.

    A quantised layer's weights and bias are still real numbers: those that their codes stand for.
    One step of its sums is `weight_scales` times the scale of its first source.
    """

    weights: Floats  # the outputs are the last axis
    bias: Floats  # outputs
    relu: bool
    members: int = field(default=0, kw_only=True)
    # Float32, in the shape of the bias, or with no axes for one scale that all outputs share.
    weight_scales: Floats | None = field(default=None, kw_only=True)

    def member(self, index: int) -> Self:
        if not self.members:
            return self
        scales = None if self.weight_scales is None else self.weight_scales[index]
        weights, bias = self.weights[index], self.bias[index]
        return replace(self, weights=weights, bias=bias, members=0, weight_scales=scales)

    @abstractmethod
    def products(self, value: Floats, weights: Floats) -> Floats:
        """One member's sums of products with these weights, before the bias."""

    def sum_scales(self, sources: Sequence[Operand]) -> Floats:
        """What one step of each output's sum stands for."""
        self._require(self.weight_scales is not None)
        scales = np.asarray(self.weight_scales, np.float64) * sources[0].quantization.scale
        return np.broadcast_to(scales, self.bias.shape)

    def integers(self, sources: Sequence[Operand]) -> LayerIntegers:
        if self.members:
            parts = [self.member(index).integers(sources) for index in range(self.members)]
            weights, bias, multipliers = (np.stack(each) for each in zip(*parts, strict=True))
            return LayerIntegers(weights, bias, Multiplier(*multipliers.swapaxes(0, 1)))
        sum_scales = self.sum_scales(sources)
        scales = np.array([source.quantization.scale for source in sources])
        if len(sources) > 1:
            scales = np.repeat(scales, [source.shape[-1] for source in sources])
        weights = np.round(self.weights * scales[:, None] / sum_scales).astype(np.int64)
        self._require(weights.min() >= -128 and weights.max() <= 127)
        self._require(all(source.quantization.bits == self.result.bits for source in sources))
        bias = np.round(self.bias / sum_scales).astype(np.int64)
        return LayerIntegers(weights, bias, Multiplier.of(sum_scales / self.result.scale))

    def apply_codes(self, sources: Sequence[Operand], *codes: Integers) -> Integers:
        if self.members:
            members = (self.member(index) for index in range(self.members))
            pairs = zip(members, *codes, strict=True)
            return np.stack([member.apply_codes(sources, *each) for member, *each in pairs])
        weights, bias, multiplier = self.integers(sources)
        # Floats hold these sums exactly, and multiply matrices far faster than integers do.
        largest = np.abs(weights).reshape(-1, len(bias)).sum(axis=0).max() << self.result.bits
        exact = np.float32 if largest < 2**24 else np.float64
        pairs = zip(codes, sources, strict=True)
        steps = [np.subtract(x, each.quantization.zero_point, dtype=exact) for x, each in pairs]
        joined = np.concatenate(steps, axis=-1) if steps[1:] else steps[0]
        sums = self.products(joined, weights.astype(exact)).astype(np.int64)
        sums += bias
        scaled = multiplier.times(sums) if self.result.bits == 8 else multiplier.times_wide(sums)
        scaled += self.result.zero_point
        return self.result.saturate(scaled, self.relu)

    @property
    def macs(self) -> int:
        return self.weights.size

    def _require_weights(self, axes: int) -> None:
        first = (self.members,) if self.members else ()
        shape = self.weights.shape
        if shape[:-axes] != first or len(shape) < axes or self.bias.shape != (*first, shape[-1]):
            raise ValueError(f"{self.name}: weights and bias differ in shape")
        if not (np.isfinite(self.weights).all() and np.isfinite(self.bias).all()):
            raise ValueError(f"{self.name}: weights must be finite")
