"""Ends a program on Ctrl-C with one line, and no traceback.

A plain kill and a closed terminal also clean up. Each signal becomes an exception, which unwinds
the program. Further signals do not cut that short, unless it has had its time.
"""

import signal
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_SECONDS_TO_CLEAN_UP = 5
_SECONDS_TO_REPEAT = 0.25
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def ending_on_interrupt(status: int) -> Iterator[None]:
    """For the whole of a program, since the signals stay handled while Python exits."""
    received, deadline, running = 0, 0.0, True

    def receive(number: int, _: object) -> None:
        nonlocal received, deadline
        if not received:
            received, deadline = number, time.monotonic() + _SECONDS_TO_CLEAN_UP
            if running and sys.platform != "win32":
                # The exception may have to wait, or a `__del__` or a bare `except` may swallow it.
                signal.signal(signal.SIGALRM, unwind)
                signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_REPEAT, _SECONDS_TO_REPEAT)
        elif time.monotonic() > deadline:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        unwind()

    def unwind(*_: object) -> None:
        if running and not _is_cleaning_up():
            raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    def report_swallowed(swallowed: Any) -> None:
        if interruption_behind(swallowed.exc_value) is None:
            usual_report(swallowed)

    usual_report, sys.unraisablehook = sys.unraisablehook, report_swallowed
    for number in _SIGNALS:  # a shell or nohup may have one ignored
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, receive)
    try:
        yield
    except (KeyboardInterrupt, Exception):
        running = False
        # A compiled library that is interrupted while it loads raises an error of its own.
        if not received:
            raise
        if received != signal.SIGINT:
            sys.exit(128 + received)  # as a shell counts
        print("Aborted!", file=sys.stderr)
        sys.exit(status)
    finally:
        running = False
        if received and sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)


def _is_cleaning_up() -> bool:
    """After an interruption, or in a finaliser, which is how some temporary folders are removed."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not weakref.finalize.__call__.__code__:
        frame = frame.f_back
    return bool(frame or interruption_behind(sys.exception()))


def interruption_behind(error: BaseException | None) -> BaseException | None:
    """The Ctrl-C or kill that an error is, or that it was raised in place of."""
    while error is not None and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return error
