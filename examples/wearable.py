"""From a raw accelerometer log to 64 kB of streaming C; then drift, new labels and a new model.

Needs gcc-arm-none-eabi and qemu-system-arm. Writes into the working directory.
The logs are synthetic.
"""

import numpy as np
import pandas as pd

import demur
from demur_runtime import Predictor

RATE, WINDOW = 50, 64  # readings in a second, and in a window
STEPS_A_SECOND = {"resting": 0.0, "walking": 1.8, "running": 2.8}
CHANNELS = ["acc_x", "acc_y", "acc_z"]
random = np.random.default_rng(0)


def recording(subject, activity, loose=False):
    """Five seconds. On a loose strap, the sensor hangs sideways and rattles."""
    time = np.arange(5 * RATE) / RATE
    pace = STEPS_A_SECOND[activity] * random.uniform(0.9, 1.1)
    gravity = random.normal([0.6, 0, 0.8] if loose else [0, 0, 1], 0.1)
    swing = pace * np.sin(2 * np.pi * pace * time[:, None] + [0, 1, 2]) * [0.1, 0.05, 0.2]
    readings = gravity + swing + random.normal(0, 0.2 if loose else 0.03, swing.shape)
    log = pd.DataFrame(readings.round(3), columns=CHANNELS)
    return log.assign(subject=subject, time=time, activity=activity)


def log_of(subjects, loose=False):
    parts = [recording(each, activity, loose) for each in subjects for activity in STEPS_A_SECOND]
    return pd.concat(parts, ignore_index=True)


def model_of(logs, out, **budget):
    """Short schedules keep the example quick. Leave them out for real data."""
    run = demur.train(logs, "activity", out, window=WINDOW, epochs=15, augment=False, force=True)
    return run.distill(student_rows=2048, student_epochs=8, **budget)


log_of(range(40)).to_csv("wearable.csv", index=False)
run = model_of("wearable.csv", "wearable", max_flash="64k").export("c-int")
flash = run.metrics["budget"]["flash_bytes"]
print(f"{flash:,} bytes of flash; see wearable/model/c-int/examples/arduino/arduino.ino")

# A new wearer walks, and after two seconds one axis of the sensor freezes.
readings = recording(40, "walking")[CHANNELS].to_numpy(copy=True)[: 4 * RATE]
readings[2 * RATE :, 1] = 0.25
predictor = Predictor("wearable/model")
stream = predictor.stream()
for number, reading in enumerate(readings, start=1):
    if answer := stream.push(reading):
        print(f"{number / RATE:.2f} s: {answer.reason or answer.label}")

# In the field, the straps wear loose. The monitor notices that without labels.
field = log_of(range(50, 70), loose=True)
field.drop(columns="activity").to_csv("field.csv", index=False)
drift = demur.monitor("wearable", "field.csv")
assert drift["alarm"]
print(f"Drift by reading {drift['first_alarm_row']:,}:", *drift["columns"][0].values())

# Someone labels only the windows that the model declined. The other labels stay empty.
declined = np.zeros(len(field), bool)
for _, part in field.groupby(["subject", "activity"]):
    stream.reset()
    for last, reading in zip(part.index, part[CHANNELS].to_numpy(), strict=True):
        if (answer := stream.push(reading)) and answer.abstain:
            declined[last + 1 - WINDOW : last + 1] = True
field.assign(activity=field.activity.where(declined)).to_csv("labelled.csv", index=False)
model_of(["wearable.csv", "labelled.csv"], "retrained")

# Both models are judged on ten people whom neither has seen.
log_of(range(70, 80), loose=True).to_csv("later.csv", index=False)
old, new = demur.compare("wearable", "retrained", "later.csv")["runs"]
for figures in (old, new):
    print("{path}: right on {accuracy:.0%}, declines {abstain_rate:.0%}".format(**figures))
assert new["abstain_rate"] < old["abstain_rate"] / 2
