"""Hourly records of synthetic patients."""

import numpy as np
import pandas as pd


def records(patients=40, seed=0):
    """Hourly records with missing values. Every fourth patient's label turns on at hour 30."""
    random = np.random.default_rng(seed)
    stays = []
    for index in range(patients):
        hours = np.arange(36 if index % 4 == 0 else random.integers(8, 30))
        stay = {"patient": f"p{index:03}", "time": hours, "Age": 30 + index}
        for name, mean, seen in (("HR", 80, 0.8), ("MAP", 95, 0.5), ("Creatinine", 1, 0.05)):
            values = (mean * random.normal(1, 0.15, len(hours))).round(2)
            stay[name] = np.where(random.random(len(hours)) < seen, values, np.nan)
        stay["label"] = ((index % 4 == 0) & (hours >= 30)).astype(int)
        stays.append(pd.DataFrame(stay))
    return pd.concat(stays, ignore_index=True)


RECORDS = records()
