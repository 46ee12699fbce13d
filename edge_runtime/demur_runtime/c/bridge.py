"""Loads bridge.c, which needs Python's header files; without them ctypes serves."""

import ctypes
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from demur_runtime.c.compiler import WINDOWS, cached_library
from demur_runtime.c.statements import read_source
from demur_runtime.errors import UnavailableError


@cache
def load_bridge() -> Callable[..., Any] | None:
    """The function `demur_bind` of bridge.c, if it can be built here."""
    headers = Path(sysconfig.get_path("include"))
    # On Windows a library must be linked to Python's own, which not every compiler can read.
    if sys.implementation.name != "cpython" or WINDOWS or not (headers / "Python.h").exists():
        return None
    # The versions are part of the source, so that an upgrade builds a new library.
    versions = f"// Python {sys.hexversion:x}{getattr(sys, 'abiflags', '')}, NumPy {np.__version__}"
    source = read_source("bridge.c")
    flags = [f"-I{each}" for each in (headers, sysconfig.get_path("platinclude"), np.get_include())]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    try:
        library = cached_library(f"{versions}\n{source}", flags)
        holding_the_gil(library, "demur_start", ctypes.c_int)()
    except (UnavailableError, ImportError, RuntimeError):
        return None
    return holding_the_gil(library, "demur_bind", ctypes.py_object, ctypes.py_object)


def holding_the_gil(library: ctypes.CDLL, name: str, *types: Any) -> Callable[..., Any]:
    """A function with these types of result and arguments, during which no other thread runs."""
    return ctypes.PYFUNCTYPE(*types)((name, library))
