"""Ends a program on Ctrl-C with one line, and no traceback. A plain kill also cleans up."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ending_on_interrupt(status: int) -> Iterator[None]:
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell may have it ignored
        signal.signal(signal.SIGINT, interrupt)
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # as a shell counts
    try:
        yield
    except (KeyboardInterrupt, Exception):
        # A compiled library that is interrupted while it loads raises an error of its own.
        if not interrupted:
            raise
        print("Aborted!", file=sys.stderr)
        sys.exit(status)
