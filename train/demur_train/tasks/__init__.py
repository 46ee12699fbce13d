"""A task says what a network's logits mean. Teachers and the head leave all of that to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.tasks import Quantity
from demur_runtime.stored import stored
from demur_train.networks.parameters import Nodes
from demur_train.settings import TeacherSettings

Targets = NDArray[Any]  # one for each row
Tensor = Any  # TensorFlow's, which only the methods that train import


class HeadEnds(NamedTuple):
    """The operations around a head's dense layers."""

    summary: Nodes  # of the logits. The head always reads the last one's value
    summary_gain: float  # brings that value to the scale of activations while the head learns
    name: str  # of the head's last layer
    width: int  # of that layer
    outputs: Nodes  # from there to the model's outputs and its abstention score
    least_width: int = 1  # of the last layer, if the budget allows no more


class Likelihood(ABC):
    """How a teacher is scored on its targets, as the training rows and the settings fix it."""

    cases: int  # how many rows inform the fit, which the rule of thumb sets against the inputs
    rows: Integers  # the training rows that make an epoch; some may come more than once

    @abstractmethod
    def traced_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The negative log-likelihood of each row of a batch, under any leading members' axis."""

    @abstractmethod
    def validate(self, mean: Floats, targets: Targets) -> tuple[Floats, dict[str, float]]:
        """For the members' mean prediction: each row's loss, and further figures by name."""

    def revised(self, fitted: Callable[[], Floats]) -> "Likelihood | None":
        """Another to train with, if the mean predictions on the training rows call for that."""
        return None


@stored(None, "outputs")
@dataclass(frozen=True)
class Task(ABC):
    outputs: int  # how many logits a network has

    @property
    def quantity(self) -> Quantity | None:
        """What a regression's graphs hold to give answers in the target's units."""
        return None

    def student_network(self, network: Nodes) -> Nodes:
        """The part of a teacher's network that a model keeps beside its head."""
        return network

    def head_targets(self, mean: Floats, spread: Floats) -> Floats:
        """What `spread_loss` takes, from the members' moments."""
        return spread

    @abstractmethod
    def checked_targets(self, part: str, targets: Targets) -> Targets:
        """The targets in the type that training takes, or a `DemurError` that names `part`."""

    @abstractmethod
    def likelihood(self, targets: Targets, settings: TeacherSettings) -> Likelihood: ...

    @abstractmethod
    def predict(self, logits: Floats) -> Floats:
        """One member's predictions, of which uncertainty is the standard deviation."""

    @abstractmethod
    def member_outputs(self) -> Nodes:
        """The operations from members' logits to a model's outputs and its abstention score."""

    @abstractmethod
    def head_ends(self, has_dropout: bool) -> HeadEnds: ...

    @abstractmethod
    def mean_loss(self, values: Mapping[str, Tensor], mean: Tensor) -> Tensor:
        """The distillation loss of a model's values against the teacher's mean prediction."""

    @abstractmethod
    def spread_loss(self, values: Mapping[str, Tensor], spread: Tensor, variance: float) -> Tensor:
        """The same against the teacher's spread, whose `variance` over all rows is given."""
