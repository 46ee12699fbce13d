import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score

import demur
import synthetic
from demur import DemurError
from demur.importing import from_sampler

ROWS = np.random.default_rng(0).normal(50, 10, (600, 3))
UNSEEDED = np.random.default_rng(1)


def logistic(X, n, seed):
    """A logistic regression with uncertain slopes."""
    slopes = np.random.default_rng(seed).normal([2, -1, 0], 0.5, (n, 3))
    second = expit(slopes @ (X.T - 50) / 10)
    return np.stack([1 - second, second], axis=-1)


@pytest.mark.parametrize(
    "function",
    [
        logistic,
        lambda rows, how_many: logistic(rows, how_many, UNSEEDED),
        lambda rows, seed: logistic(rows, 1, seed)[0],
        lambda rows: logistic(rows, 7, UNSEEDED),
        lambda rows: logistic(rows, 1, UNSEEDED)[0, :, 1:],
        lambda rows, scale=1, *, random_state=None: logistic(rows * scale, 3, random_state),
    ],
)
def test_each_form_of_sampler_gives_the_same_moments(function):
    samples = logistic(ROWS[:9], 20_000, 5)
    sampler = from_sampler(function)
    assert sampler.sample_proba(ROWS[:9], 130).shape == (130, 9, 2)
    for teacher in (sampler, sampler.with_rows(ROWS)):
        moments = teacher.moments(ROWS[:9], 2000)
        np.testing.assert_allclose(moments, (samples.mean(axis=0), samples.std(axis=0)), atol=0.02)


def test_a_sampler_is_distilled_into_a_classifier_and_a_student():
    labels = np.where(ROWS[:, 0] > 50, "high", "grounded")
    model = demur.distill(from_sampler(logistic), ROWS[:400], labels[:400], student_rows=10_000)
    samples, answer = logistic(ROWS[400:], 4000, 9), model.predict(ROWS[400:])
    assert r2_score(samples.std(axis=0), answer.uncertainty) > 0.985
    assert np.abs(answer.probability - samples.mean(axis=0)).mean() < 0.01
    assert np.mean((answer.label == "high") == (samples.mean(axis=0)[:, 1] > 0.5)) > 0.98


def test_a_sampler_gets_frames_with_the_categories_and_gaps_that_it_knows():
    frame, seen = synthetic.machines(200).drop(columns="state"), []
    frame = frame.assign(on=frame.heat > 60, gear=pd.Categorical([1, 5] * 100))

    def sampler(rows, n, seed):
        seen.append(rows)
        return logistic(rows[["heat"] * 3].to_numpy(), n, seed)

    from_sampler(sampler).with_rows(frame).sample_proba(frame, 1)
    pd.testing.assert_frame_equal(seen[-1], frame, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X: logistic(X, 1, 0), "nothing stochastic"),
        (lambda X, n, seed: np.log(logistic(X, n, seed)), "after any softmax"),
        (lambda X, n, seed: logistic(X, n, seed) * np.nan, "not finite"),
        (lambda X, n, seed: logistic(X, n, seed).swapaxes(0, 1), r"the shape \(600, 16, 2\)"),
        (lambda X: "no", "no array of numbers"),
        (lambda X, n, seed, more: 0, 'needs the argument "more"'),
        ("model.pt", "not a function"),
    ],
)
def test_a_sampler_that_cannot_teach_is_refused(function, message):
    with pytest.raises(DemurError, match=message):
        from_sampler(function).with_rows(ROWS)


def test_a_sampler_has_no_members_to_export():
    with pytest.raises(DemurError, match="no members"):
        from_sampler(logistic).with_rows(ROWS).teacher_.members(2, seed=0)
