"""A job of each kind of model, small enough to simulate in a few seconds."""

from dataclasses import replace

import numpy as np

import made_up
from demur_fpga.settings import FpgaSettings


def small_job(kind, **settings):
    shape = {"coding": made_up.encoding((0, 2, 0)), "hidden": (4,)}
    if kind == "members":
        graph = made_up.members_graph(**shape, members=2)
    elif kind == "trees":
        graph = made_up.paper_graph(**shape, count=4, depth=3, leaf_width=2)
    elif kind == "mlp":
        graph = made_up.paper_graph("mlp", **shape, classes=2)
    else:
        graph = made_up.head_graph(**shape, classes=3 if kind == "ruled" else 2, head=(3,))
    if kind != "ruled":
        return made_up.export_job(graph, settings=FpgaSettings(**settings))
    graph, rule = made_up.with_rule(graph, max_error=0.8)
    graph = replace(graph, costs=np.array([[1.0], [3.0], [2.0]]) * (1 - np.eye(3)))
    job = made_up.export_job(graph, settings=FpgaSettings(**settings))
    return replace(job, with_threshold=rule.with_threshold)
