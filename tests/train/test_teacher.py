import tracemalloc

import numpy as np
import pytest
from scipy import integrate, special, stats

import synthetic
from demur_export.reference_rows import ordinary_rows
from demur_runtime.errors import DemurError
from demur_runtime.graph.operations import Dense
from demur_runtime.records import read_record, write_record
from demur_train.teachers.teacher import members_graph
from synthetic_teachers import dropout, ensemble, variational

ENCODING = synthetic.encoding()
FEATURES = ordinary_rows(ENCODING, 1500, seed=1)
INPUTS = ENCODING.inputs(FEATURES)


def logit(weight):
    weights = np.array([[0, weight]], np.float32)
    return (Dense("logits", ("inputs",), weights, np.zeros(2, np.float32), False),)


@pytest.fixture(scope="module")
def teacher():
    means = tuple(synthetic.classifier(np.random.default_rng(0), ENCODING.width, (12, 7), 3))
    return variational(means, 0.1)


def test_moments_match_the_integral_over_a_normal_logit():
    def moment(power):
        def weighted(value):
            return special.expit(value) ** power * stats.norm.pdf(value, 1.0, 0.6)

        return integrate.quad(weighted, -10, 10)[0]

    teacher = variational(logit(0.5), logit(0.3))
    mean, spread = teacher.moments(np.array([[2]], np.float32), 3000, seed=0)
    assert mean[0, 1] == pytest.approx(moment(1), abs=0.007)
    assert spread[0, 1] == pytest.approx((moment(2) - moment(1) ** 2) ** 0.5, rel=0.05)


def test_moments_are_those_of_the_samples(teacher):
    samples = teacher.sample_proba(INPUTS, 20, seed=3)
    mean, spread = teacher.moments(INPUTS, 20, seed=3)
    assert (samples.shape, samples.dtype) == ((20, 1500, 3), np.float32)
    np.testing.assert_allclose(mean, samples.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(spread, samples.std(axis=0), atol=1e-6)


def test_threads_change_no_bit_of_the_moments(teacher, monkeypatch):
    alone = teacher.moments(INPUTS, 21, seed=3)
    monkeypatch.setattr("demur_train.teachers.teacher._MACS_WORTH_A_THREAD", 0)
    np.testing.assert_array_equal(teacher.moments(INPUTS, 21, seed=3), alone)


def test_a_row_meets_the_same_members_alone_as_in_a_batch(teacher):
    together = teacher.sample_proba(INPUTS, 5, seed=3)
    np.testing.assert_array_equal(teacher.sample_proba(INPUTS[-1:], 5, seed=3), together[:, -1:])


def test_more_members_extend_the_same_draw(teacher):
    few, many = (teacher.sample_proba(INPUTS[:4], n, seed=3) for n in (2, 6))
    np.testing.assert_array_equal(few, many[:2])


def test_seeds_share_no_member(teacher):
    biases = np.concatenate([teacher.members(5, seed)[0].bias[:, 0] for seed in (0, 1)])
    assert len(set(biases)) == 10


@pytest.mark.parametrize("n", [1, 7])
def test_the_members_graph_holds_the_sampled_members(teacher, n):
    samples = teacher.sample_proba(INPUTS, n, seed=3)
    outputs = members_graph(teacher, ENCODING, n, seed=3).run(FEATURES)
    np.testing.assert_allclose(outputs.probability, samples.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(outputs.uncertainty, samples.std(axis=0), atol=1e-6)


def test_moments_never_hold_all_samples(teacher):
    tracemalloc.start()
    teacher.moments(INPUTS, 300, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 1500 * 3 * 4 / 5


@pytest.mark.parametrize(
    "kind",
    [
        lambda teacher: teacher,
        lambda teacher: dropout(teacher.central_network, (0.5, 0.0, 0.1)),
        lambda teacher: ensemble((teacher.member(0, 0), teacher.member(1, 0))),
    ],
)
def test_a_stored_teacher_draws_the_same_members(teacher, kind, tmp_path):
    teacher = kind(teacher)
    paths = tmp_path / "teacher.json", tmp_path / "teacher.npz"
    write_record(*paths, {"teacher": teacher})
    stored = read_record(*paths)["teacher"]
    np.testing.assert_array_equal(
        stored.sample_proba(INPUTS, 3, seed=0), teacher.sample_proba(INPUTS, 3, seed=0)
    )


def test_rows_of_another_width_are_refused(teacher):
    with pytest.raises(DemurError, match="encode the rows"):
        teacher.moments(FEATURES, 3, seed=0)


@pytest.mark.parametrize(("n", "seed"), [(0, 0), (3, -1)])
def test_an_impossible_draw_is_refused(teacher, n, seed):
    with pytest.raises(DemurError, match="cannot draw"):
        teacher.members(n, seed)


ONE = np.ones((1, 1), np.float32)
THREE = ensemble((logit(-1), logit(0.5), logit(2)))
THREE_ANSWERS = special.expit([-1, 0.5, 2])


def test_dropout_loses_an_input_at_its_rate_and_scales_it_up_otherwise():
    samples = dropout(logit(1.5), (0.25,)).sample_proba(ONE, 1000, seed=0)[:, 0, 1]
    np.testing.assert_allclose(np.unique(samples), special.expit([0, 2]), rtol=1e-6)
    assert np.mean(samples == 0.5) == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("n", [1, 4, 1000])
def test_an_ensembles_moments_are_exact_for_any_number_of_members(n):
    mean, spread = THREE.moments(ONE, n, seed=n)
    assert [mean[0, 1], spread[0, 1]] == pytest.approx([THREE_ANSWERS.mean(), THREE_ANSWERS.std()])


def test_an_ensemble_repeats_no_member_before_it_has_used_all():
    samples = THREE.sample_proba(ONE, 7, seed=1)[:, 0, 1]
    assert len(samples) == 7
    np.testing.assert_allclose(np.sort(samples[:3]), THREE_ANSWERS, rtol=1e-6)


def test_entropy_splits_into_that_within_members_and_that_between_them():
    within = stats.bernoulli(THREE_ANSWERS).entropy().mean()
    between = stats.bernoulli(THREE_ANSWERS.mean()).entropy() - within
    np.testing.assert_allclose(THREE.entropy_parts(ONE, 9, seed=0), [[within], [between]], 1e-5)
