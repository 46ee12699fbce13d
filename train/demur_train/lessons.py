"""What a student learns from: rows labelled with the teacher's mean and spread."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding
from demur_train.progress import Progress
from demur_train.synthetic import mixed_rows
from demur_train.teacher import Teacher

# From features of rows × columns and a seed, to the mean and the spread, each rows × classes.
Labeller = Callable[[Floats, int], tuple[Floats, Floats]]

_STAGE = "Sampling the teacher"
# Few members are enough when each block draws its own: the student averages out the noise.
_FEWEST_MEMBERS = 48
_MOST_MEMBERS = 128
_MACS_TO_SPEND = 8e10  # a few seconds
_ROWS_IN_A_BLOCK = 1024
_MOST_INPUT_VALUES = 40_000_000  # bounds the memory that a wide table takes


class Lessons(NamedTuple):
    inputs: Floats  # rows × width
    probability: Floats  # rows × classes
    uncertainty: Floats  # rows × classes


def draw_lessons(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    count: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Lessons:
    """`count` real and synthetic rows made from `features`, with the teacher's answers."""
    count = count or _adapted_rows(len(features), encoding.width)
    macs = count * sum(layer.macs for layer in teacher.central_network)
    members = int(np.clip(_MACS_TO_SPEND / macs, _FEWEST_MEMBERS, _MOST_MEMBERS))
    unbiasing = 1.0 if teacher.size else spread_correction(members)

    def label(rows: Floats, seed: int) -> tuple[Floats, Floats]:
        mean, spread = teacher.moments(encoding.inputs(rows), members, seed)
        return mean, spread * unbiasing

    return labelled_lessons(label, encoding, features, count, random, progress)


def labelled_lessons(
    label: Labeller,
    encoding: Encoding,
    features: Floats,
    count: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> Lessons:
    """The same from any source of answers, which is asked for a block of rows at a time."""
    count = count or _adapted_rows(len(features), encoding.width)
    inputs = np.empty((count, encoding.width), np.float32)
    answers = []
    for start in range(0, count, _ROWS_IN_A_BLOCK):
        progress(_STAGE, start, count)
        end = min(start + _ROWS_IN_A_BLOCK, count)
        rows = mixed_rows(features, encoding, end - start, random)
        inputs[start:end] = encoding.inputs(rows)
        answers.append(label(rows, int(random.integers(2**63))))
    progress(_STAGE, count, count)
    mean, spread = np.concatenate(answers, axis=1, dtype=np.float32)
    return Lessons(inputs, mean, spread)


def spread_correction(members: int) -> float:
    """The standard deviation of a few members runs low by about this factor."""
    return float((members / (members - 1.5)) ** 0.5)


def _adapted_rows(rows: int, width: int) -> int:
    wanted = min(200 * rows, 50_000 + 5 * rows, 150_000, _MOST_INPUT_VALUES // width)
    return max(wanted, 4096)
