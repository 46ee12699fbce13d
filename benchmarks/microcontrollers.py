"""The whole of c-int on emulated chips, against CMSIS-NN's counts for the classifier alone.

python benchmarks/microcontrollers.py DATA_FOLDER [--runs FOLDER] [--only NAME ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import demur
from built_runs import built
from measuring import print_table

FIGURES = ("M4 instructions", "M4 cycles, modelled", "M0 instructions", "Flash", "RAM")
# CMSIS-NN 99f736a in int8, with its kernels called directly, counted by demur's own method.
CMSIS_NN = {
    "DS-CNN": (7_222_701, 9_041_975, 28_995_710, 52_032, 17_020),
    "ResNet-8": (28_502_773, 35_630_376, 97_560_118, 101_168, 52_220),
    "Wake-words": (22_600_960, 28_626_473, 86_848_580, 267_824, 57_084),
    "MNIST": (196_976, 243_434, 627_277, 106_380, 1_292),
    "MAGIC": (13_753, 17_504, 36_665, 8_956, 480),
}
IMPORTED = {
    "DS-CNN": ("kws_ref_model", "speech_commands/test_mfcc.npz"),
    "ResNet-8": ("pretrainedResnet_quant", "cifar/cifar10_test.npz"),
    "Wake-words": ("vww_96_int8", "cifar/cifar10_test.npz"),
}
EXAMPLES = 1000


def imported(name, data, runs):
    folder, (model, examples) = runs / name.lower(), IMPORTED[name]
    if folder.exists():
        return demur.open_run(folder)
    x = np.load(data / examples)["x"]
    x = x[np.linspace(0, len(x) - 1, EXAMPLES).astype(int)]
    if name == "Wake-words":  # its own photographs are not at hand, and cost does not need them
        x = x[::2].repeat(3, axis=1).repeat(3, axis=2) / np.float32(255)
    np.savez(folder.with_suffix(".npz"), x=x)
    network = data / f"mlperf_tiny/{model}.tflite"
    run = demur.train(folder.with_suffix(".npz"), None, folder, from_=network)
    return run.distill().export("c-int")


def rows_of(name, run):
    """A row for each way in which the model takes its input."""
    m4, m0 = (run.bench(device)["c-int"] for device in ("cortex-m4", "cortex-m0"))
    for big, small in ((m4, m0), (m4.get("direct"), m0.get("direct"))):
        if big:
            counts = big["instructions"], big["cycles"], small["instructions"]
            yield name, big["input"], (*counts, big["flash_bytes"], big["ram_bytes"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, help="keeps the runs, and builds only absent ones")
    parser.add_argument("--only", nargs="+", choices=CMSIS_NN, default=list(CMSIS_NN))
    arguments = parser.parse_args()
    measured, worst = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.runs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.only:
            place = name, arguments.data, folder
            run = imported(*place) if name in IMPORTED else built(*place, ["c-int"])
            measured += rows_of(name, run)
            for format_, used in run.metrics["devices"]["cortex-m4"].items():
                keys = "instructions", "worst_instructions", "flash_bytes"
                worst.append([name, f"`{format_}`", *(f"{used[key]:,}" for key in keys)])
    header = ["Network", "Input", *FIGURES]
    print_table(header, [[*row[:2], *(f"{n:,}" for n in row[2])] for row in measured])
    compared = []
    for name, given, ours in measured:
        pairs = list(zip(CMSIS_NN[name], ours, strict=True))
        fewer = (f"{theirs / own:.2f}x fewer" for theirs, own in pairs[:3])
        compared.append([name, given, *fewer, *(f"{own - theirs:+,}" for theirs, own in pairs[3:])])
    print_table(header, compared)
    print_table(["Network", "Format", "M4 instructions", "At worst", "Flash"], worst)


if __name__ == "__main__":
    main()
