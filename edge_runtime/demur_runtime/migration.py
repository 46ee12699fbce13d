"""Reads the runtime's records of format 1, which named each object after its Python class."""

from collections.abc import Callable
from functools import partial
from typing import Any

from demur_runtime.graph import ABSTENTION_SCORE, MARGINS
from demur_runtime.graph.forward import renamed as with_names
from demur_runtime.stored import restore

# From the content that an older format saved to the object of today.
Migration = Callable[[dict[str, Any]], Any]


def renamed(kind: str) -> Migration:
    """For an object whose keys are the same today."""
    return partial(restore, kind)


def _dense(content: dict[str, Any]) -> Any:
    """Format 1 took a third axis of the weights for members."""
    weights = content["weights"]
    return restore("dense", content | {"members": len(weights) if weights.ndim == 3 else 0})


def _graph(content: dict[str, Any]) -> Any:
    """Format 1 had other names for two of the values that formats and rules look for."""
    names = {"doubt": ABSTENTION_SCORE, "gaps": MARGINS}
    return restore("graph", content | {"nodes": tuple(with_names(content["nodes"], names))})


FORMAT_1: dict[str, Migration] = {
    "Anchor": renamed("anchor"),
    "Column": renamed("column"),
    "Dense": _dense,
    "Encoding": renamed("encoding"),
    "Gaps": renamed("margins"),
    "Graph": _graph,
    "HalfClamp": renamed("half_clamp"),
    "HalfSigmoid": renamed("half_sigmoid"),
    "Largest": renamed("largest"),
    "Lookup": renamed("lookup"),
    "Mean": renamed("member_mean"),
    "Round": renamed("round"),
    "Schema": lambda content: restore("schema", content | {"plain_lists": True}),
    "Softmax": renamed("softmax"),
    "Spread": renamed("member_spread"),
    "Trees": renamed("trees"),
}
