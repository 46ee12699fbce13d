"""The quickest call for one row of a TFLite file: c/interpreter.c around its own interpreter."""

import ctypes
from collections.abc import Mapping
from typing import Any

from demur_runtime.c.bridge import RowCall, bound_row_call, load_bridge, no_row_call
from demur_runtime.graph import NOVELTY
from demur_runtime.reasons import Reasons


class _Ports(ctypes.Structure):
    """The same as `ports` in interpreter.c."""

    _fields_ = (
        ("invoke", ctypes.py_object),
        *((name, ctypes.c_void_p) for name in ("input", "probability", "uncertainty", "novelty")),
        *((name, ctypes.c_void_p) for name in ("abstain", "label")),
        *((name, ctypes.c_int32) for name in ("size", "classes")),
        *((name, ctypes.c_void_p) for name in ("stray", "powers", "uncertainties", "novelties")),
        ("most_pinned", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("pinned_channels", "zero_point", "lowest")),
        *((name, ctypes.c_float) for name in ("low", "high", "one")),
        ("busy", ctypes.c_bool),
    )


def has_row_call(reasons: Reasons) -> bool:
    """For a classifier of format 2 whose label is its likeliest class, if the bridge builds."""
    graph = reasons.graph
    return bool(
        graph.task.has_label and graph.has_novelty and graph.costs is None and load_bridge()
    )


def interpreted_row_call(
    interpreter: Any, reasons: Reasons, tensors: Mapping[str, str], **constants: Any
) -> RowCall:
    """`tensors` names the file's port for some fields of `_Ports`, and `constants` fill others.

    The interpreter must serve nothing else, since its tensors move when they are resized.
    """
    details = (*interpreter.get_input_details(), *interpreter.get_output_details())
    indexes = {port["name"]: port["index"] for port in details}
    tensors = {**tensors, **{name: name for name in ("abstain", "label", NOVELTY)}}
    if not (bridge := load_bridge()) or not indexes.keys() >= {*tensors.values()}:
        return no_row_call
    graph = reasons.graph
    interpreter.invoke()  # after which every tensor has its place
    ports = _Ports(interpreter.invoke, size=graph.encoding.size, classes=graph.classes)
    for field, name in tensors.items():
        setattr(ports, field, interpreter.tensor(indexes[name])().ctypes.data)
    for field, value in constants.items():
        setattr(ports, field, value.ctypes.data if hasattr(value, "ctypes") else value)
    function, kept = bridge.demur_interpret_row, (ports, constants)
    return bound_row_call(function, ctypes.addressof(ports), reasons, kept)
