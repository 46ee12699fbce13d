"""Teachers made of users' own networks, as chains of steps that fold into dense layers.

Noise is drawn where the user's network draws it, and folded afterwards. So dropout on raw
inputs stays exact though demur centres them, and so does a normalisation after a noisy layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Dense
from demur_runtime.stored import stored
from demur_train.network import Network, flatten
from demur_train.teachers.teacher import EnsembleTeacher, Teacher


@stored("linear", "weights", "bias", "scales")
@dataclass(frozen=True, eq=False)
class Linear:
    """`x @ weights + bias`, with normal noise on both if it has scales."""

    weights: Floats  # inputs × outputs
    bias: Floats
    # For the flattened weights and then the bias: standard deviations, or a covariance's root.
    scales: Floats | None = None


@stored("rescale", "gain", "offset")
@dataclass(frozen=True, eq=False)
class Rescale:
    """`x * gain + offset`, value by value."""

    gain: Floats
    offset: Floats


@stored("drop", "rate")
@dataclass(frozen=True, eq=False)
class Drop:
    """Each value is dropped at `rate`, and the rest grow to make up for it."""

    rate: float


@stored("relu")
@dataclass(frozen=True, eq=False)
class Relu:
    pass


Step = Linear | Rescale | Drop | Relu
Chain = tuple[Step, ...]  # ends in logits


@stored("decoding", "columns", "gain", "offset")
@dataclass(frozen=True, eq=False)
class Decoding:
    """How a network's own inputs follow from encoded ones: `offset` plus each one's share."""

    columns: Integers  # for each encoded input, the network's input that it adds to
    gain: Floats  # for each encoded input
    offset: Floats  # for each of the network's inputs

    @classmethod
    def identity(cls, width: int) -> "Decoding":
        return cls(np.arange(width), np.ones(width), np.zeros(width))


@stored("imported_teacher", "chains", "decoding")
@dataclass(frozen=True, eq=False)
class ImportedTeacher(Teacher):
    """Members come from the chains in turn, each with noise of its own."""

    chains: tuple[Chain, ...]
    decoding: Decoding

    @cached_property
    def central_network(self) -> Network:
        return self.means[0]

    @cached_property
    def means(self) -> tuple[Network, ...]:
        """Each chain without its noise."""
        return tuple(self._network(chain, None) for chain in self.chains)

    def member_parameters(self, index: int, seed: int) -> Floats:
        chain = self.chains[(seed + index) % len(self.chains)]
        return flatten(self._network(chain, np.random.default_rng([seed, index])))

    @cached_property
    def _widths(self) -> list[int]:
        """The layer widths into which each chain fits."""
        shapes = [
            [len(bias) for _, bias in _folded(chain, self.decoding, None)] for chain in self.chains
        ]
        depth = max(map(len, shapes))
        grown = [
            # A chain with no hidden layer passes each logit on as a positive and a negative part.
            [*shape[:-1], *(shape[-2:-1] or [2 * shape[-1]]) * (depth - len(shape)), shape[-1]]
            for shape in shapes
        ]
        return [len(self.decoding.columns), *map(max, zip(*grown, strict=True))]

    def _network(self, chain: Chain, random: np.random.Generator | None) -> Network:
        layers = _deepened(_folded(chain, self.decoding, random), len(self._widths) - 1)
        names = [INPUTS, *(f"hidden{number}" for number in range(1, len(layers))), LOGITS]
        network = []
        for place, (weights, bias) in enumerate(layers):
            inputs, outputs = self._widths[place : place + 2]
            padded = np.zeros((inputs + 1, outputs), np.float32)
            padded[: len(weights), : len(bias)], padded[-1, : len(bias)] = weights, bias
            name = names[place + 1]
            network.append(Dense(name, (names[place],), padded[:-1], padded[-1], name != LOGITS))
        return tuple(network)


def imported_teacher(chains: Sequence[Chain], decoding: Decoding) -> Teacher:
    """The teacher of one noisy chain, or of several of any shapes."""
    # The largest goes first, since a model's classifier starts from it.
    teacher = ImportedTeacher(tuple(sorted(chains, key=_size, reverse=True)), decoding)
    return teacher if any(map(is_noisy, chains)) else EnsembleTeacher(teacher.means)


def is_noisy(chain: Chain) -> bool:
    return any(
        (isinstance(step, Drop) and step.rate > 0)
        or (isinstance(step, Linear) and step.scales is not None and step.scales.any())
        for step in chain
    )


def balanced(chain: Chain, decoding: Decoding, inputs: Floats) -> Chain:
    """The same function, with activations near 1 on `inputs`, as distilling expects them.

    A network that was trained on raw readings may have them in the thousands.
    """
    sizes, values = [], inputs
    for weights, bias in _folded(chain, decoding, None)[:-1]:
        values = np.maximum(values @ weights + bias, 0)
        size = np.sqrt(np.mean(values**2)) or 1.0
        sizes.append(np.full(len(bias), 2 ** np.ceil(np.log2(size))))
    steps: list[Step] = []
    for step in chain:
        if isinstance(step, Relu):
            size = sizes.pop(0)
            steps += [Rescale(1 / size, 0 * size), step, Rescale(size, 0 * size)]
        else:
            steps.append(step)
    return tuple(steps)


def _size(chain: Chain) -> int:
    return sum(step.weights.size for step in chain if isinstance(step, Linear))


def _folded(
    chain: Chain, decoding: Decoding, random: np.random.Generator | None
) -> list[tuple[Floats, Floats]]:
    """Float64 weights and biases, with a ReLU between each two. No `random` gives the means."""
    layers = []
    # The map from the last ReLU to here. `weights` is a diagonal until a `Linear` comes.
    weights: Floats = np.ones(len(decoding.offset))
    bias: Floats = np.zeros(len(decoding.offset))
    for step in (*chain, Relu()):
        match _drawn(step, len(bias), random):
            case Linear(matrix, offset):
                weights = weights[:, None] * matrix if weights.ndim == 1 else weights @ matrix
                bias = bias @ matrix + offset
            case Rescale(gain, offset):
                weights, bias = weights * gain, bias * gain + offset
            case Relu():
                layers.append((np.diag(weights) if weights.ndim == 1 else weights, bias))
                weights, bias = np.ones(len(bias)), np.zeros(len(bias))
    weights, bias = layers[0]
    layers[0] = decoding.gain[:, None] * weights[decoding.columns], bias + decoding.offset @ weights
    return layers


def _drawn(step: Step, width: int, random: np.random.Generator | None) -> Step:
    if random is None:
        return step
    if isinstance(step, Drop):
        return Rescale((random.random(width) >= step.rate) / (1 - step.rate), np.zeros(width))
    if isinstance(step, Linear) and step.scales is not None:
        noise = random.standard_normal(len(step.scales))
        noise = step.scales * noise if step.scales.ndim == 1 else step.scales @ noise
        weights, bias = np.split(noise, [step.weights.size])
        return Linear(step.weights + weights.reshape(step.weights.shape), step.bias + bias)
    return step


def _deepened(layers: list[tuple[Floats, Floats]], depth: int) -> list[tuple[Floats, Floats]]:
    """The same function in `depth` layers: what has passed one ReLU passes any more unchanged."""
    *hidden, (weights, bias) = layers
    if not hidden and depth > 1:
        signs = np.hstack([np.eye(len(bias)), -np.eye(len(bias))])
        hidden, weights, bias = [(weights @ signs, bias @ signs)], signs.T, 0 * bias
    while len(hidden) < depth - 1:
        hidden.append((np.eye(len(weights)), np.zeros(len(weights))))
    return [*hidden, (weights, bias)]
