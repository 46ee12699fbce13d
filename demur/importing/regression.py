"""Makes a regression's teacher of an imported network with one linear output."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import LOGITS
from demur_runtime.graph.operations import Dense
from demur_train.networks.architecture import Shape
from demur_train.networks.curves import layer
from demur_train.tasks.regression import Regression
from demur_train.teachers.laplace import with_laplace
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.teacher import Teacher

_ROWS, _MEMBERS = 2000, 16  # on which the noise is measured


def regression_teacher(
    graphs: Sequence[StochasticGraph], shape: Shape, inputs: Floats, targets: Floats, seed: int
) -> Teacher:
    """For shuffled rows. The network has no output for the noise, so that is one constant."""
    task = Regression.of(targets)
    if graphs[0].nodes[-1].quantization:
        # With no offset and a power of two for a scale, standardising leaves each code as it is.
        task = replace(task, offset=0.0, scale=2.0 ** round(math.log2(task.scale)))
        standardised: tuple[StochasticGraph, ...] = (_rescaled(graphs[0], task.scale),)
    else:
        standardised = tuple(_standardised(graph, task).folded() for graph in graphs)
    teacher = Teacher(standardised, shape, task, kept=len(graphs) == 1)
    mean, _ = teacher.moments(inputs[:_ROWS], _MEMBERS, seed)
    error = float(np.sqrt(np.mean(np.square(task.standardised(targets[:_ROWS]) - mean[:, 0]))))
    if not error * task.scale < targets.std():
        raise DemurError(
            f"the network misses the target by {error * task.scale:.4g} on average, and a constant "
            f"by {targets.std():.4g}; give the columns and the target in the order and the units "
            "that it was trained on"
        )
    teacher = replace(teacher, task=replace(task, noise_gain=max(error - task.noise_floor, 0)))
    is_plain = len(graphs) == 1 and not graphs[0].posterior
    return with_laplace(teacher, inputs, inputs, None, seed) if is_plain else teacher


def _standardised(graph: StochasticGraph, task: Regression) -> StochasticGraph:
    """An importer gives one output as the second of two logits, after a zero."""
    *nodes, last = graph.nodes
    weights, bias = [[0, 0], [1 / task.scale, 0]], [-task.offset / task.scale, 0]
    own = replace(last, name="own_output")
    return replace(graph, nodes=(*nodes, own, layer(LOGITS, [own.name], weights, bias)))


def _rescaled(graph: StochasticGraph, scale: float) -> StochasticGraph:
    """An int8 network that ends in its output over `scale`, and a zero for the noise.

    Where a dense layer gives the output, that becomes the last one, and so bears the posterior.
    """
    *nodes, last = graph.nodes
    if isinstance(nodes[-1], Dense) and not nodes[-1].relu and len(nodes[-1].bias) == 1:
        *nodes, last = nodes
    assert isinstance(last, Dense) and last.weight_scales is not None
    share, steps = np.array([1 / scale, 0], np.float32), last.weight_scales / np.float32(scale)
    logits = replace(
        last,
        name=LOGITS,
        weights=last.weights[:, -1:] * share,
        bias=last.bias[-1:] * share,
        weight_scales=np.repeat(steps[-1], 2) if steps.ndim else np.asarray(steps),
        quantization=replace(last.result, scale=last.result.scale / scale),
    )
    return StochasticGraph((*nodes, logits))
