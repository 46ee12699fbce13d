from dataclasses import replace

import numpy as np
import pytest

from demur_runtime.graph import LOGITS
from demur_runtime.graph.operations import Add
from demur_train.networks.architecture import random_network, values_of
from demur_train.networks.convolutional import convolutional_network
from demur_train.students.pruning import hidden_layers, is_prunable, pruned


def logits(network, rows):
    return values_of(network, rows, LOGITS)[0]


def widths(network):
    return [len(layer.bias) for layer in hidden_layers(network)]


def with_odd_units_dead(network):
    return tuple(
        replace(node, bias=np.resize(np.float32([0.1, -1e4]), len(node.bias)))
        if node in hidden_layers(network)
        else node
        for node in network
    )


@pytest.mark.parametrize(
    ("shape", "aligned"), [((9,), True), ((32, 3), True), ((32, 3), False), ((12, 12, 2), True)]
)
def test_dead_units_go_first_and_the_logits_stay(shape, aligned):
    random = np.random.default_rng(0)
    if len(shape) == 1:
        network = random_network([*shape, 12, 8, 3], random)
    else:
        network = convolutional_network(shape, 3, random, aligned=aligned, width=0.5)
    network = with_odd_units_dead(network)
    rows = random.normal(size=(400, *shape)).astype(np.float32)
    halves = [width // 2 for width in widths(network)]
    smaller = pruned(network, halves, 0, rows[:300])
    assert widths(smaller) == halves
    expected = logits(network, rows[300:])
    assert (
        np.abs(logits(smaller, rows[300:]) - expected).mean() < 0.05 * expected.std(axis=0).mean()
    )


def test_a_bottleneck_loses_nothing_on_rows_of_its_rank():
    random = np.random.default_rng(1)
    network = random_network([40, 16, 3], random)
    rows = (random.normal(size=(300, 3)) @ random.normal(size=(3, 40)) + 1).astype(np.float32)
    smaller = pruned(network, [16], 3, rows)
    assert widths(smaller) == [3, 16]
    np.testing.assert_allclose(logits(smaller, rows), logits(network, rows), atol=0.1)


def test_a_layer_that_is_left_out_is_made_up_for_if_it_was_linear():
    random = np.random.default_rng(2)
    first, second, last = random_network([5, 8, 6, 2], random)
    network = first, replace(second, bias=np.full(6, 50, np.float32)), last  # its ReLU never cuts
    rows = random.normal(size=(300, 5)).astype(np.float32)
    smaller = pruned(network, [8], 0, rows)
    assert widths(smaller) == [8]
    np.testing.assert_allclose(logits(smaller, rows), logits(network, rows), atol=0.03)


def test_only_chains_are_pruned():
    first, second, last = random_network([4, 4, 4, 2], np.random.default_rng(3))
    joined = Add("joined", (first.name, second.name))
    assert is_prunable((first, second, last))
    assert not is_prunable((first, second, joined, replace(last, sources=(joined.name,))))
