"""What the integer formats answer: codes, which stop before the softmax and the sigmoid."""

from typing import NamedTuple

import numpy as np

from demur_runtime.arrays import Flags, Floats, Integers
from demur_runtime.graph import (
    ABSTENTION_SCORE,
    LOGITS,
    NOVELTY,
    SCORES,
    UNCERTAINTY,
    Graph,
    Outputs,
)
from demur_runtime.graph.encoding import Encoding
from demur_runtime.graph.operations import HalfClamp, Quantize

INPUT_CODES = "input_codes"  # the `Quantize` of the inputs, which all else in the graph reads


class Decisions(NamedTuple):
    logits: Integers  # rows × classes
    scores: Integers  # rows × classes
    label: Integers  # rows
    abstain: Flags  # rows
    novelty: Integers | None = None  # rows; None if the graph has no novelty

    def outputs(self, graph: Graph) -> Outputs:
        """The answer, after the steps that an integer graph leaves to whoever reads the ports."""
        logits = graph.quantizations[LOGITS].values(self.logits)
        scores = graph.quantizations[SCORES].values(self.scores)
        outputs = Outputs(*graph.answer_from(logits, scores), self.abstain)
        if self.novelty is None:
            return outputs
        novelty = graph.quantizations[NOVELTY].values(self.novelty).clip(0, 1)
        return outputs._replace(novelty=novelty.astype(np.float32))


def decide(graph: Graph, features: Floats) -> Decisions:
    """The exact reference of every integer format."""
    features = without_fractions(graph.encoding, features)
    logits, scores, *novelty = graph.codes(features, LOGITS, SCORES, *graph.scoring_values[1:])
    merit = graph.quantizations[LOGITS].saturate(logits + label_offset_codes(graph))
    abstain = graph.run(features).abstain
    return Decisions(logits, scores, merit.argmax(axis=1), abstain, *(x[:, 0] for x in novelty))


def without_fractions(encoding: Encoding, features: Floats) -> Floats:
    """The features, with -inf for what the guard refuses and the rounded codes would hide.

    That is a fraction in a column of whole numbers, and the first reading of a pinned channel. So
    an integer format declines these rows as below their range.
    """
    if (pinned := encoding.pinned(features)).any():
        features = features.copy()
        features[:, : encoding.columns][pinned] = -np.inf
    if not encoding.code_columns:
        return features
    within = encoding.values_out_of_range(features) & encoding.whole
    within &= features.reshape(within.shape) <= encoding.high
    within &= ~np.isin(features, np.array(encoding.marks, np.float32)).reshape(within.shape)
    return np.where(within.reshape(features.shape), np.float32(-np.inf), features)


def input_quantizer(graph: Graph) -> Quantize:
    (node,) = (n for n in graph.nodes if isinstance(n, Quantize) and n.name == INPUT_CODES)
    return node


def scores_are_uncertainty(graph: Graph) -> bool:
    """Whether a score needs only holding between 0 and 0.5, and no sigmoid."""
    return any(isinstance(n, HalfClamp) and n.name == UNCERTAINTY for n in graph.nodes)


def label_offset_codes(graph: Graph) -> Integers:
    """The label is the first largest of the logits' codes plus these, saturated. None is above 0.

    Rounded up from the first class's, they decide between it and any other as the costs do.
    """
    offsets, logits = graph.label_offsets(), graph.quantizations[LOGITS]
    steps = np.ceil((offsets - offsets[0]) / logits.scale)
    least = -255 if logits.bits == 8 else logits.lowest  # what a constant of that width can hold
    return np.asarray(np.maximum(steps - steps.max(), least), np.int64)


def threshold_code(graph: Graph) -> int:
    """A row abstains if the code of its abstention score is above this."""
    score = graph.quantizations[ABSTENTION_SCORE]
    kept = score.values(np.arange(score.lowest, score.highest + 1)) <= graph.threshold
    return score.lowest - 1 + int(kept.sum())
