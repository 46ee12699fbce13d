"""Hides the start-up messages that native libraries write straight to standard error."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_STDERR = 2
_redirecting = threading.RLock()
if hasattr(os, "register_at_fork"):  # or a child might keep the lock and the redirection for good
    os.register_at_fork(
        before=_redirecting.acquire,
        after_in_parent=_redirecting.release,
        after_in_child=_redirecting.release,
    )


@contextmanager
def native_noise_hidden() -> Iterator[None]:
    with _redirecting, Path(os.devnull).open("wb") as nowhere:
        saved = os.dup(_STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)
