import numpy as np

from demur_train.abstention.guarantee import certified_threshold

SCORES = np.random.default_rng(0).random(2000)
GROUPS = np.arange(2000) % 4


def certified(wrong):
    return certified_threshold(SCORES, wrong, SCORES, wrong, 0.05, 0.1, groups=GROUPS)


def test_errors_that_all_fall_in_one_group_count_as_little_evidence():
    spread, gathered = np.arange(2000) % 100 < 4, np.arange(2000) % 100 < 12
    spread &= np.arange(2000) < 1500
    gathered &= GROUPS == 0
    assert spread.mean() == gathered.mean() == 0.03
    assert certified(spread) is not None
    assert certified(gathered) is None
