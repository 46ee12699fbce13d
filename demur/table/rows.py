"""Labelled rows as features, and their split for training, validation and testing."""

from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats, Integers

HELD_OUT_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Rows:
    features: Floats  # float32, rows × columns
    labels: Integers  # class indexes

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indexes: Integers) -> "Rows":
        return Rows(self.features[indexes], self.labels[indexes])


@dataclass(frozen=True, eq=False)
class Split:
    training: Rows
    validation: Rows  # for early stopping and thresholds
    test: Rows  # for reported figures, and nothing else


def stratified_parts(labels: Integers, held_out: int, seed: int) -> list[Integers]:
    """Shuffled indexes of the training rows, then of each held-out part.

    Unlike scikit-learn's split, it takes a class of one row, which goes to training.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    shuffled = labels[order]
    part = np.zeros(len(labels), dtype=int)
    for label in np.unique(labels):
        places = np.flatnonzero(shuffled == label)
        size = round(HELD_OUT_SHARE * len(places))
        part[places[: held_out * size]] = np.repeat(np.arange(1, held_out + 1), size)
    return [order[part == index] for index in range(held_out + 1)]
