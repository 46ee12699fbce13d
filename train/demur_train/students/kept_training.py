"""Trains a head on values of a classifier that does not change, which are computed once."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import LOGITS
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
    scalings: Mapping[str, Floats] | None = None,
    rates: Mapping[str, float] | None = None,
) -> Nodes:
    """The operations of the whole model.

    `rows` holds the inputs or one later value, and then any values that do not follow from it.
    While the head learns, each value that it reads is centred and multiplied by a matrix, which
    `scalings` may give. `rates` may give some layers' learning rates.
    """
    place = next(i for i, node in enumerate(head) if isinstance(node, Dense))
    dense = {node.name: node for node in head[place:] if isinstance(node, Dense)}
    read = [*dict.fromkeys(x for node in dense.values() for x in node.sources if x not in dense)]
    start, unscaled = next(iter(rows)), [LOGITS, ends.summary[-1].name]
    names = [name for name in (*read, *unscaled) if name not in rows]
    found = values_of((*classifier, *head[:place]), rows[start], *names, start=start)
    values = rows | dict(zip(names, found, strict=True))
    means = {name: values[name].mean(axis=0) for name in read}
    matrices = {name: uniform_scaling(values[name]) for name in read} | dict(scalings or {})
    scaled = {name: f"{name}_scaled" for name in read}
    layers = tuple(
        replace(n, sources=tuple(scaled.get(x, x) for x in n.sources)) if n.name in dense else n
        for n in head[place:]
    )
    arrays = {scaled[name]: (values[name] - means[name]) @ matrices[name] for name in read}
    arrays |= {name: values[name] for name in unscaled}
    variance, initial = float(spread.var()), parameters_of(layers)

    def loss(parameters: dict[Key, Tensor], batch: list[Tensor], _seed: Tensor) -> Tensor:
        known = dict(zip(arrays, batch, strict=False))
        return task.spread_loss(traced(layers, known, parameters), batch[-1], variance)

    floats = [each.astype(np.float32) for each in (*arrays.values(), spread)]
    each_rate = {key: (rates or {}).get(key[0], HEAD_RATE) for key in initial}
    trained = learn(loss, initial, each_rate, floats, epochs, random, progress)
    for name, layer in dense.items():
        widths = [len(dense[x].bias if x in dense else means[x]) for x in layer.sources]
        parts = np.split(trained[name, "weights"].copy(), np.cumsum(widths)[:-1])
        for source, part in zip(layer.sources, parts, strict=True):
            if source in means:
                part[:] = matrices[source] @ part
                trained[name, "bias"] = trained[name, "bias"] - means[source] @ part
        trained[name, "weights"] = np.concatenate(parts)
    return (*classifier, *with_parameters(head, trained))


def uniform_scaling(values: Floats) -> Floats:
    """One scale for all units, since a faint one is mostly rounding noise in an integer format."""
    return np.asarray(np.eye(values.shape[1]) / (values.var(axis=0).mean() ** 0.5 or 1))
