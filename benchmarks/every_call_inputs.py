"""Writes the synthetic inputs of every_call.py into the working folder.

python benchmarks/every_call_inputs.py ROWS

Tables have ROWS rows of 20 columns, and the log ten times as many readings of three channels. There
is a window of 32 × 8 for each 10 rows, and a photo of 640 × 480 for each 200.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from demur.data.tables.writing import write_csv
from scaling import write_table

COLUMNS = 20
HOURS = 40
WINDOW = (32, 8)
SWEEP = """data = "table.csv"
target = "label"
hidden = [[16], [32]]
epochs = 2
student_rows = 4000
student_epochs = 2
workers = 1
"""
RANDOM = np.random.default_rng(0)


def save(frame, name):
    with Path(name).open("wb") as file:
        write_csv(pa.Table.from_pandas(frame, preserve_index=False), file)


def write_tables(rows):
    both = pd.read_csv(write_table(Path("table.csv"), 2 * rows, COLUMNS))
    table = both[:rows]
    save(table, "table.csv")
    save(both[rows:], "new.csv")
    save(table[: rows // 10], "tenth.csv")
    value = table.x0 * table.x1 + table.x2 + RANDOM.normal(0, 0.5, rows)
    save(table.drop(columns="label").assign(value=value.round(4)), "values.csv")
    stay, hour = np.divmod(np.arange(rows), HOURS)
    ward = table.drop(columns=["site", "label"]).assign(stay=stay, hour=hour)
    save(ward.assign(ill=1 * ((stay % 3 == 0) & (hour > 30))), "ward.csv")
    Path("sweep.toml").write_text(SWEEP)


def write_log(readings):
    """Twenty people at 50 Hz, whose three activities differ in their pace."""
    places = np.arange(readings)
    activity = places // 1000 % 3
    log = {"time": places / 50, "subject": 20 * places // readings}
    for phase, axis in enumerate("xyz"):
        wave = np.sin(places * (activity + 1) / 8 + phase)
        log[axis] = (wave + RANDOM.normal(0, 0.5, readings)).round(4)
    save(pd.DataFrame(log | {"activity": np.take(["sit", "walk", "run"], activity)}), "log.csv")


def write_photos(count):
    for number in range(count):
        patches = RANDOM.integers(128, size=(12, 16, 3), dtype=np.uint8)
        patches[..., number % 2] += 100
        (folder := Path("photos", ("red", "green")[number % 2])).mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(patches).resize((640, 480), Image.Resampling.BILINEAR)
        photo.save(folder / f"{number}.jpg")


def write_int8_network(windows):
    """A small relative of a keyword spotter, untrained, and unlabelled windows for it."""
    from demur_train.training.quiet_tensorflow import quietly, tf, tf_keras

    x = RANDOM.normal(size=(windows, *WINDOW, 1)).astype(np.float32)
    np.savez("windows.npz", x=x * RANDOM.uniform(0.2, 2, (windows, 1, 1, 1)).astype(np.float32))
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    network = tf_keras.Sequential(
        [
            tf_keras.Input(x.shape[1:], batch_size=1),
            layers.Conv2D(16, 3, 2, "same", activation="relu"),
            layers.DepthwiseConv2D(3, padding="same", activation="relu"),
            layers.Conv2D(16, 1, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(4, "softmax"),
        ]
    )
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([2 * row[None]] for row in x[:100])
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with quietly():
        Path("network.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    rows = int(sys.argv[1])
    write_tables(rows)
    write_log(10 * rows)
    write_photos(rows // 200)
    write_int8_network(rows // 10)
