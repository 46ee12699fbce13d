"""Data, settings and figures of "Learning to Estimate Epistemic Uncertainty in Neural Networks".

KTAS stands in for the paper's private trauma registry, with two classes like it.
"""

from dataclasses import replace

import numpy as np

from demur.data.tables.dataset import load_dataset
from demur.data.tables.rows import Rows
from demur.settings import DataSettings
from demur_runtime.schema import Column, Schema

# The paper gives no dropout rate and no batch size. The step size is Keras's default.
TEACHER = {
    "method": "dropout",
    "batch_size": 128,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "early_stopping": False,
    "kl_weight": 0,
}
TEACHERS = {
    "Adult": TEACHER | {"hidden": (20, 8), "epochs": 100, "optimizer": "rmsprop"},
    "KTAS": TEACHER | {"hidden": (75, 75), "epochs": 100, "optimizer": "rmsprop"},
    "MNIST": TEACHER | {"hidden": (128,), "epochs": 50, "scaling": "maximum"},
}
MLP_WIDTHS = (512, 255, 128, 64)
STUDENTS = {
    "cart": {"tree_depth": 0, "tree_leaf_rows": 1},
    "mlp": {"student_hidden": MLP_WIDTHS, "student_epochs": 50, "student_learning_rate": 1e-3},
    "xgboost": {"tree_depth": 16, "tree_leaf_rows": 1, "student_learning_rate": 0.3, "tree_l1": 10},
}

# R², mean absolute error and rank distance, from Tables 2 to 7. For two classes demur has one
# model, which stands beside the better of the paper's two.
PUBLISHED = {
    "Adult": {
        "cart": (0.875, 0.021, 0.076),
        "mlp": (0.966, 0.011, 0.042),
        "xgboost": (0.949, 0.014, 0.048),
    },
    "KTAS": {
        "cart": (0.880, 0.017, 0.075),
        "mlp": (0.963, 0.010, 0.042),
        "xgboost": (0.955, 0.011, 0.052),
    },
    "MNIST": {
        "cart-each": (-0.283, 0.044, 0.223),
        "cart-all": (-0.281, 0.044, 0.233),
        "mlp-each": (0.730, 0.022, 0.134),
        "mlp-all": (0.665, 0.022, 0.147),
        "xgboost-each": (0.888, 0.014, 0.106),
    },
}

# Ratings of the same triage, and what is known only after it.
KTAS_LEAKS = (
    "KTAS_RN",
    "Error_group",
    "mistriage",
    "Diagnosis in ED",
    "Disposition",
    "Length of stay_min",
    "KTAS duration_min",
)


def load(name, data):
    """A table's schema and all of its rows."""
    return {"Adult": _adult, "KTAS": _ktas, "MNIST": _mnist}[name](data)


def fashion_features(data):
    with np.load(data / "fashion_mnist/fashion_mnist_test.npz") as file:
        return _pixels(file["x_test"])


def _adult(data):
    settings = DataSettings(target="last", test=data / "adult/adult.test")
    return _whole(load_dataset(data / "adult/adult.data", settings))


def _ktas(data):
    settings = DataSettings(
        target="KTAS_expert",
        drop=(*KTAS_LEAKS, "Chief_complain"),  # the last is free text
        categorical=("Group", "Sex", "Arrival mode", "Injury", "Mental", "Pain"),
    )
    schema, rows = _whole(load_dataset(data / "ktas_triage/data.csv", settings))
    urgent = schema.labels[rows.labels] <= 3
    return replace(schema, classes=("levels 4-5", "levels 1-3")), Rows(rows.features, 1 * urgent)


def _mnist(data):
    with np.load(data / "mnist/mnist.npz") as file:
        images, digits = (np.concatenate([file[f"{v}_train"], file[f"{v}_test"]]) for v in "xy")
    columns = tuple(Column(f"pixel{index}") for index in range(images[0].size))
    return Schema(columns, tuple(range(10))), Rows(_pixels(images), digits.astype(int))


def _pixels(images):
    return images.reshape(len(images), -1).astype(np.float32)


def _whole(dataset):
    parts = (dataset.split.training, dataset.split.validation, dataset.split.test)
    features = np.concatenate([part.features for part in parts])
    return dataset.schema, Rows(features, np.concatenate([part.labels for part in parts]))
