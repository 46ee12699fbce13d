import re

import numpy as np
import pytest

import synthetic
from demur_runtime.errors import DemurError
from demur_runtime.graph import Graph
from demur_train.students.head import untrained_head
from demur_train.tasks.classification import Classification


def graph_within(budget, columns=10, hidden=(60, 40, 20), classes=2, categories=()):
    random = np.random.default_rng(0)
    counts = (0,) * columns + categories
    encoding = synthetic.encoding(counts, optional=[False] * len(counts))
    classifier = tuple(synthetic.classifier(random, encoding.width, hidden, classes))
    head = untrained_head(
        classifier, Classification(classes).head_ends(False), encoding, budget, random
    )
    return Graph(encoding, (*classifier, *head))


@pytest.mark.parametrize("budget", [0.1, 0.5, 2])
@pytest.mark.parametrize(
    ("columns", "hidden", "classes"),
    [(10, (60, 40, 20), 2), (16, (60, 40, 20), 26), (784, (128,), 10), (4, (8,), 3)],
)
def test_the_head_stays_within_its_budget(budget, columns, hidden, classes):
    macs = graph_within(budget, columns, hidden, classes).macs
    assert 0 < macs.student <= budget * macs.classifier


def test_two_classes_share_one_offset():
    assert graph_within(0.5).shapes["offsets"] == (1,)


def test_the_default_head_fills_whole_vectors():
    shapes = graph_within(0.5).shapes
    assert [shapes["head1"][0] % 8, shapes["head2"][0] % 8] == [0, 0]


def test_too_small_a_budget_is_refused_with_one_that_works():
    with pytest.raises(DemurError, match="--student-budget") as refusal:
        graph_within(1e-5)
    budget = float(re.search(r"of ([\d.]+) or more", str(refusal.value))[1])
    assert graph_within(budget).macs.student == 3  # two margins and the runner-up's


def test_one_hot_inputs_do_not_buy_a_slower_head():
    looked_up = (6 + 8) * 60 + 60 * 40 + 40 * 20 + 20 * 2
    assert graph_within(0.5, columns=6, categories=(12,) * 8).macs.student < 0.45 * looked_up


def test_the_head_of_an_image_classifier_leaves_the_pixels_alone():
    assert graph_within(0.5, 784, (128,), 10).macs.student < 12_000


def test_the_loss_is_least_at_the_spread_of_all_members_though_few_labels_meet_a_dissenter():
    members = np.random.default_rng(0).random((20_000, 16)) < 0.01
    labels = members.std(axis=1, ddof=1).astype(np.float32)
    tried = np.linspace(0.01, 0.2, 96, dtype=np.float32)
    estimates = ({"uncertainty": np.full(1, each)} for each in tried)
    # So small a variance leaves the term for the order of small uncertainties no weight.
    best = tried[np.argmin([Classification(2).spread_loss(x, labels, 1e-6) for x in estimates])]
    assert labels.mean() < 0.05
    assert best == pytest.approx((0.01 * 0.99) ** 0.5, abs=0.004)
