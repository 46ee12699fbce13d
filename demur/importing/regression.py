"""Makes a regression's teacher of an imported network with one linear output."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import LOGITS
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
    standardised = tuple(_standardised(graph, task).folded() for graph in graphs)
    teacher = Teacher(standardised, shape, task, kept=len(graphs) == 1)
    mean, _ = teacher.moments(inputs[:_ROWS], _MEMBERS, seed)
    error = float(np.sqrt(np.mean(np.square(task.standardised(targets[:_ROWS]) - mean[:, 0]))))
    if not error < 1:
        raise DemurError(
            f"the network misses the target by {error * task.scale:.4g} on average, and a constant "
            f"by {task.scale:.4g}; give the columns and the target in the order and the units that "
            "it was trained on"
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
