"""What a student learns from: rows labelled with the teacher's mean and spread."""

import math
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Conv
from demur_train.inputs.augmentation import synthetic_blocks
from demur_train.progress import Progress
from demur_train.teachers.teacher import Teacher

_STAGE = "Sampling the teacher"
# Few members are enough when each block draws its own: the student averages out the noise.
_FEWEST_MEMBERS = 48
_FEWEST_CONVOLUTIONAL_MEMBERS = 20
_MOST_MEMBERS = 64
_SCOUTING_MEMBERS = 16
_MACS_TO_SPEND = 5e10  # a few seconds
_ROWS_IN_A_BLOCK = 1024
_MOST_INPUT_VALUES = 100_000_000  # bounds the memory that a wide table takes


class DistillationSet(NamedTuple):
    inputs: Floats  # rows × input shape
    mean: Floats  # of the members' predictions, rows × outputs
    spread: Floats  # their standard deviation, as the task's `head_targets` gives it


def draw_distillation_set(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    count: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> DistillationSet:
    """`count` real and synthetic rows made from `features`, with the teacher's answers."""
    count = count or _adapted_rows(len(features), math.prod(encoding.input_shape))
    macs = count * teacher.macs
    fewest = _FEWEST_CONVOLUTIONAL_MEMBERS if has_noisy_convolutions(teacher) else _FEWEST_MEMBERS
    members = int(np.clip(_MACS_TO_SPEND / macs, fewest, _MOST_MEMBERS))
    unbiasing = 1.0 if teacher.size else (members / (members - 1)) ** 0.5
    shapes = (encoding.input_shape, *[(teacher.task.outputs,)] * 2)
    labelled = DistillationSet(*(np.empty((count, *shape), np.float32) for shape in shapes))
    features = features[random.permutation(len(features))[:count]]
    chances = _chances(teacher, encoding, features, random)
    start = 0
    for rows, _ in synthetic_blocks(features, chances, encoding, count, random):
        progress(_STAGE, start, count)
        end = start + len(rows)
        labelled.inputs[start:end] = inputs = encoding.inputs(rows)
        mean, spread = teacher.moments(inputs, members, int(random.integers(2**63)))
        labelled.mean[start:end] = mean
        labelled.spread[start:end] = teacher.task.head_targets(mean, spread * unbiasing)
        start = end
    progress(_STAGE, count, count)
    return labelled


def has_noisy_convolutions(teacher: Teacher) -> bool:
    """Then each member runs convolutions of its own, so sampling is slow."""
    return any(isinstance(node, Conv) for node in teacher.graphs[0].varying)


def _chances(
    teacher: Teacher, encoding: Encoding, features: Floats, random: np.random.Generator
) -> Floats:
    """Half of the rows start from any row, and half from the uncertain ones, which are few."""
    seed = int(random.integers(2**63))
    blocks = np.array_split(features, math.ceil(len(features) / _ROWS_IN_A_BLOCK))
    spreads = [
        teacher.moments(encoding.inputs(rows), _SCOUTING_MEMBERS, seed)[1] for rows in blocks
    ]
    largest = np.concatenate(spreads, dtype=np.float64).max(axis=1) + 1e-9
    return np.asarray((largest / largest.sum() + 1 / len(largest)) / 2)


def _adapted_rows(rows: int, width: int) -> int:
    """The counts were set by trial: beyond them, fidelity hardly rose."""
    wanted = min(250 * rows, 80_000 + 5 * rows, 150_000, _MOST_INPUT_VALUES // width)
    return max(wanted, 4096)
