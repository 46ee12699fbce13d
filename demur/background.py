"""Runs a step on a second thread, while the caller works on another."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from threadpoolctl import threadpool_limits

from demur_train.progress import Progress

Result = TypeVar("Result")


@contextmanager
def in_background(
    work: Callable[[Progress], Result], progress: Progress, *, overlap: bool
) -> Iterator[Callable[[], Result]]:
    """Yield a function that waits for the result of `work`. Without `overlap` it does the work.

    Threads suffice, since XLA, NumPy and compilers all run without the GIL. The work's progress is
    held back until the caller waits, so stages appear in their usual order. If the block ends
    first, the work stops at its next report of progress.
    """
    if not overlap:
        yield partial(work, progress)
        return
    lock, abandoned = threading.Lock(), threading.Event()
    held_back: dict[str, tuple[int, int]] | None = {}

    def report(stage: str, done: int, total: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        with lock:
            if held_back is None:
                progress(stage, done, total)
            else:
                held_back[stage] = done, total

    def result() -> Result:
        nonlocal held_back
        with lock:
            for stage, counts in (held_back or {}).items():
                progress(stage, *counts)
            held_back = None
        return future.result()

    # Both settings belong to the whole process. Two threads that each change one and put it back
    # can leave it changed, so it is restored here.
    with (
        warnings.catch_warnings(),
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(1, initializer=_give_way) as thread,
    ):
        try:
            future = thread.submit(work, report)  # Ctrl-C may come while the thread starts
            yield result
        finally:
            abandoned.set()


def _give_way() -> None:
    """The caller's work is the longer, so with few cores it goes first."""
    if sys.platform == "linux":  # elsewhere, a priority belongs to the whole process
        os.nice(5)  # a third of the share; less would starve it on a busy machine
