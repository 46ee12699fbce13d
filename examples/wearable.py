"""From a raw accelerometer log to streaming C. The log is synthetic, of ten people."""

import numpy as np
import pandas as pd

import demur
from demur_runtime import Predictor

RATE = 50  # readings a second
STEPS_A_SECOND = {"resting": 0.0, "walking": 1.8, "running": 2.8}
random = np.random.default_rng(0)


def recording(subject: int, activity: str, seconds: int = 20) -> pd.DataFrame:
    time = np.arange(seconds * RATE) / RATE
    pace = STEPS_A_SECOND[activity] * random.uniform(0.9, 1.1)
    gravity = np.array([0, 0, 1]) + random.normal(0, 0.1, 3)
    swing = pace * np.sin(2 * np.pi * pace * time[:, None] + [0, 1, 2]) * [0.1, 0.05, 0.2]
    readings = gravity + swing + random.normal(0, 0.03, swing.shape)
    log = pd.DataFrame(readings.round(3), columns=["acc_x", "acc_y", "acc_z"])
    return log.assign(subject=subject, time=time, activity=activity)


people = [recording(subject, activity) for subject in range(1, 11) for activity in STEPS_A_SECOND]
pd.concat(people).to_csv("wearable.csv", index=False)

run = demur.train("wearable.csv", "activity", "wearable", window=64, hop=32, epochs=20, force=True)
run.distill(student_rows=4096, student_epochs=10).export("c")
print("Firmware calls demur_model_push; see wearable/model/c/examples/arduino/arduino.ino")

# A new wearer walks, and after three seconds one axis of the sensor freezes.
readings = recording(11, "walking", seconds=6)[["acc_x", "acc_y", "acc_z"]].to_numpy(copy=True)
readings[3 * RATE :, 1] = 0.25
stream = Predictor("wearable/model").stream()
for number, reading in enumerate(readings, start=1):
    if answer := stream.push(reading):
        print(f"{number / RATE:.2f} s: {answer.reason or answer.label}")
