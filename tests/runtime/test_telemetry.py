"""Answering leaves no trace of a library's telemetry."""

import os
import subprocess
import sys
from pathlib import Path

MODEL = Path(__file__).parents[1] / "stored/format_1/head/run/model"


def test_onnx_runtime_stores_no_identifier_and_no_reports(tmp_path):
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR"], str(tmp_path))
    environment = {name: text for name, text in os.environ.items() if not name.startswith("ORT_")}
    command = [sys.executable, "-m", "demur_runtime", MODEL, "--backend", "onnx"]
    subprocess.run(command, input=b"", env=environment | places, check=True)
    assert not [*tmp_path.iterdir()]
