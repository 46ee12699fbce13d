"""The share of ordinary held-out rows that the range guard stops. It trains nothing.

python benchmarks/range_guard.py DATA [SEED]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import demur
from demur.data.tables.dataset import Dataset, load_dataset, load_labelled
from demur.settings import DataSettings
from demur_runtime.arrays import Floats
from demur_train.inputs.scaling import encoding_for

# A table's files, its target, and files of further rows from the same source.
TABLES = {
    "Adult": ("adult/adult.data", "last", "adult/adult.test"),
    "Bank": ("bank_marketing/*.csv", "y", ""),
    "Dry Bean": ("dry_bean/*.xlsx", "Class", ""),
    "Gas, eight batches": ("gas_drift/*.dat", "first", ""),
    **{f"Gas, batch {n}": (f"gas_drift/batch{n}.dat", "first", "") for n in "12345689"},
    "KTAS": ("ktas_triage/data.csv", "KTAS_expert", ""),
    "Letter": ("letter/*.data", "first", ""),
    "MAGIC": ("magic_gamma/*.data", "last", ""),
    "Occupancy": ("occupancy/datatraining.txt", "Occupancy", "occupancy/datatest*.txt"),
    "Occupancy, third file": ("occupancy/datatest2.txt", "Occupancy", "occupancy/datatr*.txt"),
    "Shuttle": ("shuttle/shuttle.trn", "last", "shuttle/shuttle.tst"),
    "MotionSense": ("motionsense/log.csv.xz", "activity", ""),
    "MIT-BIH, flattened": ("mitbih/ds1.npz", None, "mitbih/ds2.npz"),
    "Speech Commands, flattened": ("speech_commands/*.npz", None, ""),
    "CIFAR-10, flattened": ("cifar/cifar10_test.npz", None, ""),
    "MNIST": ("mnist/mnist.npz", None, ""),
    "Fashion-MNIST": ("fashion_mnist/*.npz", None, ""),
}


def datasets(data: Path, seed: int, scratch: Path) -> Iterator[tuple[str, Dataset, list[Path]]]:
    for name, (files, target, later) in TABLES.items():
        dataset = load_dataset(sorted(data.glob(files)), DataSettings(target=target, seed=seed))
        yield name, dataset, sorted(data.glob(later)) if later else []

    def loaded(frame: pd.DataFrame) -> Dataset:
        frame.to_csv(scratch / "table.csv", index=False)
        return load_dataset(scratch / "table.csv", DataSettings(target="label", seed=seed))

    engines = pd.read_csv(data / "cmapss/train.csv.xz")
    yield "C-MAPSS", loaded(engines.assign(label=engines.pop("remaining") < 30)), []
    for path in sorted(data.glob("uci_regression/*.npz")):
        with np.load(path) as arrays:
            x, y = arrays["x"], arrays["y"].ravel()
        frame = pd.DataFrame(x).add_prefix("x").assign(label=y > np.median(y))
        yield path.stem.capitalize(), loaded(frame), []
    yield "Sepsis, set A", loaded(demur.frame(data / "sepsis2019/training_setA.tar.xz").table), []


def main(data: Path, seed: int) -> None:
    print("| Table | Split | Held-out rows | Stopped, % | Other files, % |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, dataset, later in datasets(data, seed, Path(scratch)):
            split = dataset.split
            encoding = encoding_for(dataset.schema, split.training.features)
            held_out = np.concatenate([split.validation.features, split.test.features])
            further = [load_labelled(path, dataset.schema).features for path in later]
            shares = [
                _stopped(encoding.columns_out_of_range(rows)) for rows in (held_out, *further)
            ]
            cells = (
                name,
                dataset.split_kind,
                f"{len(held_out):,}",
                shares[0],
                ", ".join(shares[1:]),
            )
            print(f"| {' | '.join(cells)} |", flush=True)


def _stopped(out_of_range: Floats) -> str:
    return f"{100 * out_of_range.any(axis=1).mean():.2f}"


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
