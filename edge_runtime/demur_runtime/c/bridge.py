"""Loads bridge.c, which needs Python's header files; without them ctypes serves."""

import ctypes
import sys
import sysconfig
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from demur_runtime.c.compiler import cached_library
from demur_runtime.errors import UnavailableError


@cache
def load_bridge() -> ctypes.PyDLL | None:
    headers = Path(sysconfig.get_path("include"))
    if sys.implementation.name != "cpython" or not (headers / "Python.h").exists():
        return None
    # The versions are part of the source, so that an upgrade builds a new library.
    versions = f"// Python {sys.hexversion:x}{getattr(sys, 'abiflags', '')}, NumPy {np.__version__}"
    source = files("demur_runtime.c").joinpath("bridge.c").read_text(encoding="utf-8")
    flags = [f"-I{each}" for each in (headers, sysconfig.get_path("platinclude"), np.get_include())]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    try:
        library = cached_library(f"{versions}\n{source}", flags)
        bridge = ctypes.PyDLL("", handle=library._handle)
        bridge.demur_start()
    except (UnavailableError, ImportError, RuntimeError):
        return None
    bridge.demur_bind.argtypes = [ctypes.py_object]
    bridge.demur_bind.restype = ctypes.py_object
    return bridge
