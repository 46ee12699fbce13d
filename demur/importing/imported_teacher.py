"""What imported networks and samplers share: they answer at once, and meet their table later."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.data.tables.columns import usable_columns
from demur.data.tables.in_memory import as_frame, is_named
from demur.estimators.base import PREDICTING_MEMBERS, BayesianEstimator
from demur_runtime.arrays import Floats
from demur_runtime.errors import DemurError, listed
from demur_runtime.schema import UNKNOWN_CATEGORY, Column, Label, Schema, class_column


class ImportedTeacher(ABC):
    """A teacher from outside demur. It takes rows in the units that it was trained on."""

    def __init__(self, classes: Iterable[Label] | None, columns: Iterable[str] | None) -> None:
        self.classes = _distinct("classes", classes)
        names = _distinct("columns", columns)
        self.columns = None if names is None else tuple(map(str, names))

    @abstractmethod
    def sample_proba(self, X: Any, n: int = 100, seed: int = 0) -> Floats:
        """Each of `n` members' probabilities: members × rows × classes."""

    @abstractmethod
    def moments(self, X: Any, n: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        """The mean probability and the uncertainty over `n` members, each rows × classes."""

    @abstractmethod
    def with_rows(self, X: Any, y: Any = None) -> BayesianEstimator:
        """The same teacher, with an encoding and a range guard that are fitted to `X`.

        Unless the classes have names, they take those in `y`, sorted.
        """

    def predict_proba(self, X: Any) -> Floats:
        return self.moments(X, PREDICTING_MEMBERS)[0]

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return best if self.classes is None else np.asarray(np.array(self.classes)[best])

    def _frame(self, X: Any) -> pd.DataFrame:
        """Rows with a name for each column: the teacher's, if it has names."""
        frame = as_frame(X)
        if self.columns is None:
            return frame
        if is_named(X):
            return frame[Schema(tuple(map(Column, self.columns)), ()).find(frame.columns)]
        if len(self.columns) != frame.shape[1]:
            raise DemurError(
                f"X has {frame.shape[1]} columns, and {len(self.columns)} are named; give those"
            )
        return frame.set_axis(list(self.columns), axis=1)

    def _schema(self, frame: pd.DataFrame, y: Any, outputs: int) -> Schema:
        return Schema(usable_columns(frame), self.classes_for(seen_classes(y), outputs))

    def classes_for(self, seen: tuple[Label, ...], outputs: int) -> tuple[Label, ...]:
        """A name for each output, given the classes that the labels hold."""
        self._require_named_outputs(outputs)
        are_numbers = set(seen) <= set(range(outputs))
        if self.classes is not None:
            if are_numbers or UNKNOWN_CATEGORY not in map(class_column(self.classes).index, seen):
                return self.classes
            raise DemurError(
                f"the network's classes are {listed(self.classes)}, and the labels hold "
                f"{listed(seen)}; name those, in the order of the outputs"
            )
        if len(seen) == outputs:
            return tuple(sorted(seen, key=lambda label: (isinstance(label, str), label)))
        if are_numbers:
            return tuple(range(outputs))
        raise DemurError(
            f"the network answers with {outputs} classes, and the labels hold {len(seen)} "
            f"({listed(seen)}); name all of its classes in order, with --classes or classes="
        )

    def _require_named_outputs(self, outputs: int) -> None:
        if self.classes is not None and len(self.classes) != outputs:
            raise DemurError(
                f"the network answers with {outputs} classes, and {len(self.classes)} are named; "
                "name each, in the order of its outputs"
            )


def seen_classes(y: Any) -> tuple[Label, ...]:
    return () if y is None else tuple(pd.Series(np.ravel(y)).dropna().drop_duplicates().tolist())


def _distinct(option: str, given: Iterable[Any] | None) -> tuple[Any, ...] | None:
    if given is None:
        return None
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in given)
    if isinstance(given, str) or len(set(names)) < len(names):
        raise DemurError(f"{option}= repeats a name or is not a list; give each name once")
    return names
