"""Sets the threshold on doubt above which a model abstains."""

from dataclasses import replace

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import DOUBT, NEVER, Graph
from demur_train.settings import AbstentionSettings


def with_threshold(
    graph: Graph, features: Floats, labels: Integers | None, settings: AbstentionSettings
) -> Graph:
    """The graph that abstains on the `abstain_rate` share of held-out rows with the most doubt.

    Rows of equal doubt abstain together, so the share is the nearest that can be had, and the
    smaller of two equally near. If that is no row, doubt never makes the model abstain. A rate
    needs no `labels`.
    """
    (doubt,) = graph.values(features, DOUBT)
    doubts = np.sort(doubt[:, 0])
    # Halfway between neighbours, a format's rounding is least likely to change a decision.
    levels = np.unique(doubts.astype(np.float32)).astype(np.float64)
    halfway = ((levels[:-1] + levels[1:]) / 2).astype(np.float32)
    halfway = np.where(halfway < levels[1:], halfway, levels[:-1])  # no float32 lies between
    thresholds = np.append(halfway, NEVER)[::-1]
    abstaining = len(doubts) - np.searchsorted(doubts, thresholds, side="right")
    nearest = np.abs(abstaining - settings.abstain_rate * len(doubts)).argmin()
    return replace(graph, threshold=float(thresholds[nearest]))
