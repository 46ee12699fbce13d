"""What every format's `export(job, path)` is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from demur_export.settings import ExportSettings
from demur_runtime.arrays import Floats
from demur_runtime.graph import Graph
from demur_runtime.schema import Schema


@dataclass(frozen=True, eq=False)
class ExportJob:
    schema: Schema
    graph: Graph
    training: Floats  # features, for choosing number formats; never written to an export
    held_out: Floats  # features, for checks and thresholds; never written to an export
    # Fits the model's abstention rule to a changed graph, such as a quantised one.
    with_threshold: Callable[[Graph], Graph]
    settings: ExportSettings


@dataclass(frozen=True)
class Check:
    """What running an export showed. An export that disagrees raises `DemurError` instead."""

    runtime: str  # what ran it, or would have
    rows: int = 0
    largest_error: float | None = None  # against the format's reference
    not_run: str | None = None  # why this machine could not run it
    details: Mapping[str, Any] = field(default_factory=dict)  # further figures, as JSON values
