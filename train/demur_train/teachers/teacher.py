"""A teacher: a distribution over networks, which draws members without TensorFlow."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import takewhile
from typing import ClassVar, TypeVar

import numpy as np
from scipy.special import entr
from threadpoolctl import ThreadpoolController

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import INPUTS, LOGITS, Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import downstream_of, forward
from demur_runtime.graph.operations import Conv
from demur_runtime.stored import stored
from demur_train.networks.architecture import (
    Shape,
    macs_of,
    shapes_of,
    values_of,
    without_quantization,
)
from demur_train.networks.folding import fold
from demur_train.networks.parameters import Nodes
from demur_train.tasks import Task
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.stacking import common_widths, padded, stacked

_ROWS_IN_A_BLOCK = 4096  # each NumPy call is then long enough for threads to share the GIL
_VALUES_IN_A_BLOCK = 1 << 21  # and a large network's activations take little memory
_SHARED_VALUES = 1 << 23  # that are held at once for all members
_MACS_WORTH_A_THREAD = 6e6  # in a member's pass over a block; with fewer, threads queue for the GIL

Result = TypeVar("Result")
Precision = type[np.float32 | np.float64]
# From members' indexes to each index, some rows, and that member's float64 predictions for them.
Sampler = Callable[[Iterable[int]], Iterator[tuple[int, slice, Floats]]]


@stored("teacher", "graphs", "input_shape", "task", "kept")
@dataclass(frozen=True, eq=False)
class Teacher:
    """One graph with a posterior, or an ensemble of several, which members take in turn.

    It works on encoded inputs. Member `i` of a seed is the same however many are drawn.
    """

    graphs: tuple[StochasticGraph, ...]
    input_shape: Shape
    task: Task
    # A model's classifier is the central network as it is, and is not distilled.
    kept: bool = field(default=False, kw_only=True)

    # Of the members. It is not the number of cores, so that sums are the same everywhere.
    _shares: ClassVar[int] = 4

    def __post_init__(self) -> None:
        if {shapes.get(LOGITS) for shapes in self._shapes} != {(self.task.outputs,)}:
            raise ValueError("the teacher's graphs do not end in the logits of its task")

    @cached_property
    def central_network(self) -> Nodes:
        """The one network that stands best for all members: the first graph, with no noise."""
        return self._finished(self.graphs[0].nodes)

    @cached_property
    def macs(self) -> int:
        """The multiply-adds of one member for one row."""
        return macs_of(self.central_network, self.input_shape)

    @property
    def size(self) -> int | None:
        """How many members there are, if they are few enough to use them all."""
        exact = len(self.graphs) > 1 and not any(graph.posterior for graph in self.graphs)
        return len(self.graphs) if exact else None

    def after(self, name: str) -> "Teacher":
        """The same members, on a value that all the noise follows in place of the inputs."""
        (graph,) = self.graphs
        later = tuple(
            replace(node, sources=tuple(INPUTS if each == name else each for each in node.sources))
            for node in without_quantization(downstream_of(graph.nodes, name))
        )
        return Teacher((replace(graph, nodes=later),), self._shapes[0][name], self.task)

    def past_convolutions(self, inputs: Floats) -> tuple["Teacher", Floats]:
        """The same members and their inputs, with convolutions that they share run beforehand."""
        (name, *others), shared = self.shared_values[0], self.graphs[0].shared
        if others or self.graphs[1:] or not any(isinstance(node, Conv) for node in shared):
            return self, inputs
        return self.after(name), values_of(shared, inputs, name)[0]

    def member(self, index: int, seed: int) -> Nodes:
        """One member as a plain network."""
        place, varying = self._draw(index, seed)
        return self._finished((*self.graphs[place].shared, *varying))

    def members(self, n: int, seed: int) -> Nodes:
        """The operations of `n` members, whose logits have a leading members' axis."""
        _check_draw(n, seed)
        return stacked([self.member(index, seed) for index in range(n)], self.input_shape)

    def sample_proba(self, inputs: Floats, n: int, seed: int) -> Floats:
        """Float32 predictions of members × rows × outputs."""
        _check_draw(n, seed)
        samples = np.empty((n, len(inputs), self.task.outputs), np.float32)

        def fill(chunk: slice, drawn: Iterator[tuple[int, slice, Floats]]) -> None:
            for index, rows, prediction in drawn:
                samples[index, chunk][rows] = prediction

        # In float64, the rounded result does not depend on how BLAS tiles the batch.
        list(self._in_shares(fill, inputs, n, seed, np.float64))
        return samples

    def moments(self, inputs: Floats, n: int, seed: int) -> tuple[Floats, Floats]:
        """Mean and standard deviation of the predictions over `n` members, each rows × outputs.

        A teacher with a `size` uses each of its members once, whatever `n` is.
        """
        mean, square = self._means(np.square, inputs, n, seed)
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        return mean.astype(np.float32, order="C"), spread.astype(np.float32, order="C")

    def entropy_parts(self, inputs: Floats, n: int, seed: int) -> tuple[Floats, Floats]:
        """Each row's aleatoric and epistemic entropy in nats, over the members of `moments`.

        The first is the members' mean entropy. The second, the mutual information, is what the
        entropy of their mean adds to it.
        """
        mean, terms = self._means(entr, inputs, n, seed)
        aleatoric = terms.sum(axis=1)
        epistemic = np.maximum(entr(mean).sum(axis=1) - aleatoric, 0)
        return aleatoric.astype(np.float32), epistemic.astype(np.float32)

    def _means(
        self, function: Callable[[Floats], Floats], inputs: Floats, n: int, seed: int
    ) -> Floats:
        """The members' mean of the predictions, and of a function of them: 2 × rows × outputs."""
        _check_draw(n, seed)
        n = self.size or n

        def add_up(chunk: slice, drawn: Iterator[tuple[int, slice, Floats]]) -> Floats:
            sums = np.zeros((2, self.task.outputs, len(inputs[chunk]))).transpose(0, 2, 1)
            for _, rows, prediction in drawn:
                sums[0, rows] += prediction
                sums[1, rows] += function(prediction)
            return sums

        chunks = self._in_shares(add_up, inputs, n, seed, np.float32)
        return np.concatenate([np.sum(shares, axis=0) / n for shares in chunks], axis=1)

    def _in_shares(
        self,
        work: Callable[[slice, Iterator[tuple[int, slice, Floats]]], Result],
        inputs: Floats,
        n: int,
        seed: int,
        precision: Precision,
    ) -> Iterator[list[Result]]:
        """For each chunk of the rows, `work` on each share of `n` members."""
        if inputs.shape[1:] != self.input_shape:
            raise DemurError(
                f"the teacher takes rows of the shape {self.input_shape}, not an array of shape "
                f"{inputs.shape}; encode the rows with the encoding that it was trained on"
            )
        shares = [range(first, n, self._shares) for first in range(min(n, self._shares))]
        for chunk in _slices(len(inputs), self._chunk_rows):
            # BLAS's own threads slow products this small down, by far on a busy machine.
            with _thread_pools().limit(limits=1, user_api="blas"):
                sampler = self._sampler(inputs[chunk], seed, precision)
                rows = min(len(inputs[chunk]), self._block_rows)
                threaded = rows * self.macs >= _MACS_WORTH_A_THREAD
                results = _each(lambda share: work(chunk, sampler(share)), shares, threaded)  # noqa: B023
            yield results

    def _sampler(self, inputs: Floats, seed: int, precision: Precision) -> Sampler:
        """What comes before the first stochastic operation is computed here, once for all."""
        blocks = _slices(len(inputs), self._block_rows)
        shared: list[list[dict[str, Floats]]] = [[] for _ in self.graphs]
        for graph, needed, known in zip(self.graphs, self.shared_values, shared, strict=True):
            for rows in blocks:
                values = forward(graph.shared, {INPUTS: inputs[rows].astype(precision, copy=False)})
                known.append({name: values[name] for name in needed})

        def sample(indexes: Iterable[int]) -> Iterator[tuple[int, slice, Floats]]:
            for index in indexes:
                place, varying = self._draw(index, seed)
                for rows, known in zip(blocks, shared[place], strict=True):
                    logits = forward(varying, known)[LOGITS]
                    # NumPy reduces over a few outputs much faster in column order.
                    yield index, rows, self.task.predict(logits.astype(np.float64, order="F"))

        return sample

    def _draw(self, index: int, seed: int) -> tuple[int, Nodes]:
        """Which graph a member comes from, and its varying operations."""
        place = (seed + index) % len(self.graphs)
        return place, self.graphs[place].draw(np.random.default_rng([seed, index]))

    def _finished(self, nodes: Nodes) -> Nodes:
        return padded(fold(nodes), self._widths) if self._widths else fold(nodes)

    @cached_property
    def _widths(self) -> list[int] | None:
        return common_widths([fold(graph.nodes) for graph in self.graphs])

    @cached_property
    def _shapes(self) -> list[dict[str, Shape]]:
        return [shapes_of(graph.nodes, self.input_shape) for graph in self.graphs]

    @cached_property
    def shared_values(self) -> list[set[str]]:
        """For each graph, the shared values that a member needs."""
        return [
            {LOGITS, *(source for node in graph.varying for source in node.sources)}
            - {node.name for node in graph.varying}
            for graph in self.graphs
        ]

    @cached_property
    def _block_rows(self) -> int:
        values = max(sum(map(math.prod, shapes.values())) for shapes in self._shapes)
        return min(max(_VALUES_IN_A_BLOCK // values, 1), _ROWS_IN_A_BLOCK)

    @cached_property
    def _chunk_rows(self) -> int:
        pairs = zip(self._shapes, self.shared_values, strict=True)
        values = sum(math.prod(shapes[name]) for shapes, needed in pairs for name in needed)
        return max(_SHARED_VALUES // values // self._block_rows, 1) * self._block_rows


def members_graph(teacher: Teacher, encoding: Encoding, n: int, seed: int) -> Graph:
    """Monte Carlo sampling as one graph, with `n` members drawn beforehand, or all if fewer."""
    members = teacher.members(min(n, teacher.size or n), seed)
    nodes = (*members, *teacher.task.member_outputs())
    return Graph(encoding, nodes, quantity=teacher.task.quantity)


def _each(
    work: Callable[[Iterable[int]], Result], shares: list[range], threaded: bool
) -> list[Result]:
    if len(shares) == 1 or not threaded:
        return list(map(work, shares))
    wanted = True
    with ThreadPoolExecutor(min(len(shares), os.cpu_count() or 1)) as threads:
        try:
            return list(threads.map(work, (takewhile(lambda _: wanted, each) for each in shares)))
        finally:
            wanted = False  # an interruption need not wait for the remaining members


def _slices(rows: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def _check_draw(n: int, seed: int) -> None:
    if n < 1 or seed < 0:
        raise DemurError(
            f"cannot draw {n} members with seed {seed}; ask for 1 or more, with a seed of 0 or more"
        )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
