"""A `cart` student as rules in the user's own columns and units."""

from collections.abc import Iterator

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Trees
from demur_runtime.schema import Schema

_INDENT = "  "
_MOST_CLASSES_SHOWN = 4
_DEVIATIONS = ("uncertainty", "noise")  # a regression's scores are their logarithms


def has_rules(graph: Graph) -> bool:
    """Whether one tree decides each uncertainty, as in a `cart` student."""
    return any(
        isinstance(node, Trees) and len(np.unique(node.first_output)) == len(node.roots)
        for node in graph.nodes
    )


def rules_text(schema: Schema, graph: Graph) -> str:
    """Each tree as nested `if` and `else` lines, with rounded thresholds."""
    if not has_rules(graph):
        raise DemurError("only a cart student has rules; distill with --student cart")
    (trees,) = (node for node in graph.nodes if isinstance(node, Trees))
    names = [_printable(label) for label in schema.classes]
    lines = []
    for root, first in zip(trees.roots, trees.first_output, strict=True):
        if graph.quantity:
            shown = _DEVIATIONS[first : first + trees.values.shape[1]]
            lines.append(f"{' and '.join(shown).capitalize()}, in the target's units")
        elif len(trees.bias) < len(names):
            lines.append("Uncertainty of the top class")
        elif len(trees.roots) > 1:
            lines.append(f"Uncertainty of {names[first]}")
        else:
            lines.append("Uncertainty")
        lines += [*_tree_lines(schema, graph, trees, root, first), ""]
    return "\n".join(lines)


def _tree_lines(schema: Schema, graph: Graph, trees: Trees, root: int, first: int) -> Iterator[str]:
    bias = trees.bias[first : first + trees.values.shape[1]]
    waiting = [(root, 0, "")]  # a tree with no limit on its depth is too deep to recurse into
    while waiting:
        node, depth, lead = waiting.pop()
        left = trees.left[node]
        if left == node:
            scores = trees.values[node] + bias
            if graph.quantity:
                answer = ", ".join(f"{each:.3g}" for each in graph.quantity.scale * np.exp(scores))
            else:
                answer = _answer(schema, np.clip(scores, 0, 0.5))
            yield f"{_INDENT * max(depth, 1)}{lead or 'always'}: {answer}"
            continue
        if lead:
            yield f"{_INDENT * depth}{lead}:"
        test, holds_on_the_left = split_in_words(
            schema, graph.encoding, trees.feature[node], trees.threshold[node]
        )
        then, otherwise = (left, left + 1) if holds_on_the_left else (left + 1, left)
        waiting += [(otherwise, depth + 1, "else"), (then, depth + 1, f"if {test}")]


def split_in_words(
    schema: Schema, encoding: Encoding, feature: int, threshold: float
) -> tuple[str, bool]:
    """A split in words, and whether rows for which they hold go left."""
    if feature >= encoding.width:
        label = _printable(schema.classes[feature - encoding.width])
        return f"probability of {label} < {threshold:.6g}", True
    column = encoding.input_columns[feature]
    name = _printable(schema.names[column])
    slot = feature - len(encoding.numeric) - len(encoding.flagged)
    if slot >= 0:
        category = schema.columns[column].categories[int(encoding.slot_values[slot])]
        return f"{name} is {_printable(category)}", False
    if feature >= len(encoding.numeric):
        return f"{name} is missing", False
    scale, center = 1 / float(encoding.gain[column]), float(encoding.center[column])
    # A column that varies little around a large value needs more digits.
    digits = 6 + int(np.log10(max(abs(center) / scale, 1)))
    missing_goes_left = encoding.optional[column] and threshold > 0  # missing is encoded as 0
    limit = float(threshold) * scale + center
    return f"{name} < {limit:.{digits}g}{' or is missing' if missing_goes_left else ''}", True


def _answer(schema: Schema, uncertainty: Floats) -> str:
    if np.ptp(uncertainty) == 0:
        return f"{uncertainty[0]:.3f}"
    order = np.argsort(-uncertainty, kind="stable")
    parts = [f"{_printable(schema.classes[i])} {uncertainty[i]:.3f}" for i in order]
    if len(order) > _MOST_CLASSES_SHOWN:
        rest = uncertainty[order[_MOST_CLASSES_SHOWN - 1]]
        parts[_MOST_CLASSES_SHOWN - 1 :] = [f"others at most {rest:.3f}"]
    return ", ".join(parts)


def _printable(name: object) -> str:
    """A name from the user's table, with nothing in it that would steer a terminal."""
    text = str(name)
    return text if text.isprintable() else repr(text)
