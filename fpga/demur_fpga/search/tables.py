"""Softmax, a ranking, and the members' mean and spread, as tables and sums that logic can hold."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from demur_fpga.number_format import NumberFormat, value_formats
from demur_runtime.arrays import Floats
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    LOGITS,
    NOVELTY,
    NOVELTY_SCORE,
    PROBABILITY,
    SCORES,
    UNCERTAINTY,
    Graph,
)
from demur_runtime.graph import operations as op
from demur_runtime.graph.forward import renamed

_ADDRESS_BITS = 12  # of the largest table
_SQUARE_FRACTION = 20  # keeps the square of a deviation of 0.001, as close members have
_REACH = 8.0  # a class whose logit is this far behind has a probability of 0
_ROOT_RANGES = 3  # tables that share a square root, each for variances 16 times smaller
_RANK_BITS = 7  # of a ranking's address and of its entries


def with_tables(graph: Graph) -> Graph:
    """The graph without members, and with tables wherever a softmax is rounded."""
    built = _Builder(graph.classes)
    for node in _members_apart(graph) if graph.members else graph.nodes:
        source = next((each for each in built.nodes if each.name == node.sources[0]), None)
        if isinstance(node, op.Round) and isinstance(source, op.Softmax):
            built.softmax(node.name, source.sources[0], int(node.fraction))
        else:
            built.nodes.append(node)
    return replace(graph, nodes=tuple(built.nodes))


def with_novelty_table(graph: Graph, ordinary: Floats) -> Graph:
    """Novelty as the rank of this graph's own score among those of `ordinary` features."""
    if NOVELTY_SCORE not in graph.shapes:
        return graph
    scores = np.sort(graph.values(ordinary, NOVELTY_SCORE)[0][:, 0])
    step = value_formats(graph)[NOVELTY_SCORE].step
    # The table ends beyond all but the highest score, and gives 1 there.
    low, high = scores[[len(scores) // 100, -2]]
    address = _address(0, high - low + 2 * step, -int(math.log2(step)), _RANK_BITS)
    built = _Builder(1)
    lifted = built.mix("novelty_lifted", {NOVELTY_SCORE: np.ones((1, 1))}, -low)

    def rank(above: Floats) -> Floats:
        below = sum(np.searchsorted(scores, low + above, side) for side in ("left", "right"))
        return np.where(above < address.high, below / (2 * len(scores)), 1)

    built.table(NOVELTY, lifted, address, rank, _RANK_BITS)
    others = graph.nodes_for(*graph.answer_values, ABSTENTION_SCORE, NOVELTY_SCORE)
    return replace(graph, nodes=(*others, *built.nodes))


def _members_apart(graph: Graph) -> list[op.Operation]:
    """A copy of the network for each member, and then what joins their probabilities."""
    spread = next(node for node in graph.nodes if isinstance(node, op.Spread))
    network = graph.nodes_for(*spread.sources)
    shared = [node for node in network if node.name not in graph.members]
    own = [node for node in network if node not in shared]
    nodes, probabilities = list(shared), []
    for member in range(graph.members[spread.sources[0]]):
        names = {node.name: f"member{member + 1}_{node.name}" for node in own}
        nodes += renamed((node.member(member) for node in own), names)
        probabilities.append(nodes[-1].name)
    rounded = network[-1]
    assert isinstance(rounded, op.Round)
    joining = _Builder(graph.classes)
    on_chip = {PROBABILITY: joining.mean_and_spread(probabilities, int(rounded.fraction))}
    on_chip[UNCERTAINTY] = SCORES
    nodes += joining.nodes
    nodes += [op.Softmax(PROBABILITY, (LOGITS,)), op.HalfClamp(UNCERTAINTY, (SCORES,))]
    rule = [node for node in graph.nodes if node not in network and node.name not in on_chip]
    return nodes + renamed(rule, on_chip)


class _Builder:
    def __init__(self, classes: int) -> None:
        self.nodes: list[op.Operation] = []
        self.classes = classes
        self._same = np.eye(classes)

    def softmax(self, name: str, logits: str, fraction: int) -> None:
        """Probabilities with `fraction` bits. No division: the sum's logarithm is subtracted."""
        if self.classes == 2:
            lead = self.mix(f"{name}_lead", {logits: 2 * self._same - 1})
            address = _address(-_REACH, _REACH, fraction - 1)
            self.table(name, lead, address, lambda x: 2 * op.half_sigmoid(x), fraction)
            return

        def power(behind: Floats) -> Floats:
            return np.where(behind < behind.max(), np.exp(-behind), 0)

        self.nodes.append(op.Margins(margins := f"{name}_margins", (logits,)))
        negated = -np.eye(self.classes + 1, self.classes)
        behind = self.mix(f"{name}_behind", {margins: negated})
        address = _address(0, _REACH, fraction)
        powers = self.table(f"{name}_powers", behind, address, power, fraction + 1)
        excess = self.mix(f"{name}_excess", {powers: np.ones((self.classes, 1))}, bias=-1)
        sums = _address(0, self.classes - 1, fraction)
        log = self.table(f"{name}_log", excess, sums, np.log1p, address.fraction + 1)
        surprise = self.mix(
            f"{name}_surprise", {behind: self._same, log: np.ones((1, self.classes))}
        )
        self.table(name, surprise, address, power, fraction)

    def mean_and_spread(self, members: list[str], fraction: int) -> str:
        """Logits as the mean probability's logarithm, scores as the spread. Returns the mean."""
        count = len(members)
        share = op.round_to_fraction(self._same / count, 13 + count.bit_length())
        exact_mean = self.mix("mean_sum", {self._total("probabilities", members): share})
        unit = _address(0, 1, fraction + 1)
        self.table(LOGITS, exact_mean, unit, lambda x: np.log(x.clip(unit.step / 4)), fraction)
        mean, deviations = self.nodes[-2].name, _address(-1, 1, fraction)
        squares = [
            self.table(
                f"{member}_square",
                self.mix(f"{member}_deviation", {member: self._same, mean: -self._same}),
                deviations,
                np.square,
                min(2 * fraction, _SQUARE_FRACTION),
            )
            for member in members
        ]
        total = self._total("squares", squares)
        # One table for the root would be huge or coarse. Each of these adds its range's rise.
        roots, start = [], 0.0
        for index in range(_ROOT_RANGES):
            address = _address(0, count / 4 / 16 ** (_ROOT_RANGES - 1 - index), 24, fraction)

            def rise(sums: Floats, start: float = start) -> Floats:
                return np.asarray(np.sqrt(sums.clip(start) / count) - math.sqrt(start / count))

            roots.append(self.table(f"root{index + 1}", total, address, rise, fraction + 2))
            start = address.high
        self.mix(SCORES, dict.fromkeys(roots, self._same))
        return mean

    def _total(self, name: str, terms: list[str]) -> str:
        """A balanced tree of sums."""
        if len(terms) == 1:
            return terms[0]
        half = len(terms) // 2
        parts = self._total(f"{name}_a", terms[:half]), self._total(f"{name}_b", terms[half:])
        return self.mix(name, dict.fromkeys(parts, self._same))

    def mix(self, name: str, terms: dict[str, Floats], bias: float = 0) -> str:
        weights = np.concatenate(list(terms.values()))
        biases = np.full(weights.shape[1], float(bias))
        self.nodes.append(op.Dense(name, tuple(terms), weights, biases, relu=False))
        return name

    def table(
        self,
        name: str,
        source: str,
        address: NumberFormat,
        function: Callable[[Floats], Floats],
        fraction: int,
    ) -> str:
        rounding = address.rounding(f"{name}_address", source)
        arguments = address.low + address.step * np.arange(2**address.bits)
        table = op.round_to_fraction(function(arguments), fraction)
        lookup = op.Lookup(name, (rounding.name,), address.fraction, address.low, table)
        self.nodes += [rounding, lookup]
        return name


def _address(low: float, high: float, fraction: int, bits: int = _ADDRESS_BITS) -> NumberFormat:
    """A format from `low` to within a step of `high`, as fine as asked if the table stays small."""
    whole = math.ceil(math.log2(high)) + (low < 0)
    fraction = min(fraction, min(bits, _ADDRESS_BITS) - whole)
    return NumberFormat(whole + fraction, fraction, signed=low < 0)
