"""The files and Python names that each page takes its reader to have. All are synthetic."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from onnx import TensorProto, helper, numpy_helper, save
from sklearn.preprocessing import StandardScaler

import synthetic


def machines(rows=400, target="label"):
    """Two classes that lie far enough apart for a guarantee on the error."""
    table = synthetic.machines(rows).drop(columns="state")
    hot = table.heat > 62
    return table.assign(heat=table.heat + 8 * hot, **{target: np.where(hot, "yes", "no")})


def a_table(table=None, name="table.csv"):
    table = machines() if table is None else table
    table.to_csv(name, index=False)
    table[:40].to_csv("rows.csv", index=False)
    return {"X": table.iloc[:, :-1], "y": table.iloc[:, -1]}


def a_run(run):
    shutil.copytree(run, "run")
    shutil.copytree(run / "model", "model")
    return a_table()


def tables_of_each_kind(run):
    machines(target="outcome").assign(notes="none").to_csv("visits.csv", index=False)
    for year, name in enumerate(["2023.csv.gz", "2024.csv.gz", "2025.csv"]):
        machines(300, "outcome")[year::3].to_csv(name, index=False)
    machines(target="Class").to_excel("beans.xlsx", sheet_name="Harvest", index=False)
    images = np.random.default_rng(0).integers(256, size=(200, 3, 3))
    np.savez("images.npz", x=images, y=images[:, 1, 1] > 127)
    return a_run(run)


def machines_in_three_states(run):
    synthetic.machines(600).to_csv("machines.csv", index=False)
    return a_run(run)


def rows_from_the_field(run):
    field = machines(700)[400:]
    field[:150].assign(label=field.label[:100]).to_csv("field.csv", index=False)
    field[150:].to_csv("later.csv", index=False)
    return a_run(run)


def detector_events(_):
    return a_table(machines(target="kind")[["heat", "speed", "kind"]], "events.csv")


def trained_networks(_):
    import keras

    names = a_table(machines()[["heat", "speed", "label"]])
    # Both units read the heat alone, from the boundary between the classes.
    first, bias = np.float32([[0.2, -0.2], [0, 0]]), np.float32([-13.2, 13.2])
    last = np.float32([[-1, 1], [1, -1]])
    layers = [keras.layers.Dense(2, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(2)]
    network = keras.Sequential([keras.Input((2,)), *layers])
    network.set_weights([first, bias, last, np.zeros(2)])
    network.save("network.keras")
    for gain, name in enumerate("abc", 1):
        _save_onnx(f"{name}.onnx", first @ last * gain, bias @ last * gain)
    scaler = StandardScaler().fit(names["X"])
    return names | {"keras": keras, "network": network, "scaler": scaler}


def a_keyword_spotter(_):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/keyword_spotter.py"))
    clips, labels = example["synthetic_clips"](300, seed=0)
    Path("kws.tflite").write_bytes(example["int8_spotter"](clips, labels, epochs=3))
    return {"clips": clips, "labels": labels}


def _save_onnx(path, weights, bias):
    ports = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, 2])] for n in "xy")
    arrays = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(bias, "b")]
    graph = helper.make_graph([helper.make_node("Gemm", "xwb", "y")], "network", *ports, arrays)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def patient_records(_):
    random = np.random.default_rng(0)
    for hospital, patients in (("A", 120), ("B", 20)):
        Path(f"training_set{hospital}").mkdir()
        for patient in range(patients):
            stay = _stay(random, septic=patient % 3 == 0)
            stay.to_csv(f"training_set{hospital}/p{hospital}{patient}.psv", sep="|", index=False)
    ward = pd.concat(_stay(random, each % 3 == 0).assign(stay_id=each) for each in range(9))
    ward.rename(columns={"ICULOS": "charted", "SepsisLabel": "septic"}).to_csv(
        "ward.csv", index=False
    )
    return {"readings": stay.drop(columns="SepsisLabel").to_dict("records")}


def _stay(random, septic):
    hours = np.arange(1, random.integers(28, 34))
    return pd.DataFrame(
        {
            "HR": random.normal(80 + septic * hours, 6).round(),
            "Temp": random.normal(37 + septic * hours / 20, 0.3).round(1),
            "Age": random.integers(18, 95),
            "ICULOS": hours,
            "SepsisLabel": (septic & (hours > 22)).astype(int),
        }
    )


def wearable_log(people=10, seed=0):
    """Five seconds of each activity for each person, at 50 readings a second."""
    random, time, parts = np.random.default_rng(seed), np.arange(250) / 50, []
    for subject in range(1, people + 1):
        for activity, pace in {"resting": 0, "walking": 3, "running": 7}.items():
            swing = np.sin(2 * np.pi * pace * random.uniform(0.9, 1.1) * time[:, None] + [0, 1, 2])
            gravity = random.normal([0, 0, 1], 0.05)
            readings = gravity + 0.1 * pace * swing + random.normal(0, 0.03, swing.shape)
            part = pd.DataFrame(readings.round(3), columns=["acc_x", "acc_y", "acc_z"])
            parts.append(part.assign(subject=subject, time=time, activity=activity))
    return pd.concat(parts)


def a_log(_):
    wearable_log().to_csv("log.csv", index=False)
    return {}


def engine_runs(_):
    random, cycle = np.random.default_rng(0), np.tile(np.arange(12), 60)
    left = np.repeat(random.integers(12, 20, 60), 12) - cycle
    readings = {"heat": random.normal(90 - left, 1), "noise": random.normal(left / 10, 0.2)}
    table = pd.DataFrame({"engine": np.repeat(np.arange(60), 12), **readings, "remaining": left})
    names = a_table(table, "engines.csv")
    return names | {"X": names["X"].drop(columns="engine")}


def for_page(name, run):
    """Fill the working directory, and return the names. Most pages start from a finished run."""
    return {
        "method.md": lambda _: a_table(),
        "tutorial.md": lambda _: {},
        "abstention.md": machines_in_three_states,
        "tables.md": tables_of_each_kind,
        "monitoring.md": rows_from_the_field,
        "fpga.md": detector_events,
        "tflite-to-firmware.md": a_keyword_spotter,
        "imported-networks.md": trained_networks,
        "regression.md": engine_runs,
        "signals.md": a_log,
        "sepsis.md": patient_records,
    }.get(name, a_run)(run)
