"""Starts the `demur` command, so that Ctrl-C ends it cleanly even while libraries load."""

import atexit
import gc

from demur_runtime.interrupts import ending_on_interrupt

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    # Libraries bring a million lasting objects. At Python's default of 700 the collector would
    # spend seconds going through them, again and again, and once more at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    with ending_on_interrupt(status=1):
        from demur.cli import main as commands

        try:
            commands()
        except SystemExit as ending:
            # An error's traceback can hold the handle of a file that HDF5 could not open. Left in
            # a frozen cycle, it crashes the process once Python has ended.
            if ending.code:
                atexit.register(gc.collect)
            raise


if __name__ == "__main__":
    main()
