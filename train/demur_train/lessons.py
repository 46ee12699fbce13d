"""What a student learns from: rows labelled with the teacher's mean and spread."""

from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.encoding import Encoding
from demur_train.progress import Progress
from demur_train.synthetic import mixed_rows
from demur_train.teacher import Teacher

_STAGE = "Sampling the teacher"
# Few members are enough when each block draws its own: the student averages out the noise.
_FEWEST_MEMBERS = 48
_MOST_MEMBERS = 128
_MACS_TO_SPEND = 8e10  # a few seconds
_ROWS_IN_A_BLOCK = 1024


class Lessons(NamedTuple):
    inputs: Floats  # rows × width
    probability: Floats  # rows × classes
    uncertainty: Floats  # rows × classes


def draw_lessons(
    teacher: Teacher,
    encoding: Encoding,
    features: Floats,
    count: int,
    random: np.random.Generator,
    progress: Progress,
) -> Lessons:
    """`count` real and synthetic rows made from `features`, with the teacher's answers."""
    widths = (encoding.width, teacher.classes, teacher.classes)
    lessons = Lessons(*(np.empty((count, width), np.float32) for width in widths))
    macs = count * sum(layer.macs for layer in teacher.central_network)
    members = int(np.clip(_MACS_TO_SPEND / macs, _FEWEST_MEMBERS, _MOST_MEMBERS))
    unbiasing = (members / (members - 1.5)) ** 0.5  # a sample's deviation runs low
    for start in range(0, count, _ROWS_IN_A_BLOCK):
        progress(_STAGE, start, count)
        end = min(start + _ROWS_IN_A_BLOCK, count)
        inputs = encoding.inputs(mixed_rows(features, encoding, end - start, random))
        mean, spread = teacher.moments(inputs, members, int(random.integers(2**63)))
        lessons.inputs[start:end] = inputs
        lessons.probability[start:end] = mean
        lessons.uncertainty[start:end] = spread * unbiasing
    progress(_STAGE, count, count)
    return lessons
