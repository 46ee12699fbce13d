"""Fits networks whose weights are plain numbers: with dropout, or several side by side."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import NormalDist

from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Dense, Layer
from demur_train.networks.architecture import shapes_of
from demur_train.networks.parameters import flatten, parameters_of, unflatten, with_parameters
from demur_train.teachers.plan import TrainingPlan
from demur_train.teachers.posterior import StochasticGraph, with_dropout
from demur_train.teachers.teacher import Teacher
from demur_train.training.differentiable import traced
from demur_train.training.optimisation import split
from demur_train.training.quiet_tensorflow import Tensor, tf


def dropout_epochs(plan: TrainingPlan) -> Iterator[tuple[Teacher, float]]:
    """Yield the teacher and its mean loss after each epoch. A rate of 0 fits a plain network.

    Each hidden layer loses some of the units or channels that it reads. The channels of a window
    or an image are too few to lose.
    """
    network, rate, input_shape = (
        plan.untrained_network(),
        plan.settings.dropout,
        plan.inputs.shape[1:],
    )
    hidden = [node for node in network if isinstance(node, Layer)][:-1]
    rates = {
        source: rate
        for layer in hidden
        for source in layer.sources
        if source != INPUTS or isinstance(layer, Dense)
    }
    graph, like = with_dropout(network, input_shape, rates), parameters_of(network)
    shapes = shapes_of(graph.nodes, input_shape)
    noises = {f.node: plan.noise(plan.batch_size * shapes[f.node][-1]) for f in graph.posterior}

    def thinned(name: str, seed: Tensor, value: Tensor) -> Tensor:
        mask_shape = (plan.batch_size, *(1 for _ in shapes[name][:-1]), -1)
        kept = tf.reshape(noises[name](seed), mask_shape) > NormalDist().inv_cdf(rate)
        return tf.where(kept, value / (1 - rate), 0.0)

    def forward(flat: dict[str, Tensor], inputs: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        masks = {name: partial(thinned, name, seed) for name in noises}
        values = traced(graph.nodes, {INPUTS: inputs}, split(flat["weights"], like), masks)
        return values[LOGITS], plan.weight_decay(flat["weights"])

    for flat, loss in plan.run(forward, {"weights": flatten(like)}):
        nodes = with_parameters(graph.nodes, unflatten(flat["weights"], like))
        yield plan.teacher(replace(graph, nodes=nodes)), loss


def plain_epochs(plan: TrainingPlan) -> Iterator[tuple[Teacher, float]]:
    """The same for a network with no noise."""
    return dropout_epochs(replace(plan, settings=plan.settings.model_copy(update={"dropout": 0.0})))


def ensemble_epochs(plan: TrainingPlan) -> Iterator[tuple[Teacher, float]]:
    """The same for networks that differ in their start, and meet the same batches."""
    networks = [plan.untrained_network() for _ in range(plan.settings.ensemble_size)]
    network, like = networks[0], parameters_of(networks[0])

    def forward(flat: dict[str, Tensor], inputs: Tensor, _seed: Tensor) -> tuple[Tensor, Tensor]:
        logits = [traced(network, {INPUTS: inputs}, split(x, like))[LOGITS] for x in flat.values()]
        return tf.stack(logits), plan.weight_decay(tf.concat([*flat.values()], 0)) / len(flat)

    start = {str(place): flatten(parameters_of(each)) for place, each in enumerate(networks)}
    for flat, loss in plan.run(forward, start):
        members = (with_parameters(network, unflatten(each, like)) for each in flat.values())
        yield plan.teacher(*map(StochasticGraph, members)), loss
