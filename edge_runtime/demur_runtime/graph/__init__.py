"""A model as one graph, and the NumPy reference that every format must agree with."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.forward import forward, members_of, needed_for, quantizations_of
from demur_runtime.graph.operations import (
    Anchor,
    Dense,
    Largest,
    Margins,
    Operation,
    Softmax,
    Trees,
)
from demur_runtime.graph.quantization import Operand, Quantization
from demur_runtime.graph.tasks import MEAN as MEAN
from demur_runtime.graph.tasks import NOISE as NOISE
from demur_runtime.graph.tasks import PROBABILITY as PROBABILITY
from demur_runtime.graph.tasks import UNCERTAINTY as UNCERTAINTY
from demur_runtime.graph.tasks import Classes, Quantity, Task
from demur_runtime.graph.tasks import Outputs as Outputs
from demur_runtime.stored import stored

# Values that formats look for by name, beside those of each task.
FEATURES = "features"  # the row as an export takes it
INPUTS = "inputs"  # the encoded row
# Width 1, from 0 to 1: the share of ordinary held-out rows that are more familiar than this one.
NOVELTY = "novelty"  # models of format 1 have none
NOVELTY_SCORE = "novelty_score"  # what it is the rank of; rises without bound
ABSTENTION_SCORE = "abstention_score"  # width 1; a row abstains if this is above the threshold
LOGITS = "logits"  # what fixed-point formats give in place of probability
SCORES = "scores"  # and in place of uncertainty, which rises with them
MARGINS = "logit_margins"  # the value of a classifier's `Margins`
SATURATED = "saturated"  # width 1, in integer graphs; a row abstains if it is 1, for any member

NEVER = float(np.finfo(np.float32).max)  # the threshold that no abstention score is above

_VALUES_IN_A_BLOCK = 1 << 20
_ON_FLAT_VALUES = (Anchor, Dense, Margins, Largest, Softmax, Trees)


class Macs(NamedTuple):
    """Multiply-adds for one row, counting a one-hot input like any other."""

    classifier: int
    student: int


def costs_need_probabilities(costs: Floats | None) -> bool:
    """Whether the cost of missing some class depends on which wrong answer is given."""
    if costs is None:
        return False
    return not np.array_equal(costs, costs.max(axis=1)[:, None] * (1 - np.eye(len(costs))))


@stored("graph", "encoding", "nodes", "threshold", "costs", "unfamiliar", "quantity")
@dataclass(frozen=True, eq=False)
class Graph:
    """An encoding, operations in the order that they run, and the abstention threshold."""

    encoding: Encoding
    nodes: tuple[Operation, ...]
    threshold: float = NEVER
    # The cost of each answer (columns) for each true class (rows). None makes all mistakes alike.
    costs: Floats | None = None
    # A row that abstains with a novelty above this has the reason "unfamiliar".
    unfamiliar: float = NEVER
    quantity: Quantity | None = None  # what a regression predicts; None for a classifier
    task: Task = field(init=False, repr=False)
    # Each value's shape, channels last, without the axes of members and rows.
    shapes: dict[str, tuple[int, ...]] = field(init=False, repr=False)
    # The values that have a members' axis, and its length.
    members: dict[str, int] = field(init=False, repr=False)
    # The values that are made of codes.
    quantizations: dict[str, Quantization] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = [INPUTS, *(node.name for node in self.nodes)]
        # Names become identifiers in C and HDL.
        if len(set(names)) < len(names) or not all(
            re.fullmatch(r"[a-z][a-z0-9_]*", name) for name in names
        ):
            raise ValueError("a graph's values need distinct lower-case names")
        members = members_of(self.nodes)
        # With no rows, the operations check and give their shapes at no cost.
        values = forward(self.nodes, {INPUTS: np.zeros((0, *self.encoding.input_shape))})
        shapes = {name: value.shape[1 + (name in members) :] for name, value in values.items()}
        object.__setattr__(self, "shapes", shapes)
        object.__setattr__(self, "members", members)
        object.__setattr__(self, "quantizations", quantizations_of(self.nodes))
        for node in self.nodes:
            if isinstance(node, _ON_FLAT_VALUES) and len(shapes[node.sources[0]]) != 1:
                raise ValueError(f"{node.name}: its sources must be flat")
        classes = shapes[PROBABILITY if PROBABILITY in shapes else LOGITS][-1]
        object.__setattr__(self, "task", self.quantity or Classes(classes, self.costs))
        outputs = dict.fromkeys(self.answer_values, (self.task.widths[1],))
        outputs |= {ABSTENTION_SCORE: (1,), NOVELTY: (1,)}
        if (
            any(
                shapes.get(name, shape) != shape or name in members
                for name, shape in outputs.items()
            )
            or not abs(self.threshold) <= NEVER
            or len(set(members.values())) > 1
            or (self.costs is not None and self.costs.shape != (self.classes, self.classes))
        ):
            raise ValueError("a graph's outputs, threshold or members are malformed")

    @property
    def classes(self) -> int:
        """0 for a regression."""
        return self.task.classes

    @property
    def answer_values(self) -> tuple[str, ...]:
        """The values that an answer is made of: the prediction first, then its uncertainty."""
        return self.task.values

    @property
    def has_novelty(self) -> bool:
        return NOVELTY in self.shapes

    @property
    def has_trees(self) -> bool:
        return any(isinstance(node, Trees) for node in self.nodes)

    @property
    def scoring_values(self) -> tuple[str, ...]:
        """The abstention score, and the novelty if the graph has one."""
        return (ABSTENTION_SCORE, NOVELTY) if self.has_novelty else (ABSTENTION_SCORE,)

    @property
    def macs(self) -> Macs:
        classifier, both = self.macs_for(self.answer_values[0]), self.macs_for(*self.answer_values)
        return Macs(classifier, both - classifier)

    def macs_for(self, *names: str) -> int:
        """The multiply-adds that the named values take for one row."""
        nodes = self.nodes_for(*names)
        return sum(node.macs * math.prod(self.shapes[node.name][:-1]) for node in nodes)

    def choose(self, probability: Floats) -> Integers:
        """The index of each row's label: the likeliest class, or the cheapest under `costs`."""
        return self.task.choose(probability)

    def label_offsets(self) -> Floats:
        """For formats with no softmax: the label is the first largest of logits plus these."""
        if self.costs is None:
            return np.zeros(self.task.widths[1])
        if costs_need_probabilities(self.costs):
            raise DemurError(
                "costs that depend on the wrong answer need probabilities, which fixed-point "
                "formats lack; give one cost for missing each class, or export float formats only"
            )
        missing = self.costs.max(axis=1)
        return np.asarray(np.log(missing / missing.max()), dtype=np.float64)

    def nodes_for(self, *names: str) -> tuple[Operation, ...]:
        """The operations that the named values depend on, in order."""
        return needed_for(self.nodes, *names)

    def weights_by_source(self, node: Dense) -> list[Floats]:
        """A dense layer's weights, cut into the part that each of its sources meets."""
        ends = np.cumsum([self.shapes[source][-1] for source in node.sources])
        return np.split(node.weights, ends[:-1], axis=-2)

    def operands(self, node: Operation) -> list[Operand]:
        """The sources of a quantised operation, as its integer arithmetic takes them."""
        return [Operand(self.quantizations[name], self.shapes[name]) for name in node.sources]

    def codes(self, features: Floats, *names: str) -> list[Integers]:
        """The codes of the named quantised values."""
        pairs = zip(names, self.values(features, *names), strict=True)
        return [self.quantizations[name].codes(value) for name, value in pairs]

    def values(self, features: Floats, *names: str, **given: Floats) -> list[Floats]:
        """The named values, in float64, for float32 features of rows × size.

        Values in `given`, of rows × width, are taken in place of computing them.
        """
        nodes = tuple(node for node in self.nodes_for(*names) if node.name not in given)
        earlier = [node for node in self.nodes if node.name in given]
        blocks = []
        for rows in self._blocks(len(features)):
            known = {INPUTS: self.encoding.inputs(features[rows])}
            known |= {name: value[rows] for name, value in given.items()}
            known = {name: each.astype(np.float64) for name, each in known.items()}
            values = forward(nodes, known, earlier)
            blocks.append([values[name] for name in names])
        return [
            np.concatenate(parts, axis=int(name in self.members))
            for name, *parts in zip(names, *blocks, strict=True)
        ]

    def run(self, features: Floats, **given: Floats) -> Outputs:
        """The reference answer for float32 features of rows × size."""
        names = [*self.answer_values, *self.scoring_values, *self.shapes.keys() & {SATURATED}]
        values = dict(zip(names, self.values(features, *names, **given), strict=True))
        abstain = (values[ABSTENTION_SCORE][:, 0] > self.threshold) | self.encoding.declines(
            features
        )
        if SATURATED in values:
            abstain |= self._any_member(values[SATURATED])
        novelty = values[NOVELTY][:, 0].astype(np.float32) if self.has_novelty else None
        return Outputs(*self.task.outputs(values), abstain, novelty)

    def answer_from(self, logits: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """The first two of `Outputs`, by the steps that rounded formats leave to their reader."""
        names = self.answer_values
        last_steps = (node for node in self.nodes if node.name in names)
        return self.task.outputs(
            {
                node.name: node.apply(logits if node.name == names[0] else scores)
                for node in last_steps
            }
        )

    def saturated(self, features: Floats) -> Flags:
        """For each row, whether an integer value saturated, which makes it abstain."""
        if SATURATED not in self.shapes:
            return np.zeros(len(features), bool)
        return self._any_member(self.values(features, SATURATED)[0])

    def _any_member(self, flags: Floats) -> Flags:
        return np.asarray(flags.any(axis=(0, 2) if SATURATED in self.members else 1))

    @property
    def values_in_a_row(self) -> int:
        """How many numbers the reference holds for one row."""
        sizes = (math.prod(each) * self.members.get(name, 1) for name, each in self.shapes.items())
        return sum(sizes) + sum(len(node.roots) for node in self.nodes if isinstance(node, Trees))

    def _blocks(self, rows: int) -> list[slice]:
        step = max(1, _VALUES_IN_A_BLOCK // self.values_in_a_row)
        return [slice(start, start + step) for start in range(0, max(rows, 1), step)]
