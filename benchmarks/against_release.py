"""Builds with this checkout and with an earlier release in turns, and prints the figures of both.

python benchmarks/against_release.py DATA_FOLDER RELEASE_CHECKOUT [--turns 3]

Both use the installed libraries. Each command starts with an empty compile cache.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import print_table, timed

PACKAGE_FOLDERS = (".", "train", "export", "fpga", "edge_runtime")
RUNTIMES = {"c": "inside C", "tflite": "in LiteRT", "onnx": "in ONNX Runtime"}
MIXED = "The release's model now"


def demur_of(checkout, *arguments):
    """Seconds and peak gigabytes of one checkout's command."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        os.environ["PYTHONPATH"] = os.pathsep.join(str(checkout / each) for each in PACKAGE_FOLDERS)
        return timed(sys.executable, "-P", "-m", "demur", *arguments)


def one_turn(checkout, magic, scratch):
    run = scratch / "magic"
    demo, _ = demur_of(checkout, "demo", "--out", scratch / "demo")
    build, gigabytes = demur_of(checkout, "build", magic, "--target", "last", "--out", run)
    return {
        "`demur demo`, s": demo,
        "A default build of MAGIC, s": build,
        "Its peak memory, GB": gigabytes,
        **latencies(run),
    }


def with_present_code(checkout, run, copy):
    """The release's own model, which has no novelty, in this checkout's runtime."""
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("report.html"))
    demur_of(checkout, "bench", copy)
    return latencies(copy)


def latencies(run):
    latency = metrics_of(run)["latency"]
    one_row = {name: each["model"]["one_row"] for name, each in latency["runtimes"].items()}
    return {
        "One row through `Predictor.predict`, µs": latency["predictor"]["median_us"],
        **{f"One row {place}, µs": one_row[name]["median_us"] for name, place in RUNTIMES.items()},
    }


def exact_figures(checkout, run):
    """Those that no clock enters, so that one turn is enough."""
    demur_of(checkout, "export", run, "--to", "c,c-int")
    demur_of(checkout, "bench", run, "--device", "cortex-m4")
    metrics = metrics_of(run)
    chip = metrics["devices"]["cortex-m4"]
    return {
        "Fidelity": f"{metrics['evaluation']['fidelity']:.3f}",
        "Accuracy, %": f"{100 * metrics['evaluation']['model']['accuracy']:.1f}",
        **{
            f"Cortex-M4 instructions of `{name}`": f"{chip[name]['instructions']:,}"
            for name in ("c", "c-int")
        },
    }


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    checkouts = {"Release": given.release.absolute(), "Now": Path(__file__).absolute().parents[1]}
    magic = given.data / "magic_gamma/magic04.data"
    turns = {name: [] for name in (*checkouts, MIXED)}
    with tempfile.TemporaryDirectory() as scratch:
        for turn in range(given.turns):
            for name, checkout in checkouts.items():
                turns[name].append(one_turn(checkout, magic, Path(scratch, f"{name}{turn}")))
            runs = (Path(scratch, f"{name}{turn}", "magic") for name in ("Release", MIXED))
            turns[MIXED].append(with_present_code(checkouts["Now"], *runs))
        columns = [
            {row: f"{statistics.median(each[row] for each in found):.3g}" for row in found[0]}
            | exact_figures(
                checkouts.get(name, checkouts["Now"]), Path(scratch, f"{name}0", "magic")
            )
            for name, found in turns.items()
        ]
    rows = [[row, *(column.get(row, "") for column in columns)] for row in columns[0]]
    print_table(["Figure", *turns], rows)


if __name__ == "__main__":
    main()
