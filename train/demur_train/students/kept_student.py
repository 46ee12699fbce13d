"""The head for a network that is kept as it is, so that only the head learns."""

import math
from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph import INPUTS
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import downstream_of, needed_for, quantizations_of
from demur_runtime.graph.operations import Dense, Reshape
from demur_train.networks.architecture import (
    macs_of,
    random_network,
    shapes_of,
    values_of,
)
from demur_train.networks.parameters import Nodes
from demur_train.progress import Progress
from demur_train.settings import StudentSettings
from demur_train.students import laplace_head
from demur_train.students.distillation_set import draw_distillation_set, has_noisy_convolutions
from demur_train.students.head import flat_activations, untrained_head
from demur_train.tasks import HeadEnds
from demur_train.teachers.posterior import Kronecker
from demur_train.teachers.teacher import Teacher

_STAGE = "Sampling the teacher"
_SLIGHT_MACS = 200_000  # a network this small can run on a whole distillation set
_MOST_HEAD_MACS = 4500  # each is a byte of flash
_SECOND_WIDTH = 24
# The same where only the last layers are noisy, whose spread takes less to learn.
_MOST_LATE_MACS, _LATE_SECOND_WIDTH = 3400, 16
_MOST_REAL_ROWS, _MIXED_ROWS, _MOST_MIXED_VALUES = 4000, 80_000, 40_000_000
# For one member, where each must run most of the network.
_MACS_FOR_ROWS, _FEWEST_ROWS, _MOST_ROWS = 8e9, 1000, 40_000
# Their few members give noisy labels, which a head that trains longer learns by heart. Chosen on
# validation people of MotionSense.
_NOISY_ROWS_TO_SEE, _MOST_EPOCHS = 800_000, 100
_SHARE_NEAR = 0.7
_MOST_EARLY, _WIDEST_EARLY = 2, 256  # pooled values before the noise, that a head reads
_MEMBERS, _ROWS_IN_A_BLOCK = 96, 4000


def distill_kept(
    teacher: Teacher,
    ends: HeadEnds,
    encoding: Encoding,
    features: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> Nodes:
    """The operations of a model whose classifier is the teacher's central network."""
    classifier, count = teacher.task.student_network(teacher.central_network), settings.student_rows
    start, epochs, options = _last_shared_value(teacher), settings.student_epochs, {}
    head = untrained_kept_head(teacher, ends, encoding, settings.student_budget, random)
    if start == INPUTS:
        count = count or affordable_rows(teacher)
        inputs, mean, spread = draw_distillation_set(
            teacher, encoding, features, count, random, progress
        )
        rows = {INPUTS: inputs}
        if has_noisy_convolutions(teacher) and not teacher.task.quantity:
            epochs = epochs or min(math.ceil(_NOISY_ROWS_TO_SEE / len(inputs)), _MOST_EPOCHS)
        if teacher.task.quantity and not teacher.kept:
            classifier = _following(classifier, inputs, mean[:, 0], 1 / spread[:, 0].clip(1e-6))
    else:
        progress(_STAGE, 0, 1)
        inputs = encoding.inputs(features[random.permutation(len(features))[:_MOST_REAL_ROWS]])
        nodes, layers = (*classifier, *head), tuple(n for n in head if isinstance(n, Dense))
        read = {x: None for n in layers for x in n.sources if x not in {n.name for n in layers}}
        names = [*{start: None} | read]
        real = dict(zip(names, values_of(nodes, inputs, *names), strict=True))
        later = {node.name for node in downstream_of(nodes, start)}
        rows = _mixed({name: real[name] for name in names if name not in later}, count, random)
        if codes := quantizations_of(classifier).get(start):  # as the last layer will read them
            rows[start] = codes.values(codes.codes(rows[start])).astype(np.float32)
        spread = _spread(teacher.after(start), rows[start], random, progress)
        if layers[0].name == laplace_head.DIRECTIONS:
            options = laplace_head.laplace_training(layers, real)
            epochs = epochs or laplace_head.EPOCHS

    from demur_train.students.kept_training import train_alone  # imports TensorFlow

    given = teacher.task, ends, rows, spread, epochs, random, progress
    return train_alone(classifier, head, *given, **options)


def _following(network: Nodes, rows: Floats, mean: Floats, weights: Floats) -> Nodes:
    """A regression's last layer, corrected by least squares to give the members' mean.

    Noise before a ReLU moves that mean away from what the network gives with no noise.
    """
    *earlier, last = network
    assert isinstance(last, Dense)
    read, own = values_of(network, rows, *last.sources, last.name)
    design = np.column_stack([read, np.ones(len(read))]) * weights[:, None]
    change = np.linalg.lstsq(design, (mean - own[:, 0]) * weights, rcond=1e-3)[0].astype(np.float32)
    return (
        *earlier,
        replace(last, weights=last.weights + change[:-1, None], bias=last.bias + change[-1]),
    )


def untrained_kept_head(
    teacher: Teacher, ends: HeadEnds, encoding: Encoding, budget: float, random: np.random.Generator
) -> Nodes:
    if not _is_slight(teacher):
        return _small_head(teacher, ends, _last_shared_value(teacher), budget, random)
    classifier = teacher.task.student_network(teacher.central_network)
    return untrained_head(classifier, ends, encoding, budget, random)


def affordable_rows(teacher: Teacher) -> int | None:
    """How many rows a large teacher can label. A slight one labels a whole distillation set."""
    rows = int(np.clip(_MACS_FOR_ROWS / teacher.macs, _FEWEST_ROWS, _MOST_ROWS))
    return None if _is_slight(teacher) else rows


def _is_slight(teacher: Teacher) -> bool:
    return teacher.macs <= _SLIGHT_MACS and not has_noisy_convolutions(teacher)


def _last_shared_value(teacher: Teacher) -> str:
    """The one value that all the noise follows, if computing it is most of a large network's work.

    Rows are then mixed there and not at the inputs, so the network runs once for each real row.
    """
    nodes = {node.name: node for node in teacher.central_network}
    name, *others = teacher.shared_values[0]
    while isinstance(node := nodes.get(name), Reshape):
        name = node.sources[0]
    if others or name not in nodes or teacher.macs <= _SLIGHT_MACS:
        return INPUTS
    before = macs_of(needed_for(nodes.values(), name), teacher.input_shape)
    return name if before >= 0.9 * teacher.macs else INPUTS


def _small_head(
    teacher: Teacher, ends: HeadEnds, start: str, budget: float, random: np.random.Generator
) -> Nodes:
    """A head on pooled values. The spread depends most on those from `start` on."""
    classifier = teacher.task.student_network(teacher.central_network)
    pools, names = flat_activations(classifier, teacher.input_shape)
    nodes = (*classifier, *pools, *ends.summary)
    shapes = shapes_of(nodes, teacher.input_shape)
    later = [
        name
        for name in names
        if name != INPUTS and start in {INPUTS, *(node.name for node in needed_for(nodes, name))}
    ]
    sources = (*later, ends.summary[-1].name)
    factor = next(iter(teacher.graphs[0].posterior), None)
    if start != INPUTS and len(later) == 1 and isinstance(factor, Kronecker):
        narrow = [name for name in names if shapes[name][0] <= _WIDEST_EARLY and name not in later]
        widths = {name: shapes[name][0] for name in (*narrow[-_MOST_EARLY:], *sources)}
        macs = min(budget * teacher.macs, laplace_head.MOST_MACS)
        head = laplace_head.laplace_layers(factor, widths, ends, macs, random)
        read = needed_for((*pools, *ends.summary), *(x for layer in head for x in layer.sources))
        return (*read, *head, *ends.outputs)
    inputs = sum(shapes[name][0] for name in sources)
    is_late = start != INPUTS
    most, second = (
        (_MOST_LATE_MACS, _LATE_SECOND_WIDTH) if is_late else (_MOST_HEAD_MACS, _SECOND_WIDTH)
    )
    macs = min(budget * teacher.macs, most) - second * ends.width
    width = int(np.clip(macs // (inputs + second) // 8 * 8, 8, 48))  # fills C's vectors
    sizes = [inputs, width, second, ends.width]
    head = random_network(sizes, random, sources=sources, prefix="head", output=ends.name)
    return (*needed_for((*pools, *ends.summary), *sources), *head, *ends.outputs)


def _mixed(
    real: dict[str, Floats], count: int | None, random: np.random.Generator
) -> dict[str, Floats]:
    """Rows near real activations, between two of them, where the close calls are, and beyond.

    The shares and sizes are judgements, checked with benchmarks/imported.py.
    """
    flat = np.hstack([each.reshape(len(each), -1) for each in real.values()], dtype=np.float32)
    count = count or min(_MIXED_ROWS, _MOST_MIXED_VALUES // flat.shape[1])
    rows, partners, others = (flat[random.integers(len(flat), size=count)] for _ in range(3))

    def amount(most: float, share: float) -> Floats:
        some = random.random((count, 1)) < share
        return np.asarray(some * random.uniform(0, most, (count, 1)), np.float32)

    # Most rows keep the real ones' covariance, which sets what a head meets on ordinary inputs.
    near, mean = int(_SHARE_NEAR * count), flat.mean(axis=0)
    turn = amount(0.5, 1)[:near]
    moves = turn * (partners[:near] - others[:near]) / np.float32(math.sqrt(2))
    ordinary = mean + np.sqrt(1 - turn**2) * (rows[:near] - mean) + moves
    rows += amount(0.5, 0.4) * (partners - rows) + amount(0.5, 0.7) * (partners - others)
    rows += amount(0.8, 0.1) * flat.std(axis=0) * random.standard_normal(rows.shape, np.float32)
    rows *= 1 + amount(0.6, 0.2) - amount(0.6, 0.2)
    rows[:near] = ordinary
    parts = np.split(rows, np.cumsum([each[0].size for each in real.values()])[:-1], axis=1)
    return {
        name: np.maximum(part, each.min()).reshape(count, *each.shape[1:])
        for part, (name, each) in zip(parts, real.items(), strict=True)
    }


def _spread(tail: Teacher, rows: Floats, random: np.random.Generator, progress: Progress) -> Floats:
    """Each block draws its own members, so the head averages out their noise."""
    parts = []
    for start in range(0, len(rows), _ROWS_IN_A_BLOCK):
        progress(_STAGE, start, len(rows))
        block = rows[start : start + _ROWS_IN_A_BLOCK]
        mean, spread = tail.moments(block, _MEMBERS, int(random.integers(2**63)))
        parts.append(tail.task.head_targets(mean, spread * math.sqrt(_MEMBERS / (_MEMBERS - 1))))
    progress(_STAGE, len(rows), len(rows))
    return np.concatenate(parts)
