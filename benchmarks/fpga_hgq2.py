"""Trains HGQ2 on the rows that `fpga_budget.py` saved, and prints its accuracy against LUTs.

python benchmarks/fpga_hgq2.py ROWS.npz [--verilog DIR]

Run it in an environment of its own, with hgq2 0.2.0, Keras 3.15, JAX and alkaid. The price of
logic rises in steps. After each, the epoch with the best validation accuracy is counted by alkaid.
"""

import argparse
import os
import time
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from alkaid.codegen import RTLModel
from alkaid.converter import trace_model
from alkaid.trace import trace
from hgq.config import QuantizerConfigScope
from hgq.layers import QDense
from hgq.utils import trace_minmax

HIDDEN = (64, 32, 32)
PRICES = (1e-6, 4e-6, 1e-5, 2e-5, 4e-5, 8e-5)
BATCHES, BATCH_SIZE, CHECKPOINTS = 7800, 256, 5  # for each price
SOLVER = {"hard_dc": 2, "search_all_decompose_dc": False}  # as in demur_fpga.logic


def network(inputs, classes):
    with (
        QuantizerConfigScope(place="all", default_q_type="kbi", overflow_mode="SAT_SYM"),
        QuantizerConfigScope(place="datalane", default_q_type="kif", overflow_mode="WRAP"),
    ):
        layers = [QDense(width, activation="relu") for width in HIDDEN]
        return keras.Sequential([keras.Input((inputs,)), *layers, QDense(classes)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--verilog", type=Path, help="Writes each design here, for Yosys.")
    given = parser.parse_args()
    rows = np.load(given.rows)
    x, y = rows["training_x"], rows["training_y"]
    keras.utils.set_random_seed(0)
    model = network(x.shape[1], int(y.max()) + 1)
    steps = BATCHES // CHECKPOINTS
    rate = keras.optimizers.schedules.CosineDecayRestarts(5e-3, BATCHES, t_mul=1, alpha=0.02)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, jit_compile=True)

    def accuracy(part):
        return float(np.mean(np.argmax(model(rows[f"{part}_x"]), axis=1) == rows[f"{part}_y"]))

    print("| Price | LUTs, by alkaid | Validation | Test | CPU seconds |")
    for price in PRICES:
        for layer in model.layers:
            layer._beta.assign(price)
        tried = []
        for _ in range(CHECKPOINTS):
            drawn = np.random.randint(len(x), size=steps * BATCH_SIZE)
            model.fit(x[drawn], y[drawn], BATCH_SIZE, shuffle=False, verbose=0)
            trace_minmax(model, x, batch_size=len(x))
            tried.append((accuracy("validation"), accuracy("test"), model.get_weights()))
        validation, test, weights = max(tried, key=lambda each: each[0])
        model.set_weights(weights)
        logic = trace(*trace_model(model, solver_options=SOLVER))
        if given.verilog:
            folder = given.verilog / f"{price:g}"
            RTLModel(logic, folder, prj_name="hgq", latency_cutoff=5, ternary_fuse=False).write()
        figures = f"{logic.cost:,.0f} | {validation:.2%} | {test:.2%} | {time.process_time():.0f}"
        print(f"| {price:g} | {figures} |", flush=True)
        model.set_weights(tried[-1][2])


if __name__ == "__main__":
    main()
