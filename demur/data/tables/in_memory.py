"""Takes the X of an estimator. Some messages hold the words that scikit-learn checks for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.data.tables.layout import positional_names
from demur_runtime.containers import as_record
from demur_runtime.errors import DemurError


def is_named(X: Any) -> bool:
    """Whether X is a data frame, or one or more rows that name their cells."""
    if hasattr(X, "toarray"):  # one kind of sparse matrix is a dict
        return False
    first = X[0] if isinstance(X, Sequence) and X and not hasattr(X, "_asdict") else X
    return hasattr(X, "columns") or as_record(first) is not None


def as_array(X: Any, flat: bool = True) -> NDArray[Any]:
    """Rows with several axes, such as images, come out flattened if `flat`."""
    if hasattr(X, "toarray"):
        raise DemurError("sparse input is not supported; pass X.toarray()")
    try:
        array = np.asarray(X)
    except ValueError:
        raise DemurError("the rows of X differ in length; give each the same columns") from None
    if array.dtype.kind == "c":
        raise DemurError("Complex data not supported; give real and imaginary parts a column each")
    if array.dtype.kind in "US":  # NumPy would turn the numbers beside a text into texts
        array = np.asarray(X, dtype=object)
    flat = flat and array.ndim > 2
    return array.reshape(len(array), math.prod(array.shape[1:])) if flat else array


def as_frame(X: Any) -> pd.DataFrame:
    if is_named(X) and not isinstance(X, pd.Series) and not hasattr(X, "_asdict"):
        if isinstance(X, Sequence):
            X = [*map(as_record, X)]
        frame = pd.DataFrame(X.to_pandas() if hasattr(X, "to_pandas") else X).rename(columns=str)
    elif (array := as_array(X)).ndim == 2:
        frame = pd.DataFrame(array, columns=list(positional_names(array.shape[1])))
    else:
        raise not_rows(X)
    if frame.empty:
        raise DemurError(
            f"X has {len(frame)} rows of {frame.shape[1]} feature(s) (shape={frame.shape}) while "
            "a minimum of 1 is required. Give it rows and columns"
        )
    if not frame.columns.is_unique:
        raise DemurError("X repeats a column's name; give each column its own")
    return frame.infer_objects()


def not_rows(X: Any) -> DemurError:
    return DemurError(f"X has the shape {as_array(X).shape}. Reshape your data to rows × columns")
