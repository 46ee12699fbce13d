"""Starts the `demur` command, so that Ctrl-C ends it cleanly even while libraries load."""

from demur_runtime.interrupts import ending_on_interrupt


def main() -> None:
    with ending_on_interrupt(status=1):
        from demur.cli import main as commands

        commands()


if __name__ == "__main__":
    main()
