"""What every abstention rule is fitted on, and what it does to a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    LOGITS,
    MARGINS,
    NEVER,
    NOVELTY,
    PROBABILITY,
    SCORES,
    UNCERTAINTY,
    Graph,
)
from demur_runtime.graph.operations import Largest, Margins, Operation
from demur_runtime.schema import Label
from demur_train.abstention.mistakes import mistake_costs
from demur_train.settings import AbstentionSettings
from demur_train.tasks import Targets
from demur_train.teachers.teacher import Teacher


@dataclass(frozen=True, eq=False)
class Evidence:
    """Features of rows × columns, and class indexes or numbers where they are known."""

    settings: AbstentionSettings
    classes: tuple[Label, ...]  # none for a regression
    teacher: Callable[[], Teacher]  # a rule is checked before its teacher is trained
    training: Floats
    held_out: Floats  # never trained on, though early stopping may have seen them
    held_out_labels: Targets | None
    unseen: Floats  # independent rows that nothing has seen; only a guarantee needs them
    unseen_labels: Targets | None
    units: str = "rows"  # what each unseen row stands for; or "groups", or "stretches of time"
    few_groups: Integers | None = None  # each unseen row's group, if a bound covers those alone
    in_order: Callable[[], Floats] | None = None  # training and held-out rows, as they came


class Rule(ABC):
    covers = ""  # the rows of which a guarantee speaks, in words, unless it is any new row

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.limit = evidence.settings.rule[1]
        self.costs = mistake_costs(evidence.settings, evidence.classes)

    def compile(self, graph: Graph) -> Graph:
        """The graph with this rule's abstention score, threshold and costs."""
        graph = replace(graph, costs=self.costs)
        nodes = (*output_nodes(graph), *self.scoring(graph))
        return self.with_threshold(replace(graph, nodes=nodes, unfamiliar=self.unfamiliar(graph)))

    def with_threshold(self, graph: Graph) -> Graph:
        """Set the threshold anew, on a graph that has this rule's score, such as a rounded one."""
        return replace(graph, threshold=float(np.float32(self.threshold(graph))))

    def for_rounded(self, exact: Graph, rounded: Graph) -> Graph:
        """The threshold for a rounded form of `exact`, whose inputs may be scaled otherwise."""
        return self.with_threshold(rounded)

    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        """The operations that end in the abstention score, by default the largest uncertainty."""
        return [top_score(graph, ABSTENTION_SCORE)]

    def scoring(self, graph: Graph) -> Sequence[Operation]:
        """`score_nodes`, and the operations that a kind of rule adds to them."""
        return self.score_nodes(graph)

    def unfamiliar(self, graph: Graph) -> float:
        """The novelty above which a row abstains because it is unfamiliar."""
        return NEVER

    @abstractmethod
    def threshold(self, graph: Graph) -> float: ...


def output_nodes(graph: Graph) -> tuple[Operation, ...]:
    """The operations of every output but the abstention, to which a rule adds its own."""
    return graph.nodes_for(*graph.answer_values, NOVELTY)


def top_score(graph: Graph, name: str) -> Largest:
    """What rises with a row's largest uncertainty."""
    return Largest(name, (SCORES if SCORES in graph.shapes else UNCERTAINTY,))


def margins_if_absent(graph: Graph) -> list[Operation]:
    present = any(node.name == MARGINS for node in graph.nodes_for(PROBABILITY, UNCERTAINTY))
    return [] if present else [Margins(MARGINS, (LOGITS,))]


def values_with(graph: Graph, nodes: Sequence[Operation], features: Floats, *names: str) -> Floats:
    """The named values side by side, in the graph with these further operations."""
    wider = replace(graph, nodes=(*output_nodes(graph), *nodes, top_score(graph, ABSTENTION_SCORE)))
    return np.concatenate(wider.values(features, *names), axis=1)


def thresholds_between(scores: Floats) -> Floats:
    """Rising float32 thresholds that part the scores in every way but all abstaining.

    Halfway between neighbours, a format's rounding is least likely to change a decision.
    """
    levels = np.unique(scores.astype(np.float32)).astype(np.float64)
    halfway = ((levels[:-1] + levels[1:]) / 2).astype(np.float32)
    halfway = np.where(halfway < levels[1:], halfway, levels[:-1])  # no float32 lies between
    return np.append(halfway, NEVER)


def threshold_for_share(graph: Graph, features: Floats, share: float) -> float:
    """The threshold above which lies the share of rows with the highest abstention scores.

    Rows of equal score abstain together, so the share is the nearest that can be had, and the
    smaller of two equally near. If that is no row, the score never makes the model abstain.
    """
    scores = np.sort(graph.values(features, ABSTENTION_SCORE)[0][:, 0])
    thresholds = thresholds_between(scores)[::-1]
    abstaining = len(scores) - np.searchsorted(scores, thresholds, side="right")
    return float(thresholds[np.abs(abstaining - share * len(scores)).argmin()])
