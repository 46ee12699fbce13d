"""The former place of `Quantity`, until its last importer has moved."""

from demur_runtime.graph.tasks import Quantity as Quantity
