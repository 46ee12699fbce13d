"""Ctrl-C or a kill in the middle of each kind of step loses nothing, and leaves nothing behind."""

import gc
import pkgutil
import shutil
import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import onnx_networks
import synthetic
from demur.cli import main
from demur.storage.folder import changing

STORED = Path(__file__).parents[1] / "stored/format_1/head/run"
STUDENT = "--student-rows 256 --student-epochs 1"
ANEW = f"--force --out run {STUDENT}"
TABLE = f"{ANEW} --hidden 4 --epochs 1 --no-learned-prior"
IMPORT = f"build {{}}/x.npz --from {{}}/x.onnx {ANEW}"
TRAINING = "demur_train.training.optimisation._keras_optimizer"
ARM = synthetic.needs("arm-none-eabi-gcc", "qemu-system-arm")


def step(name, command, function, *marks):
    """Ctrl-C comes when `function` first returns. In `command`, {} is the folder of inputs."""
    return pytest.param(command, function, id=name, marks=marks)


STEPS = [
    step("importing", IMPORT, "demur.importing.builder.Builder.dense"),
    step("laplace", IMPORT, "demur_train.teachers.laplace._curvature"),
    step("log", f"build {{}}/log.csv --target y --window 16 {ANEW}", TRAINING),
    step("images", f"build {{}}/images {ANEW}", TRAINING),
    step("beside a background thread", f"build {{}}/table.csv --target state {TABLE}", TRAINING),
    step("novelty", f"distill run {STUDENT}", "demur_train.novelty.training.optimise"),
    step(
        "calibration",
        f"build {{}}/amounts.npz --from {{}}/amounts.onnx --student cart {ANEW}",
        "demur_train.abstention.regression.conformal_factor",
    ),
    step(
        "microcontroller budget",
        "distill run --student cart --student-rows 256 --tree-depth 2 --max-flash 64k",
        "demur_export.devices.emulation.Firmware._run",
        ARM,
    ),
    step(
        "fpga budget",
        "export run --to verilog --max-luts 2000",
        TRAINING,
        synthetic.needs("iverilog"),
    ),
    step(
        "integer export",
        "export run --to tflite,tflite-int8",
        "demur_export.quantization.quantizer.rounded_layer",
    ),
    step(
        "device",
        "bench run --device cortex-m4",
        "demur_export.devices.emulation.Firmware._run",
        ARM,
    ),
    step("monitor", "monitor run {}/table.csv", "demur_runtime.monitor.Monitor.advance"),
    step("compare", "compare run run {}/table.csv", "demur.answering.comparing.load_new_rows"),
    step(
        "predict",
        "predict run {}/table.csv --backend numpy --out answers.csv",
        "demur.answering.predictions.write_csv",
    ),
]


def linear_network(path, weights):
    graph = onnx_networks.network(("MatMul", weights), shape=weights.shape[:1])
    path.write_bytes(graph.SerializeToString())


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    synthetic.machines(300, seed=1).to_csv(folder / "table.csv", index=False)
    x, weights = np.float32(random.normal(size=(300, 3))), np.float32(random.normal(size=(3, 2)))
    np.savez(folder / "x.npz", x=x, y=(x @ weights).argmax(axis=1))
    linear_network(folder / "x.onnx", weights)
    np.savez(folder / "amounts.npz", x=x, y=x @ weights[:, 0] + random.normal(0, 0.1, 300))
    linear_network(folder / "amounts.onnx", weights[:, :1])
    log = {"shake": random.normal(size=1600), "y": np.arange(1600) // 100 % 2}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    for number, pixels in enumerate(random.integers(256, size=(40, 8, 8), dtype=np.uint8)):
        (subfolder := folder / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(subfolder / f"{number}.png")
    return folder


def content(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def interrupt_after(function, monkeypatch, work, killed):
    owner, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    usual = getattr(owner, name)

    def interrupted(*arguments, **keywords):
        result = usual(*arguments, **keywords)
        if threading.current_thread() is not threading.main_thread():  # no signal goes to it
            return result
        shutil.copytree(work, killed)  # a kill leaves what is on disk at that moment
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize(("command", "function"), STEPS)
def test_a_step_that_is_interrupted_or_killed_changes_nothing(
    inputs, tmp_path, monkeypatch, command, function
):
    work, killed, scratch = tmp_path / "work", tmp_path / "killed", tmp_path / "scratch"
    shutil.copytree(STORED, work / "run")
    (work / "answers.csv").write_text("earlier answers")
    scratch.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before, threads = content(work), set(threading.enumerate())

    interrupt_after(function, monkeypatch, work, killed)
    result = CliRunner().invoke(main, [word.format(inputs) for word in command.split()])
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (1, "Aborted!"), result.output
    assert content(work) == before
    assert all(each.daemon for each in set(threading.enumerate()) - threads)
    del result  # its traceback holds the owners of temporary folders
    if any(scratch.iterdir()):
        gc.collect()
    assert not [*scratch.iterdir()]

    assert before.items() <= content(killed).items()
    with changing(killed / "run"):  # as each command that changes a run begins and ends
        pass
    (killed / "run/.demur-written").unlink()
    assert content(killed / "run") == content(work / "run")
