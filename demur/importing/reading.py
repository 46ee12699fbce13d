"""A network as it is read layer by layer, and the check that it was read right."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph.operations import softmax
from demur_train.network import activations
from demur_train.teachers.imported import (
    Chain,
    Decoding,
    Drop,
    ImportedTeacher,
    Linear,
    Relu,
    Rescale,
    Step,
    is_noisy,
)

Ending = Literal["softmax", "log_softmax", "sigmoid"]

_TOLERANCE = 1e-3  # in probability; the original rounds to float32 in other places
_PROBE_SIZES = np.geomspace(0.01, 10, 16)  # so that some rows neither saturate nor vanish
_DRAWS = 600
# Two samples of one distribution are this far apart in rank with a chance of 1e-10, by the
# Kolmogorov-Smirnov bound.
_RANKS_APART = math.ceil(math.sqrt(math.log(2e10) * _DRAWS))


def refusal(network: str, layer: str, cause: str) -> DemurError:
    return DemurError(
        f"{network}: {layer} {cause}; demur imports chains of dense layers with ReLU, "
        "normalisation and dropout, so wrap any other network with demur.from_sampler"
    )


def first_line(error: Exception) -> str:
    """Enough of a library's message to quote in ours."""
    return str(error).strip().partition("\n")[0][:200]


class Reading(ABC):
    """A subclass adds the steps of one library's network, and can run the original."""

    def __init__(self, name: str, input_shape: tuple[int, ...]) -> None:
        self.name = name
        self.input_shape = input_shape  # of one row
        self.shape = input_shape  # of one row, after the steps so far
        self._steps: list[tuple[Step, bool]] = []  # with whether each acts in prediction
        self._ending: Ending | None = None
        self._ending_layer = ""

    @abstractmethod
    def steady_outputs(self, rows: Floats) -> Floats:
        """The original's outputs with no dropout, and with weights at their means."""

    @abstractmethod
    def noisy_outputs(self, rows: Floats, draws: int, wake: bool) -> Floats:
        """Those of `draws` passes, one after another. `wake` switches all dropout on."""

    def refusal(self, layer: str, cause: str) -> DemurError:
        return refusal(self.name, layer, cause)

    def add(self, layer: str, step: Step, predicting: bool = True) -> None:
        self._require_open()
        if not all(np.isfinite(value).all() for value in vars(step).values() if value is not None):
            raise DemurError(f"{self.name}: {layer} holds a value that is not finite; retrain it")
        if isinstance(step, Drop) and not 0 <= step.rate < 1:
            raise self.refusal(layer, f"drops at a rate of {step.rate}")
        if isinstance(step, Linear):
            if self.shape != step.weights.shape[:-1]:
                raise self.refusal(layer, f"meets rows of the shape {self.shape}, not flat ones")
            self.shape = step.bias.shape
        if not (isinstance(step, Relu) and self._steps and isinstance(self._steps[-1][0], Relu)):
            self._steps.append((step, predicting))

    def rescale(self, layer: str, gain: Any, offset: Any) -> None:
        """Add `x * gain + offset`, whose constants broadcast against a batch of one row."""
        try:
            flat = [np.broadcast_to(each, (1, *self.shape)).ravel() for each in (gain, offset)]
        except ValueError:
            raise self.refusal(layer, "changes the shape of a row") from None
        self.add(layer, Rescale(*(each.astype(np.float64) for each in flat)))

    def flatten(self) -> None:
        self.shape = (math.prod(self.shape),)

    def end(self, layer: str, ending: Ending) -> None:
        self._require_open()
        self._ending, self._ending_layer = ending, layer

    def checked_chain(self, alone: bool) -> Chain:
        """The steps to the logits. Dropout that is off in prediction wakes if nothing varies."""
        chain = tuple(step for step, predicting in self._steps if predicting)
        wake = alone and not is_noisy(chain)
        if wake:
            chain = tuple(step for step, _ in self._steps)
        chain += self._to_logits()
        teacher = ImportedTeacher((chain,), Decoding.identity(math.prod(self.input_shape)))
        flat = _probes(chain, teacher.width)
        rows = flat.reshape(-1, *self.input_shape)
        ours = softmax(activations(teacher.central_network, flat.astype(np.float64))[-1])
        self._require_near(np.abs(self._probabilities(self.steady_outputs(rows)) - ours), "answers")
        if is_noisy(chain):
            theirs = self._probabilities(self.noisy_outputs(rows, _DRAWS, wake))
            both = np.sort(
                [theirs.reshape(-1, *ours.shape), teacher.sample_proba(flat, _DRAWS, 0)], 1
            )
            self._require_near(both[:, :-_RANKS_APART] - both[::-1, _RANKS_APART:], "samples")
        return chain

    def _require_open(self) -> None:
        if self._ending:
            raise self.refusal(self._ending_layer, f"applies {self._ending} before the output")

    def _to_logits(self) -> Chain:
        if len(self.shape) != 1 or not any(isinstance(step, Linear) for step, _ in self._steps):
            raise self.refusal("the output", "does not come from a dense layer")
        if self.shape == (1,) and self._ending in (None, "sigmoid"):
            return (Linear(np.array([[-0.5, 0.5]]), np.zeros(2)),)
        if self.shape == (1,) or self._ending == "sigmoid":
            raise DemurError(
                f"{self.name}: {self._ending_layer} applies {self._ending} to {self.shape[0]} "
                "outputs, which gives no choice of one class; end the network in a softmax over "
                "two or more outputs, or a sigmoid of one"
            )
        return ()

    def _probabilities(self, outputs: Floats) -> Floats:
        outputs = outputs.reshape(-1, self.shape[0]).astype(np.float64)
        if self._ending == "sigmoid":
            return np.hstack([1 - outputs, outputs])
        if self.shape == (1,):
            return softmax(np.hstack([0 * outputs, outputs]))
        return outputs if self._ending == "softmax" else softmax(outputs)

    def _require_near(self, differences: Floats, what: str) -> None:
        if not differences.max() <= _TOLERANCE:
            raise DemurError(
                f"{self.name}: the import's {what} differ from the original's by "
                f"{differences.max():.2g} in probability, so a layer does something that demur "
                "does not follow; use float32 and plain layers, or demur.from_sampler"
            )


def _probes(chain: Chain, width: int) -> Floats:
    """Float32 rows that are of ordinary size once the network has normalised them."""
    rows = np.random.default_rng(0).normal(size=(len(_PROBE_SIZES), width)) * _PROBE_SIZES[:, None]
    first = next(place for place, step in enumerate(chain) if isinstance(step, Linear))
    for step in reversed(chain[:first]):
        if isinstance(step, Rescale):
            rows = (rows - step.offset) / np.where(step.gain == 0, 1, step.gain)
    return rows.astype(np.float32)
