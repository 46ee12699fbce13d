"""What a run was made from, so that it can be made again."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from demur.data.folders import files_in
from demur_runtime import __version__
from demur_runtime.records import file_digest

_LIBRARIES = (
    "numpy",
    "tensorflow",
    "tensorflow-probability",
    "scikit-learn",
    "pandas",
    "onnx",
    "onnxruntime",
    "ai-edge-litert",
    "hls4ml",
)


def provenance(data: Sequence[Path], test: Path | None, networks: Sequence[Path]) -> dict[str, Any]:
    versions = {"demur": __version__, "python": platform.python_version()}
    return {
        "data": _file(data[0]),
        "further_data": [_file(path) for path in data[1:]],
        "test_data": _file(test) if test else None,
        "networks": [_file(path) for path in networks],
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
        "git_commit": _git_commit(),
    }


def _file(path: Path) -> dict[str, str]:
    return {"name": path.name, "sha256": data_digest(path)}


def data_digest(path: Path) -> str:
    """A file's SHA-256, or for a folder that of its files' names and digests."""
    if not path.is_dir():
        return file_digest(path)
    lines = [(file.relative_to(path).as_posix(), file_digest(file)) for file in files_in([path])]
    return hashlib.sha256(json.dumps(lines).encode()).hexdigest()


def _git_commit() -> str | None:
    """The commit that is checked out in the working directory."""
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError:
        return None
    return done.stdout.strip() or None
