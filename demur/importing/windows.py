"""Lets an imported network read the windows of a log, which are readings × channels."""

import math
from dataclasses import replace

import numpy as np

from demur.importing.original import Original
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, listed
from demur_runtime.graph import INPUTS, LOGITS
from demur_runtime.graph.decisions import INPUT_CODES
from demur_runtime.graph.forward import renamed
from demur_runtime.graph.operations import Operation, Reshape
from demur_runtime.schema import Schema
from demur_train.networks.architecture import values_of
from demur_train.teachers.posterior import StochasticGraph

_VIEW = "window"


def on_windows(
    original: Original, graph: StochasticGraph, schema: Schema, features: Floats
) -> StochasticGraph:
    """The same network with a window as its inputs, checked on these features.

    It may take a window flat or as readings × channels, or convolve it with the channels first.
    """
    is_planar = original.builder.is_planar
    own, given = ([n for n in shape if n > 1] for shape in (original.row_shape, schema.shape))
    if own in ((given[::-1],) if is_planar else (given, [math.prod(given)])):
        windows, changed = features.reshape(-1, *schema.shape), _rewired(original, graph)
        rows = (windows.swapaxes(1, 2) if is_planar else windows).reshape(-1, *original.input_shape)
        original.require_same_answers(rows)
        before, after = (
            values_of(graph.nodes, rows, LOGITS),
            values_of(changed.nodes, windows, LOGITS),
        )
        if np.allclose(before, after, rtol=1e-4, atol=1e-4):
            return changed
    raise DemurError(
        f"{original.name} takes rows of the shape {original.row_shape}, and a window is "
        f"{schema.shape[0]} readings of {len(schema.names)} channels ({listed(schema.names)}); "
        "change --window, --drop or --keep, or save the network's own rows as x in an .npz file"
    )


def _rewired(original: Original, graph: StochasticGraph) -> StochasticGraph:
    first = graph.nodes[0]
    head = (first,) if first.name == INPUT_CODES else ()
    start, codes = (INPUT_CODES, first.quantization) if head else (INPUTS, None)
    nodes: list[Operation] = [Reshape(_VIEW, (start,), original.input_shape, quantization=codes)]
    for node in renamed(graph.nodes[len(head) :], {start: _VIEW}):
        if node.name == original.builder.interleaving:  # a window has its channels last already
            shape = original.builder.shapes[node.name]
            node = Reshape(node.name, node.sources, shape, quantization=node.quantization)
        nodes.append(node)
    return replace(graph, nodes=(*head, *nodes))
