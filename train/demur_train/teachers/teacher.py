"""Teachers: distributions over networks, which draw members without TensorFlow."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from typing import TypeVar

import numpy as np
from scipy.special import entr
from threadpoolctl import ThreadpoolController

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import DOUBT, LOGITS, PROBABILITY, UNCERTAINTY, Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Dense, Largest, Mean, Softmax, Spread, softmax
from demur_runtime.stored import stored
from demur_train.network import Network, activations, flatten, with_parameters

_ROWS_IN_A_BLOCK = 1024  # a block's activations stay in the cache
_MACS_WORTH_A_THREAD = 6e6  # in one member's pass

Result = TypeVar("Result")


class Teacher(ABC):
    """Works on encoded inputs. Member `i` of a seed is the same however many are drawn."""

    _shares = 4  # of the members; not the number of cores, so that sums are the same everywhere

    @property
    @abstractmethod
    def central_network(self) -> Network:
        """The one network that stands best for all members."""

    @abstractmethod
    def member_parameters(self, index: int, seed: int) -> Floats:
        """One member, as the flat parameters of a network shaped like the central one."""

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.central_network[0].weights)

    @property
    def classes(self) -> int:
        return len(self.central_network[-1].bias)

    @property
    def size(self) -> int | None:
        """How many members there are, if they are few enough to use them all."""
        return None

    def members(self, n: int, seed: int) -> tuple[Dense, ...]:
        """The layers of `n` members, with a leading members axis."""
        _check_draw(n, seed)
        parameters = np.stack([self.member_parameters(index, seed) for index in range(n)])
        return with_parameters(self.central_network, parameters)

    def sample_proba(self, inputs: Floats, n: int, seed: int) -> Floats:
        """Float32 probabilities of members × rows × classes."""
        _check_draw(n, seed)
        samples = np.empty((n, len(inputs), self.classes), np.float32)

        def fill(indexes: Iterable[int]) -> None:
            # In float64, the rounded result does not depend on how BLAS tiles the batch.
            for index, rows, probability in self._sample_blocks(inputs, indexes, seed, np.float64):
                samples[index, rows] = probability

        self._in_shares(fill, inputs, n)
        return samples

    def moments(self, inputs: Floats, n: int, seed: int) -> tuple[Floats, Floats]:
        """Mean and standard deviation over `n` members, each rows × classes.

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
        """The members' mean of the probabilities, and of a function of them: 2 × rows × classes."""
        _check_draw(n, seed)
        n = self.size or n

        def add_up(indexes: Iterable[int]) -> Floats:
            sums = np.zeros((2, self.classes, len(inputs))).transpose(0, 2, 1)
            for _, rows, probability in self._sample_blocks(inputs, indexes, seed, np.float32):
                sums[0, rows] += probability
                sums[1, rows] += function(probability)
            return sums

        return np.asarray(sum(self._in_shares(add_up, inputs, n)) / n)

    def _in_shares(
        self, work: Callable[[Iterable[int]], Result], inputs: Floats, n: int
    ) -> list[Result]:
        """`work` on each share of `n` members, side by side where that pays."""
        if inputs.ndim != 2 or inputs.shape[1] != self.width:
            raise DemurError(
                f"the teacher takes rows of {self.width} inputs, not an array of shape "
                f"{inputs.shape}; encode the rows with the encoding that it was trained on"
            )
        shares = [range(first, n, self._shares) for first in range(min(n, self._shares))]
        macs = len(inputs) * sum(layer.macs for layer in self.central_network)
        # BLAS's own threads slow products this small down, by far on a busy machine.
        with _thread_pools().limit(limits=1, user_api="blas"):
            if len(shares) == 1 or macs < _MACS_WORTH_A_THREAD:
                return list(map(work, shares))
            wanted = True
            with ThreadPoolExecutor(min(len(shares), os.cpu_count() or 1)) as threads:
                stoppable = (takewhile(lambda _: wanted, share) for share in shares)
                try:
                    return list(threads.map(work, stoppable))
                finally:
                    wanted = False  # an interruption need not wait for the remaining members

    def _sample_blocks(
        self,
        inputs: Floats,
        indexes: Iterable[int],
        seed: int,
        precision: type[np.float32 | np.float64],
    ) -> Iterator[tuple[int, slice, Floats]]:
        """A member's index, some rows, and that member's float64 probabilities for them."""
        for index in indexes:
            member = with_parameters(self.central_network, self.member_parameters(index, seed))
            for start in range(0, len(inputs), _ROWS_IN_A_BLOCK):
                rows = slice(start, start + _ROWS_IN_A_BLOCK)
                logits = activations(member, inputs[rows].astype(precision, copy=False))[-1]
                # NumPy reduces over a few classes much faster in column order.
                yield index, rows, softmax(logits.astype(np.float64, order="F"))


@stored("variational_teacher", "means", "scales")
@dataclass(frozen=True, eq=False)
class VariationalTeacher(Teacher):
    """An independent normal distribution for each weight and bias."""

    means: Network
    scales: Network  # standard deviations, laid out like the means; 0 fixes a parameter

    def __post_init__(self) -> None:
        if _shapes(self.means) != _shapes(self.scales):
            raise ValueError("the teacher's means and scales differ in shape")

    @property
    def central_network(self) -> Network:
        return self.means

    def member_parameters(self, index: int, seed: int) -> Floats:
        means, scales = self._flat
        noise = np.random.default_rng([seed, index]).standard_normal(len(means), np.float32)
        return means + scales * noise

    @cached_property
    def _flat(self) -> tuple[Floats, Floats]:
        return flatten(self.means), flatten(self.scales)


@stored("dropout_teacher", "network", "rates")
@dataclass(frozen=True, eq=False)
class DropoutTeacher(Teacher):
    """A member loses some inputs of each layer, and scales the rest up to make up for them."""

    network: Network
    rates: tuple[float, ...]  # for each layer, the chance that one of its inputs is dropped

    def __post_init__(self) -> None:
        if len(self.rates) != len(self.network) or not all(0 <= rate < 1 for rate in self.rates):
            raise ValueError("the teacher needs a drop rate from 0 to below 1 for each layer")

    @property
    def central_network(self) -> Network:
        return self.network

    def member_parameters(self, index: int, seed: int) -> Floats:
        random = np.random.default_rng([seed, index])
        parts = []
        for layer, rate in zip(self.network, self.rates, strict=True):
            factors = (random.random((len(layer.weights), 1)) >= rate) / (1 - rate)
            parts += [(layer.weights * factors.astype(np.float32)).ravel(), layer.bias]
        return np.concatenate(parts)


@stored("ensemble_teacher", "networks")
@dataclass(frozen=True, eq=False)
class EnsembleTeacher(Teacher):
    """Networks of one shape. A draw takes them in turn, from a place that the seed sets."""

    networks: tuple[Network, ...]

    def __post_init__(self) -> None:
        if len(self.networks) < 2 or len(set(map(_shapes, self.networks))) > 1:
            raise ValueError("an ensemble needs two networks or more, all of one shape")

    @property
    def central_network(self) -> Network:
        return self.networks[0]

    @property
    def size(self) -> int:
        return len(self.networks)

    def member_parameters(self, index: int, seed: int) -> Floats:
        return flatten(self.networks[(seed + index) % self.size])


def members_graph(teacher: Teacher, encoding: Encoding, n: int, seed: int) -> Graph:
    """Monte Carlo sampling as one graph, with `n` members drawn beforehand, or all if fewer."""
    n = min(n, teacher.size or n)
    decision = (
        Softmax("member_probability", (LOGITS,)),
        Mean(PROBABILITY, ("member_probability",)),
        Spread(UNCERTAINTY, ("member_probability",)),
        Largest(DOUBT, (UNCERTAINTY,)),
    )
    return Graph(encoding, (*teacher.members(n, seed), *decision))


def _shapes(network: Network) -> tuple[tuple[tuple[int, ...], bool], ...]:
    return tuple((layer.weights.shape, layer.relu) for layer in network)


def _check_draw(n: int, seed: int) -> None:
    if n < 1 or seed < 0:
        raise DemurError(
            f"cannot draw {n} members with seed {seed}; ask for 1 or more, with a seed of 0 or more"
        )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
