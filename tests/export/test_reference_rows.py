"""The rows and random models on which formats are checked must reach what they are meant to."""

import numpy as np
import pytest

from demur_export.reference_rows import edge_rows, ordinary_rows, range_rows, shifted_rows
from demur_runtime.graph import operations as op
from random_graphs import CASES, random_graph


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_ordinary_shifted_and_range_rows_pass_the_guard(kind, seed):
    encoding = random_graph(kind, seed).encoding
    ordinary = ordinary_rows(encoding, 200)
    shifted, ranging = shifted_rows(encoding, ordinary), range_rows(encoding, 400)
    for rows in (ordinary, shifted, ranging):
        assert (rows.dtype, rows.shape[1]) == (np.float32, encoding.size)
        assert not encoding.columns_out_of_range(rows).any()
    assert np.abs(encoding.inputs(shifted) - encoding.inputs(ordinary)).max() > 3
    values = ranging.reshape(-1, encoding.columns)
    values = np.where(np.isin(values, encoding.marks), np.nan, values)
    covered = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
    assert (covered > 0.85 * (encoding.high - encoding.low)).all()


def test_edge_rows_hold_marks_and_fractions_of_codes():
    encoding = random_graph("table", 1).encoding
    rows = edge_rows(encoding)
    assert all((rows == mark).any(axis=0).all() for mark in encoding.marks)
    assert (rows[:, encoding.code_columns[0]] == 3.5).any()


def test_the_random_models_hold_every_operation_of_a_network():
    nodes = [node for case in CASES for node in random_graph(*case).nodes_for("abstention_score")]
    wanted = {op.Add, op.Affine, op.AveragePool, op.Concatenate, op.Conv, op.Dense, op.MaxPool}
    wanted |= {op.GlobalAveragePool, op.GlobalMaxPool, op.Multiply, op.Pad, op.Reshape}
    assert wanted <= set(map(type, nodes))
    assert {n.function for n in nodes if isinstance(n, op.Activation)} == set(op.ACTIVATIONS)
    convolutions = [node for node in nodes if isinstance(node, op.Conv)]
    assert {min(n.weights.shape[2], 2) for n in convolutions if n.groups > 1} == {1, 2}
    assert any(max(n.stride) > 1 and max(n.dilation) > 1 for n in convolutions)
