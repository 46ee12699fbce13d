"""What the report works out from a run's rows and networks, beyond the run's own figures."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.data.tables.rows import Rows
from demur.estimators.classifier import BayesianClassifier
from demur.evaluation.findings import Finding
from demur.explaining.explanation import Explanation, explain
from demur.model import Model
from demur.report.attention import findings
from demur.report.leakage import find_leaks
from demur.report.settings import ReportSettings
from demur.run.files import RunFiles
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError
from demur_runtime.graph import Outputs
from demur_train.students.paper_students import TOP_SCORE

_TEST_ROWS = 20_000
_SAMPLED_ROWS, _FEWEST_SAMPLED_ROWS = 2000, 200
_MAPPED_ROWS = 32  # each member sends their relevance back through all convolutions
_MEMBERS = 500
_MACS_TO_SAMPLE = 2e10  # about a second


class Uncertainties(NamedTuple):
    """Each row's largest."""

    teacher: Floats
    student: Floats


class RunView:
    """Reads only a run's attributes, since a build's files are not yet in place."""

    def __init__(self, run: RunFiles, settings: ReportSettings) -> None:
        self.run, self.settings = run, settings
        self.metrics, self.schema = run.metrics, run.teacher.schema_
        self.has_model = "macs" in run.metrics
        self.labelled = run.split.test.labelled
        self.has_costs = self.has_model and run.model.graph.costs is not None

    @property
    def float_outputs(self) -> str:
        """Python that unpacks the outputs of the ONNX and TFLite files."""
        ports = self.run.model.graph.task.ports
        # A model of format 1 has no novelty, and its files have a label only if exported again.
        return ", ".join(
            [*ports, "novelty"] if self.run.model.graph.has_novelty else [*ports[:3], "*_"]
        )

    @cached_property
    def test(self) -> Rows:
        rows = self.run.split.test
        return rows.take(np.random.default_rng(0).permutation(len(rows))[:_TEST_ROWS])

    @cached_property
    def outputs(self) -> Outputs:
        return self.run.model.graph.run(self.test.features)

    @cached_property
    def findings(self) -> list[Finding]:
        split, encoding = self.run.split, self.run.teacher.encoding_
        leaks = []
        if self.labelled and not encoding.spatial_shape:
            leaks = find_leaks(split.training, split.validation, encoding.categories)
        return findings(self.metrics, self.schema, leaks, self.has_costs)

    @property
    def sampled_members(self) -> int:
        return self.run.teacher.teacher_.size or _MEMBERS

    @property
    def sampled_rows(self) -> int:
        return min(self._affordable_rows(self.sampled_members), len(self.test))

    @cached_property
    def uncertainties(self) -> Uncertainties:
        count = self.sampled_rows
        reference = self.run.teacher.moments(self.test.features[:count], self.sampled_members)[1]
        reference = reference.reshape(len(reference), -1)
        probability, estimate = (each[:count] for each in self.outputs[:2])
        if TOP_SCORE in self.run.model.graph.shapes:  # such a student knows the top class alone
            reference = np.take_along_axis(reference, probability.argmax(1, keepdims=True), 1)
        return Uncertainties(reference.max(axis=1), estimate.max(axis=1))

    @cached_property
    def overview(self) -> Explanation | str:
        """Explanations of many rows, held-out ones first; or why there can be none."""
        # With two classes, one sign then means one direction for all rows.
        label = self.schema.classes[1] if len(self.schema.classes) == 2 else None
        try:
            return explain(self._explained, self._many_rows.features, label=label)
        except DemurError as error:
            return str(error)

    @cached_property
    def true_positives(self) -> Explanation | None:
        """Those of the overview's rows that are surely and rightly answered, if asked for."""
        if self.settings.true_positives is None or not self.labelled:
            return None
        self.schema.require_classes("--true-positives")
        rows = self._many_rows
        why = explain(self._explained, rows.features)
        return why.true_positives(self.schema.labels[rows.labels], self.settings.true_positives)

    @cached_property
    def explained_rows(self) -> tuple[Explanation, Rows] | None:
        """The test rows of most uncertainty, if they were asked for."""
        if not self.settings.explained_rows or isinstance(self.overview, str):
            return None
        return explain(self._explained, self.most_uncertain.features), self.most_uncertain

    @cached_property
    def most_uncertain(self) -> Rows:
        """As many test rows as were asked for."""
        if not self.settings.explained_rows:
            return self.test.take(np.arange(0))
        teacher = self.run.teacher
        uncertainty = (
            self.outputs.uncertainty
            if self.has_model
            else teacher.moments(self.test.features[:_SAMPLED_ROWS], 100)[1]
        )
        order = np.argsort(-uncertainty.reshape(len(uncertainty), -1).max(axis=1), kind="stable")
        return self.test.take(order[: self.settings.explained_rows])

    @property
    def _explained(self) -> Model | BayesianClassifier:
        return self.run.model if self.has_model else self.run.teacher

    @cached_property
    def _many_rows(self) -> Rows:
        split, count = self.run.split, self._affordable_rows(3 * 20)
        count = min(count, _MAPPED_ROWS) if self.schema.spatial_shape else count
        parts = (self.test, split.validation, split.training)
        features = np.concatenate([part.features[:count] for part in parts])
        labels = np.concatenate([part.labels[:count] for part in parts])
        return Rows(features[:count], labels[:count])

    def _affordable_rows(self, passes: int) -> int:
        macs = self.run.teacher.teacher_.macs
        return int(np.clip(_MACS_TO_SAMPLE / (macs * passes), _FEWEST_SAMPLED_ROWS, _SAMPLED_ROWS))
