"""The rule that bounds the share of missed positives, with confidence, for finite samples.

A positive row is missed if it is answered as negative. The abstention score has no fitted part,
so the threshold is an order statistic of the unseen positives' scores: if it lets k of n be missed,
the true share is above `m = 1 - sensitivity` with probability at most `BinomialCDF(k; n, m)`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binom

from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, MARGINS, NEVER, PROBABILITY, Graph
from demur_runtime.graph.members import member_count
from demur_runtime.graph.operations import Operation
from demur_train.abstention.guarantee import COVERED, rows_needed
from demur_train.abstention.mistakes import positive_class
from demur_train.abstention.rule import Evidence, margins_if_absent
from demur_train.abstention.unfamiliar import RuleOnFamiliarRows
from demur_train.networks.curves import layer

# Past the decision threshold the score falls this many times as fast as it rose, so few alarms are
# declined. A jump would decline none, but rounding could then carry a missed row over it.
_FALL = 16
_COVERED = COVERED | {"groups": "a positive row of a new group"}


class SensitivityGuarantee(RuleOnFamiliarRows):
    """Declines the negative answers that are nearest to being positive."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._positive = positive_class(evidence.settings, evidence.classes, "--min-sensitivity")
        if evidence.unseen_labels is None:
            raise DemurError("a bound on the sensitivity counts misses, so it needs labels; pass y")
        self._positives = evidence.unseen[evidence.unseen_labels == self._positive]
        self.covers = _COVERED.get(evidence.units, "")
        have, chance = len(self._positives), 1 - evidence.settings.confidence
        self._misses = allowed_misses(have, self.limit, chance)
        if self._misses < 0:
            most = int(100 * chance ** (1 / have)) if have else 0
            raise DemurError(
                f"a sensitivity of {100 * self.limit:g}% with {1 - chance:.0%} confidence needs at "
                f"least {rows_needed(1 - self.limit, chance):,} independent {evidence.units} of "
                f'the class "{evidence.classes[self._positive]}" that training has not seen, and '
                f"there are {have:,}; give more" + (f", or ask for {most}% at most" * (most > 0))
            )

    def score_nodes(self, graph: Graph) -> Sequence[Operation]:
        """With u the lead of the positive answer: `min(u, 0) - _FALL * clip(u, 0, 1)`."""
        sides = np.where(np.arange(2) == self._positive, 1.0, -1.0)
        offsets, nodes = graph.label_offsets(), []
        if member_count(graph):  # their mean has probabilities, and no logits
            source, lead, shift = PROBABILITY, sides * np.exp(offsets), 0.0
        else:
            source, lead, shift = MARGINS, np.append(sides, 0), float(sides @ offsets)
            nodes = margins_if_absent(graph)
        weights, bias = np.outer(lead, [-1, 1, 1]), [-shift, shift, shift - 1]
        parts = layer("rule_lead", [source], weights, bias, relu=True)
        return [*nodes, parts, layer(ABSTENTION_SCORE, [parts.name], [-1, -_FALL, _FALL], 0)]

    def threshold(self, graph: Graph) -> float:
        score, probability = graph.values(self._positives, ABSTENTION_SCORE, PROBABILITY)
        guarded = graph.encoding.declines(self._positives)
        missable = score[(graph.choose(probability) != self._positive) & ~guarded, 0]
        others = graph.values(self.evidence.held_out, ABSTENTION_SCORE)[0][:, 0]
        return threshold_for_misses(missable, self._misses, others)


def allowed_misses(positives: int, sensitivity: float, chance: float) -> int:
    """The most misses among so many positives that still show the sensitivity; -1 if none do."""
    counts = np.arange(positives)
    return int(np.sum(binom.cdf(counts, positives, 1 - sensitivity) <= chance)) - 1


def threshold_for_misses(missable: Floats, misses: int, others: Floats) -> float:
    """A threshold at or below which lie at most `misses` of the missable positives' scores.

    Any value under the next of those scores would do. It is put halfway down to the nearest score
    of any row, where a format's rounding is least likely to change a decision.
    """
    if len(missable) <= misses:
        return NEVER
    first_declined = np.float32(np.sort(missable)[misses])
    scores = np.concatenate([missable, others]).astype(np.float32)
    below = scores[scores < first_declined].max(initial=first_declined - 1)
    halfway = (below + first_declined) / 2
    return float(halfway if halfway < first_declined else below)
