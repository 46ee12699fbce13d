"""A job of each kind of model, small enough to simulate in a few seconds."""

from dataclasses import replace

import numpy as np

import random_graphs
import synthetic
from demur_fpga.settings import FpgaSettings
from demur_runtime.graph import Graph
from demur_runtime.graph import operations as op
from demur_train.tasks.regression import Regression


def convolutional_graph(kind):
    """Between them, a `window` and an `image` hold each operation that the FPGA formats have."""
    random = np.random.default_rng(1)
    shape = (9,) if kind == "window" else (5, 4)
    encoding = replace(
        synthetic.encoding((0, 0), (False, False)), spatial_shape=shape, marks=(-9.0,)
    )
    net = random_graphs.Network(encoding, random)
    if kind == "window":
        encoding = replace(encoding, most_pinned=(4, 5))
        x = net.add(op.Reshape, ("inputs",), (1, 9, 2))
        x = net.layer(op.Conv, (x,), (1, 3, 2, 2), True, stride=(1, 2), padding=((0, 0), (1, 1)))
        branch = net.layer(op.Conv, (x,), (1, 2, 1, 2), False, groups=2, dilation=(1, 2))
        branch = net.add(op.Pad, (branch,), ((0, 0), (1, 1), (0, 0)))
        x = net.add(op.Add, (x, branch), True)
        stages = [net.add(op.GlobalMaxPool, (x,)), net.add(op.GlobalAveragePool, ("inputs",))]
        x = net.add(op.GlobalAveragePool, (x,))
    else:
        x = net.layer(op.Conv, ("inputs",), (2, 2, 2, 2), False, padding=((0, 0), (0, 1)))
        x = net.add(op.Activation, (x,), "relu6")
        pools = [net.add(pool, (x,), (2, 2), (2, 2)) for pool in (op.MaxPool, op.AveragePool)]
        x = net.add(op.Reshape, (net.add(op.Concatenate, tuple(pools)),), (16,))
        stages = []
    net.dense(x, outputs=2, relu=False, name="logits", spread=2.0)
    net.add(op.Margins, ("logits",), name="logit_margins")
    net.dense(*stages, "logit_margins", outputs=1, relu=False, name="offsets", spread=0.5)
    outputs = synthetic.head_graph(classes=2).nodes[-4:]
    return synthetic.with_rate(Graph(encoding, (*net.nodes, *outputs)))


def regression_graph(coding):
    random, task = np.random.default_rng(0), Regression(2, offset=1000.0, scale=30.0)
    ends = task.head_ends(has_dropout=False)
    network = synthetic.classifier(random, coding.width, (4,), 1)
    scores = synthetic.dense(random, "scores", ["hidden1", "estimate"], 5, 2, relu=False)
    scores = replace(scores, weights=scores.weights / 3, bias=scores.bias - 2)
    nodes = (*network, *ends.summary, scores, *ends.outputs)
    return synthetic.with_rate(Graph(coding, nodes, quantity=task.quantity))


def small_job(kind, **settings):
    coding = synthetic.encoding((0, 2, 0), optional=(False, True, kind == "head"))
    coding.low[0], coding.high[0], coding.center[0], coding.gain[0] = 0, 9, 3, 0.5
    coding = replace(coding, code_columns=(0,), marks=(-999.0, 9.0))
    shape = {"coding": coding, "hidden": (4,)}
    if kind in ("window", "image"):
        graph = convolutional_graph(kind)
    elif kind == "regression":
        graph = regression_graph(coding)
    elif kind == "members":
        graph = synthetic.members_graph(**shape, members=2)
    elif kind == "trees":
        graph = synthetic.paper_graph(**shape, count=4, depth=3, leaf_width=2)
    elif kind == "mlp":
        graph = synthetic.paper_graph("mlp", **shape, classes=2)
    else:
        graph = synthetic.head_graph(**shape, classes=3 if kind == "ruled" else 2, head=(3,))
    if kind != "ruled":
        return synthetic.export_job(graph, settings=FpgaSettings(**settings))
    graph, rule = synthetic.with_rule(graph, max_error=0.8)
    graph = replace(graph, costs=np.array([[1.0], [3.0], [2.0]]) * (1 - np.eye(3)))
    job = synthetic.export_job(graph, settings=FpgaSettings(**settings))
    return replace(job, with_threshold=rule.with_threshold)
