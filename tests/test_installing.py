"""The wheels, used from outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

import synthetic

ROOT = Path(__file__).parent.parent


def unpacked_wheel(project, folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, project], check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


def python(site, *arguments, cwd):
    done = subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": str(site)},
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@synthetic.needs("cc", "c++")
def test_the_demo_runs_from_the_wheel_with_no_noise(tmp_path):
    site = unpacked_wheel(ROOT, tmp_path)
    places = "import demur_fpga, demur_runtime; print(demur_fpga.__file__, demur_runtime.__file__)"
    assert python(site, "-c", places, cwd=tmp_path).stdout.count(str(site)) == 2
    done = python(site, "-m", "demur", "demo", cwd=tmp_path)
    assert "Fidelity" in done.stdout and "NOT CHECKED" not in done.stdout
    assert all(line.endswith(" ...") for line in done.stderr.splitlines())
    assert (tmp_path / "demo-run/model/model.tflite").exists()


def test_the_runtime_wheel_predicts_with_numpy_alone(built, tmp_path):
    site = unpacked_wheel(ROOT / "edge_runtime", tmp_path)
    for part in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / part.name).symlink_to(part)
    row = {"heat": 95, "speed": 4100, "maker": "Cog", "oil": None}
    script = (
        "from demur_runtime import Predictor\n"
        "for backend in 'auto', 'numpy':\n"
        f"    print(Predictor({str(built.path / 'model')!r}, backend).predict({row}).label)"
    )
    assert python(site, "-S", "-c", script, cwd=tmp_path).stdout == "failing\nfailing\n"
