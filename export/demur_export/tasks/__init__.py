"""The exporters' part of each task: its float ports, and how near an export must be to a model.

`Classification` and `Regression` have the same members, which the first documents.
"""

from demur_export.tasks.classification import Classification
from demur_export.tasks.regression import Regression
from demur_runtime.graph import Graph


def task_of(graph: Graph) -> Classification | Regression:
    return Regression(graph.quantity) if graph.quantity else Classification(graph)
