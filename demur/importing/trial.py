"""Opens a file in another process first, since a damaged one can crash or hang a C library.

That process runs this file as a script, so that it imports the one library and nothing of demur.
"""

import io
import subprocess
import sys
from typing import Literal

_SECONDS = 20  # a file at the limit on size takes about one


def require_survivable(library: Literal["LiteRT", "HDF5"], content: bytes) -> None:
    """An ordinary error passes, since the caller meets it too and can say more about it."""
    command = [sys.executable, "-P", __file__, library]
    try:
        ended = subprocess.run(command, input=content, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(f"{library} does not finish reading it") from None
    if ended.returncode not in (0, 1):
        raise ValueError(f"it crashes {library}")


def _prepare_kernels(content: bytes) -> None:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF
    Interpreter(model_content=content, experimental_op_resolver_type=resolver).allocate_tensors()


def _read_attributes(content: bytes) -> None:
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        file.visit((names := ["/"]).append)
        for name in names:
            dict(file[name].attrs)


if __name__ == "__main__":
    {"LiteRT": _prepare_kernels, "HDF5": _read_attributes}[sys.argv[1]](sys.stdin.buffer.read())
