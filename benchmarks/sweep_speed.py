"""Times the same sweep on MAGIC with one local worker and with two, from start to exit.

python benchmarks/sweep_speed.py DATA_FOLDER [--seeds N] [--epochs N]
"""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import print_table, timed_demur


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=4, help="For each of four candidates.")
    parser.add_argument("--epochs", type=int, help="In place of the default.")
    arguments = parser.parse_args()
    values = {
        "data": str((arguments.data / "magic_gamma/magic04.data").resolve()),
        "target": "last",
        "prior_scale": [0.3, 1.0],
        "learning_rate": [0.002, 0.005],
        "epochs": arguments.epochs,
        "seed": list(range(arguments.seeds)),
    }
    lines, times = [], []
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "config.json")).write_text(json.dumps(values))
        for workers in (1, 2):
            out = Path(scratch, str(workers))
            times.append(timed_demur("sweep", config, "--out", out, "--workers", workers)[0])
            trials = len(list((out / "trials").iterdir()))
            lines.append([workers, trials, f"{times[-1]:.0f} s", f"{times[0] / times[-1]:.2f}x"])
    print_table(["Workers", "Trials", "Time", "Speed"], lines)


if __name__ == "__main__":
    main()
