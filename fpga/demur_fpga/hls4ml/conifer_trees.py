"""Lays a graph's trees out as the constants of conifer's `BDT::Tree`."""

from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demur_fpga.number_format import NumberFormat, tree_nodes
from demur_runtime.arrays import Integers
from demur_runtime.graph.operations import Trees

_HEADER = "conifer/backends/xilinxhls/firmware/BDT_unrolled.h"
_LEAF_FEATURE, _NO_NODE = -2, -1


class Tree(NamedTuple):
    inputs: list[int]  # those that it reads
    fields: list[str]  # C++ initialisers, in the order of conifer's struct
    leaves: str
    first_output: int


class Forest(NamedTuple):
    """Trees that are padded to one size."""

    name: str
    trees: list[Tree]
    nodes: int
    features: int
    leaf_width: int
    outputs: int
    bias: str


def conifer_header() -> Path:
    return Path(str(distribution("conifer").locate_file(_HEADER)))


def forest(trees: Trees, read: NumberFormat, result: NumberFormat) -> Forest:
    members = tree_nodes(trees)
    inputs = [np.unique(trees.feature[nodes[trees.left[nodes] != nodes]]) for nodes in members]
    size = max(map(len, members))
    laid_out = [
        _tree(trees, nodes, used, size, read, result)._replace(first_output=int(first))
        for nodes, used, first in zip(members, inputs, trees.first_output, strict=True)
    ]
    features, bias = max(1, *map(len, inputs)), _braced((trees.bias / result.step).astype(int))
    width = trees.values.shape[1]
    return Forest(trees.name, laid_out, size, features, width, len(trees.bias), bias)


def _tree(
    trees: Trees,
    nodes: Integers,
    inputs: Integers,
    size: int,
    read: NumberFormat,
    result: NumberFormat,
) -> Tree:
    is_leaf = trees.left[nodes] == nodes
    splits = np.flatnonzero(~is_leaf)
    left = np.searchsorted(nodes, trees.left[nodes[splits]])

    def field(places: Integers, values: Any, elsewhere: int) -> Integers:
        array = np.full(size, elsewhere)
        array[places] = values
        return array

    feature = field(splits, np.searchsorted(inputs, trees.feature[nodes[splits]]), _LEAF_FEATURE)
    # conifer picks a split's input by a product with a one-hot row. C++ fills in trailing zeros.
    one_hot = ("{}" if each < 0 else f"{{{'0,' * each}1}}" for each in feature.tolist())
    # The padding hangs below a leaf, where no row arrives.
    parent = field(np.append(left, left + 1), np.tile(splits, 2), len(nodes) - 1)
    parent[0] = _NO_NODE
    threshold = np.ceil(trees.threshold[nodes[splits]] / read.step).clip(-(2**30), 2**30)
    fields = [
        _braced(feature),
        f"{{{','.join(one_hot)}}}",
        _braced(field(splits, threshold, 0)),
        _braced(field(np.flatnonzero(is_leaf), np.arange(is_leaf.sum()), 0)),
        _braced(field(splits, left, _NO_NODE)),
        _braced(field(splits, left + 1, _NO_NODE)),
        _braced(parent),
    ]
    leaves = (trees.values[nodes[is_leaf]] / result.step).astype(int)
    return Tree(inputs.tolist(), fields, _braced(leaves), 0)


def _braced(numbers: Integers) -> str:
    return str(numbers.tolist()).replace("[", "{").replace("]", "}").replace(" ", "")
