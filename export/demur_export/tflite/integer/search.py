"""Tries ways of quantising a model, from the cheapest, until one is well within its tolerance."""

from dataclasses import replace

import numpy as np

from demur_export.fixed_point.distance import Distance, distance
from demur_export.fixed_point.trial_rows import lesson_rows, spaced_rows
from demur_export.job import ExportJob
from demur_export.tflite.integer.quantising import Recipe, quantised
from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph, Outputs

OTHER_CLASS = 0.01  # the share of rows that may get another class than in float
LOST_R2 = {8: 0.02, 16: 0.005}  # of the uncertainty, against the float model's
FEWEST_ROWS = 2000  # a share of 1% means little on fewer

RECIPES = (
    Recipe(8),
    Recipe(8, split=16),
    Recipe(8, split=16, logit_share=0.6),
    Recipe(8, split=16, logit_share=0.4),
    Recipe(8, split=16, bands=2),
    Recipe(8, split=16, bands=3),
    Recipe(8, split=16, bands=3, damping=3e-4),
    Recipe(16),
    Recipe(16, damping=3e-4),
)

_NEARLY_REFUSED = 0.9  # of the tolerance; bands multiply the weights, so nothing less earns them
_CALIBRATION_ROWS = 8192
_SCREENED_ROWS = 40_000
_JUDGED_ROWS = 5000


def closest(job: ExportJob, bits: int) -> tuple[Graph, Recipe]:
    """The first graph that takes half its tolerance, or else the closest, with its threshold."""
    calibration, rows = _calibration_rows(job), judged_rows(job)
    exact = job.graph.run(rows)
    tried: list[tuple[float, Graph, Recipe]] = []
    for recipe in (each for each in RECIPES if each.bits == bits):
        if recipe.bands > 1 and any(share <= _NEARLY_REFUSED for share, *_ in tried):
            break
        graph = quantised(job.graph, calibration, recipe)
        share = share_of_tolerance(distance_by_choice(graph, graph.run(rows), exact), bits)
        tried.append((share, graph, recipe))
        if share <= 0.5:
            break
    _, graph, recipe = min(tried, key=lambda each: each[0])
    return job.with_rounded_threshold(graph), recipe


def judged_rows(job: ExportJob) -> Floats:
    rows = spaced_rows(job.held_out, _JUDGED_ROWS)
    return np.concatenate([rows, spaced_rows(job.training, max(FEWEST_ROWS - len(rows), 0))])


def distance_by_choice(graph: Graph, rounded: Outputs, exact: Outputs) -> Distance:
    """With the class that the costs of mistakes choose."""
    same = graph.choose(rounded.probability) == graph.choose(exact.probability)
    return replace(distance(rounded, exact), same_class=float(same.mean()))


def share_of_tolerance(reached: Distance, bits: int) -> float:
    return max((1 - reached.same_class) / OTHER_CLASS, (1 - reached.uncertainty_r2) / LOST_R2[bits])


def _calibration_rows(job: ExportJob) -> Floats:
    rows = spaced_rows(job.training, _CALIBRATION_ROWS)
    if len(rows) < FEWEST_ROWS:  # too few to show each unit's range, or to refit a layer
        made_up, _ = lesson_rows(rows, job.graph.encoding, FEWEST_ROWS - len(rows))
        return np.concatenate([rows, made_up])
    # The most uncertain rows are rare and often extreme, and fidelity rests on them.
    screened = spaced_rows(job.training, _SCREENED_ROWS)
    order = np.argsort(-job.graph.run(screened).uncertainty.max(axis=1), kind="stable")
    return np.concatenate([rows, screened[order[: len(rows) // 8]]])
