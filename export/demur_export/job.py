"""What every format is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from demur_export.settings import ExportSettings
from demur_export.tolerances import Quantized
from demur_runtime.arrays import Flags, Floats
from demur_runtime.baseline import Baseline
from demur_runtime.errors import DemurError
from demur_runtime.graph import PROBABILITY, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Mean, Operation
from demur_runtime.schema import Schema


class UnsuitedError(DemurError):
    """A format cannot hold this model, though neither is at fault."""


class ToolError(DemurError):
    """A compiler, simulator or synthesis tool of this machine failed."""


@dataclass(frozen=True, eq=False)
class Outline:
    """What can rule out a format, and is known before a model is trained."""

    costs: Floats | None
    has_trees: bool
    has_members: bool = False
    counts_votes: bool = False
    nodes: tuple[Operation, ...] = ()  # those that are known so far
    is_regression: bool = False
    macs: int = 0  # theirs, for one row

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(
            graph.costs,
            graph.has_trees,
            bool(member_count(graph)),
            any(isinstance(node, Mean) and node.name != PROBABILITY for node in graph.nodes),
            graph.nodes,
            graph.quantity is not None,
            sum(graph.macs),
        )


class Tuner(Protocol):
    def __call__(
        self,
        graph: Graph,
        inputs: Floats,
        targets: Mapping[str, tuple[Floats, Floats]],
        review: Callable[[Graph | None], Mapping[str, float]],
        *,
        learned: Mapping[str, Flags],
        score_scale: float,
        epochs: int,
        steps: int,
        batch_size: int,
        learning_rate: float,
    ) -> None:
        """Train the weights and widths of a graph that has a `Round` after each layer.

        `targets` has, for each output, its wanted values and each row's weight. `review` gets
        None and then each epoch's rounded graph, and gives the LUTs that a loss of 1 in each output
        is worth. `learned` says in which channels a `Round`'s bits may change.
        Decisions to abstain are softened over `score_scale` about the graph's threshold.
        """


@dataclass(frozen=True, eq=False)
class ExportJob:
    schema: Schema
    graph: Graph
    training: Floats  # features, for choosing number formats; never written to an export
    held_out: Floats  # features, for checks and thresholds; never written to an export
    # Fits the model's abstention rule to a changed graph, such as a quantised one.
    with_threshold: Callable[[Graph], Graph]
    settings: ExportSettings
    # So many real and augmented training rows, and which of them are shifted away from the data.
    synthetic: Callable[[int], tuple[Floats, Flags]]
    held_out_labels: NDArray[Any] | None  # class indexes or numbers, where they are known
    # The teacher's mean and spread on some features, over so many members, from a seed.
    teacher: Callable[[Floats, int, int], tuple[Floats, Floats]]
    tune: Tuner
    model_id: str = ""  # of the model before any rounding, so that all its exports share it
    baseline: Baseline | None = None  # for the drift monitor
    integer: Quantized | None = None  # the model for `c-int`, if a budget has measured it already

    def for_integers(self) -> Self:
        """Integer inputs saturate at the guard's limits, however far the float ones reach."""
        encoding = self.graph.encoding
        if not encoding.reach:
            return self
        return replace(self, graph=replace(self.graph, encoding=replace(encoding, reach=0.0)))

    def with_rounded_threshold(self, rounded: Graph) -> Graph:
        """A rule that the float model only just meets may be beyond a rounded one."""
        try:
            return self.with_threshold(rounded)
        except DemurError as error:
            raise UnsuitedError(f"once the model is rounded to integers, {error}") from error


@dataclass(frozen=True)
class Check:
    """What running an export showed. An export that disagrees raises `DemurError` instead."""

    runtime: str  # what ran it, or would have
    rows: int = 0
    largest_error: float | None = None  # against the format's reference
    not_run: str | None = None  # why this machine could not run it
    details: Mapping[str, Any] = field(default_factory=dict)  # further figures, as JSON values
