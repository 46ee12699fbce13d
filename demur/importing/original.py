"""A network in its own runtime, and the check that its graph was read right."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np

from demur.importing.builder import Builder
from demur.importing.limits import UnsupportedError, as_damage, first_line, refusal
from demur.importing.values import Value
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import LOGITS
from demur_runtime.graph.operations import Affine, Layer, softmax
from demur_train.networks.architecture import Shape, shapes_of, values_of
from demur_train.tasks.classification import Classification
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.teacher import Teacher

_TOLERANCE = 1e-3  # in probability; the original rounds to float32 in other places
# Integer runtimes differ by a step here and there, which later layers pass on. This is the most
# that the median row may differ by, where a wrong reading would be off on nearly all.
_INTEGER_TOLERANCE = 0.03
_PROBE_SIZES = np.geomspace(0.01, 10, 16)  # so that some rows neither saturate nor vanish
_DRAWS = 600
_MACS_FOR_DRAWS = 2e10  # a few seconds
# Two samples of one distribution are this far apart in rank with a chance of 1e-10, by the
# Kolmogorov-Smirnov bound.
_RANKS_APART = math.ceil(math.sqrt(math.log(2e10) * _DRAWS))


class Original(ABC):
    """A subclass adds one library's layers to `builder`, calls `finish`, and can run the model."""

    is_regressor = False  # whether its library says so; otherwise the labels tell
    rounds = False  # whether its runtime computes in integers

    def __init__(self, name: str, row_shape: Shape) -> None:
        self.name, self.row_shape = name, row_shape
        self.builder = Builder(name, row_shape)

    @abstractmethod
    def steady_outputs(self, rows: Floats) -> Floats | None:
        """Its outputs with no dropout, or None if it has noise that cannot be switched off."""

    def noisy_outputs(self, rows: Floats, draws: int, all_dropout: bool) -> Floats:
        """Those of `draws` passes, one after another. `all_dropout` switches all of it on."""
        raise NotImplementedError

    @contextmanager
    def reading(self, layer: str) -> Iterator[None]:
        try:
            yield
        except DemurError:
            raise
        except UnsupportedError as error:
            raise refusal(self.name, layer, error) from None
        except (ArithmeticError, LookupError, ValueError) as error:
            raise refusal(self.name, layer, f"is malformed ({first_line(error)})") from error

    def finish(self, output: Value) -> None:
        with self.reading("the output"):
            self._graph, self.input_shape, self.ending = self.builder.built(output)
            self.gives_a_number = output.places.size == 1 and not self.ending
            self.outputs = shapes_of(self._graph.nodes, self.input_shape)[LOGITS][0]

    def checked_graph(self, alone: bool) -> StochasticGraph:
        """The graph to the logits. Dropout that is off in prediction is used if nothing varies."""
        graph, training_only = self._graph, self.builder.training_only
        predicting = tuple(each for each in graph.posterior if each not in training_only)
        all_dropout = alone and not predicting
        graph = graph if all_dropout else replace(graph, posterior=predicting)
        probes = self._probes()
        self.require_same_answers(probes)
        if graph.posterior:
            teacher = Teacher((graph,), self.input_shape, Classification(self.outputs))
            probes = probes[:: -math.ceil(len(probes) * _DRAWS * teacher.macs / _MACS_FOR_DRAWS)]
            ours = teacher.sample_proba(probes.reshape(-1, *self.input_shape), _DRAWS, 0)
            with self._running():
                rows = probes.reshape(-1, *self.row_shape)
                theirs = self.noisy_outputs(rows, _DRAWS, all_dropout)
            both = np.sort([self._probabilities(theirs, ours.size).reshape(ours.shape), ours], 1)
            apart = both[:, :-_RANKS_APART] - both[::-1, _RANKS_APART:]
            self._require_near(apart.max(), _TOLERANCE, "samples")
        return graph

    def require_same_answers(self, features: Floats) -> None:
        with self._running():
            theirs = self.steady_outputs(features.reshape(-1, *self.row_shape))
        if theirs is not None:
            inputs = features.reshape(-1, *self.input_shape)
            ours = softmax(logits := values_of(self._graph.nodes, inputs, LOGITS)[0])
            apart = np.abs(self._probabilities(theirs, ours.size) - ours).max(axis=1)
            if self.gives_a_number:  # which a softmax would flatten
                size = max(float(np.abs(theirs).max()), 1)
                relative = np.abs(theirs.ravel() - logits[:, 1]) / size
                apart = relative if self.rounds else np.maximum(apart, relative)
            if self.rounds:
                self._require_near(np.median(apart), _INTEGER_TOLERANCE, "answers")
            else:
                self._require_near(apart.max(), _TOLERANCE, "answers")

    def _running(self) -> AbstractContextManager[None]:
        return as_damage(f"{self.name} fails in its own runtime", "save or convert it again")

    def _probabilities(self, outputs: Floats, size: int) -> Floats:
        if outputs.size not in (size, size // 2 if self.outputs == 2 else size):  # one for two
            self._require_near(1, _TOLERANCE, "answers")
        outputs = outputs.reshape(size // self.outputs, -1).astype(np.float64)
        if outputs.shape[1] == 1:
            first = 1 - outputs if self.ending else 0 * outputs
            outputs = np.hstack([first, outputs])
        return outputs if self.ending in ("softmax", "sigmoid") else softmax(outputs)

    def _require_near(self, difference: float, tolerance: float, what: str) -> None:
        if not difference <= tolerance:
            raise DemurError(
                f"{self.name}: the import's {what} differ from the original's by "
                f"{difference:.2g} in probability, so a layer does something that demur "
                "does not follow; use float32 and plain layers, or demur.from_sampler"
            )

    def _probes(self) -> Floats:
        """Float32 features that are of ordinary size once the network has normalised them."""
        size = math.prod(self.row_shape)
        rows = (
            np.random.default_rng(0).normal(size=(len(_PROBE_SIZES), size)) * _PROBE_SIZES[:, None]
        )
        nodes = self._graph.nodes
        if codes := nodes[0].quantization:
            return codes.values(codes.saturate(np.round(10 * rows))).astype(np.float32)
        first = next(place for place, node in enumerate(nodes) if isinstance(node, Layer))
        for node in reversed(nodes[:first]):
            if isinstance(node, Affine):
                gain, offset = (np.resize(each, size) for each in (node.gain, node.offset))
                rows = (rows - offset) / np.where(gain == 0, 1, gain)
        return rows.astype(np.float32)
