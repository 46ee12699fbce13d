"""How closely a model's uncertainty follows its teacher's, beside Monte Carlo sampling."""

from typing import Any

import numpy as np

from demur.classifier import BayesianClassifier
from demur.metrics import fidelity, rank_distance
from demur.model import Model
from demur_runtime.arrays import Floats
from demur_train.paper_students import TOP_SCORE

REFERENCE_MEMBERS = 2000
REFERENCE_SEED = 1_000_003  # no other use draws these members

_DRAWS = {10: 12, 30: 8, 100: 5, 300: 2}  # members → independent draws of that many


def fidelity_figures(teacher: BayesianClassifier, model: Model, features: Floats) -> dict[str, Any]:
    probability, uncertainty, _ = model.graph.run(features)
    mean, reference = teacher.moments(features, REFERENCE_MEMBERS, REFERENCE_SEED)
    judged: Any = ...
    if TOP_SCORE in model.graph.shapes:  # a student of the top class alone is judged on that
        judged = np.arange(len(features)), probability.argmax(axis=1)
    reference, uncertainty = reference[judged], uncertainty[judged]
    student = fidelity(reference, uncertainty)
    exact = student is None or teacher.teacher_.size is not None
    sampled = {} if exact else sampling_fidelity(teacher, features, reference, judged)
    return {
        "fidelity": student,
        "rank_distance": None if student is None else rank_distance(reference, uncertainty),
        "same_class_as_teacher": float(np.mean(probability.argmax(1) == mean.argmax(1))),
        "fidelity_rows": len(features),
        "reference_members": teacher.teacher_.size or REFERENCE_MEMBERS,
        "monte_carlo_fidelity": {str(members): value for members, value in sampled.items()},
        "samples_worth": samples_worth(student, sampled),
    }


def sampling_fidelity(
    teacher: BayesianClassifier, features: Floats, reference: Floats, judged: Any = ...
) -> dict[int, float]:
    """The mean fidelity of Monte Carlo sampling, for each number of members."""
    seeds = iter(range(REFERENCE_SEED + 1, REFERENCE_SEED + 1 + sum(_DRAWS.values())))
    sampled = {}
    for members, draws in _DRAWS.items():
        estimates = [
            teacher.moments(features, members, next(seeds))[1][judged] for _ in range(draws)
        ]
        sampled[members] = float(np.mean([fidelity(reference, each) or 0.0 for each in estimates]))
    return sampled


def samples_worth(student: float | None, sampled: dict[int, float]) -> int | None:
    """An estimate of how many members sampling needs to reach the student's fidelity.

    Sampling's 1 - R² falls as `c / members`. The constant is fitted to the measured points,
    allowing for the reference's own noise.
    """
    if student is None or not sampled:
        return None
    noise = 1 / REFERENCE_MEMBERS
    constants = [(1 - value) / (1 / members + noise) for members, value in sampled.items()]
    constant = np.average(constants, weights=[_DRAWS[members] for members in sampled])
    if constant <= 0:
        return None
    return max(1, round(1 / max((1 - student) / float(constant) - noise, noise)))
