"""From a Keras dropout model and a sensor CSV to a Cortex-M4 with 32 kB of flash.

Needs gcc-arm-none-eabi and qemu-system-arm. Writes into the working directory.
"""

import keras
import numpy as np
import pandas as pd

import demur

# What you have: a table, here of synthetic pump readings, and a network that was trained on it.
random = np.random.default_rng(0)
states = ["ok", "cavitation", "bearing"]  # in the order of the network's outputs
state = random.integers(3, size=4000)
readings = pd.DataFrame(
    {
        "vibration_mm_s": random.gamma(4, 0.5 + 0.4 * state),
        "current_a": random.normal(11 + 1.5 * (state == 2), 0.7),
        "pressure_kpa": random.normal(420 - 45 * (state == 1), 20),
        "bearing_c": random.normal(55 + 6 * state, 5),
    }
)
table = readings.assign(state=np.take(states, state))
table[:3400].to_csv("pump.csv", index=False)
table[3400:].to_csv("pump_test.csv", index=False)

keras.utils.set_random_seed(0)
normalization = keras.layers.Normalization()
normalization.adapt(readings[:3400].to_numpy())
layers = [keras.layers.Dense(32, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(16, "relu")]
network = keras.Sequential(
    [keras.Input((4,)), normalization, *layers, keras.layers.Dense(3, "softmax")]
)
network.compile("adam", "sparse_categorical_crossentropy")
network.fit(readings[:3400].to_numpy(), state[:3400], batch_size=64, epochs=20, verbose=0)
network.save("pump.keras")

# What demur adds.
own = {"from_": "pump.keras", "classes": states, "test": "pump_test.csv"}
run = demur.train("pump.csv", "state", "pump", force=True, **own)
run.distill().export(to="c,c-int", name="pump")
figures = run.evaluate()
print(f"Accuracy {figures['model']['accuracy']:.1%}, fidelity {figures['fidelity']:.3f}")
for name, used in run.bench("cortex-m4").items():
    print(f"pump/model/{name}: {used['flash_bytes']:,} bytes of flash,", end=" ")
    print(f"{used['ram_bytes']:,} of RAM, {used['instructions']:,.0f} instructions")
    assert used["flash_bytes"] < 32 * 1024
