"""The rules of layer-wise relevance propagation (LRP), each a step back through one layer.

Values are units × rows. `below` holds the layer's inputs and `above` its outputs. A unit that
ReLU has silenced holds no relevance, so its output can stand in for its weighted sum.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from demur.explaining.settings import ExplainSettings
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph.operations import Dense

# From a layer, its inputs, its outputs and their relevance, to the relevance of its inputs.
Rule = Callable[[Dense, Floats, Floats, Floats], Floats]


def lrp_0(layer: Dense, below: Floats, above: Floats, relevance: Floats) -> Floats:
    """Shares relevance in proportion to the contributions. It filters nothing out."""
    return _shared(layer.weights, below, relevance / nonzero(above))


def lrp_epsilon(
    layer: Dense, below: Floats, above: Floats, relevance: Floats, *, epsilon: float
) -> Floats:
    """Absorbs the relevance of units whose sum is small beside `epsilon`, which damps noise."""
    away_from_zero = epsilon if layer.relu else np.where(above < 0, -epsilon, epsilon)
    return _shared(layer.weights, below, relevance / (above + away_from_zero))


def lrp_gamma(
    layer: Dense, below: Floats, above: Floats, relevance: Floats, *, gamma: float
) -> Floats:
    """Counts contributions that have the sign of their sum `1 + gamma` times.

    For positive inputs and sums, that is the published `w + gamma * max(w, 0)`. For scaled
    columns and logits, which may be negative, it keeps the denominator away from 0.
    """
    # The part of a contribution c that has the sign s is (c + s * |c|) / 2.
    plain, signed = 1 + gamma / 2, gamma / 2 * np.sign(above)
    sizes, inputs = np.abs(layer.weights), np.abs(below)
    total = plain * above + signed * (sizes.T @ inputs + np.abs(layer.bias)[:, None])
    ratio = relevance / nonzero(total)
    return _shared(layer.weights, below, plain * ratio) + _shared(sizes, inputs, signed * ratio)


def rules_for(settings: ExplainSettings, layers: int) -> list[Rule]:
    """A rule for each layer, from the first."""
    names = settings.rules or ("epsilon",) * (layers - 1) + ("0",)
    if len(names) not in (1, layers):
        raise DemurError(
            f"--rules names {len(names)} rules, and the network has {layers} layers; "
            "give one for all layers, or one for each"
        )
    rules: dict[str, Rule] = {
        "0": lrp_0,
        "epsilon": partial(lrp_epsilon, epsilon=settings.epsilon),
        "gamma": partial(lrp_gamma, gamma=settings.gamma),
    }
    return [rules[name] for name in names] * (layers // len(names))


def _shared(weights: Floats, below: Floats, ratio: Floats) -> Floats:
    relevance: Floats = weights @ ratio
    relevance *= below
    return relevance


def nonzero(total: Floats) -> Floats:
    """A sum of exactly 0 passes no relevance on."""
    return np.where(total == 0, np.inf, total)
