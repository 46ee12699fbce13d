"""One fold of the paper's experiment: a teacher, its reference, and each estimate of that."""

import json
from functools import cached_property
from itertools import pairwise

import numpy as np
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import StratifiedKFold, train_test_split

import paper_data
from demur import BayesianClassifier
from demur.evaluation import metrics
from demur_runtime.graph import Graph
from demur_train.progress import silent
from demur_train.settings import StudentSettings
from demur_train.students.distilling import distill_graph
from demur_train.students.mlp import fit_mlp
from demur_train.students.paper_students import fit_regressor, real_distillation_set
from demur_train.students.trees import fit_cart, fit_xgboost
from variance_propagation import propagated

FOLDS = 10
SHARES_REMOVED = np.linspace(0, 0.5, 6)
# The reference's own noise counts against every estimate, so it has all the members it can afford.
REFERENCE_MEMBERS = {"Adult": 10_000, "KTAS": 10_000, "MNIST": 2000}

REGRESSORS = {"cart": fit_cart, "mlp": fit_mlp, "xgboost": fit_xgboost}
HEAD_SHARE_OF_THE_MLP = 1 / 50
FASHION_ROWS = 2000
REFERENCE_SEED = 1_000_003  # no estimate draws these members


class Fold:
    """Keeps its teacher, its reference and its figures in `folder`, and computes what is absent."""

    def __init__(self, name, table, data, dropout, number, folder):
        self.name, self.data, self.dropout = name, data, dropout
        self.number, self.folder = number, folder
        self.schema, rows = table
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
        known, test = list(folds.split(rows.features, rows.labels))[number]
        parts = train_test_split(known, test_size=0.1, random_state=0, stratify=rows.labels[known])
        self.training, self.validation, self.test = map(rows.take, (*parts, test))
        # As in the paper, students learn from the training and the validation rows.
        order = np.random.default_rng(number).permutation(known)
        self.student_features = rows.features[order]

    def measure(self, estimator, most_rows):
        """Save an estimator's figures. `most_rows` limits what the paper's students learn from."""
        kind = estimator.partition("-")[0]
        limited = kind in REGRESSORS and most_rows < len(self.student_features)
        rows = most_rows if limited else None
        path = self.folder / f"{estimator}{f'-{rows}-rows' if limited else ''}.json"
        if not path.exists():
            estimate, macs = self._estimator(estimator, rows)
            figures = {
                "estimator": estimator,
                "rows": rows,
                "macs": macs,
                **self._figures(estimate),
            }
            path.write_text(json.dumps(figures))

    @cached_property
    def teacher(self):
        if not (folder := self.folder / "teacher").exists():
            untrained = BayesianClassifier(**paper_data.TEACHERS[self.name], dropout=self.dropout)
            untrained.fit_rows(self.schema, self.training, self.validation, self.number).save(
                folder
            )
        return BayesianClassifier.load(folder)

    @cached_property
    def labelled(self):
        inputs = self.teacher.encoding_.inputs(self.student_features)
        return real_distillation_set(
            self.teacher.teacher_, inputs, np.random.default_rng(0), silent
        )

    def _reference(self, name, features):
        if not (path := self.folder / f"{name}.npy").exists():
            members = REFERENCE_MEMBERS[self.name]
            np.save(path, self.teacher.moments(features, members, REFERENCE_SEED))
        return np.load(path)

    def _estimator(self, estimator, rows):
        """A function from features to probabilities and uncertainties, and its added cost."""
        teacher, encoding = self.teacher.teacher_, self.teacher.encoding_
        classifier_macs = teacher.macs
        kind, _, option = estimator.partition("-")
        if kind == "reference":
            return None, (REFERENCE_MEMBERS[self.name] - 1) * classifier_macs
        if kind == "samples":
            count = int(option)
            return lambda X: self.teacher.moments(X, count, self.number), (
                count - 1
            ) * classifier_macs
        if kind == "propagation":
            return lambda X: propagated(teacher, encoding.inputs(X)), classifier_macs
        if kind in REGRESSORS:
            graph = Graph(encoding, self._paper_student(kind, option or "all", rows))
        else:
            classes = teacher.task.outputs
            widths = [encoding.width + classes, *paper_data.MLP_WIDTHS, classes]
            most = HEAD_SHARE_OF_THE_MLP * sum(a * b for a, b in pairwise(widths))
            settings = StudentSettings(
                student=option or kind, student_budget=most / classifier_macs
            )
            features = self.student_features
            graph = distill_graph(teacher, encoding, features, settings=settings, seed=self.number)
        return lambda X: graph.run(X)[:2], graph.macs.student

    def _paper_student(self, kind, outputs, rows):
        """It reads the probabilities of the teacher with dropout off, and learns real rows only."""
        settings = StudentSettings(student_outputs=outputs, **paper_data.STUDENTS[kind])
        labelled = self.labelled._make(array[:rows] for array in self.labelled)
        classifier, random = self.teacher.teacher_.central_network, np.random.default_rng(0)
        return fit_regressor(REGRESSORS[kind], classifier, labelled, settings, random, silent)

    def _figures(self, estimate):
        mean, reference = self._reference("test", self.test.features)
        probability, uncertainty = estimate(self.test.features) if estimate else (mean, reference)
        wrong = probability.argmax(axis=1) != self.test.labels
        errors = metrics.error_by_share_answered(uncertainty.max(axis=1), wrong, 1 - SHARES_REMOVED)
        figures = {
            "fidelity": metrics.fidelity(reference, uncertainty),
            "error": float(mean_absolute_error(reference, uncertainty)),
            "rank_distance": metrics.rank_distance(reference, uncertainty),
            "accuracy": (1 - errors).tolist(),
        }
        if self.name == "MNIST" and estimate:
            clothes = paper_data.fashion_features(self.data)[:FASHION_ROWS]
            unseen = self._reference("fashion", clothes)[1]
            figures["fashion_fidelity"] = metrics.fidelity(unseen, estimate(clothes)[1])
        return figures
