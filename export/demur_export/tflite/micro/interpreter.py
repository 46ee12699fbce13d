"""Runs a model in TFLite Micro, in a process of its own, since a failure there may abort it.

Usage: interpreter.py MODEL INPUTS.npz RESULTS.npz NUMBER_OF_OUTPUTS
"""

import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

_LARGEST_ARENA = 32 << 20
_ARENA_STEP = 256
_STDERR = 2


def _interpreter(model: bytes, arena: int) -> Any:
    from tflite_micro import runtime

    return runtime.Interpreter.from_bytes(model, arena_size=arena)


def _allocated_bytes(model: bytes) -> int:
    interpreter = _interpreter(model, _LARGEST_ARENA)
    with tempfile.TemporaryFile() as report:
        saved = os.dup(_STDERR)
        os.dup2(report.fileno(), _STDERR)
        interpreter.print_allocations()
        os.dup2(saved, _STDERR)
        report.seek(0)
        return int(re.findall(rb"allocation total (\d+)", report.read())[0])


def _start(model: bytes, arena: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)
    _interpreter(model, arena)


def _fitted(model: bytes) -> tuple[int, Any]:
    """Planning takes some room of its own, so the arena grows until the model starts in it."""
    arena = (_allocated_bytes(model) // _ARENA_STEP + 1) * _ARENA_STEP
    while arena < _LARGEST_ARENA:
        # In an arena that is a little too small, some kernels crash instead of failing.
        attempt = multiprocessing.get_context("fork").Process(target=_start, args=(model, arena))
        attempt.start()
        attempt.join()
        if attempt.exitcode == 0:
            return arena, _interpreter(model, arena)
        arena += (arena // 32 // _ARENA_STEP + 1) * _ARENA_STEP
    raise RuntimeError("the model does not fit the largest arena")


def main(model: str, inputs: str, results: str, outputs: str) -> None:
    arena, interpreter = _fitted(Path(model).read_bytes())
    with np.load(inputs) as given:
        tensors = list(given.values())
    answers = []
    for row in zip(*tensors, strict=True):
        for index, values in enumerate(row):
            interpreter.set_input(values[None], index)
        interpreter.invoke()
        answers.append([interpreter.get_output(index).copy() for index in range(int(outputs))])
    np.savez(results, *map(np.concatenate, zip(*answers, strict=True)), arena=arena)


if __name__ == "__main__":
    main(*sys.argv[1:])
