"""The students `cart` and `xgboost`: regression trees on inputs and probabilities."""

from functools import partial

import numpy as np

from demur_runtime.arrays import Floats
from demur_runtime.errors import UnavailableError
from demur_runtime.graph.operations import Trees
from demur_train.progress import Progress
from demur_train.settings import StudentSettings
from demur_train.students.paper_students import distill_regressor
from demur_train.students.tree_conversion import from_scikit_learn, from_xgboost
from demur_train.students.tree_thresholds import coarsened, with_clear_thresholds

_STAGE = "Growing trees"
_CART_DEPTH = 8
_BOOSTING_DEPTH = 6
_BOOSTING_RATE = 0.2


def fit_cart(
    read: Floats,
    targets: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Trees]:
    from sklearn.tree import DecisionTreeRegressor

    depth = _CART_DEPTH if settings.tree_depth is None else settings.tree_depth
    groups = list(targets.T) if settings.student_outputs == "each" else [targets]
    regressors = []
    for done, group in enumerate(groups):
        progress(_STAGE, done, len(groups))
        regressor = DecisionTreeRegressor(
            max_depth=depth or None,
            min_samples_leaf=settings.tree_leaf_rows,
            random_state=int(random.integers(2**31)),
        )
        regressors.append(regressor.fit(coarsened(read), group))
    progress(_STAGE, len(groups), len(groups))
    return (with_clear_thresholds(from_scikit_learn(regressors), read),)


def fit_xgboost(
    read: Floats,
    targets: Floats,
    settings: StudentSettings,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[Trees]:
    try:
        import xgboost
    except (ImportError, ValueError) as error:  # XGBoost's own errors are ValueErrors
        raise UnavailableError(
            "XGBoost does not load; install xgboost-cpu (on macOS xgboost, and libomp with "
            "Homebrew), or choose another --student"
        ) from error

    joint = settings.student_outputs == "all" and targets.shape[1] > 1
    parameters = {
        "objective": "reg:squarederror",
        "multi_strategy": "multi_output_tree" if joint else "one_output_per_tree",
        "max_depth": _BOOSTING_DEPTH if settings.tree_depth is None else settings.tree_depth,
        "min_child_weight": settings.tree_leaf_rows,
        "learning_rate": settings.student_learning_rate or _BOOSTING_RATE,
        "alpha": settings.tree_l1,
        "seed": int(random.integers(2**31)),
    }
    rows = xgboost.QuantileDMatrix(coarsened(read), targets)
    booster = xgboost.Booster(parameters, [rows])
    for done in range(settings.tree_rounds):
        progress(_STAGE, done, settings.tree_rounds)
        booster.update(rows, done)
    progress(_STAGE, settings.tree_rounds, settings.tree_rounds)
    return (with_clear_thresholds(from_xgboost(booster), read),)


distill_cart = partial(distill_regressor, fit_cart)
distill_xgboost = partial(distill_regressor, fit_xgboost)
