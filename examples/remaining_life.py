"""The remaining life of an engine, with an interval that holds nine true values in ten.

Needs a C compiler. Writes into the working directory.
"""

import numpy as np
import pandas as pd

import demur
from demur_runtime import Predictor

random = np.random.default_rng(0)


def engine(number):
    """A synthetic run to failure. Wear shows in the sensors only towards the end."""
    life = int(random.integers(25, 60))
    cycle = np.arange(1, life + 1)
    wear = np.exp((cycle - life) / 10)
    return pd.DataFrame(
        {
            "engine": number,
            "cycle": cycle,
            "exhaust_c": random.normal(600 + 30 * wear, 1.5),
            "vibration_mm_s": random.normal(2 + 1.5 * wear, 0.1),
            "remaining": life - cycle,
        }
    )


# Whole engines are held out, and 400 are enough for an interval that is exact for a new one.
pd.concat(map(engine, range(400))).to_csv("engines.csv", index=False)
settings = {"task": "regression", "group": "engine", "keep": "cycle"}
run = demur.train("engines.csv", "remaining", "engines", force=True, **settings)
figures = run.distill().export(to="onnx,c,c-int").evaluate()["model"]
print(f"RMSE {figures['rmse']:.1f} cycles; {figures['coverage']:.1%} lie inside the interval")

# The interval narrows as a new engine nears its end.
predictor = Predictor("engines/model")
for row in engine(400).to_dict("records")[::6]:
    answer = predictor.predict(row)
    said = f"{answer.value:4.1f} ({answer.low:4.1f} to {answer.high:4.1f})"
    print(f"cycle {row['cycle']:2}: {row['remaining']:2} left;", answer.reason or said)
