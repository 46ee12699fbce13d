"""How good a model is on labelled rows, and how closely it follows its teacher."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score

from demur.classifier import BayesianClassifier
from demur.metrics import fidelity
from demur.model import Model
from demur.table.rows import Rows
from demur_runtime.arrays import Floats
from demur_train.progress import Progress, silent

REFERENCE_MEMBERS = 2000

_FIDELITY_ROWS = 10_000
_DRAWS = {10: 12, 30: 8, 100: 5, 300: 2}  # members → independent draws of that many
_REFERENCE_SEED = 1_000_003  # no other use draws these members


def evaluate(
    teacher: BayesianClassifier, model: Model, rows: Rows, progress: Progress = silent
) -> dict[str, Any]:
    probability, uncertainty, abstain = model.graph.run(rows.features)
    predicted = model.graph.choose(probability)
    answered = ~abstain
    taught = teacher.predict_proba(rows.features).argmax(axis=1)

    some = np.random.default_rng(0).permutation(len(rows))[:_FIDELITY_ROWS]
    progress("Evaluating", 0, 2)
    mean, reference = teacher.moments(rows.features[some], REFERENCE_MEMBERS, _REFERENCE_SEED)
    progress("Evaluating", 1, 2)
    student = fidelity(reference, uncertainty[some])
    sampled = sampling_fidelity(teacher, rows.features[some], reference)
    progress("Evaluating", 2, 2)
    return {
        "rows": len(rows),
        "majority_share": float(np.bincount(rows.labels).max() / len(rows)),
        "teacher": {"accuracy": float(accuracy_score(rows.labels, taught))},
        "model": {
            "accuracy": float(accuracy_score(rows.labels, predicted)),
            "answered_accuracy": (
                float(accuracy_score(rows.labels[answered], predicted[answered]))
                if answered.any()
                else None
            ),
            "abstain_rate": float(abstain.mean()),
            "out_of_range_rate": float(model.graph.encoding.strays(rows.features).any(1).mean()),
            "same_class_as_teacher": float(np.mean(predicted[some] == mean.argmax(axis=1))),
        },
        "fidelity": student,
        "fidelity_rows": len(some),
        "reference_members": REFERENCE_MEMBERS,
        "monte_carlo_fidelity": {str(members): value for members, value in sampled.items()},
        "samples_worth": samples_worth(student, sampled),
    }


def sampling_fidelity(
    teacher: BayesianClassifier, features: Floats, reference: Floats
) -> dict[int, float]:
    """The mean fidelity of Monte Carlo sampling, for each number of members."""
    if fidelity(reference, reference) is None:
        return {}
    seeds = iter(range(_REFERENCE_SEED + 1, _REFERENCE_SEED + 1 + sum(_DRAWS.values())))
    sampled = {}
    for members, draws in _DRAWS.items():
        estimates = [teacher.moments(features, members, next(seeds))[1] for _ in range(draws)]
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
