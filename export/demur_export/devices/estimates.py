"""What `c-int` will cost, from a graph's shapes alone, before it is trained or compiled.

The constants were read off the symbol tables and counts of builds for MAGIC, Adult, MNIST and the
DS-CNN, with arm-none-eabi-gcc 12.2. Sparse inputs and the choice of kernels are not modelled.
"""

import math

import numpy as np

from demur_export.devices import Cost
from demur_runtime.graph import NOVELTY, Graph
from demur_runtime.graph import operations as op
from demur_runtime.graph.decisions import INPUT_CODES

_FIXED_FLASH, _KERNEL_FLASH = 2500, 450  # the guard and the rule; the code of one layer
_UNIT_FLASH = 14  # the bias and the rescaling of one output
_CONV_WEIGHT_FLASH = 1.5  # the busiest convolutions get 16-bit weights
_COLUMN_FLASH, _GUARD_FLASH = 28, 24  # for each column; the latter with categories or flags
_TREE_NODE_FLASH, _TREE_STEP = 12, 10
_FIXED_RAM = 300
_DENSE_PRODUCT, _CONV_PRODUCT, _PER_OUTPUT, _PER_FLOAT = 1.0, 0.7, 10, 40  # Cortex-M4 instructions
_SLOWDOWN = {"cortex-m4": 1.0, "cortex-m0": 5.5}


def estimated_cost(graph: Graph, device: str) -> Cost:
    """For a float or an integer graph. A float one is taken to get 16-bit activations."""
    encoding, shapes = graph.encoding, graph.shapes
    codes = graph.quantizations.get(INPUT_CODES)
    value_bytes = codes.bits // 8 if codes else 2
    floats = 0 if encoding.spatial_shape else encoding.size  # windows and images come as codes
    flash = _FIXED_FLASH + _GUARD_FLASH * encoding.columns * (encoding.width != encoding.columns)
    ranges = np.unique(np.column_stack([encoding.low, encoding.high]), axis=0)
    flash += _COLUMN_FLASH * len(ranges)  # columns of one range, such as pixels, share an entry
    instructions, live = float(_PER_FLOAT * floats), 0
    for node in graph.nodes_for(*graph.answer_values, NOVELTY):
        outputs = math.prod(shapes[node.name])
        if isinstance(node, op.Layer):
            is_conv = isinstance(node, op.Conv)
            flash += round(node.weights.size * (_CONV_WEIGHT_FLASH if is_conv else 1))
            flash += _KERNEL_FLASH + _UNIT_FLASH * node.bias.size
            products = node.macs * math.prod(shapes[node.name][:-1])
            instructions += products * (_CONV_PRODUCT if is_conv else _DENSE_PRODUCT)
            instructions += _PER_OUTPUT * outputs
            live = max(live, outputs + sum(math.prod(shapes[name]) for name in node.sources))
        elif isinstance(node, op.Trees):
            flash += _TREE_NODE_FLASH * len(node.left) + 2 * node.values.size
            instructions += _TREE_STEP * len(node.roots) * node.depth
    ram = _FIXED_RAM + 4 * floats + value_bytes * live
    return Cost(round(instructions * _SLOWDOWN[device]), flash, ram)
