"""Puts an encoding and a range guard before an imported network, without changing its answers."""

from dataclasses import replace

import numpy as np

from demur_runtime import cells
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import LOGITS
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import Activation, Affine
from demur_runtime.schema import Column, Schema
from demur_train.inputs.scaling import encoding_for
from demur_train.networks.architecture import values_of
from demur_train.teachers.posterior import StochasticGraph
from demur_train.teachers.sequential import with_decoding

_ROWS_TO_BALANCE_ON = 2000
_TRUTH = {"false": 0.0, "true": 1.0}
_REACH = 30.0  # widths of the guard's range; far enough for any reading, and finite in float16
_WILD_LOGITS = 100.0  # no trained weight moves a logit this far for a thousandth of an input


def joined(
    graphs: list[StochasticGraph], schema: Schema, features: Floats
) -> tuple[Encoding, list[StochasticGraph]]:
    """The encoding for these shuffled features, and the graphs on its inputs."""
    reach = _REACH * (len(graphs) == 1)
    if codes := graphs[0].nodes[0].quantization:
        if named := [column.name for column in schema.columns if column.categories]:
            raise DemurError(
                f'column "{named[0]}" holds categories, and an int8 network takes plain numbers; '
                "encode the column as you did for its training"
            )
        # Its own input saturates at these ends, so clipping beyond them changes nothing.
        encoding = encoding_for(schema, features, "raw")
        low, high = codes.values([codes.lowest, codes.highest]).astype(np.float32)
        low, high = np.minimum(encoding.low, low), np.maximum(encoding.high, high)
        return replace(encoding, low=low, high=high, code_columns=()), graphs
    if schema.spatial_shape:  # an offset would not fold into a padded convolution
        return replace(encoding_for(schema, features, "raw"), reach=reach), graphs
    encoding = replace(encoding_for(schema, features), reach=reach)
    some = encoding.inputs(features[:_ROWS_TO_BALANCE_ON])
    constant = np.flatnonzero(np.ptp(features[:, encoding.numeric], axis=0) == 0)
    return encoding, [
        _balanced(_decoded(g, schema, encoding, some, constant), some) for g in graphs
    ]


def require_complete(names: tuple[str, ...], features: Floats) -> None:
    if len(incomplete := np.flatnonzero(~np.isfinite(features).all(axis=0))):
        raise DemurError(
            f'column "{names[incomplete[0]]}" has missing or infinite values, which the network '
            "cannot take; fill them as you did for its training"
        )


def _decoded(
    graph: StochasticGraph, schema: Schema, encoding: Encoding, inputs: Floats, constant: Integers
) -> StochasticGraph:
    """The graph after the inverse of an encoding that flags no missing values.

    A normalisation multiplies a column that was constant in training by ten million. Such a column
    is held at its constant, since any other value is outside the guard or a matter of rounding.
    """
    slots = [number for column in schema.columns for number in _category_numbers(column)]
    gain = np.concatenate([1 / encoding.gain[encoding.numeric].astype(np.float64), slots])
    offset = np.where(encoding.categories == 0, encoding.center, 0).astype(np.float64)
    nudged = np.repeat(inputs[:1], len(constant) + 1, axis=0)
    nudged[np.arange(len(constant)), constant] += 1e-3
    decoded = with_decoding(graph, encoding.input_columns, gain.copy(), offset)
    (logits,) = values_of(decoded.nodes, nudged, LOGITS)
    gain[constant[np.abs(logits[:-1] - logits[-1]).max(axis=1) > _WILD_LOGITS]] = 0
    return with_decoding(graph, encoding.input_columns, gain, offset)


def _balanced(graph: StochasticGraph, inputs: Floats) -> StochasticGraph:
    """The same function, with activations near 1 on `inputs`, as distilling expects them.

    A network that was trained on raw readings may have them in the thousands. A ReLU commutes
    with a positive factor, and a power of two changes no rounding.
    """
    relus = [n for n in graph.nodes if isinstance(n, Activation) and n.function == "relu"]
    values = values_of(graph.nodes, inputs, *(relu.name for relu in relus))
    for relu, value in zip(relus, values, strict=True):
        size = np.full(value.shape[-1], 2 ** np.ceil(np.log2(np.sqrt(np.mean(value**2)) or 1.0)))
        nodes, place = list(graph.nodes), [node.name for node in graph.nodes].index(relu.name)
        before = Affine(f"{relu.name}_divided", nodes[place].sources, 1 / size, 0 * size)
        nodes[place : place + 1] = before, replace(relu, sources=(before.name,))
        after = Affine(f"{relu.name}_scaled", (relu.name,), size, 0 * size)
        graph = replace(graph, nodes=tuple(nodes)).followed_by(relu.name, after)
    return graph


def _category_numbers(column: Column) -> list[float]:
    """The numbers that categories such as "3" and "True" stood for in training."""
    numbers = []
    for category in column.categories:
        number = _TRUTH.get(category.lower(), cells.read_number(category, "."))
        if number is None:
            raise DemurError(
                f'column "{column.name}" holds text such as "{category}", and the network takes '
                "numbers; encode the column as you did for its training"
            )
        numbers.append(number)
    return numbers
