"""Times a model against Monte Carlo sampling, on one thread, in each runtime that is present.

The baseline is the strongest: members drawn beforehand, batched in one graph, and lowered by the
same code as the model.
"""

import ctypes
import itertools
import platform
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.estimators.classifier import BayesianClassifier
from demur_export.tflite.float_file import to_tflite
from demur_runtime.arrays import Floats
from demur_runtime.backends import Backend
from demur_runtime.backends.native import NativeBackend
from demur_runtime.backends.onnx import OnnxBackend
from demur_runtime.backends.tflite import TfliteBackend
from demur_runtime.c.bridge import load_bridge
from demur_runtime.c.compiler import cached_library
from demur_runtime.errors import UnavailableError
from demur_runtime.graph import Graph
from demur_runtime.predictor import Predictor
from demur_train.progress import Progress, silent
from demur_train.teachers.teacher import members_graph

MEMBERS = (10, 30, 100)
BATCH_ROWS = 256

_MACS_IN_A_BATCH = 30_000_000  # a large network gets fewer rows
_SINGLE_ROWS = 4096  # over fewer, the CPU learns which units each row leaves at zero
_ROUNDS = 5  # contenders take turns, so that a busy moment weighs on all of them
_SECONDS_A_TURN = 0.004  # hundreds of calls to a small model
_C_CALLS_A_SAMPLE = 8  # the clock costs as much as a tenth of a small model


def _in_onnx_runtime(graph: Graph) -> Backend:
    from demur_export.onnx.writer import to_onnx  # slow to load, and most commands need none

    return OnnxBackend(to_onnx(graph))


_RUNTIMES: dict[str, Callable[[Graph], Backend]] = {
    "onnx": _in_onnx_runtime,
    "tflite": lambda graph: TfliteBackend(to_tflite(graph)),
    "c": NativeBackend,
}

Timer = Callable[[], Sequence[float]]  # takes one turn, and gives the seconds of each call


def benchmark(
    teacher: BayesianClassifier,
    graph: Graph,
    predictor: Predictor,
    features: Floats,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Microseconds a row, by runtime, by `model` or `members_<n>`, and by `one_row` or `batch`.

    The `c` runtime's one-row times are taken inside C. All others are calls from Python.
    """
    rows = int(np.clip(_MACS_IN_A_BATCH // graph.macs.classifier, 1, BATCH_ROWS))
    batch = np.resize(features, (rows, features.shape[1]))
    singles = np.ascontiguousarray(features[:_SINGLE_ROWS])
    counts, graphs = _member_counts(teacher), {"model": graph} | sampled_graphs(teacher)
    result: dict[str, Any] = {
        "machine": platform.machine(),
        "processor": processor_name(),
        "members": counts,
        "batch_rows": rows,
        "predictor_backend": predictor.backend,
        "runtimes": {},
        "not_run": {},
    }
    if graph.quantizations:  # an imported int8 network has no float form to time
        timers = {"predictor": python_timer(predictor.predict, singles)}
        return result | side_by_side(timers, rows=1)
    for done, (runtime, load) in enumerate(_RUNTIMES.items()):
        progress("Benchmarking", done, len(_RUNTIMES))
        try:
            backends = {name: load(each) for name, each in graphs.items()}
        except UnavailableError as error:
            result["not_run"][runtime] = str(error)
            continue
        one_row = {name: one_row_timer(backend, singles) for name, backend in backends.items()}
        if "predictor" not in result:
            one_row["predictor"] = python_timer(predictor.predict, singles)
        alone = side_by_side(one_row, rows=1)
        if "predictor" in alone:
            result["predictor"] = alone.pop("predictor")
        batches = {name: python_timer(backend, [batch]) for name, backend in backends.items()}
        batched = side_by_side(batches, rows=rows)
        result["runtimes"][runtime] = {
            name: {"one_row": alone[name], "batch": batched[name]} for name in graphs
        }
    progress("Benchmarking", len(_RUNTIMES), len(_RUNTIMES))
    return result


def compile_ahead(graphs: Iterable[Graph]) -> None:
    """Fill the compile cache with what `benchmark` will load for these graphs."""
    with suppress(UnavailableError):
        for graph in graphs:
            if not graph.quantizations:
                NativeBackend(graph)
        _timing_library()
        load_bridge()


def sampled_graphs(teacher: BayesianClassifier) -> dict[str, Graph]:
    """What the model is timed against, by name."""
    sampled = partial(members_graph, teacher.teacher_, teacher.encoding_, seed=0)
    return {f"members_{n}": sampled(n) for n in _member_counts(teacher)}


def _member_counts(teacher: BayesianClassifier) -> list[int]:
    return sorted({min(n, teacher.teacher_.size or n) for n in MEMBERS})  # an ensemble has few


def _timing_library() -> ctypes.CDLL:
    return cached_library(files(__package__).joinpath("timing.c").read_text(encoding="utf-8"))


def processor_name() -> str:
    """The processor's model, which `platform` gives only on Windows; or else its architecture."""
    if platform.system() == "Darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        name = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    elif (facts := Path("/proc/cpuinfo")).is_file():
        found = re.search(r"^(?:model name|Model)\s*:(.*)", facts.read_text("utf-8"), re.MULTILINE)
        name = found[1] if found else ""
    else:
        name = platform.processor()
    return " ".join(name.split()) or platform.machine()


def side_by_side(
    timers: Mapping[str, Timer], rows: int, rounds: int = _ROUNDS
) -> dict[str, dict[str, float]]:
    """Each timer's median and 99th percentile in microseconds a row, and its number of samples."""
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            seconds[name] += timer()
    return {
        name: {
            "median_us": float(np.median(times)) * 1e6 / rows,
            "p99_us": float(np.percentile(times, 99)) * 1e6 / rows,
            "samples": len(times),
        }
        for name, times in seconds.items()
    }


def one_row_timer(backend: Backend, batch: Floats) -> Timer:
    if isinstance(backend, NativeBackend) and not backend.arena_bytes:
        predict_row = backend.library.demur_predict_row
        return c_timer(predict_row, backend.constants, batch, answer_bytes=4 * backend.words)
    return python_timer(backend, batch[:, None])


def python_timer(call: Callable[[Any], Any], arguments: Iterable[Any]) -> Timer:
    endless = itertools.cycle(list(arguments))

    def turn() -> list[float]:
        call(next(endless))  # warms the caches, and lets a runtime resize its tensors
        seconds: list[float] = []
        clock = time.perf_counter
        deadline = clock() + _SECONDS_A_TURN
        while len(seconds) < 3 or clock() < deadline:
            argument = next(endless)
            start = clock()
            call(argument)
            seconds.append(clock() - start)
        return seconds

    return turn


def c_timer(
    predict_row: Any, constants: NDArray[np.uint8], batch: Floats, answer_bytes: int
) -> Timer:
    """Times a library's `void predict_row(constants, features, answer)`."""
    time_rows = _timing_library().demur_time_rows
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    time_rows.argtypes = [*[pointer] * 4, *[size] * 3, pointer, size]
    answer = ctypes.create_string_buffer(answer_bytes)

    def sample(count: int) -> list[float]:
        seconds = np.empty(count)
        call = predict_row, constants.ctypes.data, batch.ctypes.data, answer
        time_rows(*call, *batch.shape, _C_CALLS_A_SAMPLE, seconds.ctypes.data, count)
        return list(seconds.tolist())

    def turn() -> list[float]:
        a_sample = max(min(sample(2)) * _C_CALLS_A_SAMPLE, 1e-6)
        return sample(max(3, int(_SECONDS_A_TURN / a_sample)))

    return turn
