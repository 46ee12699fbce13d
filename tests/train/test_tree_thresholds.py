import numpy as np
import pytest
from scipy.special import softmax

from demur_train.progress import silent
from demur_train.settings import StudentSettings
from demur_train.students.trees import fit_cart, fit_xgboost


@pytest.mark.parametrize("fit", [fit_cart, fit_xgboost])
def test_rounding_a_training_rows_probabilities_changes_no_leaf(fit):
    random = np.random.default_rng(0)
    logits = random.normal(size=(3000, 3)) * random.choice([2, 8, 40], (3000, 1))
    probability = softmax(logits, axis=1).astype(np.float32)
    targets = np.log(np.maximum(probability * (1 - probability), 1e-44))
    (trees,) = fit(probability, targets, StudentSettings(tree_rounds=10), random, silent)
    assert np.abs(trees.apply(probability) - targets).mean() < 0.35 * np.abs(targets).mean()
    # Another runtime: logits that differ in their last bits, and no subnormal numbers.
    other = softmax((logits + random.normal(0, 1e-6, logits.shape)).astype(np.float32), axis=1)
    other[other < np.finfo(np.float32).tiny] = 0
    assert (other != probability).any(axis=1).mean() > 0.9
    assert (trees.leaves(other) == trees.leaves(probability)).all()
