"""A posterior for a network that was trained without one: Laplace's, on its last layer.

The curvature is the generalised Gauss-Newton matrix in Kronecker factors, as in "Laplace Redux"
(Daxberger et al., 2021). For N rows, the last layer's inputs a (with a 1 for the bias) and the
probabilities p, the precision is `N · mean(a aᵀ) ⊗ mean(diag(p) - p pᵀ) + prior precision · I`.
It needs no labels.
"""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import LOGITS
from demur_runtime.graph.forward import downstream_of, forward
from demur_runtime.graph.operations import Conv, Dense, Layer, softmax
from demur_runtime.graph.operations.sliding import taps
from demur_train.networks.architecture import values_of, without_quantization
from demur_train.networks.parameters import Nodes
from demur_train.teachers.posterior import Gaussian, Kronecker, StochasticGraph
from demur_train.teachers.teacher import Teacher

_MOST_ROWS, _MOST_HELD_OUT = 1500, 750  # the factors are means, which more rows hardly change
_MOST_DIRECTIONS = 512  # of the inputs; the rest keep the prior's variance
# Prior precisions, times the mean square of the trained weights. The weakest is a prior as wide
# as the weights themselves.
_PRIORS = 2.0 ** np.arange(0, 15)
_MEMBERS = 128
# A well calibrated network has its lowest loss with no noise at all, so the weakest prior is taken
# whose loss is within this factor of the lowest. It is a judgement.
_NEAR_LOWEST = 1.02


def with_laplace(
    teacher: Teacher, inputs: Floats, held_out: Floats, labels: Integers | None, seed: int
) -> Teacher:
    """The teacher's central network with a posterior. The prior is chosen on the held-out rows.

    Without their `labels`, the network's own probabilities stand in for them.
    """
    if teacher.task.quantity:
        return _for_regression(teacher, inputs)
    nodes = teacher.central_network
    layer = _last_layer(nodes)
    (source,) = layer.sources
    read, logits = values_of(nodes, inputs[:_MOST_ROWS], source, LOGITS)
    patches = _mean_patches(layer, read)
    _, singular, directions = np.linalg.svd(patches, full_matrices=False)
    of_inputs = singular[:_MOST_DIRECTIONS] ** 2 * len(inputs) / len(patches)
    of_outputs, outputs = np.linalg.eigh(_curvature(nodes, layer, read, softmax(logits)))
    bases = directions[:_MOST_DIRECTIONS].T.astype(np.float32), outputs.astype(np.float32)

    def with_prior(precision: float) -> Teacher:
        scales = (np.outer(of_inputs, of_outputs.clip(0)) + precision) ** -0.5
        factor = Kronecker(layer.name, *bases, scales.astype(np.float32), precision**-0.5)
        return replace(teacher, graphs=(StochasticGraph(nodes, (factor,)),), kept=True)

    read, logits = values_of(nodes, held_out[:_MOST_HELD_OUT], source, LOGITS)
    truth = softmax(logits) if labels is None else np.eye(logits.shape[1])[labels[: len(read)]]
    precisions = _PRIORS / max(float(np.mean(np.square(layer.weights))), 1e-12)
    means = (with_prior(p).after(source).moments(read, _MEMBERS, seed)[0] for p in precisions)
    losses = np.array([-np.sum(truth * np.log(np.maximum(mean, 1e-7))) for mean in means])
    return with_prior(float(precisions[np.argmax(losses <= _NEAR_LOWEST * losses.min())]))


def _for_regression(teacher: Teacher, inputs: Floats) -> Teacher:
    """Bayesian linear regression on the last layer's inputs, which is exact for the mean's weights.

    The precision is `sum(a aᵀ / noise²)`, plus that of a prior as wide as the trained weights.
    """
    layer = (nodes := teacher.central_network)[-1]
    if not isinstance(layer, Dense) or layer.relu or len(layer.sources) > 1:
        raise DemurError("a regression's Laplace posterior needs a dense last layer; end in one")
    read, logits = values_of(nodes, inputs[: 4 * _MOST_ROWS], *layer.sources, LOGITS)
    weighted = _mean_patches(layer, read) / teacher.task.predict(logits)[:, 1:]
    curvature, directions = np.linalg.eigh(weighted.T @ weighted * (len(inputs) / len(read)))
    prior = 1 / max(float(np.mean(np.square(layer.weights[:, 0]))), 1e-12)
    scales = np.zeros((len(curvature), 2, len(curvature)), np.float32)  # none for the noise's
    scales[:, 0] = directions / np.sqrt(curvature.clip(0) + prior)
    factor = Gaussian(layer.name, scales.reshape(-1, len(curvature)))
    return replace(teacher, graphs=(StochasticGraph(nodes, (factor,)),), kept=True)


def _last_layer(nodes: Nodes) -> Layer:
    """A layer whose weights only move numbers, such as one that orders classes, is not trained."""
    layers = [node for node in nodes if isinstance(node, Layer)]
    trained = [layer for layer in layers if not np.isin(layer.weights, (0, 1)).all()]
    return (trained or layers)[-1]


def _mean_patches(layer: Layer, read: Floats) -> Floats:
    """What each weight of one output meets, averaged over the positions, and a 1 for the bias."""
    if isinstance(layer, Conv):
        each = taps(read, layer.size, layer.stride, layer.padding, layer.dilation)
        means = np.stack([tap.mean(axis=(1, 2)) for tap in each], axis=1)
        read = means.reshape(len(read), len(each), layer.groups, -1).mean(axis=2)
    return np.column_stack([read.reshape(len(read), -1), np.ones(len(read))])


def _curvature(nodes: Nodes, layer: Layer, read: Floats, probability: Floats) -> Floats:
    """The rows' mean Hessian of the log loss, with respect to the layer's outputs."""
    hessian = np.diag(probability.mean(axis=0)) - probability.T @ probability / len(probability)
    if layer.name == LOGITS:
        return np.asarray(hessian)
    # What follows the layer only pools, orders or pairs its outputs, so it is nearly linear.
    rest, start = without_quantization(downstream_of(nodes, layer.name)), layer.apply(read[:8])
    steps = np.eye(len(layer.bias) + 1, len(layer.bias), -1)
    moved = np.array([forward(rest, {layer.name: start + x})[LOGITS].mean(axis=0) for x in steps])
    jacobian = moved[1:] - moved[0]
    return np.asarray(jacobian @ hessian @ jacobian.T)
