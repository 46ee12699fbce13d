"""The runtime's part of each task: what a graph's last values mean, and the answer they make.

`Classes` and `Quantity` have the same members, so code that holds a `Task` need not ask which.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur_runtime.answer import Answer, RegressionAnswer
from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.schema import Label, Schema
from demur_runtime.stored import stored

PROBABILITY = "probability"
UNCERTAINTY = "uncertainty"
# A regression has these two in place of the probability. Like its uncertainty, they have width 1
# and are standardised. Its logits are the mean, and its scores are log(uncertainty), log(noise).
MEAN, NOISE = "mean", "noise"

Fields = dict[str, NDArray[Any]]


class Outputs(NamedTuple):
    probability: Floats  # rows × classes; in a regression, rows × 3: the value, low and high
    uncertainty: Floats  # rows × classes, or rows × 1
    abstain: Flags  # rows
    novelty: Floats | None = None  # rows; None if the graph has no novelty


@dataclass(frozen=True, eq=False)
class Classes:
    """What a classifier predicts."""

    classes: int
    costs: Floats | None  # as in `Graph`

    name = "classification"
    values = (PROBABILITY, UNCERTAINTY)  # in the graph; the prediction comes first
    ports = (PROBABILITY, UNCERTAINTY, "abstain", "label")  # of a float file, before the novelty
    printed = ("label", PROBABILITY, UNCERTAINTY, "abstain")  # by `python -m demur_runtime`
    has_label = True
    offset, scale = 0.0, 1.0  # probabilities have no units

    @property
    def widths(self) -> tuple[int, int]:
        """Of the first two of `Outputs`."""
        return self.classes, self.classes

    @property
    def c_arguments(self) -> dict[str, int | Floats | None]:
        """What `decide` in the task's C header takes after the `values`."""
        return {"classes": self.classes, "costs": self.costs}

    def outputs(self, values: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """The first two of `Outputs`, from the graph's `values`."""
        return values[PROBABILITY].astype(np.float32), values[UNCERTAINTY].astype(np.float32)

    def choose(self, probability: Floats) -> Integers:
        """The index of each row's label: the likeliest class, or the cheapest under `costs`."""
        merit = probability if self.costs is None else -(probability @ self.costs)
        best: Integers = merit.argmax(axis=-1)
        return best

    def fields(self, outputs: Outputs) -> Fields:
        """The answer's numbers by name. The label is an index."""
        probability, uncertainty, *_ = outputs
        label = self.choose(probability).astype(np.int32)
        return {PROBABILITY: probability, UNCERTAINTY: uncertainty, "label": label}

    def columns(self, outputs: Outputs, classes: Sequence[Label]) -> Fields:
        """The same for a table, with one number for each row, and the abstentions."""
        columns: Fields = {"label": self.choose(outputs.probability), "abstain": outputs.abstain}
        for name, values in zip(self.values, outputs[:2], strict=True):
            columns |= {f"{name}_{each}": values[:, k] for k, each in enumerate(classes)}
        return columns

    def answer(
        self, schema: Schema, outputs: Outputs, best: Integers, is_one: bool, *why: Any
    ) -> Answer:
        """For all rows, or for the only one. `best` is what `choose` gives."""
        if not is_one:
            return Answer(schema.labels.take(best), *outputs, *why)
        probability, uncertainty, abstain, novelty = outputs
        label, its_novelty = schema.classes[best[0]], None if novelty is None else float(novelty[0])
        return Answer(label, probability[0], uncertainty[0], bool(abstain[0]), its_novelty, *why)


@stored("quantity", "offset", "scale", "interval_factor")
@dataclass(frozen=True)
class Quantity:
    """What a regression predicts: value = offset + scale · mean.

    The interval is value ± interval_factor · scale · sqrt(uncertainty² + noise²).
    """

    offset: float
    scale: float
    interval_factor: float = 1.0  # conformal calibration sets it

    name = "regression"
    values = (MEAN, UNCERTAINTY, NOISE)
    ports = ("value", UNCERTAINTY, "abstain", "low", "high")
    printed = ("value", "abstain", UNCERTAINTY, "low", "high")
    has_label, classes, widths = False, 0, (3, 1)

    def __post_init__(self) -> None:
        numbers = (self.offset, self.scale, self.interval_factor)
        if not (all(map(math.isfinite, numbers)) and self.scale > 0 and self.interval_factor >= 0):
            raise ValueError(f"{self} is malformed")

    @property
    def width(self) -> float:
        """Half the interval's width for a standardised deviation of 1."""
        return self.scale * self.interval_factor

    @property
    def float32_step(self) -> float:
        """Between neighbouring values in float32. Float files widen the interval by this."""
        return float(np.spacing(np.float32(abs(self.offset) + self.scale)))

    @property
    def c_arguments(self) -> dict[str, int | Floats | None]:
        return {"units": np.array([self.offset, self.scale, self.width, self.float32_step])}

    def outputs(self, values: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        value = self.offset + self.scale * values[MEAN].astype(np.float64)
        half = self.width * np.hypot(values[UNCERTAINTY], values[NOISE])
        return np.hstack([value, value - half, value + half]), self.scale * values[UNCERTAINTY]

    def choose(self, probability: Floats) -> Integers:
        """All rows count as one class."""
        return np.zeros(len(probability), int)

    def fields(self, outputs: Outputs) -> Fields:
        value, low, high = outputs.probability.T
        return {"value": value, UNCERTAINTY: outputs.uncertainty[:, 0], "low": low, "high": high}

    def columns(self, outputs: Outputs, classes: Sequence[Label]) -> Fields:
        # Float32 is written with fewer digits, and holds them unless the offset is large.
        dtype = "f4" if self.float32_step < 1e-5 * self.scale else "f8"
        numbers = {name: each.astype(dtype) for name, each in self.fields(outputs).items()}
        return {"value": numbers.pop("value"), "abstain": outputs.abstain, **numbers}

    def answer(
        self, schema: Schema, outputs: Outputs, best: Integers, is_one: bool, *why: Any
    ) -> Answer:
        found: dict[str, Any] = {"abstain": outputs.abstain, "novelty": outputs.novelty}
        found |= self.fields(outputs)
        if is_one:
            found = {name: None if each is None else each.item() for name, each in found.items()}
        shared = [found.pop(name, None) for name in ("label", *Outputs._fields)]
        return RegressionAnswer(*shared, *why, **found)


Task = Classes | Quantity
