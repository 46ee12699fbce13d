"""Makes the model of a size: untrained, to learn its cost, or distilled from the teacher."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.budget.sizes import Size
from demur_export.quantization.rows import spaced_rows
from demur_runtime.graph import NOVELTY, Graph
from demur_runtime.graph.encoding import Encoding
from demur_train.abstention import Rule
from demur_train.networks.architecture import macs_of, shapes_of
from demur_train.networks.parameters import Nodes, parameters_of
from demur_train.novelty import with_novelty, with_untrained_novelty
from demur_train.progress import Progress, silent
from demur_train.settings import StudentSettings
from demur_train.students.distillation_set import DistillationSet, draw_distillation_set
from demur_train.students.distilling import distill_graph
from demur_train.students.head import flat_activations, untrained_head
from demur_train.students.head_student import head_ends_of, keeps_classifier
from demur_train.students.kept_student import affordable_rows, untrained_kept_head
from demur_train.students.pruning import is_prunable, pruned
from demur_train.teachers.teacher import Teacher

# A lean student's and novelty score's weights, as shares of the classifier's. They are judgements
# that leave five sixths of all weights to accuracy.
_LEAN_STUDENT, _LEAN_NOVELTY = 0.13, 0.07
_LEAST_HEAD_WIDTH = 4
_PRUNING_VALUES, _FEWEST_PRUNING_ROWS = 4_000_000, 64
_BRIEF_ROWS = 500_000  # that a brief training sees: a sixth of a whole one
_MACS_TO_TRAIN = 1e11  # in forward passes, which bounds a convolutional one to a minute or two


@dataclass(frozen=True, eq=False)
class Candidates:
    teacher: Teacher
    encoding: Encoding
    rule: Rule
    settings: StudentSettings
    seed: int
    network: Nodes  # the classifier that is cut down
    whole: Graph | None = None  # the model without a budget, whose heads are the usual ones
    progress: Progress = silent

    @property
    def may_prune(self) -> bool:
        return not self.teacher.kept and is_prunable(self.network)

    def untrained(self, size: Size) -> Graph:
        """With no rule yet."""
        classifier = self._classifier(size, rows=2)
        nodes = (*classifier, *self._head(size, classifier))
        graph = Graph(self.encoding, nodes, quantity=self.teacher.task.quantity)
        return with_untrained_novelty(graph, self._head_macs(size, classifier)[1])

    def distilled(self, size: Size) -> Graph:
        evidence = self.rule.evidence
        student_macs, novelty_macs = self._head_macs(size, self._classifier(size, rows=2))
        if self._is_kept(size):
            share = student_macs / macs_of(self.network, self.encoding.input_shape)
            graph = distill_graph(
                self.teacher,
                self.encoding,
                evidence.training,
                settings=self.settings.model_copy(update={"student_budget": share}),
                seed=self.seed,
                progress=self.progress,
            )
        else:
            graph = self.trained(size)
        rows = evidence.training, evidence.held_out
        return self.rule.compile(with_novelty(graph, *rows, self.seed, self.progress, novelty_macs))

    def trained(self, size: Size, briefly: bool = False) -> Graph:
        """The classifier and the student alone."""
        from demur_train.students.head_training import epochs_for, train_head  # imports TensorFlow

        shape, task, rows = self.encoding.input_shape, self.teacher.task, self._distillation_set
        values = sum(map(np.prod, shapes_of(self.network, shape).values()))
        classifier = self._classifier(size, max(_PRUNING_VALUES // values, _FEWEST_PRUNING_ROWS))
        head, count = self._head(size, classifier), len(rows.inputs)
        seen = min(_MACS_TO_TRAIN / macs_of(classifier, shape), _BRIEF_ROWS if briefly else np.inf)
        usual = self.settings.student_epochs or epochs_for(parameters_of(classifier), count)
        epochs, ends = min(usual, int(np.ceil(seen / count))), head_ends_of(self.teacher)
        nodes = train_head(classifier, head, task, ends, rows, epochs, self._random, self.progress)
        return Graph(self.encoding, nodes, quantity=task.quantity)

    def _is_kept(self, size: Size) -> bool:
        return size.widths is None and keeps_classifier(self.teacher)

    def _classifier(self, size: Size, rows: int) -> Nodes:
        if size.widths is None:
            return self.network
        inputs = self.encoding.inputs(spaced_rows(self.rule.evidence.training, rows))
        return pruned(self.network, size.widths, size.rank, inputs)

    def _head(self, size: Size, classifier: Nodes) -> Nodes:
        share = self._head_macs(size, classifier)[0] / macs_of(classifier, self.teacher.input_shape)
        given = head_ends_of(self.teacher), self.encoding, share, self._random
        if self._is_kept(size):
            return untrained_kept_head(self.teacher, *given)
        return untrained_head(classifier, *given)

    def _head_macs(self, size: Size, classifier: Nodes) -> tuple[float, float]:
        """The most multiply-adds of the student and of the novelty score.

        Beside a classifier that cannot shrink, the lean ones are the least that work.
        """
        ends, shape = head_ends_of(self.teacher), self.encoding.input_shape
        pools, names = flat_activations(classifier, shape)
        shapes = shapes_of((*classifier, *pools, *ends.summary), shape)
        read = shapes[names[-1]][0] + shapes[ends.summary[-1].name][0]
        least = _LEAST_HEAD_WIDTH * (read + _LEAST_HEAD_WIDTH + ends.width) + 1
        weights = self.may_prune * sum(each.size for each in parameters_of(classifier).values())
        macs = np.array([_LEAN_STUDENT * weights, _LEAN_NOVELTY * weights])
        if whole := self.whole:
            novelty = sum(node.macs for node in whole.nodes if node.name.startswith(NOVELTY))
            usual = np.array([whole.macs.student, novelty])
            macs = np.minimum(macs + size.heads * (usual - macs), usual)
        return max(float(macs[0]), least), float(macs[1])

    @property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def _distillation_set(self) -> DistillationSet:
        count = self.settings.student_rows or affordable_rows(self.teacher)
        features = self.rule.evidence.training
        given = self.teacher, self.encoding, features, count, self._random, self.progress
        return draw_distillation_set(*given)
