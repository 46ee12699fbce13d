"""Fits a regression's teacher: tries a few on held-out rows, then trains the best on all rows.

No one weight of the prior suits all targets. One that is nearly a function of the inputs needs a
weak prior, under which a noisy one is learnt by heart.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from demur_runtime.graph import INPUTS
from demur_runtime.graph.encoding import Encoding
from demur_runtime.schema import Schema
from demur_train.networks.architecture import values_of
from demur_train.networks.parameters import Nodes
from demur_train.networks.trends import FEWEST_READINGS, TRENDS, trend_layer
from demur_train.progress import Progress
from demur_train.settings import TeacherSettings
from demur_train.tasks.regression import Regression
from demur_train.teachers.fitting import History, Labelled, adapted_batch_size, fit_teacher
from demur_train.teachers.recipes import recipe_for, with_regression_widths
from demur_train.teachers.teacher import Teacher


class _Prior(NamedTuple):
    name: str
    kl_weight: float
    learning_rate: float | None = None  # under a strong prior, a high one silences units


# These were set by trial, on other folds than the standard splits of the tables in
# benchmarks/regression.py, on scikit-learn's diabetes table and on synthetic ones. The last prior
# is for rows that repeat each other, and was set on validation engines of C-MAPSS.
_WEAK, _STRONG = _Prior("weak", 0.05, 0.01), _Prior("strong", 0.3)
_STRONGEST = _Prior("stronger", 2.4)
_STEPS_FOR_A_ROOT_ROW, _FEWEST_STEPS, _MOST_STEPS, _MOST_EPOCHS = 120, 5000, 12_000, 700
_INITIAL_SCALE = 0.005  # the usual one is more than the noise of an exact target

FEWEST_HELD_OUT = 4  # rows on which to choose
_MOST_HELD_OUT, _MEMBERS = 2000, 32
_FAILED_REFIT = 1.25  # of the error, on rows that it was trained on and the first fit was not

_Train = Callable[[Labelled, Labelled], tuple[Teacher, History]]


class _Candidate(NamedTuple):
    teacher: Teacher  # with its noise scaled on the held-out rows
    history: History
    loss: float
    error: float
    train_again: _Train | None  # None if it needs held-out rows to stop on


def chooses_prior(settings: TeacherSettings) -> bool:
    """Then the prior stands in for early stopping."""
    return settings.teacher == "vi" and settings.kl_weight is None


@dataclass(frozen=True, eq=False)
class RegressionFit:
    schema: Schema
    encoding: Encoding
    training: Labelled
    held_out: Labelled  # in no order; empty, or `FEWEST_HELD_OUT` rows or more
    are_dependent: bool  # whether the rows come in groups, or in the order of time
    task: Regression
    settings: TeacherSettings
    seed: int
    progress: Progress

    def best(self) -> tuple[Teacher, History]:
        """The history is that of the fit with rows held out."""
        schema, settings = self.schema, self.settings
        if not schema.spatial_shape or settings.chosen_network == "dense":
            candidates = self._dense(())
        else:
            recipe = recipe_for(schema, self.encoding, *self.training, self.task, settings)
            candidates = [self._tried("", (), recipe)]
            is_long = schema.is_signal and schema.spatial_shape[0] >= FEWEST_READINGS
            if is_long and settings.chosen_network == "auto" and len(self.held_out[0]):
                candidates += self._dense(trend_layer(self.training[0]))
        best = min(candidates, key=lambda each: each.loss)
        if best.train_again is None:
            return best.teacher, best.history
        inputs, targets = map(np.concatenate, zip(self.training, self.held_out, strict=True))
        teacher, _ = best.train_again((inputs, targets), (inputs[:0], targets[:0]))
        if self._judged(teacher)[2] > _FAILED_REFIT * best.error:  # a prior may silence all units
            return best.teacher, best.history
        return replace(teacher, task=best.teacher.task), best.history

    def _dense(self, front: Nodes) -> list[_Candidate]:
        """Dense networks behind the fixed operations `front`, one for each prior.

        All are tried, since two priors can both be too weak, and then score alike.
        """
        settings, where = with_regression_widths(self.settings), " on trends" if front else ""
        if not chooses_prior(settings):
            return [self._tried(where, front, {"task": self.task, "settings": settings})]
        found: list[_Candidate] = []
        priors = [_WEAK, _STRONG, _STRONGEST][: 2 + self.are_dependent]
        for prior in priors if len(self.held_out[0]) else [_STRONG]:
            recipe = {"task": self.task, "settings": self._with_prior(settings, prior)}
            found.append(self._tried(f"{where} with a {prior.name} prior", front, recipe))
        return found

    def _with_prior(self, settings: TeacherSettings, prior: _Prior) -> TeacherSettings:
        rows = len(self.training[0])
        batch_size = settings.batch_size or adapted_batch_size(rows)
        steps = np.clip(_STEPS_FOR_A_ROOT_ROW * math.sqrt(rows), _FEWEST_STEPS, _MOST_STEPS)
        steps = _FEWEST_STEPS if self.are_dependent else steps  # more would only fit the groups
        adapted = {
            "batch_size": batch_size,
            "epochs": min(math.ceil(steps / math.ceil(rows / batch_size)), _MOST_EPOCHS),
            "kl_weight": prior.kl_weight,
            "learned_prior": True,
            "learning_rate": prior.learning_rate,
            "initial_scale": _INITIAL_SCALE,
            "early_stopping": False,
        }
        usual = TeacherSettings()
        unset = {k: v for k, v in adapted.items() if getattr(settings, k) == getattr(usual, k)}
        return settings.model_copy(update=unset)

    def _tried(self, name: str, front: Nodes, recipe: dict[str, Any]) -> _Candidate:
        teacher, history = self._train(name, front, recipe, self.training, self.held_out)
        if not len(self.held_out[0]):
            return _Candidate(teacher, history, 0, 0, None)
        task, loss, error = self._judged(teacher)
        stops = recipe["settings"].early_stopping
        again = None if stops else partial(self._train, " on all rows", front, recipe)
        return _Candidate(replace(teacher, task=task), history, loss, error, again)

    def _train(
        self, name: str, front: Nodes, recipe: dict[str, Any], *parts: Labelled
    ) -> tuple[Teacher, History]:
        def progress(stage: str, done: int, total: int) -> None:
            self.progress(stage + name, done, total)

        if front:
            parts = tuple((values_of(front, x, TRENDS)[0], y) for x, y in parts)
        teacher, history = fit_teacher(
            *parts[0], *parts[1], seed=self.seed, progress=progress, **recipe
        )
        return _behind(front, teacher, self.encoding) if front else teacher, history

    def _judged(self, teacher: Teacher) -> tuple[Regression, float, float]:
        """On the held-out rows: the task with its noise scaled, a loss, and the RMSE.

        The loss is the negative log-likelihood plus the log of the RMSE. On few rows either alone
        misleads more often.
        """
        inputs, targets = (each[:_MOST_HELD_OUT] for each in self.held_out)
        mean, spread = teacher.moments(inputs, _MEMBERS, self.seed)
        task, loss = self.task.with_noise_from(mean, spread, targets)
        error = float(np.sqrt(np.mean(np.square(task.standardised(targets) - mean[:, 0]))))
        return task, loss + math.log(max(error, self.task.noise_floor)), error


def _behind(front: Nodes, teacher: Teacher, encoding: Encoding) -> Teacher:
    """A teacher of trends as one of windows."""
    graphs = tuple(graph.followed_by(INPUTS, *front) for graph in teacher.graphs)
    return replace(teacher, graphs=graphs, input_shape=encoding.input_shape)
