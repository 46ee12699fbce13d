"""A network as it is read layer by layer, and the check that it was read right."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.forward import forward
from demur_runtime.graph.operations import Affine, Dense, softmax
from demur_train.tasks.classification import Classification
from demur_train.teachers.posterior import Factor, StochasticGraph
from demur_train.teachers.sequential import Sequential
from demur_train.teachers.teacher import Teacher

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
    """A subclass adds the layers of one library's network, and can run the original."""

    def __init__(self, name: str, input_shape: tuple[int, ...]) -> None:
        self.name = name
        self.input_shape = input_shape  # of one row
        self.shape = input_shape  # of one row, after the layers so far
        self._network, self._has_dense = Sequential(math.prod(input_shape)), False
        self._training_only: list[Factor] = []
        self._ending: Ending | None = None
        self._ending_layer = ""

    @abstractmethod
    def steady_outputs(self, rows: Floats) -> Floats:
        """The original's outputs with no dropout, and with weights at their means."""

    @abstractmethod
    def noisy_outputs(self, rows: Floats, draws: int, all_dropout: bool) -> Floats:
        """Those of `draws` passes, one after another. `all_dropout` switches all of it on."""

    def refusal(self, layer: str, cause: str) -> DemurError:
        return refusal(self.name, layer, cause)

    def dense(
        self, layer: str, weights: Floats, bias: Floats, scales: Floats | None = None
    ) -> None:
        """Add `x @ weights + bias`. With `scales` it is variational, as `Gaussian` describes."""
        self._require_usable(layer, weights, bias, 0 if scales is None else scales)
        if self.shape != weights.shape[:-1]:
            raise self.refusal(layer, f"meets rows of the shape {self.shape}, not flat ones")
        self._network.dense(weights, bias, scales)
        self.shape, self._has_dense = bias.shape, True

    def relu(self, layer: str) -> None:
        self._require_usable(layer)
        self._network.relu()

    def dropout(self, layer: str, rate: float, predicting: bool) -> None:
        """`predicting` says whether it acts in prediction too."""
        self._require_usable(layer, rate)
        if not 0 <= rate < 1:
            raise self.refusal(layer, f"drops at a rate of {rate}")
        self._network.dropout(rate)
        if rate and not predicting:
            self._training_only.append(self._network.posterior[-1])

    def rescale(self, layer: str, gain: Any, offset: Any) -> None:
        """Add `x * gain + offset`, whose constants broadcast against a batch of one row."""
        try:
            flat = [np.broadcast_to(each, (1, *self.shape)).ravel() for each in (gain, offset)]
        except ValueError:
            raise self.refusal(layer, "changes the shape of a row") from None
        self._require_usable(layer, *flat)
        self._network.affine(*(each.astype(np.float64) for each in flat))

    def flatten(self) -> None:
        self.shape = (math.prod(self.shape),)

    def end(self, layer: str, ending: Ending) -> None:
        self._require_usable(layer)
        self._ending, self._ending_layer = ending, layer

    def checked_graph(self, alone: bool) -> StochasticGraph:
        """The graph to the logits. Dropout that is off in prediction is used if nothing varies."""
        self._end_in_logits()
        graph = self._network.graph()
        predicting = tuple(each for each in graph.posterior if each not in self._training_only)
        all_dropout = alone and not predicting
        graph = graph if all_dropout else replace(graph, posterior=predicting)
        width = math.prod(self.input_shape)
        teacher = Teacher((graph.folded(),), (width,), Classification(self._network.width))
        flat = _probes(graph, width)
        rows = flat.reshape(-1, *self.input_shape)
        ours = softmax(forward(teacher.central_network, {INPUTS: flat.astype(np.float64)})[LOGITS])
        self._require_near(np.abs(self._probabilities(self.steady_outputs(rows)) - ours), "answers")
        if graph.posterior:
            theirs = self._probabilities(self.noisy_outputs(rows, _DRAWS, all_dropout))
            both = np.sort(
                [theirs.reshape(-1, *ours.shape), teacher.sample_proba(flat, _DRAWS, 0)], 1
            )
            self._require_near(both[:, :-_RANKS_APART] - both[::-1, _RANKS_APART:], "samples")
        return graph

    def _require_usable(self, layer: str, *numbers: Any) -> None:
        if self._ending:
            raise self.refusal(self._ending_layer, f"applies {self._ending} before the output")
        if not all(np.isfinite(each).all() for each in numbers):
            raise DemurError(f"{self.name}: {layer} holds a value that is not finite; retrain it")

    def _end_in_logits(self) -> None:
        if len(self.shape) != 1 or not self._has_dense:
            raise self.refusal("the output", "does not come from a dense layer")
        if self.shape == (1,) and self._ending in (None, "sigmoid"):
            self._network.dense(np.array([[-0.5, 0.5]]), np.zeros(2))
        elif self.shape == (1,) or self._ending == "sigmoid":
            raise DemurError(
                f"{self.name}: {self._ending_layer} applies {self._ending} to {self.shape[0]} "
                "outputs, which gives no choice of one class; end the network in a softmax over "
                "two or more outputs, or a sigmoid of one"
            )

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


def _probes(graph: StochasticGraph, width: int) -> Floats:
    """Float32 rows that are of ordinary size once the network has normalised them."""
    rows = np.random.default_rng(0).normal(size=(len(_PROBE_SIZES), width)) * _PROBE_SIZES[:, None]
    first = next(place for place, node in enumerate(graph.nodes) if isinstance(node, Dense))
    for node in reversed(graph.nodes[:first]):
        if isinstance(node, Affine):
            rows = (rows - node.offset) / np.where(node.gain == 0, 1, node.gain)
    return rows.astype(np.float32)
