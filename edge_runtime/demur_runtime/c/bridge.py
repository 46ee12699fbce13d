"""Loads bridge.c, which needs Python's header files; without them ctypes serves."""

import ctypes
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from demur_runtime.answer import Answer, RegressionAnswer
from demur_runtime.c.compiler import WINDOWS, cached_library
from demur_runtime.c.statements import read_source
from demur_runtime.errors import UnavailableError
from demur_runtime.reasons import Reasons

# Answers one row of features, and gives None for whatever it cannot take.
RowCall = Callable[[Any], Answer | None]

_SOURCES = ("bridge.c", "float_bits.h", "pinned.h", "interpreter.c")


def no_row_call(_: Any) -> None:
    return None


@cache
def load_bridge() -> ctypes.CDLL | None:
    """The library of bridge.c and interpreter.c, if it can be built here."""
    headers = Path(sysconfig.get_path("include"))
    # On Windows a library must be linked to Python's own, which not every compiler can read.
    if sys.implementation.name != "cpython" or WINDOWS or not (headers / "Python.h").exists():
        return None
    # The versions are part of the source, so that an upgrade builds a new library.
    versions = f"// Python {sys.hexversion:x}{getattr(sys, 'abiflags', '')}, NumPy {np.__version__}"
    source = "\n".join(map(read_source, _SOURCES))
    flags = [f"-I{each}" for each in (headers, sysconfig.get_path("platinclude"), np.get_include())]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    try:
        library = cached_library(f"{versions}\n{source}", flags)
        holding_the_gil(library, "demur_start", ctypes.c_int)()
    except (UnavailableError, ImportError, RuntimeError):
        return None
    return library


def bound_row_call(function: Any, constants: int, reasons: Reasons, kept: Any) -> RowCall:
    """Around a C `function(constants, features, answer)`. `kept` owns what it points to."""
    schema, bridge = reasons.schema, load_bridge()
    assert bridge is not None
    answer_type = Answer if schema.classes else RegressionAnswer
    bound = (  # in the order that bridge.c lists
        ctypes.cast(function, ctypes.c_void_p).value,
        constants,
        reasons.graph.encoding.size,
        np.array(schema.shape, np.intp).tobytes(),
        tuple(schema.classes),
        tuple(schema.labels[:, None]),
        answer_type,
        tuple(getattr(answer_type, field.name) for field in fields(answer_type)),
        reasons.of,
        reasons.graph.has_novelty,
        float(reasons.graph.task.offset),  # which the function leaves out
        kept,
    )
    call: RowCall = holding_the_gil(bridge, "demur_bind", ctypes.py_object, ctypes.py_object)(bound)
    return call


def holding_the_gil(library: ctypes.CDLL, name: str, *types: Any) -> Callable[..., Any]:
    """A function with these types of result and arguments, during which no other thread runs."""
    return ctypes.PYFUNCTYPE(*types)((name, library))
