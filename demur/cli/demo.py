"""The table of `demur demo`."""

from pathlib import Path

from sklearn.datasets import load_breast_cancer

TARGET = "diagnosis"
CREDIT = (
    "Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, "
    "as scikit-learn ships it"
)


def write_table(folder: Path) -> Path:
    data = load_breast_cancer(as_frame=True)
    path = folder / "breast_cancer.csv"
    data.data.assign(**{TARGET: data.target_names[data.target]}).to_csv(path, index=False)
    return path
