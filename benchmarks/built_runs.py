"""Default runs of the public tables, which several benchmarks share."""

import numpy as np
import pandas as pd

import demur
import paper_data

TABLES = ("MAGIC", "Adult", "MNIST")  # those that the speed of formats is measured on


def built(name, data, runs, formats=()):
    """The run of a table in `runs`, after whichever steps and formats it still lacks."""
    run = trained(name, data, runs)
    if not (run.path / "model").exists():
        run.distill()
    if "evaluation" not in run.metrics:
        run.evaluate()
    if absent := [each for each in formats if each not in run.metrics.get("exports", {})]:
        run.export(absent)
    return run


def trained(name, data, runs):
    folder = runs / name.lower()
    return demur.open_run(folder) if folder.exists() else _trained(name, data, folder)


def _trained(name, data, folder):
    table = folder.with_suffix(".csv")
    table.parent.mkdir(parents=True, exist_ok=True)
    if name == "MNIST":
        schema, rows = paper_data.load(name, data)
        pixels = pd.DataFrame(rows.features.astype(np.uint8), columns=schema.names)
        pixels.assign(digit=rows.labels).to_csv(table, index=False)
        return demur.train(table, "digit", folder, hidden=(128,))
    if name == "Gas":
        batches = sorted((data / "gas_drift").glob("batch*.dat"))
        table.write_bytes(b"".join(each.read_bytes() for each in batches))
        return demur.train(table, "first", folder, drop=("column2",))  # the concentration
    if name == "Sepsis":
        demur.frame(data / "sepsis2019/training_setA.tar.xz", table, framing="fixed-onset")
        return demur.train(table, "label", folder)
    files = {"MAGIC": "magic_gamma/magic04.data", "Adult": "adult/adult.data"}
    return demur.train(data / files[name], "last", folder)
