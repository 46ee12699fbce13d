"""How closely a model's uncertainty follows its teacher's, beside Monte Carlo sampling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.estimators.base import BayesianEstimator
from demur.evaluation.metrics import fidelity, rank_distance
from demur.model import Model
from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_train.students.paper_students import TOP_SCORE
from demur_train.teachers.teacher import Teacher

REFERENCE_MEMBERS = 2000
REFERENCE_SEED = 1_000_003  # no other use draws the members of this seed or of the next ones

# In the fit of `samples_worth`, by a draw's members. Small draws count most, since the reference
# holds more of them; the numbers are a judgement.
_WEIGHTS = {10: 12, 30: 8, 100: 5, 300: 2}

Moments = tuple[Floats, Floats]  # the mean and the spread over some members, each rows × classes


def fidelity_figures(teacher: BayesianEstimator, model: Model, features: Floats) -> dict[str, Any]:
    graph, inputs = model.graph, teacher.encoding_.inputs(features)
    prediction, uncertainty = graph.values(features, *graph.answer_values[:2])
    (mean, reference), draws = reference_and_draws(teacher.teacher_, inputs)
    judged, alike_labels = judged_entries(graph, prediction), prediction.argmax(1) == mean.argmax(1)
    reference, uncertainty = reference[judged], uncertainty[judged]
    student = fidelity(reference, uncertainty)
    sampled = {
        members: sampling_fidelity(reference, [spread[judged] for _, spread in alike], members)
        for members, alike in draws.items()
        if student is not None
    }
    return {
        "fidelity": student,
        "rank_distance": None if student is None else rank_distance(reference, uncertainty),
        **({"same_class_as_teacher": float(alike_labels.mean())} if graph.task.has_label else {}),
        "fidelity_rows": len(features),
        "reference_members": teacher.teacher_.size or REFERENCE_MEMBERS,
        "monte_carlo_fidelity": {str(members): value for members, value in sampled.items()},
        "samples_worth": samples_worth(student, sampled),
    }


def judged_entries(graph: Graph, prediction: Floats) -> Any:
    """An index into the teacher's spread. A student of the top class alone is judged on that."""
    if TOP_SCORE in graph.shapes:
        return np.arange(len(prediction)), prediction.argmax(axis=1)
    return np.s_[:, : prediction.shape[1]]


def reference_and_draws(
    teacher: Teacher, inputs: Floats
) -> tuple[Moments, dict[int, list[Moments]]]:
    """The reference's moments, and those of its members in disjoint draws of each size."""
    if teacher.size is not None:  # all members are used, so there is nothing to sample
        return teacher.moments(inputs, teacher.size, REFERENCE_SEED), {}
    teacher, inputs = teacher.past_convolutions(inputs)
    tens = [teacher.moments(inputs, 10, REFERENCE_SEED + draw) for draw in range(30)]
    hundreds = _pooled(tens, 10)
    for draw in range(REFERENCE_MEMBERS // 100 - len(hundreds)):
        hundreds.append(teacher.moments(inputs, 100, REFERENCE_SEED + len(tens) + draw))
    (reference,) = _pooled(hundreds, len(hundreds))
    return reference, {10: tens, 30: _pooled(tens, 3), 100: hundreds, 300: _pooled(hundreds, 3)}


def sampling_fidelity(reference: Floats, spreads: Sequence[Floats], members: int) -> float:
    """The mean fidelity of sampling that many members, from draws that the reference includes.

    Such a draw's 1 - R² goes as `1 / members - 1 / reference`, and an independent one's as the sum.
    """
    unexplained = np.mean([1 - (fidelity(reference, each) or 0.0) for each in spreads])
    return float(1 - unexplained * (REFERENCE_MEMBERS + members) / (REFERENCE_MEMBERS - members))


def samples_worth(student: float | None, sampled: dict[int, float]) -> int | None:
    """An estimate of how many members sampling needs to reach the student's fidelity.

    Sampling's 1 - R² falls as `c / members`. The constant is fitted to the measured points,
    allowing for the reference's own noise.
    """
    if student is None or not sampled:
        return None
    noise = 1 / REFERENCE_MEMBERS
    constants = [(1 - value) / (1 / members + noise) for members, value in sampled.items()]
    constant = np.average(constants, weights=[_WEIGHTS[members] for members in sampled])
    if constant <= 0:
        return None
    return max(1, round(1 / max((1 - student) / float(constant) - noise, noise)))


def _pooled(draws: Sequence[Moments], count: int) -> list[Moments]:
    """The moments of each `count` draws of one size, taken together."""
    pooled = []
    for end in range(count, len(draws) + 1, count):
        means, spreads = np.array(draws[end - count : end], np.float64).swapaxes(0, 1)
        variance = np.square(spreads).mean(axis=0) + means.var(axis=0)
        pooled.append((means.mean(axis=0).astype(np.float32), np.sqrt(variance, dtype=np.float32)))
    return pooled
