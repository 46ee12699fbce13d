"""Trains a head on values of a classifier that does not change, which are computed once."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.operations import Dense
from demur_train.networks.architecture import values_of
from demur_train.networks.parameters import Key, Nodes, parameters_of, with_parameters
from demur_train.progress import Progress
from demur_train.students.head_training import HEAD_RATE, learn
from demur_train.tasks import HeadEnds, Task
from demur_train.training.differentiable import traced
from demur_train.training.quiet_tensorflow import Tensor


def train_alone(
    classifier: Nodes,
    head: Nodes,
    task: Task,
    ends: HeadEnds,
    rows: dict[str, Floats],
    spread: Floats,
    epochs: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Nodes:
    """The operations of the whole model. `rows` holds the inputs, or one later value."""
    place, first = next((i, node) for i, node in enumerate(head) if isinstance(node, Dense))
    fixed, layers = (
        (*classifier, *head[:place]),
        (replace(first, sources=(INPUTS,)), *head[place + 1 :]),
    )
    ((start, given),) = rows.items()
    names = (LOGITS, ends.summary[-1].name)
    *sources, logits, summary = values_of(fixed, given, *first.sources, *names, start=start)
    # One scale for each source, since a faint unit is mostly rounding noise in an integer format.
    scales = np.concatenate(
        [np.full(x.shape[1], x.var(axis=0).mean() ** 0.5 or 1) for x in sources]
    )
    read = np.hstack(sources)
    mean, variance = read.mean(axis=0), float(spread.var())

    def loss(parameters: dict[Key, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        known = dict(zip((INPUTS, *names), batch, strict=False))
        return task.spread_loss(traced(layers, known, parameters), batch[-1], variance)

    arrays = [each.astype(np.float32) for each in ((read - mean) / scales, logits, summary, spread)]
    trained = learn(loss, parameters_of(layers), HEAD_RATE, arrays, epochs, random, progress)
    weights = (trained[first.name, "weights"] / scales[:, None]).astype(np.float32)
    bias = (trained[first.name, "bias"] - mean @ weights).astype(np.float32)
    trained |= {(first.name, "weights"): weights, (first.name, "bias"): bias}
    return (*classifier, *with_parameters(head, trained))
