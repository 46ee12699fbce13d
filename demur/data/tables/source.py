"""What each kind of file is opened as: named columns, whose rows come in blocks."""

import csv
import errno
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import python_calamine

from demur_runtime.errors import DemurError

BLOCK_CELLS = 500_000

_UNREADABLE = (pa.ArrowException, python_calamine.CalamineError, csv.Error, EOFError,
               lzma.LZMAError, zlib.error, zipfile.BadZipFile, NotImplementedError,
               UnicodeError, OSError)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Source:
    names: tuple[str, ...]
    has_header: bool
    blocks: Callable[[], Iterator[pa.Table]]  # starts afresh on each call, and gives at least one
    target: str | None = None  # where the file itself says which column holds the labels
    has_test_rows: bool = False  # which are left out here, and come with `Expected.for_testing`


def block_rows(columns: int) -> int:
    """Wide blocks hold more cells, so that the work for each column stays small beside them."""
    return max(BLOCK_CELLS // columns, min(2000, 16 * BLOCK_CELLS // columns), 1)


@contextmanager
def reading(path: Path, *others: type[Exception]) -> Iterator[None]:
    """Turn what libraries say of a damaged file into a message that names it."""
    try:
        yield
    except (*_UNREADABLE, *others) as error:
        # A damaged archive can send its reader to a place before the file's start.
        is_system = getattr(error, "errno", None) not in (None, errno.EINVAL)
        if is_system or isinstance(error, MemoryError | DemurError):
            raise  # the machine's fault, or put into words already
        cause = (str(error) or type(error).__name__).splitlines()[0][:200]
        remedy = "copy or save it again"
        if isinstance(error, UnicodeError):
            cause, remedy = "it is not text, or mixes encodings", "save it again as UTF-8 CSV"
        raise DemurError(f"{path} cannot be read ({cause}); {remedy}") from error
