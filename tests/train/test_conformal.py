"""The conformal factor, against ranks worked by hand and against simulation."""

import numpy as np
import pytest

from demur_train.abstention.conformal import conformal_factor, groups_needed, rows_needed


@pytest.mark.parametrize(("rows", "rank"), [(9, 9), (19, 18), (20, 19), (99, 90), (105, 96)])
def test_the_factor_is_the_score_of_the_conformal_rank(rows, rank):
    scores = np.random.default_rng(0).permutation(np.arange(1.0, rows + 1))
    assert conformal_factor(scores, 0.9) == rank


@pytest.mark.parametrize("rows", [9, 14, 18, 28, 37])
def test_few_rows_cover_as_much_as_was_asked_and_hardly_more(rows):
    """A uniform score is its own coverage."""
    draws = np.random.default_rng(0).random((1500, rows))
    assert 0.895 < np.mean([conformal_factor(scores, 0.9) for scores in draws]) < 0.915


@pytest.mark.parametrize(("coverage", "rows"), [(0.5, 1), (0.8, 4), (0.9, 9), (0.99, 99)])
def test_the_rows_needed_are_the_fewest_whose_largest_covers(coverage, rows):
    assert rows_needed(coverage) == rows


@pytest.mark.parametrize(("groups", "least"), [(groups_needed(0.9), 0.9), (7, 0.88)])
def test_rows_of_new_groups_are_covered_though_groups_differ_in_size_and_error(groups, least):
    random = np.random.default_rng(0)

    def draw(count):
        scales = random.lognormal(0, 0.5, count)
        owners = np.repeat(np.arange(count), 1 + (40 / scales).astype(int))  # easy ones are large
        return np.abs(random.normal(0, scales[owners])), owners

    new = np.abs(random.normal(0, random.lognormal(0, 0.5, 20_000)))
    drawn = (draw(groups) for _ in range(400))
    covered = [np.mean(new <= conformal_factor(scores, 0.9, owners)) for scores, owners in drawn]
    assert least <= np.mean(covered) <= 0.96
