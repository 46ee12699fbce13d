"""The limits on an imported network, and the wording of its refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from demur_runtime.errors import DemurError
from demur_runtime.interrupts import interruption_behind

# A build runs the network some 20,000 times in NumPy, which takes about an hour at these limits.
MOST_FILE_BYTES = 200_000_000
MOST_WEIGHTS = 10_000_000
MOST_MACS = 1_000_000_000
MOST_VALUES = 50_000_000  # the activations of one row, over all operations
MOST_OPERATIONS = 2000


class UnsupportedError(Exception):
    """Why a layer cannot be imported. The reader that meets it adds which layer that is."""


def refusal(network: str, layer: str, cause: object) -> DemurError:
    return DemurError(
        f"{network}: {layer} {cause}; rebuild the network from the layers that "
        "docs/imported-networks.md lists, or wrap a stochastic one with demur.from_sampler"
    )


def first_line(error: BaseException) -> str:
    """Enough of a library's message to quote in ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


@contextmanager
def as_damage(problem: str, remedy: str) -> Iterator[None]:
    """Another library reads or runs a user's file here, and on a damaged one it raises anything."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DemurError | MemoryError):
            raise
        if interruption := interruption_behind(error):  # the file is not at fault
            raise interruption from None
        cause: BaseException = error
        # Keras wraps an error once for each level of a model.
        while "deserializ" in first_line(cause) and cause.__context__:
            cause = cause.__context__
        if isinstance(cause, DemurError):
            raise cause from None
        raise DemurError(f"{problem} ({first_line(cause)}); {remedy}") from error


def require_within(network: str, count: int, most: int, what: str) -> None:
    if count > most:
        raise DemurError(
            f"{network} has more than the limit of {most:,} {what}; import a smaller network"
        )


def require_file(path: Path) -> None:
    if not path.is_file():
        raise DemurError(f"there is no file {path}; check the network's path")
    require_within(str(path), path.stat().st_size, MOST_FILE_BYTES, "bytes")
