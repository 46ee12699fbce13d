"""What a run folder holds: read when first needed, and written by the steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from demur.data.tables.rows import FORMAT_1, Split
from demur.data.tables.subgroups import Subgroups
from demur.estimators.base import BayesianEstimator
from demur.model import Model, rule_on_split
from demur.settings import Settings, validated
from demur.storage.layout import CONFIG, METRICS, ROWS, TEACHER, TEACHER_RECORD, model_folder
from demur_runtime.errors import DemurError
from demur_runtime.manifest import Manifest
from demur_runtime.records import (
    as_damage,
    damaged,
    file_digest,
    read_record,
    read_versioned_json,
    write_record,
    write_versioned_json,
)
from demur_runtime.schema import Schema
from demur_train.abstention import Rule
from demur_train.networks.parameters import Nodes
from demur_train.settings import TeacherSettings
from demur_train.settings.abstention import RULES

Part = TypeVar("Part")


def _of_one_run(read: Callable[["RunFiles"], Part]) -> Callable[["RunFiles"], Part]:
    """Parts are read at different times, and another command may replace the run in between."""

    @wraps(read)
    def guarded(run: "RunFiles") -> Part:
        part, record = read(run), run.path / TEACHER / TEACHER_RECORD
        if record.is_file():
            run.teacher_digests.add(file_digest(record))
        if len(run.teacher_digests) > 1:
            raise DemurError(f"{run.path} was replaced while it was open; open it again")
        return part

    return guarded


class RunFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.teacher_digests: set[str] = set()

    @cached_property
    @_of_one_run
    def config(self) -> dict[str, Any]:
        """Every setting, the versions, the data's hash and the user's git commit."""
        return read_versioned_json(self.path / CONFIG, checksummed=True)

    @cached_property
    @_of_one_run
    def settings(self) -> Settings:
        values = self.config.get("settings")
        if not isinstance(values, dict):
            raise damaged(self.path / CONFIG, "it holds no settings")
        if all(values.get(rule) is None for rule in RULES if rule != "abstain_rate"):
            values = {"abstain_on": "uncertainty", **values}  # format 1 had no other signal
        if values.get("from_"):  # nothing was trained, so these are only its release's defaults
            unused = TeacherSettings.model_fields.keys() - {"teacher"}
            values = {name: value for name, value in values.items() if name not in unused}
        try:
            return validated(Settings, values)
        except DemurError as error:
            raise damaged(self.path / CONFIG, str(error)) from error

    @cached_property
    @_of_one_run
    def metrics(self) -> dict[str, Any]:
        return read_versioned_json(self.path / METRICS, checksummed=True)

    @cached_property
    @_of_one_run
    def teacher(self) -> Any:
        """A `BayesianClassifier` or a `BayesianRegressor`."""
        return BayesianEstimator.load(self.path / TEACHER)

    @cached_property
    @_of_one_run
    def split(self) -> Split:
        """The encoded rows, as they were split."""
        record = read_record(*_rows_paths(self.path), FORMAT_1)
        split: Split = record["split"]
        with as_damage(_rows_paths(self.path)[0]):
            split.require_sound()
        return split

    @cached_property
    @_of_one_run
    def subgroups(self) -> tuple[Subgroups, ...]:
        """Of the test rows, by each column that is no input. Format 1 kept none."""
        return tuple(read_record(*_rows_paths(self.path), FORMAT_1).get("subgroups", ()))

    @cached_property
    @_of_one_run
    def model(self) -> Model:
        manifest = Manifest.read(model_folder(self.path))
        return Model(manifest.schema, manifest.graph, self.rule(manifest.schema), manifest.baseline)

    def rule(self, schema: Schema) -> Rule:
        """The abstention rule of the settings, on this run's rows."""
        split = self.split if self.split.training.numbers is not None else self._renumbered()
        return rule_on_split(self.settings, schema, split, lambda: self.teacher)

    def _renumbered(self) -> Split:
        """Format 1 kept no row numbers, from which the monitor learns how alike neighbours are.

        It shuffled the rows by the seed and held out the first of each class. So the end of that
        shuffle gives most training rows their places, unless the rows were split by group.
        """
        split, training = self.split, self.split.training
        rows = len(training) + len(split.validation) + len(split.test) * (not self.settings.test)
        places = np.random.default_rng(self.settings.seed).permutation(rows)[-len(training) :]
        numbers = places if training.groups is None else training.groups
        return replace(split, training=replace(training, numbers=numbers))

    @cached_property
    @_of_one_run
    def plain(self) -> Nodes | None:
        """A network of the teacher's shape with no uncertainty, unless the teacher was imported."""
        network: Nodes | None = read_record(*_plain_paths(self.path))["network"]
        return network

    def write_trained(self, folder: Path) -> None:
        self.teacher.save(folder / TEACHER)
        write_record(*_plain_paths(folder), {"network": self.plain})
        (folder / ROWS).mkdir()
        write_record(*_rows_paths(folder), {"split": self.split, "subgroups": self.subgroups})

    def write_summaries(self, folder: Path) -> None:
        config = {**self.config, "settings": self.settings.model_dump(mode="json")}
        for name, content in ((CONFIG, config), (METRICS, self.metrics)):
            write_versioned_json(folder / name, content)


def _rows_paths(run: Path) -> tuple[Path, Path]:
    return run / ROWS / "rows.json", run / ROWS / "rows.npz"


def _plain_paths(run: Path) -> tuple[Path, Path]:
    return run / TEACHER / "plain.json", run / TEACHER / "plain.npz"
