"""All settings as one flat model, from which the flags and the config file come."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from demur.formats import DEFAULT_FORMATS, FORMATS
from demur_fpga.settings import FpgaSettings
from demur_runtime.errors import DemurError, suggest
from demur_train.settings import AbstentionSettings, StudentSettings, TeacherSettings
from demur_train.settings.abstention import DECISIONS, RULES
from demur_train.settings.group import SettingsGroup

Group = TypeVar("Group", bound=BaseModel)


class ReadingSettings(SettingsGroup):
    """What a table for training and patients' records for framing have in common."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    seed: int = Field(
        default=0, ge=0, lt=2**31, description="Seed of all randomness; it fixes the model."
    )
    sheet: str | None = Field(
        default=None, description="A workbook's sheet, by name or by place from 1."
    )
    missing: tuple[str, ...] = Field(
        default=(), description="Further marks of a missing value, such as -999."
    )
    drop: tuple[str, ...] = Field(default=(), description="Columns to leave out.")


class DataSettings(ReadingSettings):
    target: str | None = Field(
        default=None, description="The column to predict: its name, first or last."
    )
    task: Literal["auto", "classification", "regression"] = Field(
        default="auto",
        description="Predict a class or a number; auto is regression for a continuous target.",
    )
    test: Path | None = Field(
        default=None, description="A file of test rows, in place of 15% of the table."
    )
    group: str | None = Field(
        default=None,
        description="Rows that share this column stay on one side of the split; "
        "if unset, an identifier of subjects, devices or the like that repeats; or none.",
    )
    split: Literal["auto", "random", "time"] = Field(
        default="auto",
        description="Hold out random rows or the latest; auto takes the latest of a log.",
    )
    unknown: tuple[str, ...] = Field(
        default=(),
        description="Classes that the model should decline: left out of training, scored apart.",
    )
    window: int | None = Field(
        default=None, ge=2, le=50_000, description="Cut a log into windows of this many readings."
    )
    hop: int | None = Field(
        default=None,
        ge=1,
        lt=2**31,  # C counts it in an int
        description="Readings from one window to the next; half of one if unset.",
    )
    time: str | None = Field(
        default=None,
        description="A log's clock, whose jumps no window crosses; found if unset; or none.",
    )
    keep: tuple[str, ...] = Field(
        default=(),
        description="Columns to use though they look constant, or like identifiers or clocks.",
    )
    categorical: tuple[str, ...] = Field(
        default=(), description="Columns whose numbers are categories."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark, where the cells do not show it."
    )

    @model_validator(mode="after")
    def _hop_and_time_need_a_window(self) -> Self:
        for name in ("hop", "time"):
            if self.window is None and getattr(self, name) is not None:
                raise ValueError(f"{flag(name)} is for the windows of a log; add --window")
        return self


class TrainStep(TeacherSettings, DataSettings):
    from_: tuple[Path, ...] = Field(
        default=(),
        description="A trained network to import (.tflite, .keras, .h5 or .onnx), which is kept "
        "as it is; several are an ensemble.",
    )
    classes: tuple[str, ...] = Field(
        default=(), description="The classes in the order of that network's outputs, if not sorted."
    )

    @model_validator(mode="after")
    def _trained_or_imported(self) -> Self:
        if self.classes and not self.from_:
            raise ValueError("--classes orders the outputs of the network in --from; add that")
        # `teacher` last, since another setting may have chosen it.
        for name, field in reversed(TeacherSettings.model_fields.items()):
            if self.from_ and getattr(self, name) not in (field.default, "laplace"):
                raise ValueError(f"{flag(name)} is for training, which --from replaces; drop one")
        return self


class BudgetSettings(SettingsGroup):
    """A microcontroller's limits on `c-int`. A limit of 0 is none, so a later step can lift one."""

    device: Literal["cortex-m4", "cortex-m0"] | None = Field(
        default=None, description="The chip to measure c-int on; cortex-m4 if only a limit is set."
    )
    max_flash: int | None = Field(
        default=None, ge=0, description="Fit c-int into this many bytes of flash, such as 64k."
    )
    max_ram: int | None = Field(
        default=None, ge=0, description="Fit its stack, arena and input into this many bytes."
    )
    max_instructions: int | None = Field(
        default=None, ge=0, description="Fit its mean instructions for a row into this many."
    )

    @field_validator("max_flash", "max_ram", "max_instructions", mode="before")
    @classmethod
    def _with_prefix(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([km]?)b?", value.strip().lower())):
            raise ValueError("give a number such as 64000, 64k or 1.5M, where k is 1,000")
        return round(float(found[1]) * {"": 1, "k": 1000, "m": 1_000_000}[found[2]])

    @property
    def has_budget(self) -> bool:
        return any((self.device, self.max_flash, self.max_ram, self.max_instructions))


class DistillStep(BudgetSettings, AbstentionSettings, StudentSettings):
    pass


class ExportStep(FpgaSettings):
    to: tuple[str, ...] = Field(
        default=DEFAULT_FORMATS, description=f"Formats to export, of {', '.join(FORMATS)}."
    )

    @field_validator("to")
    @classmethod
    def _known_formats(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(name.lower() for name in names))
        for name in names:
            if name not in FORMATS:
                raise ValueError(f"no such format; {suggest(name, FORMATS)}")
        return names


class Settings(ExportStep, DistillStep, TrainStep):
    def changed(self, step: type[BaseModel], changes: Mapping[str, Any]) -> "Settings":
        """These settings, with changes to those that belong to one step."""
        validated(step, overridden(self.model_dump(include=set(step.model_fields)), changes))
        return validated(Settings, overridden(self.model_dump(), changes))

    def without_private_folders(self) -> "Settings":
        """For a record that others may read, since a path can name a person or a study."""
        paths = {
            "test": self.test and _from_here(self.test),
            "from_": (*map(_from_here, self.from_),),
        }
        return self.model_copy(update={name: each for name, each in paths.items() if each})


def _from_here(path: Path) -> Path:
    """A path from the working directory, or the name alone of a file that lies outside it."""
    whole = path.resolve()
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else Path(path.name)


class MembersSettings(BaseModel):
    members: int | None = Field(
        default=None,
        ge=2,
        le=1000,
        description="Export this many sampled members to RUN/members, in place of the model.",
    )


class EvaluateSettings(SettingsGroup):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    unknown: tuple[str, ...] = Field(
        default=(), description="Classes in DATA that the model never saw, and should decline."
    )
    by: tuple[str, ...] = Field(
        default=(), description="Columns by whose subgroups to give the figures; inputs or not."
    )
    predictions: Path | None = Field(
        default=None, description="A CSV file for each scored row's number, label and answer."
    )


def overridden(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Values with changes. A new abstention rule takes the place of the old one."""
    replaced = [name for names in (RULES, DECISIONS) if changes.keys() & names for name in names]
    if changes.keys() & set(RULES) - {"abstain_rate"}:
        replaced.append("abstain_on")
    return {name: value for name, value in values.items() if name not in replaced} | dict(changes)


def validated(group: type[Group], values: Mapping[str, Any]) -> Group:
    """Settings from a user's values. A list may be given as text with commas."""
    values = dict(values)
    for name, value in values.items():
        if name not in group.model_fields:
            raise DemurError(f'"{name}" is no setting here; {suggest(name, group.model_fields)}')
        if isinstance(group.model_fields[name].default, tuple):
            if isinstance(value, str):
                values[name] = [part.strip() for part in value.split(",") if part.strip()]
            elif isinstance(value, int | Path):
                values[name] = [value]
    try:
        return group.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        subject = f"{flag(str(first['loc'][0]))} {first['input']}: " if first["loc"] else ""
        raise DemurError(f"{subject}{cause[0].lower()}{cause[1:]}") from None


def flag(name: str) -> str:
    return "--" + name.strip("_").replace("_", "-")


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML or JSON file, or in a run's `config.json`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
        values = content.get("settings", content)
        names = {flag(name): name for name in Settings.model_fields}
        return {names.get(flag(name), name): value for name, value in values.items()}
    except FileNotFoundError:
        raise DemurError(f"there is no file {path}; check the path after --config") from None
    except (AttributeError, RecursionError, ValueError) as error:
        raise DemurError(
            f"{path} is not a TOML or JSON table of settings ({error}); correct it"
        ) from error
