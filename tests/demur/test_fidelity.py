import numpy as np
import pytest
from sklearn.metrics import r2_score

from demur.evaluation.fidelity import (
    REFERENCE_MEMBERS,
    REFERENCE_SEED,
    reference_and_draws,
    sampling_fidelity,
)
from demur_train.networks.architecture import random_network
from synthetic_teachers import variational

RANDOM = np.random.default_rng(0)
MEANS = random_network([30, 30, 3], RANDOM)
TEACHER = variational(MEANS, 0.05)
INPUTS = RANDOM.normal(size=(100, 30)).astype(np.float32)


def test_pooled_draws_have_the_moments_of_their_members():
    _, draws = reference_and_draws(TEACHER, INPUTS)
    members = np.concatenate(
        [TEACHER.sample_proba(INPUTS, 10, REFERENCE_SEED + i) for i in range(3)]
    )
    np.testing.assert_allclose(draws[30][0], [members.mean(axis=0), members.std(axis=0)], atol=1e-6)
    assert 100 * len(draws[100]) == REFERENCE_MEMBERS


def test_draws_within_the_reference_tell_the_fidelity_of_independent_ones():
    (_, reference), draws = reference_and_draws(TEACHER, INPUTS)
    spreads = [TEACHER.moments(INPUTS, 300, seed)[1] for seed in range(12)]
    independent = np.mean([r2_score(reference.ravel(), each.ravel()) for each in spreads])
    found = sampling_fidelity(reference, [spread for _, spread in draws[300]], 300)
    assert 1 - found == pytest.approx(1 - independent, rel=0.15)
