"""Classification: a softmax over the logits, and class indexes as targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.graph import ABSTENTION_SCORE, LOGITS, MARGINS, PROBABILITY, SCORES, UNCERTAINTY
from demur_runtime.graph import operations as op
from demur_runtime.graph.members import MEMBER_PROBABILITY
from demur_runtime.stored import stored
from demur_train.networks.parameters import Nodes
from demur_train.settings import TeacherSettings
from demur_train.tasks import HeadEnds, Likelihood, Targets, Task, Tensor

_OFFSETS = "offsets"
# These four were set by trial, for fidelity on the tables of the benchmarks.
_MEAN_WEIGHT = 10.0
_LOG_WEIGHT = 0.02
_LOG_FLOOR = 3e-4  # the order of smaller uncertainties is mostly sampling noise
_MARGIN_GAIN = 0.25
# A rare class is oversampled to this share of the largest one, but not beyond this many rows.
# On Shuttle and on synthetic tables, shares from 0.03 to 0.3 did about equally well.
_OVERSAMPLED_SHARE = 0.1
_OVERSAMPLED_ROWS = 1000


@stored("classification")
@dataclass(frozen=True)
class Classification(Task):
    """`outputs` is the number of classes."""

    def checked_targets(self, part: str, targets: Targets) -> Targets:
        if self.outputs < 2:
            raise DemurError(
                f"cannot train on rows of {self.outputs} classes; give it at least two classes"
            )
        if targets.ndim != 1 or not np.isin(targets, np.arange(self.outputs)).all():
            raise DemurError(
                f"the {part} labels are not class indexes; number the classes from 0 to "
                f"{self.outputs - 1}"
            )
        return targets.astype(np.int32)

    def likelihood(self, targets: Targets, settings: TeacherSettings) -> Likelihood:
        counts = np.bincount(targets, minlength=self.outputs)
        adapts = not settings.class_weights and settings.kl_weight is None
        return _Categorical(targets, _class_weights(counts, settings), np.ones_like(counts), adapts)

    def predict(self, logits: Floats) -> Floats:
        return op.softmax(logits)

    def member_outputs(self) -> Nodes:
        return (
            op.Softmax(MEMBER_PROBABILITY, (LOGITS,)),
            op.Mean(PROBABILITY, (MEMBER_PROBABILITY,)),
            op.Spread(UNCERTAINTY, (MEMBER_PROBABILITY,)),
            op.Largest(ABSTENTION_SCORE, (UNCERTAINTY,)),
        )

    def head_ends(self, has_dropout: bool) -> HeadEnds:
        """uncertainty = 0.5 · sigmoid(offset + slope · margin), where the head gives the offset.

        With many classes most are far behind, where the spread falls as fast as the probability:
        a slope of 1. Dropout shakes the logits so much that it falls only as the probability's
        root. Two classes lie between these, and share one offset.
        """
        slope = 0.75 if self.outputs == 2 else 0.5 if has_dropout else 1.0
        outputs = (
            op.Anchor(SCORES, (_OFFSETS, MARGINS), slope),
            op.Largest(ABSTENTION_SCORE, (SCORES,)),
            op.Softmax(PROBABILITY, (LOGITS,)),
            op.HalfSigmoid(UNCERTAINTY, (SCORES,)),
        )
        width = 1 if self.outputs == 2 else self.outputs
        return HeadEnds((op.Margins(MARGINS, (LOGITS,)),), _MARGIN_GAIN, _OFFSETS, width, outputs)

    def mean_loss(self, values: Mapping[str, Tensor], mean: Tensor) -> Tensor:
        """The cross-entropy, weighted against `spread_loss`."""
        from demur_train.training.quiet_tensorflow import tf

        likelihood = tf.reduce_sum(mean * tf.nn.log_softmax(values[LOGITS]), axis=1)
        return -_MEAN_WEIGHT * tf.reduce_mean(likelihood)

    def spread_loss(self, values: Mapping[str, Tensor], spread: Tensor, variance: float) -> Tensor:
        """For an estimate e of the spread s: (e² / 2 - s² log e) / variance + weight · log²(e / s).

        The first term is least at e² = mean(s²). Squared error would be least at e = mean(s), which
        is too low where only a rare member dissents, since most labels then miss that member.
        The second term orders the small uncertainties.
        """
        from demur_train.training.quiet_tensorflow import tf

        estimate = values[UNCERTAINTY]
        deviance = tf.reduce_mean(estimate**2 / 2 - spread**2 * tf.math.log(estimate + 1e-6))
        log_ratio = tf.math.log((estimate + _LOG_FLOOR) / (spread + _LOG_FLOOR))
        return deviance / max(variance, _LOG_FLOOR**2) + _LOG_WEIGHT * tf.reduce_mean(log_ratio**2)


class _Categorical(Likelihood):
    """Each row comes `repeats` times, as its class says.

    That multiplies a class's odds by its repeats. The loss adds log(repeats) to the logits, so
    the network itself learns the true odds. This is known as logit adjustment.
    """

    def __init__(self, labels: Integers, weights: Floats, repeats: Integers, adapts: bool) -> None:
        self._labels, self._adapts = labels, adapts
        self.cases = int(len(labels) - np.bincount(labels).max())  # those outside the largest class
        self.rows = np.repeat(np.arange(len(labels)), repeats[labels])
        self._weights, self._shift = weights, np.log(repeats).astype(np.float32)

    def revised(self, fitted: Callable[[], Floats]) -> Likelihood | None:
        """Oversampling, if the few rows of a rare class did not outweigh the prior.

        It is not the rule, since it lets a network memorise a class that is mostly noise.
        """
        counts = np.bincount(self._labels, minlength=len(self._weights))
        wanted = min(int(_OVERSAMPLED_SHARE * counts.max()), _OVERSAMPLED_ROWS)
        repeats = np.where(counts > 1, np.maximum(wanted // np.maximum(counts, 1), 1), 1)
        if not self._adapts or repeats.max() == 1:
            return None
        probability, rare = fitted(), np.flatnonzero(repeats > 1).tolist()
        if any(_is_held_back(probability, self._labels, i) for i in rare):
            return _Categorical(self._labels, self._weights, repeats, adapts=False)
        return None

    def traced_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        from demur_train.training.quiet_tensorflow import tf

        truth = tf.one_hot(targets, len(self._weights)) * self._weights
        return -tf.reduce_sum(truth * tf.nn.log_softmax(logits + self._shift), axis=-1)

    def validate(self, mean: Floats, targets: Targets) -> tuple[Floats, dict[str, float]]:
        of_truth = mean[np.arange(len(targets)), targets]
        losses = -np.log(np.maximum(of_truth, 1e-7)) * self._weights[targets]
        return losses, {"accuracy": float(np.mean(mean.argmax(axis=1) == targets))}


def _is_held_back(probability: Floats, labels: Integers, rare: int) -> bool:
    """Whether a class's rows mostly rank first for it, and yet some get another answer.

    The limits are a choice. Where classes overlap, true probabilities also give a recall below the
    R-precision, so such a class may be oversampled without need.
    """
    own = labels == rare
    r_precision = own[np.argsort(-probability[:, rare])[: own.sum()]].mean()
    recall = np.mean(probability[own].argmax(axis=1) == rare)
    separable = r_precision >= 0.75  # too clean to be noise, so any miss is worth another try
    return bool(recall < 1 if separable else r_precision >= 0.5 and recall <= r_precision / 2)


def _class_weights(counts: Integers, settings: TeacherSettings) -> Floats:
    """Scaled to a mean of 1 over the rows, so that the prior keeps its weight."""
    given = settings.class_weights or (1.0,) * len(counts)
    if given == ("balanced",):
        weights = 1 / np.maximum(counts, 1)
    elif len(given) == len(counts) and "balanced" not in given:
        weights = np.array(given, np.float64)
    else:
        raise DemurError(
            f"--class-weights has {len(given)} values for {len(counts)} classes; "
            "give a number for each class, in sorted order, or the one word balanced"
        )
    return np.asarray(weights / np.average(weights, weights=counts), np.float32)
