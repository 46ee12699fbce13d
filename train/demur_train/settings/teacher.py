"""The settings of training. None means adapted to the table."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, field_validator, model_validator

from demur_train.settings.group import SettingsGroup
from demur_train.settings.kinds import TEACHERS, TeacherName

Network = Literal["auto", "dense", "conv"]
Scaling = Literal["standard", "maximum", "raw"]
Optimizer = Literal["adam", "rmsprop", "sgd"]
Schedule = Literal["cosine", "constant"]

_STEP_SIZE = 5e-3
_READ_ONLY_BY = {name: kind for kind, teacher in TEACHERS.items() for name in teacher.settings}


class TeacherSettings(SettingsGroup):
    teacher: TeacherName = Field(
        default="vi",
        description="Kind of teacher: variational, MC dropout, a deep ensemble, or a Laplace "
        "posterior on the last layer. If unset, a setting of one kind chooses that kind.",
    )
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        default=(60, 40, 20),
        min_length=1,
        max_length=16,
        description="Hidden layers' widths; for conv, those after the convolutions. Unless set, "
        "a regression's are 96,64,32, and a small --max-luts narrows a table's.",
    )
    scaling: Scaling = Field(
        default="standard",
        description="Standardise each numeric column, divide all by the largest value, or neither.",
    )
    network: Network = Field(
        default="auto",
        description="auto is conv for windows, images and an x of three or more axes, unless "
        "--hidden is given.",
    )
    conv_width: float = Field(
        default=1.0,
        ge=0.125,
        le=8,
        description="For conv, a factor on the filters and units; the size goes with its square.",
    )
    augment: bool | None = Field(
        default=None,
        description="For conv, train on shifted, stretched, turned and rescaled copies; if unset, "
        "unless that blurs the classes.",
    )
    epochs: int | None = Field(
        default=None, ge=1, description="Most passes over the rows; adapts to the table if unset."
    )
    batch_size: int | None = Field(
        default=None, ge=1, description="Most rows in a step; adapts to the table if unset."
    )
    optimizer: Optimizer = Field(default="adam", description="Optimiser; sgd has momentum 0.9.")
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        description=f"The optimiser's step size; if unset {_STEP_SIZE:g}, or 0.01 under a "
        "regression's weak prior.",
    )
    schedule: Schedule = Field(
        default="cosine", description="Let the step size decay along a cosine, or keep it."
    )
    early_stopping: bool = Field(
        default=True, description="Keep the last epoch whose validation loss is near the lowest."
    )
    patience: int | None = Field(
        default=None,
        ge=1,
        description="Epochs of worse validation loss that end training; a third of all if unset.",
    )
    class_weights: tuple[PositiveFloat | Literal["balanced"], ...] = Field(
        default=(),
        description="A weight for each class in sorted order, or balanced. Probabilities then "
        "overstate the heavier classes.",
    )
    prior_mean: float = Field(default=0.0, description="Mean of each weight's normal prior.")
    prior_scale: float = Field(
        default=0.3, gt=0, description="Standard deviation of each weight's normal prior."
    )
    learned_prior: bool | None = Field(
        default=None,
        description="For vi, learn a prior scale for each input, which silences useless ones; "
        "true or false, and if unset tried where the teacher may overfit.",
    )
    kl_weight: float | None = Field(
        default=None,
        ge=0,
        description="Weight of the prior, where 1 is the exact ELBO; adapts to the table if unset."
        " On weights with no distribution it acts as weight decay.",
    )
    initial_mean: float = Field(default=0.0, description="The value that weights start around.")
    initial_spread: float | None = Field(
        default=None,
        gt=0,
        description="Standard deviation of the starting weights, and for vi of their starting "
        "scales before the softplus; Glorot's weights and equal scales if unset.",
    )
    initial_scale: float = Field(
        default=0.018,
        gt=0,
        description="For vi, each weight's starting standard deviation. Unless it or the prior's "
        "weight is set, a regression's is 0.005.",
    )
    softplus_scale: float = Field(
        default=1.0, gt=0, description="For vi, the factor on the softplus that gives the scales."
    )
    stochastic_layers: Literal["all", "first"] = Field(
        default="all", description="For vi, the layers whose weights are distributions."
    )
    dropout: float = Field(
        default=0.1,
        gt=0,
        lt=1,
        description="For dropout, the share of each hidden layer's inputs that is dropped.",
    )
    ensemble_size: int = Field(
        default=5, ge=2, le=100, description="For ensemble, the number of networks."
    )

    @field_validator("class_weights", mode="before")
    @classmethod
    def _none_is_no_weights(cls, weights: object) -> object:
        return () if weights is None else (weights,) if isinstance(weights, str) else weights

    @model_validator(mode="before")
    @classmethod
    def _kind_follows_its_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        kinds = {_READ_ONLY_BY[name] for name in values if name in _READ_ONLY_BY}
        return {"teacher": kinds.pop(), **values} if len(kinds) == 1 else values

    @model_validator(mode="before")
    @classmethod
    def _hidden_means_dense(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_trained = "hidden" in values and not values.get("from_")
        return {"network": "dense", **values} if is_trained else values

    @property
    def step_size(self) -> float:
        return self.learning_rate or _STEP_SIZE

    @property
    def has_hidden(self) -> bool:
        return bool(self.hidden != TeacherSettings.model_fields["hidden"].default)

    @property
    def chosen_network(self) -> Network:
        """`auto` remains where it is for the data to decide."""
        return "dense" if self.network == "auto" and self.has_hidden else self.network

    def without_effect(self) -> dict[str, str]:
        """Changed settings that only another kind of teacher reads, each with that kind."""
        return {
            name: kind
            for name, kind in _READ_ONLY_BY.items()
            if kind != self.teacher
            and getattr(self, name) != TeacherSettings.model_fields[name].default
        }
