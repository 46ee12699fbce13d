"""A graph with a posterior over some of its weights: normal noise on layers, and dropout."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.operations import Affine, Layer, Operation
from demur_runtime.stored import stored
from demur_train.networks.architecture import Shape, shapes_of, without_quantization
from demur_train.networks.folding import fold
from demur_train.networks.parameters import Nodes


@stored("gaussian", "node", "scales")
@dataclass(frozen=True, eq=False)
class Gaussian:
    """Normal noise around a layer's flattened weights, followed by its bias."""

    node: str
    # Standard deviations (mean-field), or a matrix R with the covariance R @ R.T, of any rank.
    scales: Floats

    def fits(self, node: Operation) -> bool:
        return isinstance(node, Layer) and len(self.scales) == node.weights.size + node.bias.size

    def draw(self, node: Operation, random: np.random.Generator) -> Operation:
        assert isinstance(node, Layer)
        normal = random.standard_normal(self.scales.shape[-1:], np.float32)
        noise = self.scales * normal if self.scales.ndim == 1 else self.scales @ normal
        weights = node.weights + noise[: node.weights.size].reshape(node.weights.shape)
        return replace(node, weights=weights, bias=node.bias + noise[node.weights.size :])


@stored("dropout", "node", "rate")
@dataclass(frozen=True, eq=False)
class Dropout:
    """Sets each gain of an `Affine` to 0 with the chance `rate`, and scales the others up.

    That drops the units of a flat value, and whole channels of a feature map. To drop single
    numbers of a feature map, put the `Affine` between a `Reshape` to flat and one back.
    """

    node: str
    rate: float

    def fits(self, node: Operation) -> bool:
        return isinstance(node, Affine) and 0 < self.rate < 1

    def draw(self, node: Operation, random: np.random.Generator) -> Operation:
        assert isinstance(node, Affine)
        kept = random.random(len(node.gain)) >= self.rate
        return replace(node, gain=node.gain * kept / (1 - self.rate))


@stored("kronecker", "node", "inputs", "outputs", "scales", "prior_scale")
@dataclass(frozen=True, eq=False)
class Kronecker:
    """Normal noise around a layer's weights and bias, as a matrix of (inputs + 1) × outputs.

    It is independent along each pair of a direction of the inputs and one of the outputs.
    """

    node: str
    inputs: Floats  # (inputs + 1) × directions, orthonormal
    outputs: Floats  # outputs × outputs, orthonormal
    scales: Floats  # the standard deviation for each pair
    prior_scale: float  # and for the directions that `inputs` leaves out

    def fits(self, node: Operation) -> bool:
        pairs = (self.inputs.shape[1], len(self.outputs))
        size = len(self.inputs) * len(self.outputs)
        is_layer = isinstance(node, Layer) and size == node.weights.size + node.bias.size
        return is_layer and self.scales.shape == pairs

    def draw(self, node: Operation, random: np.random.Generator) -> Operation:
        assert isinstance(node, Layer)
        normal = random.standard_normal((len(self.inputs), len(self.outputs)), np.float32)
        narrowing = self.inputs @ ((self.scales - self.prior_scale) * (self.inputs.T @ normal))
        noise = (self.prior_scale * normal + narrowing) @ self.outputs.T
        weights = node.weights + noise[:-1].reshape(node.weights.shape)
        return replace(node, weights=weights, bias=node.bias + noise[-1])


Factor = Gaussian | Dropout | Kronecker


@stored("stochastic_graph", "nodes", "posterior")
@dataclass(frozen=True, eq=False)
class StochasticGraph:
    """Operations from the inputs to the logits, and independent noise on some of them.

    The operations hold the posterior's means. Noise is drawn where the network was trained with
    it, and folded afterwards, so a normalisation beside a noisy layer stays exact.
    """

    nodes: Nodes
    posterior: tuple[Factor, ...] = ()

    def __post_init__(self) -> None:
        nodes = {node.name: node for node in self.nodes}
        if len(self._factors) < len(self.posterior) or not all(
            each.node in nodes and each.fits(nodes[each.node]) for each in self.posterior
        ):
            raise ValueError("a posterior does not fit the operations that it names")

    @cached_property
    def varying(self) -> Nodes:
        """The stochastic operations and all that depend on them."""
        names = set(self._factors)
        for node in self.nodes:
            if not names.isdisjoint(node.sources):
                names.add(node.name)
        return tuple(node for node in self.nodes if node.name in names)

    @cached_property
    def shared(self) -> Nodes:
        """The other operations, whose values are the same for all members."""
        return tuple(node for node in self.nodes if node not in self.varying)

    def draw(self, random: np.random.Generator) -> Nodes:
        """One member's form of the `varying` operations, in float even for an int8 network."""
        factors = self._factors
        drawn = tuple(
            factors[node.name].draw(node, random) if node.name in factors else node
            for node in self.varying
        )
        drawn = without_quantization(drawn) if drawn and drawn[0].quantization else drawn
        return fold(drawn) if any(isinstance(node, Affine) for node in drawn) else drawn

    def folded(self) -> Self:
        """The same distribution, with all folded that can be before the noise is drawn."""
        return replace(self, nodes=fold(self.nodes, keep=self._factors))

    def followed_by(self, value: str, *inserted: Operation) -> Self:
        """With operations put in after a value. Its readers read the last of them in its place."""
        names = [node.name for node in self.nodes]
        place = names.index(value) + 1 if value in names else 0
        later = (
            replace(node, sources=tuple(inserted[-1].name if s == value else s for s in sources))
            for node in self.nodes[place:]
            for sources in [node.sources]
        )
        return replace(self, nodes=(*self.nodes[:place], *inserted, *later))

    @cached_property
    def _factors(self) -> dict[str, Factor]:
        return {factor.node: factor for factor in self.posterior}


def with_dropout(nodes: Nodes, input_shape: Shape, rates: Mapping[str, float]) -> StochasticGraph:
    """The network with the units or channels of each named value dropped at its rate."""
    graph, shapes = StochasticGraph(nodes), shapes_of(nodes, input_shape)
    for value, rate in rates.items():
        if rate:
            ones = np.ones(shapes[value][-1], np.float32)
            mask = Affine(f"{value}_dropped", (value,), ones, 0 * ones)
            graph = graph.followed_by(value, mask)
            graph = replace(graph, posterior=(*graph.posterior, Dropout(mask.name, rate)))
    return graph
